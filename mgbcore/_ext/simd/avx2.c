#ifdef __x86_64__
#define LEVEL_TABLE mgb_avx2
#define LEVEL_NAME "avx2"
#define LEVEL_TARGET __attribute__((target("avx2,f16c")))
#define HAS_AVX2
#include "level.h"
#endif
