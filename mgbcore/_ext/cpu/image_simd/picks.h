/* Combines the columns of a row whose pixels are shorter than a vector. Neighbouring results read
 * neighbouring inputs, so a permutation of a few loads does the work of a gather. */

#if defined(HAS_AVX512)
#define PICKED_LANES 16
typedef __m512 picked;
typedef __m512i indices;
#define ON_FLOATS(operation) _mm512_##operation##_ps

INLINE picked pick(const float *from, indices at) {
    return _mm512_permutex2var_ps(_mm512_loadu_ps(from), at, _mm512_loadu_ps(from + 16));
}
INLINE indices load_indices(const int32_t *from) { return _mm512_loadu_si512(from); }
INLINE picked where_below(indices at, int32_t limit, picked below, picked others) {
    return _mm512_mask_mov_ps(others, _mm512_cmplt_epi32_mask(at, _mm512_set1_epi32(limit)), below);
}
INLINE picked winner(picked old, picked value) {
    const __mmask16 is_nan = _mm512_cmp_ps_mask(value, value, _CMP_UNORD_Q);
    return _mm512_mask_mov_ps(_mm512_max_ps(value, old), is_nan, value);
}
#elif defined(HAS_AVX2)
#define PICKED_LANES 8
typedef __m256 picked;
typedef __m256i indices;
#define ON_FLOATS(operation) _mm256_##operation##_ps

INLINE picked pick(const float *from, indices at) {
    return _mm256_blendv_ps(_mm256_permutevar8x32_ps(_mm256_loadu_ps(from), at),
                            _mm256_permutevar8x32_ps(_mm256_loadu_ps(from + 8), at),
                            (picked)_mm256_slli_epi32(at, 28));
}
INLINE indices load_indices(const int32_t *from) { return _mm256_loadu_si256((const indices *)from); }
INLINE picked where_below(indices at, int32_t limit, picked below, picked others) {
    return _mm256_blendv_ps(others, below, (picked)_mm256_cmpgt_epi32(_mm256_set1_epi32(limit), at));
}
INLINE picked winner(picked old, picked value) {
    const picked is_nan = _mm256_cmp_ps(value, value, _CMP_UNORD_Q);
    return _mm256_blendv_ps(_mm256_max_ps(value, old), value, is_nan);
}
#else
#define PICKED_LANES 0
#endif

#if PICKED_LANES
INLINE void pick_vectors(float *to, const float *row, const mgb_picks *picks, intptr_t count,
                         intptr_t taps, intptr_t loads, int takes_max) {
    const int32_t *all_indices = picks->indices;
    const float *weights = picks->weights;
    const intptr_t *starts = picks->starts;
    for (intptr_t i = 0; i < count; i += PICKED_LANES) {
        const float *from = row + *starts++;
        picked total = ON_FLOATS(set1)(takes_max ? -INFINITY : 0);
        for (intptr_t tap = 0; tap < taps; tap++) {
            const indices at = load_indices(all_indices);
            picked value = pick(from, at);
            for (int load = 1; load < loads; load++) {
                const int skipped = load * 2 * PICKED_LANES;
                value = where_below(at, skipped, value, pick(from + skipped, at));
            }
            if (takes_max) value = winner(total, value);
            else value = total + value * ON_FLOATS(loadu)(weights);
            total = where_below(at, 0, total, value);
            all_indices += PICKED_LANES, weights += PICKED_LANES;
        }
        ON_FLOATS(storeu)(to + i, total);
    }
}

ROUTINE void pick_columns(float *to, const float *row, const mgb_resampling *job, intptr_t count) {
    const intptr_t taps = job->columns.most, loads = job->picks.loads;
    if (job->takes_max && taps == 1) pick_vectors(to, row, &job->picks, count, 1, loads, 1);
    else if (job->takes_max) pick_vectors(to, row, &job->picks, count, taps, loads, 1);
    else if (taps == 2 && loads == 1) pick_vectors(to, row, &job->picks, count, 2, 1, 0);
    else if (taps == 2) pick_vectors(to, row, &job->picks, count, 2, loads, 0);
    else pick_vectors(to, row, &job->picks, count, taps, loads, 0);
}
#endif
