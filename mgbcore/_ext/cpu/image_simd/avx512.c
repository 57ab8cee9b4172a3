#ifdef __x86_64__
#define LEVEL_TABLE mgb_image_avx512
#define HAS_AVX512
#include "level.h"
#endif
