/* The transpose that turns runs of neighbouring taps into vectors of neighbouring results. */

#ifdef HAS_AVX2
/* Transposes 4 x 4 words in each lane. */
INLINE void transpose_words(vector *x) {
    const vector a = zip_low(x[0], x[1], 4), b = zip_high(x[0], x[1], 4);
    const vector c = zip_low(x[2], x[3], 4), d = zip_high(x[2], x[3], 4);
    x[0] = zip_low(a, c, 8), x[1] = zip_high(a, c, 8), x[2] = zip_low(b, d, 8), x[3] = zip_high(b, d, 8);
}
#endif
