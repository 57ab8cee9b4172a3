/* Moves rows between a table, where they lie at given offsets, and a dense side. */

#define ROW_MOVER(name) ROUTINE void name(const mgb_batch *given, const mgb_rows *shape)

/* Single items go to the second-level cache, which can wait for more lines at once. */
INLINE void prefetch_row(const char *base, intptr_t offset, intptr_t bytes) {
    const uintptr_t start = (uintptr_t)base + offset;
    if (bytes <= MGB_LANE) {
        mgb_prefetch(base, offset);
        return;
    }
    for (intptr_t at = 0; at < bytes; at += MGB_LINE) __builtin_prefetch((const void *)(start + at));
    __builtin_prefetch((const void *)(start + bytes - 1));
}

#define WITH_ROW(i, shift, ...)                                                     \
    {                                                                               \
        char *row = batch.table + batch.offsets[i], *partner = batch.dense + shift; \
        __VA_ARGS__;                                                                \
    }

/* Runs the statement with `row` in the table and its `partner` on the dense side. */
#define EACH_FAR_ROW(prefetched, ...)                                                        \
    for (intptr_t i = 0; i < batch.count; i++) {                                             \
        prefetch_row(batch.table, batch.offsets[i + rows.distance], prefetched);             \
        if (batch.partners && prefetched > MGB_LANE)                                         \
            prefetch_row(batch.dense, batch.partners[i + rows.distance], prefetched);        \
        WITH_ROW(i, (batch.partners ? batch.partners[i] : i * rows.dense_row), __VA_ARGS__)  \
    }

/* Runs the statement on short rows eight at a time, prefetching ahead. */
#define EACH_FAR_ITEM(shift, ...)                                                            \
    {                                                                                        \
        intptr_t first = 0;                                                                  \
        for (; first + 8 <= batch.count; first += 8) {                                       \
            if (batch.ahead) mgb_advance(batch.ahead, 8);                                    \
            UNROLLED for (intptr_t i = first; i != first + 8; i++) {                         \
                mgb_prefetch(batch.table, batch.offsets[i + rows.distance]);                 \
                WITH_ROW(i, shift, __VA_ARGS__)                                              \
            }                                                                                \
        }                                                                                    \
        ROLLED for (intptr_t i = first; i < batch.count; i++) WITH_ROW(i, shift, __VA_ARGS__) \
    }

#define EACH_NEAR_ITEM(dense_row, ...)                                                        \
    {                                                                                        \
        const intptr_t share = batch.upcoming_bytes / (batch.count / 8 + 1);                 \
        intptr_t i = 0;                                                                      \
        for (intptr_t fetched = 0, due = share; i + 8 <= batch.count; i += 8, due += share) { \
            for (; fetched < due; fetched += MGB_LINE) __builtin_prefetch(batch.upcoming + fetched); \
            UNROLLED for (int j = 0; j < 8; j++) WITH_ROW(i + j, (i + j) * dense_row, __VA_ARGS__) \
        }                                                                                    \
        ROLLED for (; i < batch.count; i++) WITH_ROW(i, i * dense_row, __VA_ARGS__)          \
    }

/* Picks the loop for short rows, whose partners are most often `packed` bytes apart. */
#define EACH_ITEM(packed, ...)                                                               \
    if (batch.partners) EACH_FAR_ITEM(batch.partners[i], __VA_ARGS__)                        \
    else if (rows.distance) EACH_FAR_ITEM(i * rows.dense_row, __VA_ARGS__)                   \
    else if (__builtin_constant_p(packed) && rows.dense_row == packed) EACH_NEAR_ITEM(packed, __VA_ARGS__) \
    else EACH_NEAR_ITEM(rows.dense_row, __VA_ARGS__)

INLINE void copy_rows(const mgb_batch batch, const mgb_rows rows, const int stores) {
    const int is_run = rows.length == 1 || (rows.table_step == rows.item && rows.dense_step == rows.item);
    const intptr_t size = rows.length * rows.item;
#define COPY(size, piece) copy_item(stores ? row : partner, stores ? partner : row, size, piece)
#define COPY_EACH(size)                                                                       \
    for (intptr_t k = 0; k < rows.length; k++, row += rows.table_step, partner += rows.dense_step) \
        COPY(size, size)
    if (!is_run) {
        if (rows.item == 1) EACH_FAR_ROW(1, COPY_EACH(1))
        else if (rows.item == 2) EACH_FAR_ROW(1, COPY_EACH(2))
        else if (rows.item == 4) EACH_FAR_ROW(1, COPY_EACH(4))
        else if (rows.item == 8) EACH_FAR_ROW(1, COPY_EACH(8))
        else EACH_FAR_ROW(1, COPY_EACH(16))
    } else if (size == 1) EACH_ITEM(1, COPY(1, 1))
    else if (size == 2) EACH_ITEM(2, COPY(2, 2))
    else if (size == 3) EACH_ITEM(3, COPY(3, 2))
    else if (size == 4) EACH_ITEM(4, COPY(4, 4))
    else if (size < 8) EACH_ITEM(size, COPY(size, 4))
    else if (size == 8) EACH_ITEM(8, COPY(8, 8))
    else if (size == 16) EACH_ITEM(16, COPY(16, 16))
    else if (size < 16) EACH_ITEM(size, COPY(size, 8))
    else if (size < 32) EACH_FAR_ROW(rows.prefetched, COPY(size, 16))
    else if (size <= 512) EACH_FAR_ROW(rows.prefetched, COPY(size, 32))
    else EACH_FAR_ROW(rows.prefetched, COPY(size, 0))
#undef COPY
#undef COPY_EACH
}

ROW_MOVER(load_rows) { copy_rows(*given, *shape, 0); }
ROW_MOVER(store_rows) { copy_rows(*given, *shape, 1); }

#ifdef HAS_STREAM
/* Loads dense rows of whole lines, to aligned partners. */
ROW_MOVER(stream_rows) {
    const mgb_batch batch = *given;
    const mgb_rows rows = *shape;
    EACH_FAR_ROW(rows.prefetched, for (intptr_t at = 0; at < rows.dense_row; at += MGB_LINE)
                                      stream_line(partner + at, row + at))
}
#endif

/* Defines a row update whose table holds `type`, with values and arithmetic of type `wide`. */
#define DEFINE_WIDE_UPDATE(name, op, type, wide)                                                  \
    INLINE void name##_item(char *row, const char *partner) {                                     \
        *(type##_t *)row = op##_##wide(*(type##_t *)row, *(const wide##_t *)partner);             \
    }                                                                                             \
    INLINE void name##_run(char *row, const char *partner, const intptr_t length) {               \
        type##_t *restrict to = (type##_t *)row;                                                  \
        const wide##_t *restrict from = (const wide##_t *)partner;                                \
        ROLLED for (intptr_t k = 0; k < length; k++) to[k] = op##_##wide(to[k], from[k]);    \
    }                                                                                             \
    INLINE void name##_row(char *row, const char *partner, const mgb_rows *rows) {                \
        if (rows->table_step == sizeof(type##_t) && rows->dense_step == sizeof(wide##_t))         \
            name##_run(row, partner, rows->length);                                               \
        else                                                                                      \
            for (intptr_t k = 0; k < rows->length; k++)                                           \
                name##_item(row + k * rows->table_step, partner + k * rows->dense_step);          \
    }                                                                                             \
    ROW_MOVER(name) {                                                                             \
        const mgb_batch batch = *given;                                                           \
        const mgb_rows rows = *shape;                                                             \
        if (rows.length == 1) EACH_ITEM(rows.dense_row, name##_item(row, partner))                 \
        else if (rows.length == 4 && rows.table_step == sizeof(type##_t) &&                       \
                 rows.dense_step == sizeof(wide##_t) && sizeof(wide##_t) == 4)                    \
            EACH_ITEM(rows.dense_row, name##_run(row, partner, 4))                                \
        else EACH_FAR_ROW(rows.prefetched, name##_row(row, partner, &rows))                       \
    }
#define DEFINE_UPDATE(op, type) DEFINE_WIDE_UPDATE(update_##op##_##type, op, type, type)

#define EACH_UPDATE(X) \
    X(SUM, FLOAT16) EACH_ARITHMETIC(X, SUM) EACH_ORDERED(X, MAX) EACH_ORDERED(X, MIN)
EACH_UPDATE(DEFINE_UPDATE)
DEFINE_WIDE_UPDATE(add_doubles_to_floats, SUM, FLOAT32, FLOAT64)

#define UPDATE_ENTRY(op, type) [MGB_##op][MGB_##type] = update_##op##_##type,
#define UPDATE_TABLE {EACH_UPDATE(UPDATE_ENTRY) BORROWED(update, SUM, MAX)}

/* Defines the gather-sum loop. Missing weights count as 1, which changes no sum. A group is summed in
 * registers, a strip of columns at a time; the last strip overlaps the one before it. */
#define DEFINE_WEIGHTED(type)                                                                     \
    INLINE void sum_groups_##type(const mgb_weighted_rows rows, const int parts) {                \
        typedef type some __attribute__((vector_size(32), aligned(4), may_alias));                \
        const intptr_t size = rows.length * sizeof(type), strip = parts * sizeof(some);           \
        char *target = rows.target;                                                               \
        for (intptr_t first = 0; first < rows.count; first += rows.group, target += size)         \
            for (intptr_t left = 0; left < size; left += strip) {                                 \
                const intptr_t at = within(left, strip, size);                                    \
                some sum[8] = {0};                                                                \
                for (intptr_t i = first; i < first + rows.group; i++) {                           \
                    const some *from = (const some *)(rows.table + rows.origin[i] + at);          \
                    const type weight = rows.weights ? ((const type *)rows.weights)[i] : 1;       \
                    prefetch_row(rows.table + at, rows.origin[i + rows.distance], strip);         \
                    UNROLLED for (int k = 0; k < parts; k++) sum[k] += from[k] * weight;          \
                }                                                                                 \
                UNROLLED for (int k = 0; k < parts; k++) ((some *)(target + at))[k] = sum[k];     \
            }                                                                                     \
    }                                                                                             \
    ROUTINE void gather_sum_##type(const mgb_weighted_rows *given) {                            \
        const mgb_weighted_rows rows = *given;                                                    \
        const intptr_t parts = rows.length * sizeof(type) / 32;                                   \
        if (!rows.to) {                                                                           \
            if (parts >= 8) sum_groups_##type(rows, 8);                                           \
            else if (parts >= 4) sum_groups_##type(rows, 4);                                      \
            else if (parts >= 2) sum_groups_##type(rows, 2);                                      \
            else sum_groups_##type(rows, 1);                                                      \
            return;                                                                               \
        }                                                                                         \
        for (intptr_t i = 0; i < rows.count; i++) {                                               \
            type *restrict to = (type *)(rows.target + rows.to[i]);                               \
            const type *restrict from = (const type *)(rows.table + rows.origin[i]);              \
            const type weight = rows.weights ? ((const type *)rows.weights)[rows.points[i]] : 1;  \
            prefetch_row(rows.table, rows.origin[i + rows.distance], rows.prefetched);            \
            prefetch_row(rows.target, rows.to[i + rows.distance], rows.prefetched);               \
            for (intptr_t k = 0; k < rows.length; k++) to[k] += from[k] * weight;                 \
        }                                                                                         \
    }
DEFINE_WEIGHTED(float)
DEFINE_WEIGHTED(double)
