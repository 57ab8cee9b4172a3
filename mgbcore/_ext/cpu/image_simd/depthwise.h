/* Convolutions with one input and one output in each group, where a matrix product gains nothing. */

/* For channels-last images: a vector holds neighbouring groups of one pixel. */
ROUTINE void NAMED(convolve_groups)(NUMBER *target, const NUMBER *image, const NUMBER *weights,
                                    const mgb_convolution *job, const mgb_tile *tile, NUMBER *packed) {
    const mgb_axes size = job->weight.length, length = job->image.length, step = job->image.step;
    const intptr_t down = job->down.dilation * step.row, across = job->across.dilation * step.column;
    const mgb_axes apart = job->weight.step;
    /* Padding is multiplied like any pixel, so that an infinite weight gives NaN in every format. */
    static const NUMBER padding[MGB_TILE_LANES];
    NUMBER sums[MGB_TILE_LANES];
    weights += tile->first_output * apart.group;
    for (intptr_t tap = 0; tap < size.row * size.column; tap++) {
        const NUMBER *from = weights + tap / size.column * apart.row + tap % size.column * apart.column;
        NAMED(copy_run)(packed + tap * MGB_TILE_LANES, 1, from, apart.group, tile->outputs);
    }
    for (intptr_t pixel = 0; pixel < tile->pixels; pixel++) {
        const pixel_offsets at = offsets_of(job, tile->first_output, tile->first_pixel + pixel);
        const span rows = inside(at.top, job->down.dilation, size.row, length.row);
        const span columns = inside(at.left, job->across.dilation, size.column, length.column);
        const intptr_t corner = at.image + at.top * step.row + at.left * step.column;
        /* A short last block overlaps the one before, so that it still loads whole vectors. */
        for (intptr_t first = 0; first < tile->outputs; first += 2 * LANES) {
            const intptr_t lanes[2] = {LESSER(first, tile->outputs - LANES), LESSER(first + LANES, tile->outputs - LANES)};
            NUMBERS totals[2] = {{0}, {0}};
            for (intptr_t y = 0; y < size.row; y++) {
                const span present = y >= rows.first && y < rows.last ? columns : (span){0, 0};
                for (intptr_t x = 0; x < size.column; x++) {
                    const int is_present = x >= present.first && x < present.last;
                    const NUMBER *from = is_present ? image + (corner + y * down + x * across) : padding;
                    const NUMBER *factors = packed + (y * size.column + x) * MGB_TILE_LANES;
                    UNROLLED for (int v = 0; v < 2; v++)
                        totals[v] = NAMED(multiply_add)(*(const NUMBERS *)(from + lanes[v]),
                                                        *(const NUMBERS *)(factors + lanes[v]), totals[v]);
                }
            }
            UNROLLED for (int v = 0; v < 2; v++) *(NUMBERS *)(sums + lanes[v]) = totals[v];
        }
        NAMED(copy_run)(target + at.target, job->target.step.group, sums, 1, tile->outputs);
    }
}

/* Writes a part of a plane. Each column of taps gets its own copy of the rows, shifted and stepped
 * to lie under the results, so that the sums need only plain loads. */
INLINE void NAMED(convolve_part)(NUMBER *target, const NUMBER *plane, const NUMBER *weights,
                                 const mgb_convolution *job, span rows, span columns, NUMBER *shifted) {
    const mgb_axes size = job->weight.length, length = job->image.length, step = job->image.step;
    const mgb_window down = job->down, across = job->across;
    const intptr_t width = columns.last - columns.first, pitch = (width + LANES - 1) / LANES * LANES;
    const intptr_t height = (rows.last - rows.first - 1) * down.stride + (size.row - 1) * down.dilation + 1;
    const intptr_t top = down.origin + rows.first * down.stride;
    const span present = inside(top, 1, height, length.row);
    NUMBER sums[MGB_TILE_LANES];
    memset(shifted, 0, size.column * height * pitch * sizeof(NUMBER));
    for (intptr_t x = 0; x < size.column; x++) {
        const intptr_t left = across.origin + columns.first * across.stride + x * across.dilation;
        const span part = inside(left, across.stride, width, length.column);
        for (intptr_t y = present.first; y < present.last; y++)
            NAMED(copy_run)(shifted + (x * height + y) * pitch + part.first, 1,
                            plane + (top + y) * step.row + (left + part.first * across.stride) * step.column,
                            across.stride * step.column, part.last - part.first);
    }
    for (intptr_t row = 0; row < rows.last - rows.first; row++) {
        /* What is summed past the row's end is not stored. */
        for (intptr_t first = 0; first < width; first += 4 * LANES) {
            NUMBERS totals[4] = {{0}, {0}, {0}, {0}};
            for (intptr_t y = 0; y < size.row; y++) {
                const NUMBER *from = shifted + (row * down.stride + y * down.dilation) * pitch + first;
                for (intptr_t x = 0; x < size.column; x++, from += height * pitch) {
                    const NUMBER weight = weights[y * job->weight.step.row + x * job->weight.step.column];
                    UNROLLED for (int v = 0; v < 4; v++)
                        totals[v] = NAMED(multiply_add)(((const NUMBERS *)from)[v], weight - (NUMBERS){0}, totals[v]);
                }
            }
            UNROLLED for (int v = 0; v < 4; v++) ((NUMBERS *)(sums + first))[v] = totals[v];
        }
        NAMED(copy_run)(target + (rows.first + row) * job->target.step.row + columns.first * job->target.step.column,
                        job->target.step.column, sums, 1, width);
    }
}

/* For planar images: each group is a plane, and a vector holds neighbouring pixels of a row. */
ROUTINE void NAMED(convolve_rows)(NUMBER *target, const NUMBER *image, const NUMBER *weights,
                                  const mgb_convolution *job, const mgb_tile *tile, NUMBER *shifted) {
    const mgb_axes size = job->weight.length, length = job->target.length;
    const intptr_t spare_rows = MGB_SHIFTED_ROWS / size.column - (size.row - 1) * job->down.dilation - 1;
    const intptr_t height = spare_rows / job->down.stride + 1;
    target += tile->group * job->target.step.group, image += tile->group * job->image.step.group;
    weights += tile->group * job->weight.step.group;
    for (intptr_t n = tile->first_pixel; n < tile->first_pixel + tile->pixels; n++)
        for (intptr_t y = 0; y < length.row; y += height)
            for (intptr_t x = 0; x < length.column; x += MGB_TILE_LANES)
                NAMED(convolve_part)(target + n * job->target.step.batch, image + n * job->image.step.batch,
                                     weights, job, (span){y, LESSER(y + height, length.row)},
                                     (span){x, LESSER(x + MGB_TILE_LANES, length.column)}, shifted);
}
