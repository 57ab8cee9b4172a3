/* A convolution as a matrix product whose unfolded image exists only a tile at a time.
 *
 * One factor is packed into panels a few vectors wide, and the other is read a number at a time
 * from a few rows. Which is which follows the image's format, so that packing copies dense runs.
 * The depth is cut the same way for every tile, so the tiling never changes a bit. */

#if defined(HAS_AVX512) || defined(__aarch64__)
#define PANEL_VECTORS 4
#else
#define PANEL_VECTORS 2
#endif
#define PANEL (PANEL_VECTORS * LANES)

INLINE void NAMED(multiply_panel)(NUMBER *sums, const NUMBER *const *rows, const NUMBER *panel,
                                  intptr_t depth, int adds, int height, int vectors) {
    NUMBERS totals[MGB_PRODUCT_ROWS][PANEL_VECTORS];
    UNROLLED for (int r = 0; r < height; r++)
        UNROLLED for (int v = 0; v < vectors; v++) totals[r][v] = (NUMBERS){0};
    _Pragma("GCC unroll 1") /* unrolled, it would spill its sums to the stack */
    for (intptr_t k = 0; k < depth; k++) {
        NUMBERS lanes[PANEL_VECTORS];
        UNROLLED for (int v = 0; v < vectors; v++) lanes[v] = ((const NUMBERS *)(panel + k * PANEL))[v];
        UNROLLED for (int r = 0; r < height; r++) {
            const NUMBERS factor = rows[r][k] - (NUMBERS){0};
            UNROLLED for (int v = 0; v < vectors; v++)
                totals[r][v] = NAMED(multiply_add)(factor, lanes[v], totals[r][v]);
        }
    }
    UNROLLED for (int r = 0; r < height; r++) UNROLLED for (int v = 0; v < vectors; v++) {
        NUMBERS *to = (NUMBERS *)(sums + r * MGB_TILE_LANES) + v;
        if (adds) totals[r][v] += *to;
        *to = totals[r][v];
    }
}

/* Multiplies rows by panels. Rows past `height` must be readable, but their sums are unused. */
ROUTINE __attribute__((noinline)) void NAMED(multiply)(NUMBER *sums, const NUMBER *const *rows,
                                                       int height, const NUMBER *panels,
                                                       intptr_t lanes, intptr_t depth, int adds) {
    for (intptr_t lane = 0; lane < lanes; lane += PANEL) {
        const NUMBER *panel = panels + lane * depth;
        const intptr_t vectors = (lanes - lane + LANES - 1) / LANES;
#define WITH(height, vectors) NAMED(multiply_panel)(sums + lane, rows, panel, depth, adds, height, vectors)
        if (height == 1) WITH(1, PANEL_VECTORS);
        else if (vectors == 1) WITH(MGB_PRODUCT_ROWS, 1);
        else if (vectors == 2) WITH(MGB_PRODUCT_ROWS, 2);
        else WITH(MGB_PRODUCT_ROWS, PANEL_VECTORS);
#undef WITH
    }
}

/* Unfolds one pixel's window, in the order (row, column, channel). */
INLINE void NAMED(unfold_window)(NUMBER *to, const NUMBER *image, const mgb_convolution *job,
                                 pixel_offsets at, span depth) {
    const mgb_axes size = job->weight.length, length = job->image.length, step = job->image.step;
    const intptr_t across = job->across.dilation * step.column, line = size.column * size.channel;
    const span rows = inside(at.top, job->down.dilation, size.row, length.row);
    const span columns = inside(at.left, job->across.dilation, size.column, length.column);
    const intptr_t run = across == size.channel * step.channel ? columns.last - columns.first : 1;
    if (rows.last - rows.first < size.row || columns.last - columns.first < size.column)
        memset(to, 0, (depth.last - depth.first) * sizeof(NUMBER));
    for (intptr_t y = GREATER(rows.first, depth.first / line); y < rows.last && y * line < depth.last; y++) {
        const intptr_t row = at.image + (at.top + y * job->down.dilation) * step.row;
        for (intptr_t x = columns.first; x < columns.last; x += run) {
            const intptr_t start = y * line + x * size.channel, first = GREATER(start, depth.first);
            const intptr_t count = LESSER(start + run * size.channel, depth.last) - first;
            const intptr_t from = row + at.left * step.column + x * across + (first - start) * step.channel;
            if (count > 0) NAMED(copy_run)(to + first - depth.first, 1, image + from, step.channel, count);
        }
    }
}

/* Unfolds a panel's pixels, in the order (channel, row, column). */
ROUTINE void NAMED(unfold_panel)(NUMBER *panel, const NUMBER *image, const mgb_convolution *job,
                                 intptr_t group, intptr_t first_pixel, intptr_t pixels, span depth) {
    const mgb_axes size = job->weight.length, length = job->image.length, step = job->image.step;
    const intptr_t taps = size.row * size.column, count = depth.last - depth.first;
    const intptr_t stride = job->across.stride, first_channel = depth.first / taps;
    const intptr_t first_row = depth.first % taps / size.column, first_column = depth.first % size.column;
    memset(panel, 0, count * PANEL * sizeof(NUMBER));
    for (intptr_t lane = 0, run; lane < pixels; lane += run) {
        const pixel_offsets at = offsets_of(job, group, first_pixel + lane);
        intptr_t channel = first_channel, y = first_row, x = first_column;
        run = LESSER(at.to_row_end, pixels - lane);
        for (intptr_t first = 0; first < LESSER(taps, count); first++) {
            const intptr_t row = at.top + y * job->down.dilation, left = at.left + x * job->across.dilation;
            const span part = inside(left, stride, run, length.column);
            if (row >= 0 && row < length.row && part.first < part.last) {
                const NUMBER *from = image + at.image + channel * step.channel + row * step.row +
                                     (left + part.first * stride) * step.column;
                for (intptr_t k = first; k < count; k += taps, from += step.channel)
                    NAMED(copy_run)(panel + k * PANEL + lane + part.first, 1, from,
                                    stride * step.column, part.last - part.first);
            }
            if (++x == size.column) x = 0, y++;
            if (y == size.row) y = 0, channel++;
        }
    }
}

/* Packs into panels the weights of some outputs, which are `apart` items from one another. */
ROUTINE void NAMED(pack_weights)(NUMBER *panels, const NUMBER *weights, intptr_t apart,
                                 intptr_t outputs, const intptr_t *offsets, intptr_t depth) {
    const intptr_t whole = (outputs + PANEL - 1) / PANEL * PANEL;
    if (apart == 1 && outputs == whole) {
        for (intptr_t k = 0; k < depth; k++)
            for (intptr_t lane = 0; lane < whole; lane += PANEL)
                memcpy(panels + lane * depth + k * PANEL, weights + offsets[k] + lane, PANEL * sizeof(NUMBER));
        return;
    }
    for (intptr_t lane = 0; lane < whole; lane += 4) {
        NUMBER *to = panels + lane / PANEL * PANEL * depth + lane % PANEL;
        const NUMBER *from[4];
        UNROLLED for (int i = 0; i < 4; i++) from[i] = weights + LESSER(lane + i, outputs - 1) * apart;
        for (intptr_t k = 0; k < depth; k++) {
            const intptr_t at = offsets[k];
            if (k % 4 == 0) __builtin_prefetch(from[k / 4 % 4] + 4 * apart + at);
            *(QUAD *)(to + k * PANEL) = (QUAD){from[0][at], from[1][at], from[2][at], from[3][at]};
        }
    }
}

INLINE void NAMED(store_or_add)(NUMBER *restrict to, intptr_t step, const NUMBER *restrict sums,
                                intptr_t count, int adds) {
    if (!adds) return NAMED(copy_run)(to, step, sums, 1, count);
    intptr_t i = 0;
    for (; step == 1 && i + LANES <= count; i += LANES) *(NUMBERS *)(to + i) += *(const NUMBERS *)(sums + i);
    for (; i < count; i++) to[i * step] += sums[i];
}

/* Stores the sums of the rows from `first` on. */
INLINE void NAMED(store_sums)(NUMBER *target, const NUMBER *sums, const mgb_convolution *job,
                              const mgb_tile *tile, intptr_t first, int height) {
    const mgb_axes step = job->target.step;
    target += tile->first_output * step.channel;
    if (job->direction == MGB_ALONG_OUTPUTS) {
        for (int r = 0; r < height; r++)
            NAMED(store_or_add)(target + offsets_of(job, tile->group, tile->first_pixel + first + r).target,
                                step.channel, sums + r * MGB_TILE_LANES, tile->outputs, job->adds);
        return;
    }
    for (intptr_t lane = 0, run; lane < tile->pixels; lane += run) {
        const pixel_offsets at = offsets_of(job, tile->group, tile->first_pixel + lane);
        run = LESSER(at.to_row_end, tile->pixels - lane);
        for (int r = 0; r < height; r++)
            NAMED(store_or_add)(target + at.target + (first + r) * step.channel, step.column,
                                sums + r * MGB_TILE_LANES + lane, run, job->adds);
    }
}

/* The scratch space has the panels, then the rows, then the sums. */
ROUTINE void NAMED(convolve)(char **operands, const mgb_convolution *job, const mgb_tile *tile,
                             char *scratch) {
    NUMBER *target = (NUMBER *)operands[0], *panels = (NUMBER *)scratch;
    NUMBER *packed_rows = panels + MGB_TILE_DEPTH * MGB_TILE_LANES;
    NUMBER *all_sums = packed_rows + MGB_PRODUCT_ROWS * MGB_TILE_DEPTH;
    const NUMBER *image = (const NUMBER *)operands[1], *weights = (const NUMBER *)operands[2];
    if (job->direction == MGB_ALONG_GROUPS)
        return NAMED(convolve_groups)(target, image, weights, job, tile, panels);
    if (job->direction == MGB_ALONG_ROWS)
        return NAMED(convolve_rows)(target, image, weights, job, tile, panels);

    const mgb_axes size = job->weight.length, apart = job->weight.step;
    const int has_pixel_rows = job->direction == MGB_ALONG_OUTPUTS;
    const intptr_t row_count = has_pixel_rows ? tile->pixels : tile->outputs;
    const intptr_t lanes = has_pixel_rows ? tile->outputs : tile->pixels;
    const intptr_t total = size.channel * size.row * size.column;
    const intptr_t parts = (total - 1) / MGB_TILE_DEPTH + 1, part = (total - 1) / parts + 1;
    intptr_t offsets[MGB_TILE_DEPTH];
    weights += tile->group * apart.group + tile->first_output * apart.batch;

    for (intptr_t start = 0; start < total; start += part) {
        const span depth = {start, LESSER(start + part, total)};
        const intptr_t count = depth.last - start;
        const int is_dense = list_weights(offsets, job, depth);
        if (has_pixel_rows) NAMED(pack_weights)(panels, weights, apart.batch, lanes, offsets, count);
        for (intptr_t lane = 0; !has_pixel_rows && lane < lanes; lane += PANEL)
            NAMED(unfold_panel)(panels + lane * count, image, job, tile->group,
                                tile->first_pixel + lane, LESSER(PANEL, lanes - lane), depth);

        for (intptr_t first = 0; first < row_count; first += MGB_PRODUCT_ROWS) {
            const int height = LESSER(MGB_PRODUCT_ROWS, row_count - first);
            NUMBER *sums = all_sums + (parts > 1 ? first * MGB_TILE_LANES : 0);
            const NUMBER *rows[MGB_PRODUCT_ROWS];
            for (int r = 0; r < MGB_PRODUCT_ROWS; r++) {
                NUMBER *row = packed_rows + r * MGB_TILE_DEPTH;
                rows[r] = r < height ? row : rows[0];
                if (r >= height) continue;
                if (has_pixel_rows) {
                    const pixel_offsets at = offsets_of(job, tile->group, tile->first_pixel + first + r);
                    NAMED(unfold_window)(row, image, job, at, depth);
                } else if (is_dense) {
                    rows[r] = weights + (first + r) * apart.batch + offsets[0];
                } else {
                    for (intptr_t k = 0; k < count; k++) row[k] = weights[(first + r) * apart.batch + offsets[k]];
                }
            }
            NAMED(multiply)(sums, rows, height, panels, lanes, count, start > 0);
            if (depth.last == total) NAMED(store_sums)(target, sums, job, tile, first, height);
        }
    }
}
