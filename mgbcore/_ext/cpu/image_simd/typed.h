/* Loads, stores and copies for one type of NUMBER, then the routines that are written in them.
 * Pixels are NUMBERs, or integers of 8 or 16 bits where that is float. */

typedef NUMBER NAMED(numbers) __attribute__((vector_size(NUMBER_BYTES), aligned(4), may_alias));
typedef NUMBER NAMED(quad) __attribute__((vector_size(4 * sizeof(NUMBER)), aligned(4), may_alias));
#define NUMBERS NAMED(numbers)
#define QUAD NAMED(quad)

/* Masks clear the bits of a value whose weight is zero, since NaN or infinity times zero is NaN. */
typedef __typeof__(((NUMBERS){0} == 0)[0]) NAMED(mask);
#define MASK NAMED(mask)
#define MASKED_VECTOR(values, mask) ((__typeof__(values))((__typeof__((values) == 0))(values) & (mask)))

#define OWN_DTYPE (IS_FLOAT ? MGB_FLOAT32 : MGB_FLOAT64)
#define IS_SHORT(dtype) ((dtype) == MGB_UINT16 || (dtype) == MGB_INT16)
#define IS_SIGNED(dtype) ((dtype) == MGB_INT8 || (dtype) == MGB_INT16)
#define ITEM_BYTES(dtype) ((dtype) == OWN_DTYPE ? (intptr_t)sizeof(NUMBER) : IS_SHORT(dtype) ? 2 : 1)
/* Runs a statement with `dtype` as a constant. */
#define WITH_DTYPE(constant, ...) { const int dtype = constant; __VA_ARGS__; }
#define FOR_DTYPE(given, ...)                                                        \
    if (IS_FLOAT && (given) == MGB_UINT8) WITH_DTYPE(MGB_UINT8, __VA_ARGS__)         \
    else if (IS_FLOAT && (given) == MGB_INT8) WITH_DTYPE(MGB_INT8, __VA_ARGS__)      \
    else if (IS_FLOAT && (given) == MGB_UINT16) WITH_DTYPE(MGB_UINT16, __VA_ARGS__)  \
    else if (IS_FLOAT && (given) == MGB_INT16) WITH_DTYPE(MGB_INT16, __VA_ARGS__)    \
    else WITH_DTYPE(OWN_DTYPE, __VA_ARGS__)

INLINE NUMBER NAMED(item_at)(const char *items, intptr_t index, int dtype) {
    return dtype == MGB_UINT8    ? (NUMBER)((const uint8_t *)items)[index]
           : dtype == MGB_INT8   ? (NUMBER)((const int8_t *)items)[index]
           : dtype == MGB_UINT16 ? (NUMBER)((const uint16_t *)items)[index]
           : dtype == MGB_INT16  ? (NUMBER)((const int16_t *)items)[index]
                                 : ((const NUMBER *)items)[index];
}

INLINE void NAMED(load_quad)(QUAD *to, const char *items, int dtype) {
    if (dtype == OWN_DTYPE) {
        *to = *(const QUAD *)items;
        return;
    }
#if IS_FLOAT && defined(HAS_AVX2)
    int64_t bits = 0;
    memcpy(&bits, items, 4 * ITEM_BYTES(dtype));
    const lane narrow = _mm_cvtsi64_si128(bits);
    *to = _mm_cvtepi32_ps(dtype == MGB_UINT8    ? _mm_cvtepu8_epi32(narrow)
                          : dtype == MGB_INT8   ? _mm_cvtepi8_epi32(narrow)
                          : dtype == MGB_UINT16 ? _mm_cvtepu16_epi32(narrow)
                                                : _mm_cvtepi16_epi32(narrow));
#else
    *to = (QUAD){NAMED(item_at)(items, 0, dtype), NAMED(item_at)(items, 1, dtype),
                 NAMED(item_at)(items, 2, dtype), NAMED(item_at)(items, 3, dtype)};
#endif
}

/* Unlike elementwise arithmetic, a matrix product may round once for both operations. */
INLINE NUMBERS NAMED(multiply_add)(NUMBERS a, NUMBERS b, NUMBERS total) {
#if defined(HAS_AVX512) && IS_FLOAT
    return _mm512_fmadd_ps(a, b, total);
#elif defined(HAS_AVX512)
    return _mm512_fmadd_pd(a, b, total);
#elif defined(HAS_AVX2) && IS_FLOAT
    return _mm256_fmadd_ps(a, b, total);
#elif defined(HAS_AVX2)
    return _mm256_fmadd_pd(a, b, total);
#elif defined(__aarch64__) && IS_FLOAT
    return vfmaq_f32(total, a, b);
#elif defined(__aarch64__)
    return vfmaq_f64(total, a, b);
#else
    return a * b + total;
#endif
}

/* Most runs are short, so a dense one ends with a vector that overlaps the one before. */
INLINE void NAMED(copy_run)(NUMBER *restrict to, intptr_t to_step, const NUMBER *restrict from,
                            intptr_t step, intptr_t count) {
    if (to_step == 1 && step == 1 && count >= LANES) {
        for (intptr_t i = 0; i < count; i += LANES) {
            const intptr_t at = LESSER(i, count - LANES);
            *(NUMBERS *)(to + at) = *(const NUMBERS *)(from + at);
        }
    } else if (to_step == 1 && step == 1 && count >= 4) {
        for (intptr_t i = 0; i < count; i += 4) {
            const intptr_t at = LESSER(i, count - 4);
            *(QUAD *)(to + at) = *(const QUAD *)(from + at);
        }
    } else if (to_step == 1 && step == 2) {
        for (intptr_t i = 0; i < count; i++) to[i] = from[2 * i];
    } else {
        for (intptr_t i = 0; i < count; i++) to[i * to_step] = from[i * step];
    }
}

/* Rounds halves away from zero and saturates. Adding a full 0.5 would round 0.49999997 up to 1. */
INLINE void NAMED(store_saturated)(char *items, intptr_t index, float value, int dtype) {
    const float levels = IS_SHORT(dtype) ? 65536 : 256, half = 0.49999997f;
    const float low = IS_SIGNED(dtype) ? -levels / 2 : 0, high = low + levels - 1;
    value = value > low ? value : low;
    value = value < high ? value : high;
    const int32_t whole = (int32_t)(value + (IS_SIGNED(dtype) ? __builtin_copysignf(half, value) : half));
    if (IS_SHORT(dtype)) ((uint16_t *)items)[index] = (uint16_t)whole;
    else ((uint8_t *)items)[index] = (uint8_t)whole;
}

ROUTINE void NAMED(store_run)(char *restrict to, intptr_t step, const NUMBER *restrict values,
                              intptr_t count, int given) {
    FOR_DTYPE(given, {
        if (dtype == OWN_DTYPE) {
            NAMED(copy_run)((NUMBER *)to, step, values, 1, count);
        } else if (step == 1 && count >= NUMBER_BYTES) {
            for (intptr_t i = 0; i < count; i += NUMBER_BYTES) {
                const intptr_t at = LESSER(i, count - NUMBER_BYTES);
                for (int k = 0; k < NUMBER_BYTES; k++)
                    NAMED(store_saturated)(to, at + k, values[at + k], dtype);
            }
        } else {
            for (intptr_t i = 0; i < count; i++) NAMED(store_saturated)(to, i * step, values[i], dtype);
        }
    })
}

/* Stores a run, and writes its whole cache lines with streaming stores. */
INLINE void NAMED(stream_run)(NUMBER *restrict to, const NUMBER *restrict values, intptr_t count) {
    const intptr_t line = 64 / sizeof(NUMBER), head = -(uintptr_t)to % 64 / sizeof(NUMBER);
    const intptr_t end = head + (count - head) / line * line;
    NAMED(copy_run)(to, 1, values, 1, head);
    for (intptr_t i = head; i < end; i += LANES)
        STREAM_NUMBERS((NUMBERS *)(to + i), *(const NUMBERS *)(values + i));
    NAMED(copy_run)(to + end, 1, values + end, 1, count - end);
}

/* Stores a row whose pixels have `channels` values each, side by side. */
INLINE void NAMED(store_pixels)(char *to, const mgb_images *target, const NUMBER *values,
                                intptr_t channels, int dtype) {
    const intptr_t width = target->length.column, step = target->step.column;
    const int is_dense = step == channels && (channels == 1 || target->step.channel == 1);
    if (is_dense && target->streams && dtype == OWN_DTYPE && width * channels >= 128) {
        NAMED(stream_run)((NUMBER *)to, values, width * channels);
    } else if (channels == 1) {
        NAMED(store_run)(to, step, values, width, dtype);
    } else if (is_dense) {
        NAMED(store_run)(to, 1, values, width * channels, dtype);
    } else {
        for (intptr_t x = 0; x < width; x++)
            NAMED(store_run)(to + x * step * ITEM_BYTES(dtype), target->step.channel,
                             values + x * channels, channels, dtype);
    }
}

#include "depthwise.h"

#include "convolve.h"
#include "product.h"
#include "wide_windows.h"

#include "resample.h"
#include "sample.h"

#undef NUMBER
#undef IS_FLOAT
#undef NAMED
