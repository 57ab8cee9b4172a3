/* The AVX2 movers with twice the registers, and byte permutations over whole registers (VBMI).
 * Arithmetic, casts and selects vectorise to 64 bytes. */
#ifdef __x86_64__
#define LEVEL_TABLE mgb_avx512
#define HAS_AVX512
#include "level.h"
#endif
