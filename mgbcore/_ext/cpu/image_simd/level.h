/* Compiles the routines for one instruction set. "typed.h" is included for float and for double. */
#include <math.h>
#include <string.h>

#include "../simd/target.h"
#include "routines.h"

#include "../simd/vector.h"

#define LANES ((intptr_t)(NUMBER_BYTES / sizeof(NUMBER)))
#define LESSER(a, b) ((a) < (b) ? (a) : (b))
#define GREATER(a, b) ((a) > (b) ? (a) : (b))
#define UNROLLED _Pragma("GCC unroll 8")

#include "borders.h"
#include "geometry.h"
#include "picks.h"
#include "words.h"

#define NUMBER float
#define IS_FLOAT 1
#define NAMED(name) name##_float
#include "typed.h"

#define NUMBER double
#define IS_FLOAT 0
#define NAMED(name) name##_double
#include "typed.h"

const mgb_window_routines LEVEL_TABLE = {
    .picked_lanes = PICKED_LANES,
    .resample = {resample_float, resample_double},
    .sample = {sample_float, sample_double},
    .convolve = {convolve_float, convolve_double},
    .multiply = {multiply_block_float, multiply_block_double},
};
