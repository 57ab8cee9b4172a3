/* The two passes that resample bytes in fixed point: across the rows, and down the columns.
 *
 * Both multiply *pairs*: two neighbouring taps, as the 16-bit halves of a word. The high and low parts
 * of the weights have a sum each. All of it is exact, so any order of the additions gives the same bytes. */

#ifdef HAS_AVX2
#define WORD_LANES 8
#else
#define WORD_LANES 4
#endif
typedef uint32_t words __attribute__((vector_size(4 * WORD_LANES), may_alias));
typedef int32_t signed_words __attribute__((vector_size(4 * WORD_LANES), may_alias));

/* With fewer pairs in a window, leaving out the low parts saves less than the check costs. */
#define LEAST_PAIRS_TO_SKIP 5

/* Where the bytes of some rows lie. */
typedef struct {
    intptr_t row, column, channel;
} byte_steps;

/* The dot product of each pair with two weights. */
INLINE words weighted_pairs(words pairs, const int16_t *weights) {
#ifdef __x86_64__
    int32_t both;
    memcpy(&both, weights, sizeof both);
    return (words)X86(madd_epi16)((vector)pairs, X86(set1_epi32)(both));
#else
    return (pairs & 0xffff) * (uint32_t)weights[0] + (pairs >> 16) * (uint32_t)weights[1];
#endif
}

INLINE void add_pairs(words *high, words *low, words pairs, const int16_t *weights) {
#ifdef __x86_64__
    __asm__("" : "+x"(pairs)); /* or each product loads them again, and the loads set the pace */
#endif
    *high += weighted_pairs(pairs, weights);
    *low += weighted_pairs(pairs, weights + 2);
}

/* The low sums start from one half, so this rounds. */
INLINE words whole_part(words high, words low, uint32_t unit) {
    return (words)((signed_words)(high * unit + low) >> MGB_FRACTION_BITS);
}

INLINE uint8_t as_byte(int32_t whole) { return LESSER(GREATER(whole, 0), 255); }

#ifdef HAS_AVX2
INLINE vector as_bytes(words a, words b, words c, words d) {
    return _mm256_packus_epi16(_mm256_packs_epi32((vector)a, (vector)b), _mm256_packs_epi32((vector)c, (vector)d));
}
#endif

/* Makes a row from its taps: runs of `count` bytes, which lie `apart`. It reads no other byte. */
ROUTINE void pass_down(uint8_t *restrict to, intptr_t to_step, const uint8_t *from, intptr_t step,
                       intptr_t count, intptr_t apart, const mgb_paired_taps *rows, intptr_t row) {
    const int16_t *weights = rows->weights + 4 * rows->pairs * row;
    const intptr_t taps = rows->counts[row];
    const int32_t unit = rows->unit;
    if (taps == 1 && step == 1 && to_step == 1) {
        memcpy(to, from, count); /* the weights add up to 1 */
        return;
    }
#ifdef HAS_AVX2
    if (step == 1 && to_step == 1 && count >= VECTOR_BYTES) {
        for (intptr_t i = 0; i < count; i += VECTOR_BYTES) {
            const intptr_t at = LESSER(i, count - VECTOR_BYTES);
            const vector zero = {0};
            words high[4], low[4];
            UNROLLED for (int v = 0; v < 4; v++) high[v] = (words){0}, low[v] = (words){0} + MGB_ONE_HALF;
            for (intptr_t tap = 0; tap < taps; tap += 2) {
                const vector upper = load_vector(from + at + tap * apart);
                const vector lower = load_vector(from + at + LESSER(tap + 1, taps - 1) * apart);
                const vector left = zip_low(upper, lower, 1), right = zip_high(upper, lower, 1);
                add_pairs(high + 0, low + 0, (words)zip_low(left, zero, 1), weights + 2 * tap);
                add_pairs(high + 1, low + 1, (words)zip_high(left, zero, 1), weights + 2 * tap);
                add_pairs(high + 2, low + 2, (words)zip_low(right, zero, 1), weights + 2 * tap);
                add_pairs(high + 3, low + 3, (words)zip_high(right, zero, 1), weights + 2 * tap);
            }
            UNROLLED for (int v = 0; v < 4; v++) high[v] = whole_part(high[v], low[v], unit);
            _mm256_storeu_si256((vector *)(to + at), as_bytes(high[0], high[1], high[2], high[3]));
        }
        return;
    }
#endif
    enum { PART = 128 };
    for (intptr_t start = 0; start < count; start += PART) {
        const int length = LESSER(PART, count - start);
        int32_t high[PART], low[PART];
        for (int i = 0; i < length; i++) high[i] = 0, low[i] = MGB_ONE_HALF;
        for (intptr_t tap = 0; tap < taps; tap++) {
            const uint8_t *run = from + tap * apart + start * step;
            const int16_t *own = weights + tap / 2 * 4 + tap % 2, high_weight = own[0], low_weight = own[2];
            for (int i = 0; i < length; i++) {
                const int16_t value = run[i * step];
                high[i] += value * high_weight, low[i] += value * low_weight;
            }
        }
        for (int i = 0; i < length; i++)
            to[(start + i) * to_step] = as_byte((high[i] * unit + low[i]) >> MGB_FRACTION_BITS);
    }
}

/* The pass across has a row in each lane, so that all lanes share their weights. A vector's rows are a
 * *group*. Its pairs are stored by (pair of columns, channel, group), and its sums likewise. */
typedef struct {
    const uint8_t *start; /* of column `left` */
    const uint8_t *starts[MGB_MOST_BLOCK]; /* of each row; the last repeats to fill its group */
    byte_steps step;
    intptr_t rows, channels, groups;
    intptr_t left, right; /* the columns that may be read */
    /* One load has this many whole pairs of columns, or 0 if none fits. `order` arranges its bytes so
     * that word k holds the vectors 2k and 2k + 1, in its even and in its odd bytes. */
    intptr_t loaded_pairs;
    int8_t order[MGB_LOADED_BYTES];
} byte_block;

/* The rows that will be read next. They are prefetched in order, `pace` bytes at a time, so that
 * memory is busy while the sums are. */
typedef struct {
    uintptr_t next, row_end;
    intptr_t rows, apart, length, pace;
} upcoming_rows;

INLINE void prefetch_some(upcoming_rows *upcoming) {
    if (!upcoming->rows) return;
    uintptr_t next = upcoming->next;
    const uintptr_t end = next + upcoming->pace;
    do __builtin_prefetch((const void *)next, 0, 2);
    while ((next += 64) < end);
    upcoming->next = next;
    if (next < upcoming->row_end) return;
    upcoming->rows--, upcoming->row_end += upcoming->apart;
    upcoming->next = upcoming->row_end - upcoming->length;
}

/* The offset of the lowest byte among some columns, from the first one's first channel. */
INLINE intptr_t lowest_byte(byte_steps step, intptr_t columns, intptr_t channels) {
    return LESSER((columns - 1) * step.column, 0) + LESSER((channels - 1) * step.channel, 0);
}

INLINE intptr_t spanned_bytes(byte_steps step, intptr_t columns, intptr_t channels) {
    return (columns - 1) * GREATER(step.column, -step.column) + (channels - 1) * GREATER(step.channel, -step.channel) + 1;
}

ROUTINE byte_block block_of(byte_steps step, intptr_t channels, intptr_t left, intptr_t right) {
    byte_block block = {.step = step, .channels = channels, .left = left, .right = right};
    intptr_t pairs = MGB_LOADED_BYTES / 2 / channels;
    while (pairs && spanned_bytes(step, 2 * pairs, channels) > MGB_LOADED_BYTES) pairs--;
    if (spanned_bytes(step, right - left, channels) < MGB_LOADED_BYTES) pairs = 0;
    for (intptr_t pair = 0, v = 0; pair < pairs; pair++) {
        for (intptr_t c = 0; c < channels; c++, v++) {
            const intptr_t first = 2 * pair * step.column + c * step.channel - lowest_byte(step, 2 * pairs, channels);
            block.order[v / 2 * 4 + v % 2] = first, block.order[v / 2 * 4 + v % 2 + 2] = first + step.column;
        }
    }
    block.loaded_pairs = pairs;
    return block;
}

#ifdef HAS_AVX2
/* Each load of a group's rows gives `vectors` vectors, which are stored `groups` apart. */
INLINE void load_run(words *restrict to, intptr_t advance, const uint8_t *const *rows, intptr_t at, intptr_t step,
                     intptr_t loads, vector order, int groups, int vectors) {
    const uint8_t *own[WORD_LANES];
    UNROLLED for (int r = 0; r < WORD_LANES; r++) own[r] = rows[r];
    for (const words *end = to + loads * advance; to != end; to += advance, at += step) {
        vector x[4];
        UNROLLED for (int r = 0; r < 4; r++)
            x[r] = _mm256_shuffle_epi8(_mm256_set_m128i(load_lane(own[r + 4] + at), load_lane(own[r] + at)), order);
        transpose_words(x);
        UNROLLED for (int v = 0; v < vectors; v += 2) {
            to[v * groups] = (words)x[v / 2] & 0x00ff00ff;
            to[(v + 1) * groups] = (words)_mm256_srli_epi16(x[v / 2], 8);
        }
    }
}

/* Apart from its caller, the loop has a register for each row. */
ROUTINE __attribute__((noinline)) void load_runs(words *to, const byte_block *block, intptr_t at, intptr_t loads,
                                                 intptr_t shift) {
    const intptr_t groups = block->groups, vectors = block->loaded_pairs * block->channels;
    const intptr_t advance = vectors * groups, step = 2 * block->loaded_pairs * block->step.column;
    const vector order = _mm256_add_epi8(_mm256_broadcastsi128_si256(load_lane(block->order)), _mm256_set1_epi8((char)shift));
    for (const uint8_t *const *rows = block->starts; rows < block->starts + groups * WORD_LANES; rows += WORD_LANES, to++) {
        if (groups == 2 && vectors <= 6) load_run(to, advance, rows, at, step, loads, order, 2, 6);
        else if (groups == 1) load_run(to, advance, rows, at, step, loads, order, 1, 8);
        else if (groups == 2) load_run(to, advance, rows, at, step, loads, order, 2, 8);
        else if (groups == 3) load_run(to, advance, rows, at, step, loads, order, 3, 8);
        else load_run(to, advance, rows, at, step, loads, order, 4, 8);
    }
}

/* A load that would pass an end of the row moves back inside, and its order shifts to match. Columns
 * outside then get arbitrary bytes, but they have no weight. */
INLINE void load_pairs(words *to, const byte_block *block, intptr_t first, intptr_t count) {
    const intptr_t pairs = block->loaded_pairs, channels = block->channels, width = block->right - block->left;
    const intptr_t least = lowest_byte(block->step, width, channels), step = 2 * pairs * block->step.column;
    const intptr_t most = least + spanned_bytes(block->step, width, channels) - MGB_LOADED_BYTES;
    intptr_t offset = (2 * first - block->left) * block->step.column + lowest_byte(block->step, 2 * pairs, channels);
    for (intptr_t left = (count - 1) / pairs + 1, loads; left; left -= loads) {
        const intptr_t at = LESSER(GREATER(offset, least), most);
        loads = at == offset ? left : 1;
        while (loads > 1 && (uintptr_t)(offset + (loads - 1) * step - least) > (uintptr_t)(most - least)) loads--;
        load_runs(to, block, at, loads, offset - at);
        offset += loads * step, to += loads * pairs * channels * block->groups;
    }
}
#endif

/* Stores `count` pairs of columns from the pair `first` on, and perhaps one load's worth more. */
ROUTINE void make_pairs(words *to, const byte_block *block, intptr_t first, intptr_t count) {
    const intptr_t channels = block->channels, lanes = block->groups * WORD_LANES;
#ifdef HAS_AVX2
    if (block->loaded_pairs) {
        load_pairs(to, block, first, count);
        return;
    }
#endif
    const byte_steps step = block->step;
    uint32_t *restrict pairs = (uint32_t *)to;
    for (intptr_t x = 2 * first; x < 2 * (first + count); x += 2) {
        const uint8_t *even = block->start + (GREATER(x, block->left) - block->left) * step.column;
        const uint8_t *odd = block->start + (LESSER(x + 1, block->right - 1) - block->left) * step.column;
        for (intptr_t c = 0; c < channels; c++, pairs += lanes)
            for (intptr_t r = 0, at = c * step.channel; r < block->rows; r++, at += step.row)
                pairs[r] = even[at] | (uint32_t)odd[at] << 16;
    }
}

/* Where the pairs of a block are held. */
typedef struct {
    const words *start;
    intptr_t first; /* the number of the pair there */
    intptr_t vectors; /* of each pair */
} held_pairs;

/* Every column takes as many pairs as the widest, which spares the loops a misprediction. The extra
 * ones have no weight, so they may hold anything. */
INLINE const words *first_pair_of(held_pairs held, const mgb_paired_taps *taps, intptr_t x) {
    return held.start + ((taps->first[x] >> 1) - held.first) * held.vectors;
}

/* Sums `at_once` vectors of one column of the result. Its `count` pairs lie `apart`. */
INLINE void sum_exactly(words *restrict to, const words *restrict from, intptr_t apart, const int16_t *weights,
                        intptr_t count, uint32_t unit, int at_once) {
    words high[6], low[6];
    UNROLLED for (int v = 0; v < at_once; v++) {
        high[v] = weighted_pairs(from[v], weights);
        low[v] = weighted_pairs(from[v], weights + 2) + MGB_ONE_HALF;
    }
    for (const int16_t *own = weights + 4; own < weights + 4 * count; own += 4) {
        from += apart;
        UNROLLED for (int v = 0; v < at_once; v++) add_pairs(high + v, low + v, from[v], own);
    }
    UNROLLED for (int v = 0; v < at_once; v++) to[v] = whole_part(high[v], low[v], unit);
}

INLINE void sum_all_parts(words *restrict to, held_pairs held, const mgb_paired_taps *given, intptr_t left,
                          intptr_t right, upcoming_rows *restrict upcoming, int at_once) {
    const mgb_paired_taps taps = *given;
    for (intptr_t x = left; x < right; x++) {
        prefetch_some(upcoming);
        for (intptr_t part = 0; part < held.vectors; part += at_once, to += at_once)
            sum_exactly(to, first_pair_of(held, &taps, x) + part, held.vectors, taps.weights + 4 * taps.pairs * x,
                        taps.pairs, taps.unit, at_once);
    }
}

#ifdef HAS_AVX2
/* Gives the same sums with about half of the products. The low parts of the weights can change the
 * rounding of only about one sum in a hundred, so they are left out, and a vector that has such a sum is
 * noted and made again. `held.vectors` is `at_once`. */
INLINE void sum_high_parts(words *restrict to, held_pairs held, const mgb_paired_taps *given, intptr_t left,
                           intptr_t right, upcoming_rows *restrict upcoming, int at_once) {
    const mgb_paired_taps taps = *given;
    uint8_t doubts[MGB_TILE_PIXELS * 6] = {0}; /* for each vector, a bit for each lane */
    for (intptr_t x = left, number = 0; x < right; x++) {
        const int16_t *weights = taps.weights + 4 * taps.pairs * x, *end = weights + 4 * taps.pairs;
        const words *from = first_pair_of(held, &taps, x);
        words high[6];
        prefetch_some(upcoming);
        UNROLLED for (int v = 0; v < at_once; v++) high[v] = weighted_pairs(from[v], weights);
        _Pragma("GCC unroll 1") while ((weights += 4) < end) {
            from += at_once;
            UNROLLED for (int v = 0; v < at_once; v++) high[v] += weighted_pairs(from[v], weights);
        }
        const mgb_margin margin = taps.margins[x];
        UNROLLED for (int v = 0; v < at_once; v++, number++) {
            const signed_words highest = (signed_words)(high[v] * (uint32_t)taps.unit + (uint32_t)margin.most);
            to[number] = (words)(highest >> MGB_FRACTION_BITS);
            doubts[number] = _mm256_movemask_ps((__m256)((highest & (2 * MGB_ONE_HALF - 1)) - margin.range));
        }
    }
    for (intptr_t start = 0; start < (right - left) * at_once; start += VECTOR_BYTES) {
        uint32_t doubtful = ~_mm256_movemask_epi8(_mm256_cmpeq_epi8(load_vector(doubts + start), (vector){0}));
        for (; doubtful; doubtful &= doubtful - 1) {
            const uint32_t number = start + __builtin_ctz(doubtful);
            const intptr_t x = left + number / at_once;
            sum_exactly(to + number, first_pair_of(held, &taps, x) + number % at_once, at_once,
                        taps.weights + 4 * taps.pairs * x, taps.pairs, taps.unit, 1);
        }
    }
}
#endif

INLINE void sum_fixed(words *to, held_pairs held, const mgb_paired_taps *taps, intptr_t left, intptr_t right,
                      upcoming_rows *upcoming, int vectors) {
    held.vectors = vectors;
#ifdef HAS_AVX2
    if (taps->pairs >= LEAST_PAIRS_TO_SKIP) return sum_high_parts(to, held, taps, left, right, upcoming, vectors);
#endif
    sum_all_parts(to, held, taps, left, right, upcoming, vectors);
}

/* Sums the columns [left, right) of the result, which are at most a tile. */
ROUTINE void sum_columns(words *to, const held_pairs *held, const mgb_paired_taps *taps, intptr_t left,
                         intptr_t right, upcoming_rows *upcoming) {
    if (held->vectors == 6) sum_fixed(to, *held, taps, left, right, upcoming, 6);
    else if (held->vectors == 4) sum_fixed(to, *held, taps, left, right, upcoming, 4);
    else if (held->vectors == 3) sum_fixed(to, *held, taps, left, right, upcoming, 3);
    else if (held->vectors % 4 == 0) sum_all_parts(to, *held, taps, left, right, upcoming, 4);
    else if (held->vectors % 2 == 0) sum_all_parts(to, *held, taps, left, right, upcoming, 2);
    else sum_all_parts(to, *held, taps, left, right, upcoming, 1);
}

/* Turns sums back into dense rows of `count` bytes. It writes whole groups of whole lanes. */
ROUTINE void store_sums(uint8_t *restrict to, intptr_t apart, const words *restrict sums, intptr_t groups,
                        intptr_t count) {
#ifdef HAS_AVX2
    const vector by_row = _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15));
    for (intptr_t group = 0; group < groups; group++, to += WORD_LANES * apart) {
        for (intptr_t i = 0; i < count; i += 16) {
            vector x[4];
            UNROLLED for (int k = 0; k < 4; k++) {
                const words *four = sums + (i + 4 * k) * groups + group;
                x[k] = _mm256_shuffle_epi8(as_bytes(four[0], four[groups], four[2 * groups], four[3 * groups]), by_row);
            }
            transpose_words(x);
            UNROLLED for (int r = 0; r < 4; r++) store_lanes((char *)to + r * apart + i, 4 * apart, x[r]);
        }
    }
#else
    const intptr_t lanes = groups * WORD_LANES;
    for (intptr_t r = 0; r < lanes; r++)
        for (intptr_t i = 0; i < count; i++) to[r * apart + i] = as_byte(((const int32_t *)sums)[i * lanes + r]);
#endif
}

/* Makes the columns [left, right) of the result from each row of a block, as dense rows that lie `apart`.
 * The scratch space holds a tile of sums, and then the pairs, so that both stay in the nearest cache. */
ROUTINE void pass_across(uint8_t *to, intptr_t apart, byte_block *block, const mgb_byte_resampling *job,
                         intptr_t left, intptr_t right, intptr_t rows_below, words *scratch) {
    const mgb_paired_taps *taps = &job->columns;
    const intptr_t channels = block->channels, groups = block->groups = (block->rows - 1) / WORD_LANES + 1;
    const intptr_t vectors = channels * groups, all_pairs = (block->right + 1) / 2;
    words *sums = scratch, *pairs = sums + MGB_TILE_PIXELS * vectors;
    const intptr_t width = block->right - block->left, span = spanned_bytes(block->step, width, channels);
    const uintptr_t below = (uintptr_t)block->start + block->rows * block->step.row + lowest_byte(block->step, width, channels);
    upcoming_rows upcoming = {
        below, below + span, block->loaded_pairs ? rows_below : 0, block->step.row, span,
        (span + 128) * rows_below / (right - left),
    };
    for (intptr_t r = 0; r < groups * WORD_LANES; r++)
        block->starts[r] = block->start + LESSER(r, block->rows - 1) * block->step.row;
    held_pairs held = {pairs, 0, vectors};
    intptr_t held_end = 0;
    for (intptr_t tile = left; tile < right; tile += MGB_TILE_PIXELS) {
        const intptr_t tile_end = LESSER(tile + MGB_TILE_PIXELS, right);
        for (intptr_t x = tile, end; x < tile_end; x = end) {
            if (taps->first[x] + taps->counts[x] > 2 * held_end) {
                held.first = taps->first[x] / 2, held_end = LESSER(held.first + job->held_pairs, all_pairs);
                make_pairs(pairs, block, held.first, held_end - held.first);
            }
            end = taps->first[tile_end - 1] + taps->counts[tile_end - 1] <= 2 * held_end ? tile_end : x + 1;
            while (end < tile_end && taps->first[end] + taps->counts[end] <= 2 * held_end) end++;
            sum_columns(sums + (x - tile) * vectors, &held, taps, x, end, &upcoming);
        }
        store_sums(to + (tile - left) * channels, apart, sums, groups, (tile_end - tile) * channels);
    }
}
