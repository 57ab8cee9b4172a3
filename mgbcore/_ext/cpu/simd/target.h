/* What the C file of a level compiles for. It defines HAS_AVX512, HAS_AVX2 or neither. */
#if defined(HAS_AVX512)
#define HAS_AVX2
#define LEVEL_NAME "avx512"
#define LEVEL_TARGET \
    __attribute__((target("avx2,f16c,fma,avx512f,avx512bw,avx512dq,avx512vl,avx512vbmi")))
#elif defined(HAS_AVX2)
#define LEVEL_NAME "avx2"
#define LEVEL_TARGET __attribute__((target("avx2,f16c,fma")))
#else
#define LEVEL_NAME "baseline"
#define LEVEL_TARGET
#endif

#define ROUTINE static LEVEL_TARGET
/* Callers pass constant sizes, so every inlined copy is a specialised loop. */
#define INLINE static inline __attribute__((always_inline)) LEVEL_TARGET
