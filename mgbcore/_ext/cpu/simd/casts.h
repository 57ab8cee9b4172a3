/* Casts between dense runs. A pair that the table lacks goes through float32 or float64. */
#include "half.h"

typedef uint8_t BOOL_t, UINT8_t;
typedef uint16_t UINT16_t, FLOAT16_t, BFLOAT16_t;
typedef uint32_t UINT32_t;
typedef uint64_t UINT64_t;
typedef int8_t INT8_t;
typedef int16_t INT16_t;
typedef int32_t INT32_t;
typedef int64_t INT64_t;
typedef float FLOAT32_t;
typedef double FLOAT64_t;
typedef struct { float real, imag; } COMPLEX64_t;
typedef struct { double real, imag; } COMPLEX128_t;

#define CAST_SIGNATURE(name) \
    ROUTINE void name(char **operands, const intptr_t *count, const intptr_t *steps, void *data)

/* The conversion is an expression in `x`. */
#define DEFINE_CAST(from, to, ...)                                     \
    CAST_SIGNATURE(cast_##from##_##to) {                               \
        const from##_t *restrict source = (const from##_t *)operands[0]; \
        to##_t *restrict target = (to##_t *)operands[1];               \
        const intptr_t n = *count;                                     \
        (void)steps, (void)data;                                       \
        for (intptr_t i = 0; i < n; i++) {                             \
            const from##_t x = source[i];                              \
            target[i] = __VA_ARGS__;                                   \
        }                                                              \
    }

/* An unsigned cast serves the signed type of its width too, as both keep the low bits. Floats reach
 * narrow integers through a wide one, so that small negative values wrap as they do in NumPy. */
#define DEFINE_CASTS_FROM(from, value, integer64)          \
    DEFINE_CAST(from, BOOL, x != 0)                        \
    DEFINE_CAST(from, UINT8, (uint8_t)(int32_t)(value))    \
    DEFINE_CAST(from, UINT16, (uint16_t)(int32_t)(value))  \
    DEFINE_CAST(from, INT32, (int32_t)(value))             \
    DEFINE_CAST(from, UINT32, (uint32_t)(int64_t)(value))  \
    DEFINE_CAST(from, INT64, (int64_t)(value))             \
    DEFINE_CAST(from, UINT64, integer64)                   \
    DEFINE_CAST(from, FLOAT32, (float)(value))             \
    DEFINE_CAST(from, FLOAT64, (double)(value))
#define DEFINE_INTEGER_CASTS(from) DEFINE_CASTS_FROM(from, x, (uint64_t)x)
#define DEFINE_FLOAT_CASTS(from) DEFINE_CASTS_FROM(from, x, x < 0 ? (uint64_t)(int64_t)x : (uint64_t)x)

/* A bool that is a view of other bytes may hold more than 1. */
DEFINE_CASTS_FROM(BOOL, x != 0, x != 0)
DEFINE_INTEGER_CASTS(INT8)
DEFINE_INTEGER_CASTS(INT16)
DEFINE_INTEGER_CASTS(INT32)
DEFINE_INTEGER_CASTS(INT64)
DEFINE_INTEGER_CASTS(UINT8)
DEFINE_INTEGER_CASTS(UINT16)
DEFINE_INTEGER_CASTS(UINT32)
DEFINE_INTEGER_CASTS(UINT64)
DEFINE_FLOAT_CASTS(FLOAT32)
DEFINE_FLOAT_CASTS(FLOAT64)

DEFINE_CAST(FLOAT16, FLOAT32, half_to_float(x))
DEFINE_CAST(FLOAT16, FLOAT64, half_to_double(x))
DEFINE_CAST(FLOAT32, FLOAT16, float_to_half(x))
DEFINE_CAST(FLOAT64, FLOAT16, double_to_half(x))
DEFINE_CAST(BFLOAT16, FLOAT32, bfloat_to_float(x))
DEFINE_CAST(FLOAT32, BFLOAT16, float_to_bfloat(x))

DEFINE_CAST(FLOAT32, COMPLEX64, (COMPLEX64_t){x, 0})
DEFINE_CAST(FLOAT64, COMPLEX128, (COMPLEX128_t){x, 0})
DEFINE_CAST(COMPLEX64, BOOL, (x.real != 0) | (x.imag != 0))
DEFINE_CAST(COMPLEX64, FLOAT32, x.real)
DEFINE_CAST(COMPLEX64, COMPLEX128, (COMPLEX128_t){x.real, x.imag})
DEFINE_CAST(COMPLEX128, BOOL, (x.real != 0) | (x.imag != 0))
DEFINE_CAST(COMPLEX128, FLOAT64, x.real)
DEFINE_CAST(COMPLEX128, COMPLEX64, (COMPLEX64_t){(float)x.real, (float)x.imag})

#ifdef HAS_AVX2
/* F16C makes every NaN quiet and NumPy does not, so a run with a NaN is redone in plain C. */
CAST_SIGNATURE(widen_halves) {
    const uint16_t *source = (const uint16_t *)operands[0];
    float *target = (float *)operands[1];
    const intptr_t n = *count;
    __m256 nans = _mm256_setzero_ps();
    intptr_t i = 0;
    for (; i + 8 <= n; i += 8) {
        const __m256 floats = _mm256_cvtph_ps(load_lane(source + i));
        nans = _mm256_or_ps(nans, _mm256_cmp_ps(floats, floats, _CMP_UNORD_Q));
        _mm256_storeu_ps(target + i, floats);
    }
    if (_mm256_movemask_ps(nans)) i = 0;
    cast_FLOAT16_FLOAT32((char *[]){(char *)(source + i), (char *)(target + i)},
                         &(intptr_t){n - i}, steps, data);
}

CAST_SIGNATURE(narrow_to_halves) {
    const float *source = (const float *)operands[0];
    uint16_t *target = (uint16_t *)operands[1];
    const intptr_t n = *count;
    __m256 nans = _mm256_setzero_ps();
    intptr_t i = 0;
    for (; i + 8 <= n; i += 8) {
        const __m256 floats = _mm256_loadu_ps(source + i);
        nans = _mm256_or_ps(nans, _mm256_cmp_ps(floats, floats, _CMP_UNORD_Q));
        store_lane(target + i, _mm256_cvtps_ph(floats, _MM_FROUND_TO_NEAREST_INT));
    }
    if (_mm256_movemask_ps(nans)) i = 0;
    cast_FLOAT32_FLOAT16((char *[]){(char *)(source + i), (char *)(target + i)},
                         &(intptr_t){n - i}, steps, data);
}
#else
#define widen_halves cast_FLOAT16_FLOAT32
#define narrow_to_halves cast_FLOAT32_FLOAT16
#endif

#define CAST(from, to) [MGB_##from][MGB_##to] = cast_##from##_##to
#define CASTS_FROM(from)                                                            \
    [MGB_##from][MGB_INT8] = cast_##from##_UINT8,                                   \
    [MGB_##from][MGB_INT16] = cast_##from##_UINT16,                                 \
    CAST(from, BOOL), CAST(from, UINT8), CAST(from, UINT16), CAST(from, INT32),     \
    CAST(from, UINT32), CAST(from, INT64), CAST(from, UINT64), CAST(from, FLOAT32), \
    CAST(from, FLOAT64)

#define CAST_TABLE {                                                                  \
    CASTS_FROM(BOOL), CASTS_FROM(FLOAT32), CASTS_FROM(FLOAT64),                       \
    CASTS_FROM(INT8), CASTS_FROM(INT16), CASTS_FROM(INT32), CASTS_FROM(INT64),        \
    CASTS_FROM(UINT8), CASTS_FROM(UINT16), CASTS_FROM(UINT32), CASTS_FROM(UINT64),    \
    [MGB_FLOAT16][MGB_FLOAT32] = widen_halves,                                        \
    [MGB_FLOAT32][MGB_FLOAT16] = narrow_to_halves,                                    \
    CAST(FLOAT16, FLOAT64), CAST(FLOAT64, FLOAT16),                                   \
    CAST(BFLOAT16, FLOAT32), CAST(FLOAT32, BFLOAT16),                                 \
    CAST(FLOAT32, COMPLEX64), CAST(FLOAT64, COMPLEX128),                              \
    CAST(COMPLEX64, BOOL), CAST(COMPLEX64, FLOAT32), CAST(COMPLEX64, COMPLEX128),     \
    CAST(COMPLEX128, BOOL), CAST(COMPLEX128, FLOAT64), CAST(COMPLEX128, COMPLEX64),   \
}

#define DEFINE_IMAG(whole, part)                                          \
    CAST_SIGNATURE(imag_##part) {                                         \
        const whole##_t *restrict source = (const whole##_t *)operands[0]; \
        part##_t *restrict target = (part##_t *)operands[1];              \
        const intptr_t n = *count;                                        \
        (void)steps, (void)data;                                          \
        for (intptr_t i = 0; i < n; i++) target[i] = source[i].imag;      \
    }
DEFINE_IMAG(COMPLEX64, FLOAT32)
DEFINE_IMAG(COMPLEX128, FLOAT64)
