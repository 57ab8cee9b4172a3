/* Separable resampling and pooling: the rows of a window are combined first, along their whole
 * length, and then the columns of that. Every path adds in the order of the taps, and leaves out
 * those of weight zero. */

INLINE NUMBER NAMED(combined)(NUMBER total, NUMBER value, NUMBER weight, int takes_max) {
    if (!takes_max) return total + value * weight;
    return ((value > total) | (value != value)) ? value : total;
}

INLINE NUMBER NAMED(weight_of)(const mgb_taps *taps, intptr_t position, intptr_t tap) {
    return taps->weights ? ((const NUMBER *)taps->weights)[position * taps->most + tap] : 1;
}

INLINE MASK NAMED(mask_of)(NUMBER weight) { return -(MASK)(weight != 0); }

INLINE NUMBERS NAMED(vector_at)(const char *items, int dtype) {
    if (dtype == OWN_DTYPE) return *(const NUMBERS *)items;
#if IS_FLOAT && defined(HAS_AVX512)
    if (dtype == MGB_INT16) return _mm512_cvtepi32_ps(_mm512_cvtepi16_epi32(load_vector(items)));
    if (dtype == MGB_UINT16) return _mm512_cvtepi32_ps(_mm512_cvtepu16_epi32(load_vector(items)));
    const lane bytes = load_lane(items);
    return _mm512_cvtepi32_ps(dtype == MGB_INT8 ? _mm512_cvtepi8_epi32(bytes) : _mm512_cvtepu8_epi32(bytes));
#elif IS_FLOAT && defined(HAS_AVX2)
    if (dtype == MGB_INT16) return _mm256_cvtepi32_ps(_mm256_cvtepi16_epi32(load_lane(items)));
    if (dtype == MGB_UINT16) return _mm256_cvtepi32_ps(_mm256_cvtepu16_epi32(load_lane(items)));
    const lane bytes = _mm_loadl_epi64((const lane *)items);
    return _mm256_cvtepi32_ps(dtype == MGB_INT8 ? _mm256_cvtepi8_epi32(bytes) : _mm256_cvtepu8_epi32(bytes));
#else
    NUMBERS values;
    for (int i = 0; i < LANES; i++) values[i] = NAMED(item_at)(items, i, dtype);
    return values;
#endif
}

INLINE NUMBERS NAMED(nothing)(int takes_max) { return (NUMBER)(takes_max ? -INFINITY : 0) - (NUMBERS){0}; }

INLINE NUMBERS NAMED(all_combined)(NUMBERS totals, NUMBERS values, NUMBER weight, int takes_max) {
    if (!takes_max) return totals + values * weight;
#if IS_FLOAT && PICKED_LANES
    return winner(totals, values);
#else
    for (int i = 0; i < LANES; i++) totals[i] = NAMED(combined)(totals[i], values[i], 1, 1);
    return totals;
#endif
}

/* One position's taps are runs that lie `apart` items from one another. This combines those of one
 * `sweep` with what the sweeps before have left, and prefetches `ahead` bytes past those from
 * `first_ahead` on. */
INLINE void NAMED(fold_vectors)(NUMBERS *to, const char *from, intptr_t apart, const mgb_taps *taps,
                                intptr_t position, span sweep, intptr_t ahead, intptr_t first_ahead,
                                int vectors, int dtype, int takes_max) {
    NUMBERS totals[4];
    UNROLLED for (int v = 0; v < vectors; v++) totals[v] = sweep.first ? to[v] : NAMED(nothing)(takes_max);
    for (intptr_t tap = sweep.first; tap < sweep.last; tap++) {
        const NUMBER weight = takes_max ? 1 : NAMED(weight_of)(taps, position, tap);
        if (dtype == OWN_DTYPE && weight == 0) continue;
        UNROLLED for (int v = 0; v < vectors; v++) {
            const char *items = from + (tap * apart + v * LANES) * ITEM_BYTES(dtype);
            const NUMBERS values = NAMED(vector_at)(items, dtype);
            if (tap >= first_ahead && v * LANES * ITEM_BYTES(dtype) % 64 == 0) __builtin_prefetch(items + ahead, 0, 2);
            totals[v] = NAMED(all_combined)(totals[v], values, weight, takes_max);
        }
    }
    UNROLLED for (int v = 0; v < vectors; v++) to[v] = totals[v];
}

/* Memory is slow to serve many runs at once, so a tall window takes several sweeps along them. */
INLINE void NAMED(fold_runs)(NUMBER *to, const char *from, intptr_t length, intptr_t step,
                             intptr_t apart, const mgb_taps *taps, intptr_t position,
                             intptr_t ahead, int dtype, int takes_max) {
    const intptr_t item = ITEM_BYTES(dtype), count = taps->counts[position];
    /* What the position before has read is in the cache already. */
    const intptr_t read_before = position ? taps->first[position - 1] + taps->counts[position - 1] : 0;
    const intptr_t first_ahead = ahead ? read_before - taps->first[position] : INTPTR_MAX;
    intptr_t i = 0;
    from += taps->first[position] * apart * item;
    if (step == 1 && length >= LANES) {
        span sweep = {0, 0};
        do {
            sweep = (span){sweep.last, LESSER(sweep.last + MGB_SWEPT_TAPS, count)};
            for (i = 0; i + 4 * LANES <= length; i += 4 * LANES)
                NAMED(fold_vectors)((NUMBERS *)(to + i), from + i * item, apart, taps, position, sweep, ahead,
                                    first_ahead, 4, dtype, takes_max);
        } while (sweep.last < count);
        for (; i < length; i += LANES) {
            const intptr_t at = LESSER(i, length - LANES);
            NAMED(fold_vectors)((NUMBERS *)(to + at), from + at * item, apart, taps, position, (span){0, count},
                                ahead, first_ahead, 1, dtype, takes_max);
        }
        return;
    }
    for (; i < length; i++) to[i] = takes_max ? -INFINITY : 0;
    for (intptr_t tap = 0; tap < taps->counts[position]; tap++) {
        const NUMBER weight = NAMED(weight_of)(taps, position, tap);
        if (weight == 0) continue;
        for (i = 0; i < length; i++) {
            const NUMBER value = NAMED(item_at)(from, tap * apart + i * step, dtype);
            to[i] = NAMED(combined)(to[i], value, weight, takes_max);
        }
    }
}

/* Combines columns for pixels of up to four values. The next pixel overwrites a quad's excess. */
INLINE void NAMED(fold_short_pixels)(NUMBER *to, const NUMBER *row, const mgb_taps *taps,
                                     intptr_t width, intptr_t channels, int takes_max) {
    for (intptr_t x = 0; x < width; x++) {
        const NUMBER *from = row + taps->first[x] * channels;
        QUAD totals = (NUMBER)(takes_max ? -INFINITY : 0) - (QUAD){0};
        for (intptr_t tap = 0; tap < taps->counts[x]; tap++) {
            const QUAD values = *(const QUAD *)(from + tap * channels);
            const __auto_type wins = (values > totals) | (values != values);
            const NUMBER weight = NAMED(weight_of)(taps, x, tap);
            if (takes_max) totals = (QUAD)((wins & (__typeof__(wins))values) | (~wins & (__typeof__(wins))totals));
            else totals += MASKED_VECTOR(values, NAMED(mask_of)(weight)) * weight;
        }
        *(QUAD *)(to + x * channels) = totals;
    }
}

INLINE void NAMED(fold_rows)(NUMBER *folded, const char *image, const mgb_resampling *job,
                             intptr_t row, int takes_max) {
    const mgb_taps rows = job->rows;
    const mgb_axes step = job->image.step;
    const intptr_t channels = job->together, item = ITEM_BYTES(job->dtype), width = job->image.length.column;
    const intptr_t run = channels == 1 || step.column == channels * step.channel ? width : 1;
    const intptr_t ahead = job->rows_ahead * step.row * item;
    FOR_DTYPE(job->dtype, {
        for (intptr_t x = 0; x < width; x += run)
            NAMED(fold_runs)(folded + x * channels, image + x * step.column * item, run * channels,
                             channels == 1 ? step.column : step.channel, step.row, &rows, row, ahead,
                             dtype, takes_max);
    })
}

INLINE NUMBER NAMED(divisor_of)(const mgb_resampling *job, intptr_t row, intptr_t column) {
    return ((const NUMBER *)job->rows.divisors)[row] * ((const NUMBER *)job->columns.divisors)[column];
}

/* Combines a whole window in registers, for some vectors of its channels. */
INLINE void NAMED(fold_window)(NUMBER *to, const char *from, const mgb_resampling *job, intptr_t row,
                               intptr_t column, int vectors, int dtype, int takes_max) {
    const mgb_axes step = job->image.step;
    NUMBERS totals[4], parts[4];
    UNROLLED for (int v = 0; v < vectors; v++) totals[v] = NAMED(nothing)(takes_max);
    for (intptr_t tap = 0; tap < job->columns.counts[column]; tap++) {
        const NUMBER weight = takes_max ? 1 : NAMED(weight_of)(&job->columns, column, tap);
        NAMED(fold_vectors)(parts, from + tap * step.column * ITEM_BYTES(dtype), step.row, &job->rows,
                            row, (span){0, job->rows.counts[row]}, 2048, 0, vectors, dtype, takes_max);
        UNROLLED for (int v = 0; v < vectors; v++) {
            if (dtype == OWN_DTYPE) parts[v] = MASKED_VECTOR(parts[v], NAMED(mask_of)(weight));
            totals[v] = NAMED(all_combined)(totals[v], parts[v], weight, takes_max);
        }
    }
    if (job->columns.divisors) {
        const NUMBER divisor = NAMED(divisor_of)(job, row, column);
        UNROLLED for (int v = 0; v < vectors; v++) totals[v] /= divisor;
    }
    UNROLLED for (int v = 0; v < vectors; v++) ((NUMBERS *)to)[v] = totals[v];
}

/* Dense pixels of at least a vector are combined in registers, with no intermediate row. */
INLINE void NAMED(resample_pixels)(char *target, NUMBER *pixel, const char *image,
                                   const mgb_resampling *job, intptr_t row, int dtype, int takes_max) {
    const mgb_axes step = job->target.step;
    const intptr_t channels = job->together, item = ITEM_BYTES(dtype);
    const int is_direct = dtype == OWN_DTYPE && step.channel == 1;
    image += job->rows.first[row] * job->image.step.row * item;
    for (intptr_t x = 0; x < job->target.length.column; x++, target += step.column * item) {
        const char *from = image + job->columns.first[x] * job->image.step.column * item;
        NUMBER *to = is_direct ? (NUMBER *)target : pixel;
        intptr_t c = 0;
        for (; c + 4 * LANES <= channels; c += 4 * LANES)
            NAMED(fold_window)(to + c, from + c * item, job, row, x, 4, dtype, takes_max);
        for (; c < channels; c += LANES) {
            const intptr_t at = LESSER(c, channels - LANES);
            NAMED(fold_window)(to + at, from + at * item, job, row, x, 1, dtype, takes_max);
        }
        if (!is_direct) NAMED(store_run)(target, step.channel, pixel, channels, dtype);
    }
}

INLINE void NAMED(resample_row)(char *target, NUMBER *restrict results, NUMBER *folded,
                                const char *image, const mgb_resampling *job, intptr_t row,
                                int takes_max) {
    const mgb_taps columns = job->columns;
    const intptr_t channels = job->together, width = job->target.length.column;
    if (channels >= LANES && job->image.step.channel == 1) {
        FOR_DTYPE(job->dtype, NAMED(resample_pixels)(target, results, image, job, row, dtype, takes_max))
        return;
    }
    NAMED(fold_rows)(folded, image, job, row, takes_max);
    if (job->picks.loads) {
#if IS_FLOAT && PICKED_LANES
        pick_columns(results, folded, job, width * channels);
#endif
    } else if (channels <= 4) {
        if (takes_max || !job->padded_weights || !NAMED(sum_wide_windows)(results, folded, job))
            NAMED(fold_short_pixels)(results, folded, &columns, width, channels, takes_max);
    } else {
        for (intptr_t x = 0; x < width; x++)
            NAMED(fold_runs)(results + x * channels, (const char *)folded, channels, 1, channels,
                             &columns, x, 0, OWN_DTYPE, takes_max);
    }
    if (columns.divisors && channels == 1) {
        for (intptr_t x = 0; x < width; x++) results[x] /= NAMED(divisor_of)(job, row, x);
    } else if (columns.divisors) {
        for (intptr_t x = 0; x < width; x++)
            for (intptr_t c = 0; c < channels; c++) results[x * channels + c] /= NAMED(divisor_of)(job, row, x);
    }
    NAMED(store_pixels)(target, &job->target, results, channels, job->dtype);
}

/* The scratch space has a row of the target, then one of the image and any padded taps, with
 * MGB_SLACK after each. */
ROUTINE void NAMED(resample)(char *target, const char *image, const mgb_resampling *job,
                             intptr_t row, char *scratch) {
    NUMBER *results = (NUMBER *)scratch;
    NUMBER *folded = results + (job->target.length.column * job->together + MGB_SLACK) / LANES * LANES;
    if (job->takes_max) NAMED(resample_row)(target, results, folded, image, job, row, 1);
    else NAMED(resample_row)(target, results, folded, image, job, row, 0);
}
