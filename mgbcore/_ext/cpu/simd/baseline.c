/* What every CPU of the architecture runs: SSE2 on x86-64, NEON on Arm, plain C elsewhere. */
#define LEVEL_TABLE mgb_baseline
#include "level.h"
