/* The few vector instructions that the movers are written in.
 *
 * A `vector` is the widest register that the movers use, made of 16-byte `lane`s.
 * zip_low and zip_high interleave the items of two vectors within each lane. */

#if defined(__x86_64__)
#include <immintrin.h>

#define HAS_STREAM
typedef __m128i lane;
INLINE lane load_lane(const void *from) { return _mm_loadu_si128((const lane *)from); }
INLINE void store_lane(void *to, lane value) { _mm_storeu_si128((lane *)to, value); }
ROUTINE void fence(void) { _mm_sfence(); }

#ifdef HAS_AVX2
#define HAS_SHUFFLE
#define VECTOR_BYTES 32
#define X86(operation) _mm256_##operation
typedef __m256i vector;
INLINE vector load_vector(const void *from) { return _mm256_loadu_si256((const vector *)from); }
INLINE void stream_vector(void *to, vector value) { _mm256_stream_si256((vector *)to, value); }
INLINE void store_lanes(char *to, intptr_t apart, vector value) {
    store_lane(to, _mm256_castsi256_si128(value));
    store_lane(to + apart, _mm256_extracti128_si256(value, 1));
}
INLINE vector load_lanes(const char *from, intptr_t apart) {
    return _mm256_set_m128i(load_lane(from + apart), load_lane(from));
}
INLINE vector pick_bytes(vector from, vector mask) { return _mm256_shuffle_epi8(from, mask); }
#else
#define VECTOR_BYTES 16
#define X86(operation) _mm_##operation
INLINE void stream_vector(void *to, lane value) { _mm_stream_si128((lane *)to, value); }
#endif

#define ZIP_LOW(bits, count, a, b) X86(unpacklo_epi##bits)(a, b)
#define ZIP_HIGH(bits, count, a, b) X86(unpackhi_epi##bits)(a, b)

#elif defined(__aarch64__)
#include <arm_neon.h>

#define HAS_SHUFFLE
#define VECTOR_BYTES 16
typedef uint8x16_t lane;
INLINE lane load_lane(const void *from) { return vld1q_u8((const uint8_t *)from); }
INLINE void store_lane(void *to, lane value) { vst1q_u8((uint8_t *)to, value); }
INLINE lane pick_bytes(lane from, lane mask) { return vqtbl1q_u8(from, mask); }

#define ITEMS(bits, count) uint##bits##x##count##_t
#define ZIP_LOW(bits, count, a, b) \
    (lane) vzip1q_u##bits((ITEMS(bits, count))(a), (ITEMS(bits, count))(b))
#define ZIP_HIGH(bits, count, a, b) \
    (lane) vzip2q_u##bits((ITEMS(bits, count))(a), (ITEMS(bits, count))(b))
#endif

#ifdef VECTOR_BYTES
#if VECTOR_BYTES == 16
typedef lane vector;
INLINE vector load_vector(const void *from) { return load_lane(from); }
INLINE vector load_lanes(const char *from, intptr_t apart) {
    (void)apart;
    return load_lane(from);
}
INLINE void store_lanes(char *to, intptr_t apart, vector value) {
    (void)apart;
    store_lane(to, value);
}
#endif

#define DEFINE_ZIP(name, ZIP)                          \
    INLINE vector name(vector a, vector b, int item) { \
        return item == 1   ? ZIP(8, 16, a, b)          \
               : item == 2 ? ZIP(16, 8, a, b)          \
               : item == 4 ? ZIP(32, 4, a, b)          \
                           : ZIP(64, 2, a, b);         \
    }
DEFINE_ZIP(zip_low, ZIP_LOW)
DEFINE_ZIP(zip_high, ZIP_HIGH)
#endif

/* Arithmetic is written with the compiler's own vector types, at the level's full width. */
#if defined(HAS_AVX512)
#define NUMBER_BYTES 64
#define AT_FULL_WIDTH(operation) _mm512_##operation
#define STREAM_NUMBERS(to, value) _mm512_stream_si512((void *)(to), (__m512i)(value))
#elif defined(HAS_STREAM)
#define NUMBER_BYTES VECTOR_BYTES
#define AT_FULL_WIDTH X86
#define STREAM_NUMBERS(to, value) stream_vector(to, (vector)(value))
#else
#define NUMBER_BYTES 16
#define STREAM_NUMBERS(to, value) (*(to) = (value))
#endif
