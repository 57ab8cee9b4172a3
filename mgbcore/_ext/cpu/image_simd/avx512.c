#ifdef __x86_64__
#define LEVEL_TABLE mgb_windows_avx512
#define HAS_AVX512
#include "level.h"
#endif
