/* Sums the columns of a row whose windows are wide and whose pixels are short, as in an antialiased
 * shrink. Several results are summed at once, so that no addition waits for the one before it. */

/* Adds four taps of some neighbouring results. Transposing gives each result a lane. */
#if IS_FLOAT && defined(HAS_AVX2)
#define RESULTS NAMED(results)
typedef float RESULTS __attribute__((vector_size(32), aligned(4), may_alias));

INLINE void NAMED(add_four_taps)(RESULTS *totals, const float *const *windows, intptr_t tap, const float *weights) {
    vector x[4];
    UNROLLED for (int k = 0; k < 4; k++)
        x[k] = _mm256_set_m128i(load_lane(windows[k + 4] + tap), load_lane(windows[k] + tap));
    transpose_words(x);
    UNROLLED for (int k = 0; k < 4; k++) *totals += (RESULTS)x[k] * ((const RESULTS *)weights)[k];
}
#else
#define RESULTS QUAD

INLINE void NAMED(add_four_taps)(QUAD *totals, const NUMBER *const *windows, intptr_t tap, const NUMBER *weights) {
    UNROLLED for (int k = 0; k < 4; k++) {
        const QUAD values = {windows[0][tap + k], windows[1][tap + k], windows[2][tap + k], windows[3][tap + k]};
        *totals += values * *(const QUAD *)(weights + k * MGB_COLUMNS_AT_ONCE);
    }
}
#endif

INLINE void NAMED(sum_planar_windows)(NUMBER *to, const NUMBER *const *windows, const NUMBER *weights, intptr_t taps) {
    for (size_t first = 0; first < MGB_COLUMNS_AT_ONCE; first += sizeof(RESULTS) / sizeof(NUMBER)) {
        RESULTS totals = {0};
        for (intptr_t tap = 0; tap < taps; tap += 4)
            NAMED(add_four_taps)(&totals, windows + first, tap, weights + tap * MGB_COLUMNS_AT_ONCE + first);
        *(RESULTS *)(to + first) = totals;
    }
}

/* The next pixel overwrites a quad's excess. */
INLINE void NAMED(sum_pixel_windows)(NUMBER *to, const NUMBER *const *windows, const NUMBER *weights, intptr_t taps,
                                     intptr_t channels) {
    QUAD totals[MGB_COLUMNS_AT_ONCE] = {0};
    for (intptr_t at = 0; at < taps * channels; at += channels, weights += MGB_COLUMNS_AT_ONCE)
        UNROLLED for (int k = 0; k < MGB_COLUMNS_AT_ONCE; k++) totals[k] += *(const QUAD *)(windows[k] + at) * weights[k];
    UNROLLED for (int k = 0; k < MGB_COLUMNS_AT_ONCE; k++) *(QUAD *)(to + k * channels) = totals[k];
}

/* Taps of weight zero are not left out here, which changes no sum unless it makes it NaN. So this returns
 * whether the results hold: that none is NaN. */
ROUTINE int NAMED(sum_wide_windows)(NUMBER *restrict to, NUMBER *restrict row, const mgb_resampling *job) {
    const intptr_t channels = job->together, width = job->target.length.column, taps = job->padded_taps;
    const NUMBER *weights = (const NUMBER *)job->padded_weights;
    int has_nan = 0;
    memset(row + job->image.length.column * channels, 0, (taps * channels + 4) * sizeof(NUMBER));
    for (intptr_t x = 0; x < width; x += MGB_COLUMNS_AT_ONCE, weights += taps * MGB_COLUMNS_AT_ONCE) {
        const NUMBER *windows[MGB_COLUMNS_AT_ONCE];
        UNROLLED for (int k = 0; k < MGB_COLUMNS_AT_ONCE; k++)
            windows[k] = row + job->columns.first[LESSER(x + k, width - 1)] * channels;
        if (channels == 1) NAMED(sum_planar_windows)(to + x, windows, weights, taps);
        else NAMED(sum_pixel_windows)(to + x * channels, windows, weights, job->columns.most, channels);
    }
    for (intptr_t i = 0; i < width * channels; i++) has_nan |= to[i] != to[i];
    return !has_nan;
}

#undef RESULTS
