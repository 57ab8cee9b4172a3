#ifdef __x86_64__
#define LEVEL_ROUTINE mgb_bytes_avx2
#define HAS_AVX2
#include "level.h"
#endif
