/* The ways to move a rectangle of items; routines.h says what each may assume.
 *
 * Ragged edges are covered by shifting the last piece back over the one before it, which is
 * harmless because target and source never overlap. Blocks are read into locals first, since a
 * store through a char pointer could otherwise change them as far as the compiler knows. */

#define UNROLLED _Pragma("GCC unroll 16")
#define MOVER(name)                                                                  \
    ROUTINE void name(char *target, const char *source, const mgb_rectangle *block, \
                      __attribute__((unused)) mgb_lookahead *ahead)

enum { BETWEEN_PREFETCHES = 2 * MGB_LINE }; /* in bytes moved */

/* Where the piece that starts at `position` must start so that it ends within `length`. */
INLINE intptr_t within(intptr_t position, intptr_t piece, intptr_t length) {
    return position + piece <= length ? position : length - piece;
}

/* Copies `size` >= `piece` bytes in pieces of a constant size. A `piece` of 0 calls memcpy. */
INLINE void copy_item(char *target, const char *source, intptr_t size, const intptr_t piece) {
    if (piece == 0) {
        memcpy(target, source, size);
        return;
    }
    if (piece < 32) {
        /* Skip the first of two equal moves: the compiler cannot, as it might change the source. */
        if (!(__builtin_constant_p(size) && size == piece)) memcpy(target, source, piece);
    } else {
        for (intptr_t at = 0; at + piece < size; at += piece) memcpy(target + at, source + at, piece);
    }
    memcpy(target + size - piece, source + size - piece, piece);
}

INLINE void copy_items(char *target, const char *source, const mgb_rectangle *block, intptr_t item,
                       const intptr_t piece) {
    const intptr_t rows = block->rows, columns = block->columns;
    const intptr_t target_row = block->target_row, target_column = block->target_column;
    const intptr_t source_row = block->source_row, source_column = block->source_column;
    for (intptr_t row = 0; row < rows; row++) {
        char *to = target + row * target_row;
        const char *from = source + row * source_row;
        _Pragma("GCC unroll 4")
        for (intptr_t column = 0; column < columns; column++)
            copy_item(to + column * target_column, from + column * source_column, item, piece);
    }
}

/* For long runs memcpy uses the CPU's string instruction. On AMD's that is several times slower
 * unless both addresses are aligned alike, and NumPy's arrays are not aligned as the pool's are. */
INLINE int suits_memcpy(const char *target, const char *source) {
    return ((uintptr_t)target - (uintptr_t)source) % 32 == 0;
}

MOVER(move_strided) {
    const intptr_t item = block->item;
    if (item == 1) copy_items(target, source, block, 1, 1);
    else if (item == 2) copy_items(target, source, block, 2, 2);
    else if (item == 3) copy_items(target, source, block, 3, 2);
    else if (item == 4) copy_items(target, source, block, 4, 4);
    else if (item < 8) copy_items(target, source, block, item, 4);
    else if (item == 8) copy_items(target, source, block, 8, 8);
    else if (item < 16) copy_items(target, source, block, item, 8);
    else if (item == 16) copy_items(target, source, block, 16, 16);
    else if (item < 32) copy_items(target, source, block, item, 16);
    else if (item <= 256 || !suits_memcpy(target, source)) copy_items(target, source, block, item, 32);
    else copy_items(target, source, block, item, 0);
}

/* Fills `size` >= 32 bytes with an item whose size divides 16. */
INLINE void splat(char *target, const char *source, intptr_t size, const intptr_t item) {
    typedef uint64_t words __attribute__((vector_size(32)));
    uint64_t low = 0, high;
    for (intptr_t at = 0; at < 8; at += item) memcpy((char *)&low + at, source, item < 8 ? item : 8);
    high = low;
    if (item == 16) memcpy(&high, source + 8, 8);
    const words repeated = {low, high, low, high};
    for (intptr_t at = 0; at + 32 < size; at += 32) memcpy(target + at, &repeated, 32);
    memcpy(target + size - 32, &repeated, 32);
}

INLINE void fill_run(char *target, const char *source, intptr_t size, intptr_t item) {
    switch (size < 32 ? 0 : item) {
    case 1: splat(target, source, size, 1); return;
    case 2: splat(target, source, size, 2); return;
    case 4: splat(target, source, size, 4); return;
    case 8: splat(target, source, size, 8); return;
    case 16: splat(target, source, size, 16); return;
    }
    memcpy(target, source, item);
    for (intptr_t done = item; done < size; done *= 2)
        memcpy(target + done, target, done < size - done ? done : size - done);
}

MOVER(move_fill) {
    const intptr_t item = block->item, size = block->columns * item;
    for (intptr_t row = 0; row < block->rows; row++)
        fill_run(target + row * block->target_row, source + row * block->source_row, size, item);
}

#ifdef VECTOR_BYTES
/* Each lane holds a square of items. Zipping row i with row i + side / 2 rotates the bits of an
 * item's (row, column) address by one, so log2(side) rounds exchange row and column. */
INLINE void transpose_tile(char *target, intptr_t target_row, const char *source,
                           intptr_t source_column, const int item) {
    const int side = MGB_LANE / item, rounds = __builtin_ctz(side);
    vector tile[MGB_LANE], zipped[MGB_LANE];
    UNROLLED for (int i = 0; i < side; i++) tile[i] = load_vector(source + i * source_column);
    UNROLLED for (int round = 0; round < rounds; round++) {
        UNROLLED for (int i = 0; i < side / 2; i++) {
            zipped[2 * i] = zip_low(tile[i], tile[i + side / 2], item);
            zipped[2 * i + 1] = zip_high(tile[i], tile[i + side / 2], item);
        }
        UNROLLED for (int i = 0; i < side; i++) tile[i] = zipped[i];
    }
    UNROLLED for (int i = 0; i < side; i++)
        store_lanes(target + i * target_row, side * target_row, tile[i]);
}

INLINE void transpose_items(char *target, const char *source, const mgb_rectangle *block,
                            mgb_lookahead *ahead, const int item) {
    const intptr_t rows = block->rows, columns = block->columns;
    const intptr_t target_row = block->target_row, source_column = block->source_column;
    const intptr_t height = VECTOR_BYTES / item, width = MGB_LANE / item;
    for (intptr_t left = 0; left < columns; left += width) {
        const intptr_t column = within(left, width, columns);
        mgb_advance(ahead, rows * MGB_LANE);
        for (intptr_t top = 0; top < rows; top += height) {
            const intptr_t row = within(top, height, rows);
            transpose_tile(target + row * target_row + column * item, target_row,
                           source + row * item + column * source_column, source_column, item);
        }
    }
}

MOVER(move_transposed) {
    switch (block->item) {
    case 1: transpose_items(target, source, block, ahead, 1); break;
    case 2: transpose_items(target, source, block, ahead, 2); break;
    case 4: transpose_items(target, source, block, ahead, 4); break;
    case 8: transpose_items(target, source, block, ahead, 8); break;
    }
}
#endif

#ifdef HAS_SHUFFLE
/* Each lane of the vector serves another period. Those lie so far apart on the two sides. */
INLINE void pick_lanes(char *target, intptr_t target_apart, const char *source, intptr_t source_apart,
                       const intptr_t *offset, const vector *mask, const int windows) {
    vector picked = pick_bytes(load_lanes(source + offset[0], source_apart), mask[0]);
    UNROLLED for (int i = 1; i < windows; i++)
        picked |= pick_bytes(load_lanes(source + offset[i], source_apart), mask[i]);
    store_lanes(target, target_apart, picked);
}

/* Writes one lane of every period, so that the lane's masks stay in registers. */
INLINE void shuffle_lane(char *target, const char *source, const mgb_rectangle *block, intptr_t index,
                         mgb_lookahead *ahead, const int windows) {
    enum { AT_ONCE = VECTOR_BYTES / MGB_LANE, STRETCH = 2 * BETWEEN_PREFETCHES / VECTOR_BYTES };
    const intptr_t rows = block->rows, period = block->pattern.period;
    const intptr_t target_row = block->target_row, target_period = block->target_column * period;
    const intptr_t source_row = block->source_row, source_period = block->source_column * period;
    const intptr_t vectors = (block->columns - 1) / (AT_ONCE * period);
    /* The row's last period, and with AT_ONCE of 2 the one before it, which it may overlap. */
    const intptr_t last = block->columns - period, wanted = last - (AT_ONCE - 1) * period;
    const intptr_t before = wanted < 0 ? 0 : wanted;
    const intptr_t target_end = before * block->target_column, target_gap = (last - before) * block->target_column;
    const intptr_t source_end = before * block->source_column, source_gap = (last - before) * block->source_column;
    intptr_t offset[8];
    vector mask[8];
    UNROLLED for (int i = 0; i < windows; i++) {
        offset[i] = block->pattern.offset[index * windows + i];
        mask[i] = load_lanes((const char *)block->pattern.mask[index * windows + i], 0);
    }
    target += index * MGB_LANE;
    for (intptr_t row = 0; row < rows; row++, target += target_row, source += source_row) {
        char *to = target;
        const char *from = source;
        for (intptr_t left = vectors; left > 0; left -= STRETCH) {
            const intptr_t count = left < STRETCH ? left : STRETCH;
            mgb_advance(ahead, count * VECTOR_BYTES);
            for (intptr_t i = 0; i < count; i++, to += AT_ONCE * target_period, from += AT_ONCE * source_period)
                pick_lanes(to, target_period, from, source_period, offset, mask, windows);
        }
        pick_lanes(target + target_end, target_gap, source + source_end, source_gap, offset, mask, windows);
    }
}

MOVER(move_shuffled) {
    for (intptr_t index = 0; index < block->pattern.lanes; index++) {
        switch (block->pattern.windows) {
        case 1: shuffle_lane(target, source, block, index, ahead, 1); break;
        case 2: shuffle_lane(target, source, block, index, ahead, 2); break;
        case 3: shuffle_lane(target, source, block, index, ahead, 3); break;
        case 4: shuffle_lane(target, source, block, index, ahead, 4); break;
        case 6: shuffle_lane(target, source, block, index, ahead, 6); break;
        case 8: shuffle_lane(target, source, block, index, ahead, 8); break;
        }
    }
}
#endif

#ifdef HAS_AVX512
INLINE void permute_rows(char *target, const char *source, const mgb_rectangle *block,
                         mgb_lookahead *ahead, const int loads) {
    const intptr_t rows = block->rows, columns = block->columns, period = block->permutation.period;
    const intptr_t target_row = block->target_row, target_column = block->target_column;
    const intptr_t source_row = block->source_row, source_column = block->source_column;
    const __m512i index = _mm512_loadu_si512(block->permutation.index);
    const __mmask64 is_late = _mm512_movepi8_mask(index);
    const __mmask64 loaded = ~0ULL >> (loads * MGB_LINE - block->permutation.reach);
    const __mmask64 stored = ~0ULL >> (MGB_LINE - period * target_column);
    source += block->permutation.start;
    for (intptr_t row = 0; row < rows; row++, target += target_row, source += source_row)
        for (intptr_t left = 0; left < columns; left += period) {
            const intptr_t column = within(left, period, columns);
            __m512i from[4] = {0};
            UNROLLED for (int i = 0; i < loads; i++)
                from[i] = _mm512_maskz_loadu_epi8(i == loads - 1 ? loaded : ~0ULL,
                                                  source + column * source_column + i * MGB_LINE);
            __m512i picked = loads == 1 ? _mm512_permutexvar_epi8(index, from[0])
                                        : _mm512_permutex2var_epi8(from[0], index, from[1]);
            if (loads == 3) picked = _mm512_mask_permutexvar_epi8(picked, is_late, index, from[2]);
            if (loads == 4)
                picked = _mm512_mask_mov_epi8(picked, is_late, _mm512_permutex2var_epi8(from[2], index, from[3]));
            _mm512_mask_storeu_epi8(target + column * target_column, stored, picked);
            mgb_advance(ahead, MGB_LINE);
        }
}

MOVER(move_permuted) {
    switch ((block->permutation.reach - 1) / MGB_LINE) {
    case 0: permute_rows(target, source, block, ahead, 1); break;
    case 1: permute_rows(target, source, block, ahead, 2); break;
    case 2: permute_rows(target, source, block, ahead, 3); break;
    case 3: permute_rows(target, source, block, ahead, 4); break;
    }
}
#endif

#ifdef HAS_STREAM
INLINE void stream_line(char *target, const char *source) {
    typedef float widest __attribute__((vector_size(NUMBER_BYTES), aligned(1), may_alias));
    UNROLLED for (int part = 0; part < MGB_LINE; part += NUMBER_BYTES)
        STREAM_NUMBERS(target + part, *(const widest *)(source + part));
}

/* Only whole aligned lines are streamed: a partial one would cost a read and a write of memory. */
INLINE void stream_run(char *target, const char *source, intptr_t size, mgb_lookahead *ahead) {
    intptr_t at = -(uintptr_t)target % MGB_LINE;
    if (at > size) at = size;
    if (at) memcpy(target, source, at);
    const intptr_t lines = (size - at) / MGB_LINE;
    mgb_advance(ahead, size - lines * MGB_LINE);
    for (intptr_t line = 0; line < lines; line++, at += MGB_LINE) {
        mgb_advance(ahead, MGB_LINE);
        stream_line(target + at, source + at);
    }
    if (at < size) memcpy(target + at, source + at, size - at);
}

MOVER(move_streamed) {
    for (intptr_t row = 0; row < block->rows; row++)
        for (intptr_t column = 0; column < block->columns; column++)
            stream_run(target + row * block->target_row + column * block->target_column,
                       source + row * block->source_row + column * block->source_column,
                       block->item, ahead);
}
#endif
