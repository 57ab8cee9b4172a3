/* Reads an image at real coordinates, a chunk of a row at a time. Coordinates and blends are
 * vector loops; between them, plain loads bring the taps together, two neighbours at once. */

typedef struct {
    NUMBER xs[MGB_CHUNK], ys[MGB_CHUNK]; /* the coordinates, and then their fractions */
    MASK column_masks[2][MGB_CHUNK], row_masks[2][MGB_CHUNK]; /* of the first and the second tap */
    chunk_taps taps;
} NAMED(chunk);
#define CHUNK NAMED(chunk)

/* Computes where a chunk's pixels read the image. Past the row's end, the last pixel repeats. */
INLINE void NAMED(find_sources)(CHUNK *restrict chunk, char **placement, const NUMBER *matrix,
                                const mgb_sampling *job, intptr_t row, int32_t first, int32_t count) {
    if (job->placement == MGB_MAP) {
        const intptr_t *steps = job->map_steps;
        const NUMBER *xs = (const NUMBER *)placement[0] + first * steps[0];
        const NUMBER *ys = (const NUMBER *)placement[1] + first * steps[1];
        if (count == MGB_CHUNK && steps[0] == 2 && steps[1] == 2 && ys == xs + 1) {
            EACH_PIXEL chunk->xs[i] = xs[2 * i], chunk->ys[i] = xs[2 * i + 1];
        } else {
            EACH_PIXEL chunk->xs[i] = xs[LESSER(i, count - 1) * steps[0]];
            EACH_PIXEL chunk->ys[i] = ys[LESSER(i, count - 1) * steps[1]];
        }
        return;
    }
    const NUMBER y = row;
    NUMBER xs[MGB_CHUNK];
    EACH_PIXEL xs[i] = first + LESSER(i, count - 1);
    EACH_PIXEL chunk->xs[i] = matrix[0] * xs[i] + (matrix[1] * y + matrix[2]);
    EACH_PIXEL chunk->ys[i] = matrix[3] * xs[i] + (matrix[4] * y + matrix[5]);
    if (job->placement == MGB_PERSPECTIVE) EACH_PIXEL {
        const NUMBER depth = matrix[6] * xs[i] + (matrix[7] * y + matrix[8]);
        chunk->xs[i] /= depth, chunk->ys[i] /= depth;
    }
}

/* Splits coordinates of any size into floors and fractions. NaN and infinity count as -NEAR. */
ROUTINE void NAMED(split)(int32_t *restrict floors, NUMBER *restrict values, int32_t length,
                          int border) {
    int is_far = 0;
    EACH_PIXEL is_far |= !((values[i] > -NEAR) & (values[i] < NEAR));
    if (is_far) EACH_PIXEL {
        if (fabs(values[i]) < NEAR) continue;
        if (!isfinite(values[i])) values[i] = -NEAR;
        else if (border == MGB_CONSTANT || border == MGB_REPLICATE) values[i] = copysign(NEAR, values[i]);
        else values[i] = fmod(values[i], period_of(border, length));
    }
    EACH_PIXEL {
        const int32_t whole = (int32_t)values[i];
        floors[i] = whole - ((NUMBER)whole > values[i]);
        values[i] -= (NUMBER)floors[i];
    }
}

/* Returns whether all the taps, and `spare` more columns, are inside the image. */
INLINE int NAMED(find_taps)(CHUNK *restrict chunk, const mgb_sampling *job, int spare) {
    const int32_t height = job->image.length.row, width = job->image.length.column;
    const NUMBER right = width + 1 - job->side - spare, bottom = height + 1 - job->side;
    const intptr_t down = chunk->taps.down, across = chunk->taps.across;
    NUMBER *xs = chunk->xs, *ys = chunk->ys;
    int32_t columns[MGB_CHUNK], rows[MGB_CHUNK], is_inside = 1;
    if (job->side == 1) EACH_PIXEL {
        xs[i] = IS_FLOAT ? rintf(xs[i]) : rint(xs[i]), ys[i] = IS_FLOAT ? rintf(ys[i]) : rint(ys[i]);
    }
    EACH_PIXEL is_inside &= (xs[i] >= 0) & (xs[i] < right) & (ys[i] >= 0) & (ys[i] < bottom);
    if (is_inside) {
        EACH_PIXEL columns[i] = (int32_t)xs[i], rows[i] = (int32_t)ys[i];
        EACH_PIXEL xs[i] -= (NUMBER)columns[i], ys[i] -= (NUMBER)rows[i];
        if (job->is_narrow) {
            EACH_PIXEL chunk->taps.offsets[0][i] = rows[i] * (int32_t)down + columns[i] * (int32_t)across;
        } else {
            EACH_PIXEL chunk->taps.offsets[0][i] = rows[i] * down + columns[i] * across;
        }
        return 1;
    }
    NAMED(split)(columns, xs, width, job->border);
    NAMED(split)(rows, ys, height, job->border);
    find_offsets(chunk->taps.offsets, columns, rows, job);
    /* Far outside, weights of one half blend to exactly the border's value, even an infinite one. */
    if (job->border == MGB_CONSTANT) EACH_PIXEL {
        const int is_off = (columns[i] < -1) | (columns[i] >= width) | (rows[i] < -1) | (rows[i] >= height);
        xs[i] = is_off ? (NUMBER)0.5 : xs[i], ys[i] = is_off ? (NUMBER)0.5 : ys[i];
    }
    return 0;
}

/* Masks out the taps of weight zero, but keeps their sign, so that a finite value gives the same zero
 * as unmasked. The first weight is zero where a coordinate just below 0 has a fraction of 1. */
INLINE void NAMED(find_masks)(MASK (*restrict masks)[MGB_CHUNK], const NUMBER *restrict fractions) {
    const MASK sign = IS_FLOAT ? INT32_MIN : INT64_MIN;
    EACH_PIXEL masks[0][i] = fractions[i] == 1 ? sign : -1, masks[1][i] = fractions[i] == 0 ? sign : -1;
}

INLINE NUMBER NAMED(masked)(NUMBER value, MASK mask) {
    union { NUMBER number; MASK bits; } both = {value};
    both.bits &= mask;
    return both.number;
}

#define MIX(a, b, fraction) ((a) * (1 - (fraction)) + (b) * (fraction))
#define BLEND(a, b, c, d, x, y) MIX(MIX(a, b, x), MIX(c, d, x), y)

/* Mixes two taps of pixel `i`. Inside the image the first never has weight zero, so needs no mask. */
#define MASKED_MIX(masked, a, b, fractions, masks, i, is_inside) \
    MIX((is_inside) ? (a) : masked(a, (masks)[0][i]), masked(b, (masks)[1][i]), (fractions)[i])

INLINE NUMBER NAMED(masked_blend)(NUMBER a, NUMBER b, NUMBER c, NUMBER d, const CHUNK *chunk, int i,
                                  int is_inside) {
    const NUMBER top = MASKED_MIX(NAMED(masked), a, b, chunk->xs, chunk->column_masks, i, is_inside);
    const NUMBER bottom = MASKED_MIX(NAMED(masked), c, d, chunk->xs, chunk->column_masks, i, is_inside);
    return MASKED_MIX(NAMED(masked), top, bottom, chunk->ys, chunk->row_masks, i, is_inside);
}

/* Reads byte `index` of two words as a number. */
INLINE NUMBER NAMED(byte_of)(const uint32_t *words, int index, int dtype) {
    const uint32_t highest = words[index / 4] << (24 - index % 4 * 8);
    if (dtype == MGB_INT8) return (int32_t)highest >> 24;
    return (int32_t)(words[index / 4] >> index % 4 * 8 & 0xff);
}

/* Blends pixels of up to four bytes. With three, a load inside the image reads two extra bytes. */
INLINE void NAMED(blend_bytes)(NUMBER *restrict to, const char *image, const CHUNK *chunk,
                               int channels, int dtype, int is_inside) {
    const int words = (channels + 1) / 2, loaded = channels == 1 ? 2 : 4 * words;
    uint32_t pairs[2][2 * MGB_CHUNK];
    UNROLLED for (int i = 0; i < MGB_CHUNK; i++) {
        UNROLLED for (int row = 0; row < 2; row++) {
            const char *left = tap_at(&chunk->taps, image, 2 * row, i, is_inside);
            const char *right = tap_at(&chunk->taps, image, 2 * row + 1, i, is_inside);
            uint64_t pair = 0;
            if (is_inside) memcpy(&pair, left, loaded);
            else pair = pixel_bits(left, channels) | pixel_bits(right, channels) << 8 * channels;
            memcpy(pairs[row] + i * words, &pair, 4 * words);
        }
    }
    EACH_PIXEL UNROLLED for (int c = 0; c < channels; c++) {
        const uint32_t *top = pairs[0] + i * words, *bottom = pairs[1] + i * words;
        to[i * channels + c] =
            BLEND(NAMED(byte_of)(top, c, dtype), NAMED(byte_of)(top, channels + c, dtype),
                  NAMED(byte_of)(bottom, c, dtype), NAMED(byte_of)(bottom, channels + c, dtype),
                  chunk->xs[i], chunk->ys[i]);
    }
}

#if IS_FLOAT && defined(HAS_AVX2) && !defined(HAS_AVX512)
/* Permutations across lanes are slow with AVX2, so each pixel's taps are loaded into its own lane. */
INLINE void NAMED(blend_inside_plane)(NUMBER *restrict to, const char *image, const CHUNK *chunk) {
    for (int i = 0; i < MGB_CHUNK; i += LANES) {
        const NUMBERS x = *(const NUMBERS *)(chunk->xs + i), y = *(const NUMBERS *)(chunk->ys + i);
        const NUMBERS across = *(const NUMBERS *)(chunk->column_masks[1] + i);
        const NUMBERS down = *(const NUMBERS *)(chunk->row_masks[1] + i);
        NUMBERS rows[2];
        UNROLLED for (int row = 0; row < 2; row++) {
            double pairs[LANES];
            UNROLLED for (int k = 0; k < LANES; k++) memcpy(pairs + k, tap_at(&chunk->taps, image, 2 * row, i + k, 1), 8);
            const __m256 low = (__m256)_mm256_setr_pd(pairs[0], pairs[1], pairs[4], pairs[5]);
            const __m256 high = (__m256)_mm256_setr_pd(pairs[2], pairs[3], pairs[6], pairs[7]);
            rows[row] = MIX(_mm256_shuffle_ps(low, high, 0x88), _mm256_and_ps(_mm256_shuffle_ps(low, high, 0xdd), across), x);
        }
        *(NUMBERS *)(to + i) = MIX(rows[0], _mm256_and_ps(rows[1], down), y);
    }
}
#endif

INLINE void NAMED(blend_plane)(NUMBER *restrict to, const char *image, const CHUNK *chunk,
                               int dtype, int is_inside) {
    const intptr_t item = ITEM_BYTES(dtype);
#if IS_FLOAT && defined(HAS_AVX2) && !defined(HAS_AVX512)
    if (is_inside && dtype == OWN_DTYPE) return NAMED(blend_inside_plane)(to, image, chunk);
#endif
    union {
        NUMBER numbers[2 * MGB_CHUNK];
        uint16_t shorts[2 * MGB_CHUNK];
    } pairs[2];
    const char *top = (const char *)&pairs[0], *bottom = (const char *)&pairs[1];
    UNROLLED for (int i = 0; i < MGB_CHUNK; i++) {
        UNROLLED for (int tap = 0; tap < 4; tap += 1 + is_inside)
            memcpy((char *)&pairs[tap / 2] + (2 * i + tap % 2) * item,
                   tap_at(&chunk->taps, image, tap, i, is_inside), item << is_inside);
    }
    EACH_PIXEL to[i] = NAMED(masked_blend)(
        NAMED(item_at)(top, 2 * i, dtype), NAMED(item_at)(top, 2 * i + 1, dtype),
        NAMED(item_at)(bottom, 2 * i, dtype), NAMED(item_at)(bottom, 2 * i + 1, dtype), chunk, i, is_inside);
}

/* Blends pixels of three or four items. With three, the next pixel overwrites the fourth. */
INLINE void NAMED(blend_quads)(NUMBER *restrict to, const char *image, const CHUNK *chunk,
                               int channels, int dtype, int is_inside) {
    EACH_PIXEL {
        QUAD taps[4];
        UNROLLED for (int tap = 0; tap < 4; tap++) {
            const char *pixel = tap_at(&chunk->taps, image, tap, i, is_inside);
            if (is_inside || channels == 4) NAMED(load_quad)(taps + tap, pixel, dtype);
            else taps[tap] = (QUAD){NAMED(item_at)(pixel, 0, dtype), NAMED(item_at)(pixel, 1, dtype),
                                    NAMED(item_at)(pixel, 2, dtype)};
        }
        const QUAD top = MASKED_MIX(MASKED_VECTOR, taps[0], taps[1], chunk->xs, chunk->column_masks, i, is_inside);
        const QUAD bottom = MASKED_MIX(MASKED_VECTOR, taps[2], taps[3], chunk->xs, chunk->column_masks, i, is_inside);
        *(QUAD *)(to + i * channels) = MASKED_MIX(MASKED_VECTOR, top, bottom, chunk->ys, chunk->row_masks, i, is_inside);
    }
}

/* Blends pixels with any number of dense channels. */
INLINE void NAMED(blend_long)(NUMBER *restrict to, const char *image, const CHUNK *chunk,
                              intptr_t channels, int count, int dtype, int is_inside) {
    for (int i = 0; i < count; i++) {
        const char *taps[4];
        UNROLLED for (int tap = 0; tap < 4; tap++) taps[tap] = tap_at(&chunk->taps, image, tap, i, is_inside);
        for (intptr_t k = 0; k < channels; k++) {
            const NUMBER a = NAMED(item_at)(taps[0], k, dtype), b = NAMED(item_at)(taps[1], k, dtype);
            const NUMBER c = NAMED(item_at)(taps[2], k, dtype), d = NAMED(item_at)(taps[3], k, dtype);
            to[i * channels + k] = dtype == OWN_DTYPE ? NAMED(masked_blend)(a, b, c, d, chunk, i, is_inside)
                                                      : BLEND(a, b, c, d, chunk->xs[i], chunk->ys[i]);
        }
    }
}

INLINE void NAMED(blend_as)(NUMBER *to, const char *image, const CHUNK *chunk, intptr_t channels,
                            int count, int dtype, int is_inside) {
    if (ITEM_BYTES(dtype) > 1) {
        if (channels == 1) NAMED(blend_plane)(to, image, chunk, dtype, is_inside);
        else if (channels == 3) NAMED(blend_quads)(to, image, chunk, 3, dtype, is_inside);
        else if (channels == 4) NAMED(blend_quads)(to, image, chunk, 4, dtype, is_inside);
        else NAMED(blend_long)(to, image, chunk, channels, count, dtype, is_inside);
    } else {
        if (channels == 1) NAMED(blend_bytes)(to, image, chunk, 1, dtype, is_inside);
        else if (channels == 3) NAMED(blend_bytes)(to, image, chunk, 3, dtype, is_inside);
        else if (channels == 4) NAMED(blend_bytes)(to, image, chunk, 4, dtype, is_inside);
        else NAMED(blend_long)(to, image, chunk, channels, count, dtype, is_inside);
    }
}

/* Blends integer pixels beside a constant border whose colour their dtype cannot hold. */
ROUTINE void NAMED(blend_with_fill)(NUMBER *restrict to, const char *image, const CHUNK *chunk,
                                    intptr_t channels, int count, const NUMBER *colour, int dtype) {
    for (int i = 0; i < count; i++) {
        for (intptr_t c = 0; c < channels; c++) {
            NUMBER taps[4];
            UNROLLED for (int tap = 0; tap < 4; tap++) {
                const intptr_t offset = chunk->taps.offsets[tap][i];
                taps[tap] = offset == OUTSIDE ? colour[c] : NAMED(item_at)(image + offset, c, dtype);
            }
            to[i * channels + c] = NAMED(masked_blend)(taps[0], taps[1], taps[2], taps[3], chunk, i, 0);
        }
    }
}

INLINE void NAMED(copy_pixels)(char *restrict to, intptr_t step, const char *image,
                               const CHUNK *chunk, int count, size_t nbytes, int is_inside) {
    _Pragma("GCC unroll 4")
    for (int i = 0; i < count; i++)
        memcpy(to + i * step, tap_at(&chunk->taps, image, 0, i, is_inside), nbytes);
}

INLINE void NAMED(copy_nearest)(char *to, intptr_t step, const char *image, const CHUNK *chunk,
                                int count, size_t nbytes, int is_inside) {
    switch (nbytes) {
    case 1: return NAMED(copy_pixels)(to, step, image, chunk, count, 1, is_inside);
    case 2: return NAMED(copy_pixels)(to, step, image, chunk, count, 2, is_inside);
    case 3: return NAMED(copy_pixels)(to, step, image, chunk, count, 3, is_inside);
    case 4: return NAMED(copy_pixels)(to, step, image, chunk, count, 4, is_inside);
    case 8: return NAMED(copy_pixels)(to, step, image, chunk, count, 8, is_inside);
    case 12: return NAMED(copy_pixels)(to, step, image, chunk, count, 12, is_inside);
    default: return NAMED(copy_pixels)(to, step, image, chunk, count, nbytes, is_inside);
    }
}

#include "cubic.h"

/* Writes the border's colour as `numbers` and as a `pixel` of the image. Returns whether they differ. */
ROUTINE int NAMED(find_fill)(NUMBER *numbers, char *pixel, const char *colour, const mgb_sampling *job) {
    const intptr_t channels = job->target.length.channel, item = job->item;
    int is_rounded = 0;
    if (!job->is_computed) {
        memset(pixel, 0, channels * item);
        for (intptr_t c = 0; colour && c < channels; c++)
            memcpy(pixel + c * item, colour + c * job->colour_step * item, item);
        return 0;
    }
    for (intptr_t c = 0; c < channels; c++)
        numbers[c] = colour ? ((const NUMBER *)colour)[c * job->colour_step] : (NUMBER)job->fill;
    NAMED(store_run)(pixel, 1, numbers, channels, job->dtype);
    for (intptr_t c = 0; job->dtype != OWN_DTYPE && c < channels; c++)
        is_rounded |= NAMED(item_at)(pixel, c, job->dtype) != numbers[c];
    return is_rounded;
}

/* The scratch space has the border's colour as numbers, and as a pixel with room for any dtype. Then
 * come a cubic's columns, and the row's values in whole chunks, with a quad after each. */
ROUTINE void NAMED(sample)(char *target, const char *image, char **placement, const char *colour,
                           const mgb_sampling *job, intptr_t row, char *scratch) {
    const intptr_t item = job->item, width = job->target.length.column, all = job->target.length.channel;
    const intptr_t channels = job->together, planes = all / channels;
    const intptr_t padded = (width + MGB_CHUNK - 1) / MGB_CHUNK * MGB_CHUNK;
    const intptr_t plane_bytes = job->image.step.channel * item, step = job->target.step.column * item;
    const int has_neighbours = job->image.step.column == channels, is_linear = job->side == 2;
    NUMBER *fills = (NUMBER *)scratch, *columns = fills + (5 * all / LANES + 1) * LANES;
    NUMBER *values = columns + 4 * MGB_CHUNK * channels + LANES, matrix[MGB_PERSPECTIVE];
    char *fill_pixel = (char *)(fills + all);
    const int is_fill_rounded = job->border == MGB_CONSTANT && NAMED(find_fill)(fills, fill_pixel, colour, job);
    CHUNK chunk;
    chunk.taps.down = job->image.step.row * item, chunk.taps.across = job->image.step.column * item;
    for (int n = 0; n < job->placement; n++) matrix[n] = *(const NUMBER *)placement[n];

    for (intptr_t first = 0; first < width; first += MGB_CHUNK) {
        const int count = LESSER(MGB_CHUNK, width - first);
        NAMED(find_sources)(&chunk, placement, matrix, job, row, first, count);
        if (job->side == 4) {
            NAMED(sample_cubic)(values + first * channels, padded * channels, columns, image, &chunk, count, fills, job);
            continue;
        }
        /* Loading two pixels at once needs them adjacent; otherwise NEAR forces the border path. */
        const int spare = !is_linear ? 0 : has_neighbours ? channels == 3 : NEAR;
        const int is_inside = NAMED(find_taps)(&chunk, job, spare);
        if (is_linear && (item > 1 || is_fill_rounded)) {
            NAMED(find_masks)(chunk.column_masks, chunk.xs);
            NAMED(find_masks)(chunk.row_masks, chunk.ys);
        }
        for (intptr_t plane = 0; plane < planes; plane++) {
            const char *from = image + plane * plane_bytes;
            chunk.taps.fill = fill_pixel + plane * item;
            if (is_inside) prefetch_below(&chunk.taps, from, channels * item);
            if (is_linear) {
                NUMBER *to = values + (plane * padded + first) * channels;
                FOR_DTYPE(job->dtype, {
                    if (is_inside) NAMED(blend_as)(to, from, &chunk, channels, count, dtype, 1);
                    else if (is_fill_rounded) NAMED(blend_with_fill)(to, from, &chunk, channels, count, fills + plane, dtype);
                    else NAMED(blend_as)(to, from, &chunk, channels, count, dtype, 0);
                })
            } else {
                char *to = target + plane * job->target.step.channel * item + first * step;
                if (is_inside) NAMED(copy_nearest)(to, step, from, &chunk, count, channels * item, 1);
                else NAMED(copy_nearest)(to, step, from, &chunk, count, channels * item, 0);
            }
        }
    }
    for (intptr_t plane = 0; job->side > 1 && plane < planes; plane++)
        NAMED(store_pixels)(target + plane * job->target.step.channel * item, &job->target,
                            values + plane * padded, channels, job->dtype);
}
