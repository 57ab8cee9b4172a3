/* Reduces the middle axis of a dense (outer, count, inner) box that lies in the cache.
 *
 * Values are combined as trees, so a sum is as accurate as a pairwise one. The trees do not depend
 * on the vector width, so neither do the results. */

/* Folds the upper half of the lanes onto the lower, and adds `half` leftover values if there are. */
#define HALVE(op, type, half)                                                                      \
    if (half < lanes) {                                                                            \
        ROLLED for (int i = 0; i < half; i++) lane[i] = op##_##type(lane[i], lane[i + half]);      \
        if (count & half) {                                                                        \
            ROLLED for (int i = 0; i < half; i++) lane[i] = op##_##type(lane[i], run[at + i]);     \
            at += half;                                                                            \
        }                                                                                          \
    }

#define DEFINE_FOLD(op, type)                                                                      \
    INLINE type##_t lanes_##op##_##type(const type##_t *run, intptr_t count, const int lanes) {    \
        type##_t lane[64];                                                                         \
        intptr_t at = lanes;                                                                       \
        for (int i = 0; i < lanes; i++) lane[i] = run[i];                                          \
        for (; at + 4 * lanes <= count; at += 4 * lanes)                                           \
            ROLLED for (int i = 0; i < lanes; i++) {                                               \
                const type##_t *x = run + at + i;                                                  \
                lane[i] = op##_##type(lane[i], op##_##type(op##_##type(x[0], x[lanes]),            \
                                                           op##_##type(x[2 * lanes], x[3 * lanes]))); \
            }                                                                                      \
        for (; at + lanes <= count; at += lanes)                                                   \
            ROLLED for (int i = 0; i < lanes; i++) lane[i] = op##_##type(lane[i], run[at + i]);    \
        HALVE(op, type, 32) HALVE(op, type, 16) HALVE(op, type, 8)                                 \
        HALVE(op, type, 4) HALVE(op, type, 2) HALVE(op, type, 1)                                   \
        return lane[0];                                                                            \
    }                                                                                              \
    /* First each run shrinks to four values, and then the fours of many runs go side by side. */  \
    INLINE void short_##op##_##type(type##_t *restrict out, const type##_t *restrict in,           \
                                    intptr_t outer, intptr_t count) {                              \
        type##_t fours[64][4];                                                                     \
        for (intptr_t rows; (rows = outer < 64 ? outer : 64); outer -= rows, out += rows) {        \
            const type##_t *const first = in;                                                      \
            for (intptr_t o = 0; o < rows; o++, in += count) {                                     \
                type##_t low[4], high[4];                                                          \
                for (size_t line = 0; line < count * sizeof *in; line += MGB_LINE)                 \
                    __builtin_prefetch((const char *)in + line + 2048);                            \
                for (int i = 0; i < 4; i++) low[i] = in[i], high[i] = in[i + 4];                   \
                ROLLED for (intptr_t at = 8; at + 8 <= count; at += 8)                             \
                    ROLLED for (int i = 0; i < 4; i++) {                                           \
                        low[i] = op##_##type(low[i], in[at + i]);                                  \
                        high[i] = op##_##type(high[i], in[at + i + 4]);                            \
                    }                                                                              \
                ROLLED for (int i = 0; i < 4; i++) fours[o][i] = op##_##type(low[i], high[i]);     \
            }                                                                                      \
            for (intptr_t o = 0; o < rows; o++)                                                    \
                out[o] = op##_##type(op##_##type(fours[o][0], fours[o][2]),                        \
                                     op##_##type(fours[o][1], fours[o][3]));                       \
            for (intptr_t at = count & -8; at < count; at++)                                       \
                for (intptr_t o = 0; o < rows; o++) out[o] = op##_##type(out[o], first[o * count + at]);\
        }                                                                                          \
    }                                                                                              \
    INLINE void runs_##op##_##type(type##_t *restrict out, const type##_t *restrict in,            \
                                   intptr_t outer, const intptr_t count) {                         \
        for (intptr_t o = 0; o < outer; o++) {                                                     \
            type##_t value = in[o * count];                                                        \
            for (intptr_t k = 1; k < count; k++) value = op##_##type(value, in[o * count + k]);    \
            out[o] = value;                                                                        \
        }                                                                                          \
    }                                                                                              \
    ROUTINE void merge_##op##_##type(char *target, const char *first, const char *second,          \
                                     intptr_t count) {                                             \
        type##_t *out = (type##_t *)target;                                                        \
        const type##_t *a = (const type##_t *)first, *b = (const type##_t *)second;                \
        INDEPENDENT for (intptr_t i = 0; i < count; i++) out[i] = op##_##type(a[i], b[i]);         \
    }                                                                                              \
    ROUTINE void fold_##op##_##type(char *target, const char *source, const mgb_fold *box,         \
                                    char *spare) {                                                 \
        enum { LANES = sizeof(type##_t) < 4 ? 64 : 128 / sizeof(type##_t) };                       \
        const intptr_t outer = box->outer, count = box->count;                                     \
        type##_t *out = (type##_t *)target;                                                        \
        const type##_t *in = (const type##_t *)source;                                             \
        if (box->inner > 1) fold_by_halves(target, source, box, spare, sizeof *in, merge_##op##_##type); \
        else if (count >= 8 && count < (sizeof *in < 4 ? LANES : 128))                             \
            short_##op##_##type(out, in, outer, count);                                            \
        else if (count >= LANES)                                                                   \
            for (intptr_t o = 0; o < outer; o++) out[o] = lanes_##op##_##type(in + o * count, count, LANES); \
        else if (count == 2) runs_##op##_##type(out, in, outer, 2);                                \
        else if (count == 3) runs_##op##_##type(out, in, outer, 3);                                \
        else if (count == 4) runs_##op##_##type(out, in, outer, 4);                                \
        else runs_##op##_##type(out, in, outer, count);                                            \
    }

/* The vectoriser must see these loops before they are unrolled. */
#define ROLLED _Pragma("GCC unroll 1")
#ifdef __clang__
#define INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define INDEPENDENT _Pragma("GCC ivdep")
#endif

/* Merges the back half of the rows into the front half until one row is left. Each round is one dense
 * run, however short a row is. There must be at least two rows. */
ROUTINE void fold_by_halves(char *target, const char *source, const mgb_fold *box, char *spare,
                            intptr_t item, mgb_merger merge) {
    const intptr_t row = box->inner * item;
    for (intptr_t o = 0; o < box->outer; o++) {
        const char *rows = source + o * box->count * row;
        intptr_t count = box->count;
        for (; count > 2; rows = spare) {
            const intptr_t pairs = count / 2;
            count -= pairs;
            merge(spare, rows, rows + count * row, pairs * box->inner);
            if (count > pairs && rows != spare) memcpy(spare + pairs * row, rows + pairs * row, row);
        }
        merge(target + o * row, rows, rows + row, box->inner);
    }
}

/* Updates the best values so far, and their positions, with rows that are numbered from `first`. */
#define DEFINE_SEARCH(op, type)                                                                    \
    /* Makes `width` searches side by side. Value k of search i is at `k * along + i * across`. */ \
    INLINE void abreast_##op##_##type(type##_t *restrict best, int64_t *restrict positions,        \
                                      const type##_t *restrict in, intptr_t count, intptr_t width, \
                                      intptr_t along, intptr_t across, int64_t first, int starts) { \
        if (starts)                                                                                \
            for (intptr_t i = 0; i < width; i++) best[i] = in[i * across], positions[i] = first;   \
        for (intptr_t k = starts; k < count; k++)                                                  \
            for (intptr_t i = 0; i < width; i++) {                                                 \
                const type##_t old = best[i], next = in[k * along + i * across];                   \
                const int64_t position = positions[i];                                             \
                const int wins = beats_##op##_##type(old, next);                                   \
                best[i] = wins ? next : old;                                                       \
                positions[i] = wins ? first + k : position;                                        \
            }                                                                                      \
    }                                                                                              \
    ROUTINE void search_##op##_##type(char *values, int64_t *restrict positions,                   \
                                      const char *source, const mgb_fold *box, int64_t first,      \
                                      int starts) {                                                \
        enum { STRETCH = 32 };                                                                     \
        const intptr_t outer = box->outer, count = box->count, inner = box->inner;                 \
        const type##_t *restrict in = (const type##_t *)source;                                    \
        type##_t *restrict best = (type##_t *)values;                                              \
        if (inner == 1 && count < 2 * STRETCH) {                                                   \
            abreast_##op##_##type(best, positions, in, count, outer, 1, count, first, starts);     \
            return;                                                                                \
        }                                                                                          \
        for (intptr_t o = 0; o < outer; o++, in += count * inner, best += inner, positions += inner) { \
            if (inner > 1) {                                                                       \
                abreast_##op##_##type(best, positions, in, count, inner, inner, 1, first, starts); \
                continue;                                                                          \
            }                                                                                      \
            if (starts) *best = *in, *positions = first;                                           \
            type##_t top;                                                                          \
            intptr_t at = 0;                                                                       \
            fold_##op##_##type((char *)&top, (const char *)in, &(mgb_fold){1, count, 1}, NULL);    \
            if (!beats_##op##_##type(*best, top)) continue;                                        \
            for (; at + STRETCH <= count; at += STRETCH) {                                         \
                int beaten = 0;                                                                    \
                ROLLED for (int i = 0; i < STRETCH; i++) beaten += beats_##op##_##type(in[at + i], top); \
                if (beaten < STRETCH) break;                                                       \
            }                                                                                      \
            while (at + 1 < count && beats_##op##_##type(in[at], top)) at++;                       \
            *best = top, *positions = first + at;                                                  \
        }                                                                                          \
    }

#define EACH_EXTREME(X) \
    EACH_ORDERED(X, MAX) EACH_COMPLEX(X, MAX) EACH_ORDERED(X, MIN) EACH_COMPLEX(X, MIN)
#define EACH_FOLD(X) EACH_ARITHMETIC(X, SUM) EACH_ARITHMETIC(X, PRODUCT) EACH_EXTREME(X)
EACH_FOLD(DEFINE_FOLD)
EACH_EXTREME(DEFINE_SEARCH)

#define FOLD_ENTRY(op, type) [MGB_##op][MGB_##type] = fold_##op##_##type,
#define MERGE_ENTRY(op, type) [MGB_##op][MGB_##type] = merge_##op##_##type,
#define SEARCH_ENTRY(op, type) [MGB_##op][MGB_##type] = search_##op##_##type,
#define FOLD_TABLE {EACH_FOLD(FOLD_ENTRY) BORROWED(fold, SUM, MAX) BORROWED(fold, PRODUCT, MIN)}
#define MERGE_TABLE {EACH_FOLD(MERGE_ENTRY) BORROWED(merge, SUM, MAX) BORROWED(merge, PRODUCT, MIN)}
#define SEARCH_TABLE {EACH_EXTREME(SEARCH_ENTRY)}
