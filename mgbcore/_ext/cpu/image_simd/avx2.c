#ifdef __x86_64__
#define LEVEL_TABLE mgb_image_avx2
#define HAS_AVX2
#include "level.h"
#endif
