/* Declares the routine that resamples bytes in fixed point: one for each instruction set. */
#ifndef MGB_BYTE_RESAMPLE_H
#define MGB_BYTE_RESAMPLE_H

#include "../image_simd/routines.h"

/* The most that the low parts of some weights and the rounding can add to a sum, and how much less. */
typedef struct {
    int32_t most, range;
} mgb_margin;

/* Taps for bytes, with weights in fixed point. A weight has more than 16 bits, so it is given as
 * high * unit + low. Taps are taken two at a time, and each position has room for `pairs` of them. A
 * pair has four numbers: both high parts, then both low parts. A pair of columns starts at an even one,
 * so its first weight may be padding. */
typedef struct {
    const intptr_t *first, *counts;
    const int16_t *weights;
    const mgb_margin *margins; /* by position */
    intptr_t pairs;
    int32_t unit;
} mgb_paired_taps;

enum { MGB_FRACTION_BITS = 22, MGB_ONE_HALF = 1 << (MGB_FRACTION_BITS - 1) };
enum { MGB_TILE_PIXELS = 32, MGB_LOADED_BYTES = 16, MGB_MOST_BLOCK = 32 };

typedef struct {
    mgb_images target, image;
    mgb_paired_taps rows, columns;
    intptr_t together; /* channels in one row of work: 1, or all */
    intptr_t block; /* rows that the pass across takes at once */
    intptr_t held_pairs; /* of columns, for a block */
    intptr_t held_lines, line_bytes; /* of the rows between the passes */
    int is_down_first;
    int keeps_columns; /* the pass across would only copy */
} mgb_byte_resampling;

/* Rows and columns of the whole result. The bottom and the right lie outside. */
typedef struct {
    intptr_t top, bottom, left, right;
} mgb_patch;

/* `target` points at the patch's first pixel. */
typedef void mgb_byte_routine(char *target, const char *image, const mgb_byte_resampling *job,
                              const mgb_patch *patch, char *scratch);
typedef mgb_byte_routine *mgb_byte_resampler;

extern mgb_byte_routine mgb_bytes_baseline, mgb_bytes_avx2;

/* The routine for AVX2 serves AVX-512 too. */
static inline mgb_byte_resampler mgb_byte_level(int index) {
#ifdef __x86_64__
    if (index) return mgb_bytes_avx2;
#endif
    return mgb_bytes_baseline;
}

#endif
