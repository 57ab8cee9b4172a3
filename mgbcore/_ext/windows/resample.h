/* Separable resampling and pooling: the rows of a window are combined first, along their whole
 * length, and then the columns of that. Every path adds in the order of the taps. */

INLINE NUMBER NAMED(combined)(NUMBER total, NUMBER value, NUMBER weight, int takes_max) {
    if (!takes_max) return total + value * weight;
    return (value > total) | (value != value) ? value : total;
}

INLINE NUMBER NAMED(weight_of)(const mgb_taps *taps, intptr_t position, intptr_t tap) {
    return taps->weights ? ((const NUMBER *)taps->weights)[position * taps->most + tap] : 1;
}

INLINE NUMBERS NAMED(vector_at)(const char *items, int dtype) {
    if (dtype == OWN_DTYPE) return *(const NUMBERS *)items;
#if IS_FLOAT && defined(HAS_AVX512)
    const lane bytes = load_lane(items);
    return _mm512_cvtepi32_ps(dtype == MGB_INT8 ? _mm512_cvtepi8_epi32(bytes) : _mm512_cvtepu8_epi32(bytes));
#elif IS_FLOAT && defined(HAS_AVX2)
    const lane bytes = _mm_loadl_epi64((const lane *)items);
    return _mm256_cvtepi32_ps(dtype == MGB_INT8 ? _mm256_cvtepi8_epi32(bytes) : _mm256_cvtepu8_epi32(bytes));
#else
    NUMBERS values;
    for (int i = 0; i < LANES; i++) values[i] = NAMED(item_at)(items, i, dtype);
    return values;
#endif
}

INLINE NUMBERS NAMED(winners)(NUMBERS old, NUMBERS values) {
#if IS_FLOAT && PICKED_LANES
    return winner(old, values);
#else
    for (int i = 0; i < LANES; i++) old[i] = NAMED(combined)(old[i], values[i], 1, 1);
    return old;
#endif
}

/* One position's taps are runs that lie `apart` items from one another. This combines them. */
INLINE void NAMED(fold_vectors)(NUMBER *to, const char *from, intptr_t apart, const mgb_taps *taps,
                                intptr_t position, int vectors, int dtype, int takes_max) {
    NUMBERS totals[4];
    UNROLLED for (int v = 0; v < vectors; v++) totals[v] = (NUMBER)(takes_max ? -INFINITY : 0) - (NUMBERS){0};
    for (intptr_t tap = 0; tap < taps->counts[position]; tap++) {
        const NUMBER weight = takes_max ? 1 : NAMED(weight_of)(taps, position, tap);
        UNROLLED for (int v = 0; v < vectors; v++) {
            const char *items = from + (tap * apart + v * LANES) * ITEM_BYTES(dtype);
            const NUMBERS values = NAMED(vector_at)(items, dtype);
            if (takes_max) totals[v] = NAMED(winners)(totals[v], values);
            else totals[v] += values * weight;
        }
    }
    UNROLLED for (int v = 0; v < vectors; v++) ((NUMBERS *)to)[v] = totals[v];
}

INLINE void NAMED(fold_runs)(NUMBER *to, const char *from, intptr_t length, intptr_t step,
                             intptr_t apart, const mgb_taps *taps, intptr_t position, int dtype,
                             int takes_max) {
    const intptr_t item = ITEM_BYTES(dtype);
    intptr_t i = 0;
    from += taps->first[position] * apart * item;
    if (step == 1 && length >= LANES) {
        for (; i + 4 * LANES <= length; i += 4 * LANES)
            NAMED(fold_vectors)(to + i, from + i * item, apart, taps, position, 4, dtype, takes_max);
        for (; i < length; i += LANES) {
            const intptr_t at = LESSER(i, length - LANES);
            NAMED(fold_vectors)(to + at, from + at * item, apart, taps, position, 1, dtype, takes_max);
        }
        return;
    }
    for (; i < length; i++) to[i] = takes_max ? -INFINITY : 0;
    for (intptr_t tap = 0; tap < taps->counts[position]; tap++) {
        const NUMBER weight = NAMED(weight_of)(taps, position, tap);
        for (i = 0; i < length; i++) {
            const NUMBER value = NAMED(item_at)(from, tap * apart + i * step, dtype);
            to[i] = NAMED(combined)(to[i], value, weight, takes_max);
        }
    }
}

/* For pixels of up to four values. What a quad adds past a pixel's end, the next overwrites. */
INLINE void NAMED(fold_short_pixels)(NUMBER *to, const NUMBER *row, const mgb_taps *taps,
                                     intptr_t width, intptr_t channels, int takes_max) {
    for (intptr_t x = 0; x < width; x++) {
        const NUMBER *from = row + taps->first[x] * channels;
        QUAD totals = (NUMBER)(takes_max ? -INFINITY : 0) - (QUAD){0};
        for (intptr_t tap = 0; tap < taps->counts[x]; tap++) {
            const QUAD values = *(const QUAD *)(from + tap * channels);
            const __auto_type wins = (values > totals) | (values != values);
            if (takes_max) totals = (QUAD)((wins & (__typeof__(wins))values) | (~wins & (__typeof__(wins))totals));
            else totals += values * NAMED(weight_of)(taps, x, tap);
        }
        *(QUAD *)(to + x * channels) = totals;
    }
}

INLINE void NAMED(fold_window)(NUMBER *results, NUMBER *folded, const char *image,
                               const mgb_resampling *job, intptr_t row, int takes_max) {
    const mgb_taps rows = job->rows, columns = job->columns;
    const mgb_axes step = job->image.step;
    const intptr_t channels = job->together, width = job->target.length.column;
    const int is_one_run = channels == 1 || step.column == channels * step.channel;
    const intptr_t runs = is_one_run ? 1 : job->image.length.column;
    const intptr_t length = is_one_run ? job->image.length.column * channels : channels;
    FOR_DTYPE(job->dtype, {
        for (intptr_t run = 0; run < runs; run++)
            NAMED(fold_runs)(folded + run * length, image + run * step.column * ITEM_BYTES(dtype),
                             length, channels == 1 ? step.column : step.channel, step.row, &rows,
                             row, dtype, takes_max);
    })
#if IS_FLOAT && PICKED_LANES
    if (job->picks.loads) return pick_columns(results, folded, job, width * channels);
#endif
    if (channels <= 4) return NAMED(fold_short_pixels)(results, folded, &columns, width, channels, takes_max);
    for (intptr_t x = 0; x < width; x++)
        NAMED(fold_runs)(results + x * channels, (const char *)folded, channels, 1, channels,
                         &columns, x, OWN_DTYPE, takes_max);
}

/* The scratch space has a row of the target, then one of the image, with MGB_SLACK after each. */
ROUTINE void NAMED(resample)(char *target, const char *image, const mgb_resampling *job,
                             intptr_t row, char *scratch) {
    const intptr_t channels = job->together, width = job->target.length.column;
    NUMBER *results = (NUMBER *)scratch;
    NUMBER *folded = results + (width * channels + MGB_SLACK) / LANES * LANES;
    if (job->takes_max) NAMED(fold_window)(results, folded, image, job, row, 1);
    else NAMED(fold_window)(results, folded, image, job, row, 0);
    if (job->rows.divisors) {
        const NUMBER height = ((const NUMBER *)job->rows.divisors)[row];
        const NUMBER *restrict widths = (const NUMBER *)job->columns.divisors;
        if (channels == 1) {
            for (intptr_t x = 0; x < width; x++) results[x] /= height * widths[x];
        } else {
            for (intptr_t x = 0; x < width; x++)
                for (intptr_t c = 0; c < channels; c++) results[x * channels + c] /= height * widths[x];
        }
    }
    NAMED(store_pixels)(target, &job->target, results, channels, job->dtype);
}
