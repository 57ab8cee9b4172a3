/* Reads an image through 4 x 4 taps. Each pixel's four rows are blended first, as dense runs, and
 * then the four columns of that. A tap of weight zero counts as zero. */

typedef struct {
    NUMBER weights[4][MGB_CHUNK];
    MASK masks[4][MGB_CHUNK];
    int32_t floors[MGB_CHUNK], taps[4][MGB_CHUNK]; /* a tap is -1 for the constant */
} NAMED(cubic_side);
#define CUBIC_SIDE NAMED(cubic_side)

/* Keys's cubic with a = -0.75. At a fraction of 0 or 1, three weights are exactly zero. */
INLINE void NAMED(find_weights)(CUBIC_SIDE *restrict side, const NUMBER *restrict fractions) {
    const NUMBER a = -0.75;
    EACH_PIXEL {
        const NUMBER t = fractions[i], s = 1 - t;
        side->weights[0][i] = a * t * s * s;
        side->weights[1][i] = ((a + 2) * t - (a + 3)) * t * t + 1;
        side->weights[2][i] = ((a + 2) * s - (a + 3)) * s * s + 1;
        side->weights[3][i] = a * s * t * t;
    }
    for (int tap = 0; tap < 4; tap++) EACH_PIXEL side->masks[tap][i] = side->weights[tap][i] != 0 ? -1 : 0;
}

/* The sum of four taps of pixel `i`, which are numbers or quads. Only floats need the masks. */
#define CUBIC_TERM(masked, values, side, tap, i, needs_masks) \
    (((needs_masks) ? masked((values)[tap], (side)->masks[tap][i]) : (values)[tap]) * (side)->weights[tap][i])
#define CUBIC_SUM(masked, values, side, i, needs_masks)                                                      \
    (CUBIC_TERM(masked, values, side, 0, i, needs_masks) + CUBIC_TERM(masked, values, side, 1, i, needs_masks) + \
     CUBIC_TERM(masked, values, side, 2, i, needs_masks) + CUBIC_TERM(masked, values, side, 3, i, needs_masks))

/* Blends the rows of one pixel's taps, wherever each of them lies. */
INLINE void NAMED(blend_scattered_rows)(NUMBER *restrict to, const char *image, const CHUNK *chunk,
                                        const CUBIC_SIDE *down, const CUBIC_SIDE *across, int i,
                                        intptr_t channels, const NUMBER *colour, int dtype) {
    for (int column = 0; column < 4; column++) {
        const intptr_t x = across->taps[column][i];
        for (intptr_t c = 0; c < channels; c++) {
            NUMBER taps[4];
            UNROLLED for (int row = 0; row < 4; row++) {
                const intptr_t y = down->taps[row][i];
                taps[row] = (x | y) < 0 ? colour[c]
                                        : NAMED(item_at)(image + y * chunk->taps.down + x * chunk->taps.across, c, dtype);
            }
            to[column * channels + c] = CUBIC_SUM(NAMED(masked), taps, down, i, 1);
        }
    }
}

/* Blends the rows of each pixel's taps into its four `columns`. Bit `i` of `dense` says that those of
 * pixel `i` are four runs inside the image. */
INLINE void NAMED(blend_rows)(NUMBER *restrict columns, const char *image, const CHUNK *chunk,
                              const CUBIC_SIDE *down, const CUBIC_SIDE *across, uint32_t dense, int count,
                              intptr_t channels, const NUMBER *colour, int dtype) {
    for (int i = 0; i < count; i++, columns += 4 * channels) {
        if (!(dense >> i & 1)) {
            NAMED(blend_scattered_rows)(columns, image, chunk, down, across, i, channels, colour, dtype);
            continue;
        }
        const char *corner = image + chunk->taps.offsets[0][i];
        for (intptr_t at = 0; at < 4 * channels; at += 4) {
            QUAD taps[4];
            UNROLLED for (int row = 0; row < 4; row++)
                NAMED(load_quad)(taps + row, corner + row * chunk->taps.down + at * ITEM_BYTES(dtype), dtype);
            *(QUAD *)(columns + at) = CUBIC_SUM(MASKED_VECTOR, taps, down, i, dtype == OWN_DTYPE);
        }
    }
}

/* The next pixel overwrites the excess of a pixel's last quad. */
ROUTINE void NAMED(blend_columns)(NUMBER *restrict to, const NUMBER *restrict columns,
                                  const CUBIC_SIDE *across, int count, intptr_t channels) {
    if (channels == 1) {
        for (int i = 0; i < count; i++) to[i] = CUBIC_SUM(NAMED(masked), columns + 4 * i, across, i, 1);
        return;
    }
    for (int i = 0; i < count; i++) {
        for (intptr_t c = 0; c < channels; c += 4) {
            QUAD taps[4];
            UNROLLED for (int column = 0; column < 4; column++)
                taps[column] = *(const QUAD *)(columns + (4 * i + column) * channels + c);
            *(QUAD *)(to + i * channels + c) = CUBIC_SUM(MASKED_VECTOR, taps, across, i, 1);
        }
    }
}

/* Writes a chunk of each plane, `apart` numbers from the one before. */
ROUTINE void NAMED(sample_cubic)(NUMBER *to, intptr_t apart, NUMBER *columns, const char *image,
                                 CHUNK *chunk, int count, const NUMBER *colour, const mgb_sampling *job) {
    const int32_t height = job->image.length.row, width = job->image.length.column;
    const intptr_t channels = job->together, planes = job->target.length.channel / channels;
    CUBIC_SIDE down, across;
    uint32_t dense = 0, off = 0;
    NAMED(split)(across.floors, chunk->xs, width, job->border);
    NAMED(split)(down.floors, chunk->ys, height, job->border);
    EACH_PIXEL {
        const int32_t x = across.floors[i], y = down.floors[i];
        dense |= (uint32_t)((x >= 1) & (x < width - 2) & (y >= 1) & (y < height - 2)) << i;
        off |= (uint32_t)((x < -2) | (x > width) | (y < -2) | (y > height)) << i;
    }
    if (job->image.step.column != channels) dense = 0;
    if (job->border != MGB_CONSTANT) off = 0;
    if (dense) EACH_PIXEL
        chunk->taps.offsets[0][i] = (intptr_t)((uintptr_t)(down.floors[i] - 1) * chunk->taps.down +
                                               (uintptr_t)(across.floors[i] - 1) * chunk->taps.across);
    for (int tap = 0; ~dense && tap < 4; tap++) {
        resolve(across.taps[tap], across.floors, tap - 1, width, job->border);
        resolve(down.taps[tap], down.floors, tap - 1, height, job->border);
    }
    NAMED(find_weights)(&across, chunk->xs);
    NAMED(find_weights)(&down, chunk->ys);
    for (intptr_t plane = 0; plane < planes; plane++, to += apart, colour += channels) {
        const char *from = image + plane * job->image.step.channel * job->item;
        if (~off) {
            FOR_DTYPE(job->dtype, {
                if (channels == 1) NAMED(blend_rows)(columns, from, chunk, &down, &across, dense, count, 1, colour, dtype);
                else NAMED(blend_rows)(columns, from, chunk, &down, &across, dense, count, channels, colour, dtype);
            })
            NAMED(blend_columns)(to, columns, &across, count, channels);
        }
        /* The weights add up to 1 only within rounding, but far outside the result is exactly the colour. */
        for (int i = 0; off && i < count; i++)
            for (intptr_t c = 0; off >> i & 1 && c < channels; c++) to[i * channels + c] = colour[c];
    }
}
