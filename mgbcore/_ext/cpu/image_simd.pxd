from libc.stdint cimport int32_t, intptr_t

from mgbcore._ext.core.layout cimport TensorLayout

cdef extern from "cpu/image_simd/routines.h" nogil:
    enum:
        MOST_LOADS "MGB_MOST_LOADS"
        COLUMNS_AT_ONCE "MGB_COLUMNS_AT_ONCE"
        SWEPT_TAPS "MGB_SWEPT_TAPS"
        SLACK "MGB_SLACK"
        MAP "MGB_MAP"
        PERSPECTIVE "MGB_PERSPECTIVE"
        CHUNK "MGB_CHUNK"
        ALONG_OUTPUTS "MGB_ALONG_OUTPUTS"
        ALONG_PIXELS "MGB_ALONG_PIXELS"
        ALONG_GROUPS "MGB_ALONG_GROUPS"
        ALONG_ROWS "MGB_ALONG_ROWS"
        SHIFTED_ROWS "MGB_SHIFTED_ROWS"
        TILE_LANES "MGB_TILE_LANES"
        TILE_ROWS "MGB_TILE_ROWS"
        TILE_DEPTH "MGB_TILE_DEPTH"
        PRODUCT_ROWS "MGB_PRODUCT_ROWS"
        PRODUCT_DEPTH "MGB_PRODUCT_DEPTH"
        PANELS_BYTES "MGB_PANELS_BYTES"

    ctypedef struct Axes "mgb_axes":
        intptr_t batch, group, channel, row, column

    ctypedef struct Images "mgb_images":
        Axes length, step
        bint streams

    ctypedef struct Taps "mgb_taps":
        const intptr_t* first
        const intptr_t* counts
        const char* weights
        const char* divisors
        intptr_t most

    ctypedef struct Picks "mgb_picks":
        const intptr_t* starts
        const int32_t* indices
        const float* weights
        intptr_t loads

    ctypedef struct Resampling "mgb_resampling":
        Images target, image
        Taps rows, columns
        Picks picks
        const char* padded_weights
        intptr_t padded_taps, together, rows_ahead
        int dtype, takes_max

    ctypedef struct Sampling "mgb_sampling":
        Images target, image
        intptr_t map_steps[MAP]
        intptr_t together, item, colour_step
        double fill
        int dtype, placement, border, side, is_computed, is_narrow

    ctypedef struct Window "mgb_window":
        intptr_t stride, origin, dilation

    ctypedef struct Convolution "mgb_convolution":
        Images target, image, weight
        Window down, across
        int direction, adds

    ctypedef struct Tile "mgb_tile":
        intptr_t group, first_pixel, pixels, first_output, outputs

    ctypedef struct Matrix "mgb_matrix":
        intptr_t down, across

    ctypedef enum ProductForm "mgb_product_form":
        PACKED_PRODUCT "MGB_PACKED"
        BY_COLUMN "MGB_BY_COLUMN"
        ROWS_BY "MGB_ROWS_BY"
        NARROW "MGB_NARROW"
    enum: FEW_ROWS "MGB_FEW_ROWS"
    enum: NARROW_DEPTH "MGB_NARROW_DEPTH"

    ctypedef struct Product "mgb_product":
        ProductForm form
        Matrix target, left, right
        intptr_t depth, part
        int adds

    ctypedef void (*Multiplier "mgb_multiplier")(
        char**, const Product*, intptr_t, intptr_t, char*
    ) noexcept
    ctypedef void (*Resampler "mgb_resampler")(
        char*, const char*, const Resampling*, intptr_t, char*
    ) noexcept
    ctypedef void (*Sampler "mgb_sampler")(
        char*, const char*, char**, const char*, const Sampling*, intptr_t, char*
    ) noexcept
    ctypedef void (*Convolver "mgb_convolver")(
        char**, const Convolution*, const Tile*, char*
    ) noexcept

    ctypedef struct WindowRoutines "mgb_window_routines":
        intptr_t picked_lanes
        Resampler resample[2]
        Sampler sample[2]
        Convolver convolve[2]
        Multiplier multiply[2]

cdef const WindowRoutines* window_routines() noexcept
cdef Images images_of(TensorLayout layout) noexcept
