/* Declares the routines that resample, sample and convolve: one table for each instruction set. */
#ifndef MGB_IMAGE_SIMD_H
#define MGB_IMAGE_SIMD_H

#include <stdint.h>

#include "../../core/dtypes.h"

/* A batch of images has a length and a stride in items for each axis. Only convolutions use groups. */
typedef struct {
    intptr_t batch, group, channel, row, column;
} mgb_axes;

typedef struct {
    mgb_axes length, step;
    int streams; /* it is written past the caches */
} mgb_images;

/* Position o combines counts[o] inputs from first[o] on, each times weights[o * most + k] if there
 * are weights. One of weight zero adds nothing, whatever its value. Weights and divisors have the
 * type that arithmetic is done in. */
typedef struct {
    const intptr_t *first, *counts;
    const char *weights, *divisors;
    intptr_t most;
} mgb_taps;

/* The columns' taps, arranged so that a vector of results is *picked* (permuted) out of a few loads.
 * Each vector has a start in the row, and for each tap a vector of indices from that start (negative
 * for none) and a vector of weights. */
typedef struct {
    const intptr_t *starts;
    const int32_t *indices;
    const float *weights;
    intptr_t loads; /* pairs of loads that cover a vector's inputs; 0 if picks are not used */
} mgb_picks;

enum { MGB_COLUMNS_AT_ONCE = 8, MGB_SWEPT_TAPS = 8 };
enum { MGB_MOST_LOADS = 6, MGB_SLACK = 32 * MGB_MOST_LOADS }; /* items that loads may overrun */

typedef struct {
    mgb_images target, image;
    mgb_taps rows, columns;
    mgb_picks picks;
    /* The columns' weights for wide windows, or none. Each MGB_COLUMNS_AT_ONCE results have
     * `padded_taps` times that many, by tap. Zeros fill them up, to a multiple of 4 taps. */
    const char *padded_weights;
    intptr_t padded_taps;
    intptr_t together; /* channels in one row of work: 1, or all */
    intptr_t rows_ahead; /* of the image, to prefetch; 0 for none */
    int dtype, takes_max;
} mgb_resampling;

enum { MGB_REPLICATE, MGB_REFLECT, MGB_REFLECT_101, MGB_WRAP, MGB_CONSTANT };
/* A placement's value is how many numbers give a pixel's coordinates: x and y, or a matrix. */
enum { MGB_MAP = 2, MGB_AFFINE = 6, MGB_PERSPECTIVE = 9 };
enum { MGB_CHUNK = 32 };

typedef struct {
    mgb_images target, image;
    intptr_t map_steps[MGB_MAP];
    intptr_t together; /* channels that are dense in both, and move as one: 1, or all */
    intptr_t item, colour_step; /* in bytes, and in items */
    double fill;
    int dtype, placement, border;
    int side; /* of the square of taps: 1, 2 or 4 */
    int is_computed; /* the colour is numbers, and not items to copy */
    int is_narrow; /* byte offsets within a plane fit an int32 */
} mgb_sampling;

/* The weight's batch axis is that of the outputs. Tap k of position o reads the image at
 * origin + o * stride + k * dilation, and zero outside it. */
typedef struct {
    intptr_t stride, origin, dilation;
} mgb_window;

/* The axis that a convolution's vectors lie along. */
enum { MGB_ALONG_OUTPUTS, MGB_ALONG_PIXELS, MGB_ALONG_GROUPS, MGB_ALONG_ROWS };
enum { MGB_TILE_LANES = 128, MGB_TILE_ROWS = 768, MGB_TILE_DEPTH = 384, MGB_PRODUCT_ROWS = 6 };
enum { MGB_SHIFTED_ROWS = 128 };

typedef struct {
    mgb_images target, image, weight;
    mgb_window down, across;
    int direction, adds;
} mgb_convolution;

/* A tile of a convolution. Pixels are counted over the whole batch. With MGB_ALONG_GROUPS the
 * "outputs" are groups, and with MGB_ALONG_ROWS the "pixels" are whole images. */
typedef struct {
    intptr_t group, first_pixel, pixels, first_output, outputs;
} mgb_tile;

enum { MGB_PRODUCT_DEPTH = 256, MGB_PANELS_BYTES = 192 << 10 };

typedef struct {
    intptr_t down, across; /* strides, in items */
} mgb_matrix;

typedef enum {
    MGB_PACKED,
    MGB_BY_COLUMN, /* a matrix with dense rows, times one dense column */
    MGB_ROWS_BY,   /* at most MGB_FEW_ROWS, times a matrix with dense rows */
    MGB_NARROW,    /* at most four columns, and a depth of at most MGB_NARROW_DEPTH */
} mgb_product_form;
enum { MGB_FEW_ROWS = 12, MGB_NARROW_DEPTH = 16 };

typedef struct {
    mgb_product_form form;
    mgb_matrix target, left, right;
    intptr_t depth, part; /* the depth is summed a part at a time */
    int adds;
} mgb_product;

typedef void (*mgb_multiplier)(char **corners, const mgb_product *job, intptr_t rows, intptr_t columns,
                               char *scratch);

/* Each writes one row or tile. `row` counts in the whole result, and `target` points at that row. */
typedef void (*mgb_resampler)(char *target, const char *image, const mgb_resampling *job,
                              intptr_t row, char *scratch);
typedef void (*mgb_sampler)(char *target, const char *image, char **placement, const char *colour,
                            const mgb_sampling *job, intptr_t row, char *scratch);
typedef void (*mgb_convolver)(char **operands, const mgb_convolution *job, const mgb_tile *tile,
                              char *scratch);

/* Arithmetic is in float for entry 0, and in double for entry 1. */
typedef struct {
    intptr_t picked_lanes; /* 0 where the level cannot pick */
    mgb_resampler resample[2];
    mgb_sampler sample[2];
    mgb_convolver convolve[2];
    mgb_multiplier multiply[2];
} mgb_window_routines;

extern const mgb_window_routines mgb_image_baseline, mgb_image_avx2, mgb_image_avx512;

static inline const mgb_window_routines *mgb_window_level(int index) {
#ifdef __x86_64__
    if (index) return index == 1 ? &mgb_image_avx2 : &mgb_image_avx512;
#endif
    return &mgb_image_baseline;
}

#endif
