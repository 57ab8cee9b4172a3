/* The AVX2 movers with twice the registers, and byte permutations over whole registers (VBMI).
 * Arithmetic, casts and selects vectorise to 64 bytes. */
#ifdef __x86_64__
#define LEVEL_TABLE mgb_avx512
#define LEVEL_NAME "avx512"
#define LEVEL_TARGET __attribute__((target("avx2,f16c,avx512f,avx512bw,avx512dq,avx512vl,avx512vbmi")))
#define HAS_AVX2
#define HAS_AVX512
#include "level.h"
#endif
