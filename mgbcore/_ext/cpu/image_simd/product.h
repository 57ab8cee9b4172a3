/* A block of a matrix product.
 *
 * The right matrix is packed into panels, which stay in L2. A strip of a few rows of the left one
 * stays in L1 and meets each panel in turn, and their sums go from registers to the target.
 * The depth is cut the same way for every block, so blocks never change a bit. */

#include "thin_product.h"

#define STRIP MGB_PRODUCT_ROWS
#define PACKED_STRIP 8 /* the items for each step in depth, of a strip that had to be packed */

/* `left` is read at `row * down + k * along`. Both are constants for a packed strip. */
INLINE void NAMED(strip_by_panel)(NUMBER *target, intptr_t target_down, const NUMBER *left,
                                  intptr_t down, intptr_t along, const NUMBER *panel, intptr_t depth,
                                  int adds, const int height, const int vectors) {
    NUMBERS totals[STRIP][PANEL_VECTORS];
    UNROLLED for (int r = 0; r < height; r++) {
        UNROLLED for (int v = 0; v < vectors; v++) totals[r][v] = (NUMBERS){0};
        for (size_t at = 0; at < sizeof(NUMBERS) * vectors; at += 64)
            __builtin_prefetch((char *)(target + r * target_down + vectors * LANES) - 1 - at, 1);
    }
    const NUMBER *upper = left, *lower = left + STRIP / 2 * down;
    _Pragma("GCC unroll 1") /* unrolled, it would spill its sums to the stack */
    for (intptr_t k = 0; k < depth; k++, upper += along, lower += along, panel += PANEL) {
        NUMBERS lanes[PANEL_VECTORS];
        UNROLLED for (int v = 0; v < vectors; v++) lanes[v] = ((const NUMBERS *)panel)[v];
        UNROLLED for (int r = 0; r < height; r++) {
            const NUMBERS factor = (r < STRIP / 2 ? upper : lower)[r % (STRIP / 2) * down] - (NUMBERS){0};
            UNROLLED for (int v = 0; v < vectors; v++)
                totals[r][v] = NAMED(multiply_add)(factor, lanes[v], totals[r][v]);
        }
    }
    UNROLLED for (int r = 0; r < height; r++) UNROLLED for (int v = 0; v < vectors; v++) {
        NUMBERS *to = (NUMBERS *)(target + r * target_down) + v;
        if (adds) totals[r][v] += *to;
        *to = totals[r][v];
    }
}

/* Whole panels, into a target whose rows are dense. */
ROUTINE __attribute__((noinline)) void NAMED(strip_by_panels)(
    NUMBER *target, intptr_t target_down, const NUMBER *left, intptr_t down, int is_packed,
    const NUMBER *panels, intptr_t count, intptr_t depth, int adds, int height) {
#define WITH(down, along, height) \
    NAMED(strip_by_panel)(target, target_down, left, down, along, panels, depth, adds, height, PANEL_VECTORS)
    for (; count; count--, target += PANEL, panels += PANEL * depth) {
        if (height == STRIP && is_packed) WITH(1, PACKED_STRIP, STRIP);
        else if (height == STRIP) WITH(down, 1, STRIP);
        else if (height == 4) WITH(1, PACKED_STRIP, 4);
        else WITH(1, PACKED_STRIP, 2);
    }
#undef WITH
}

ROUTINE __attribute__((noinline)) void NAMED(strip_by_vector)(NUMBER *sums, const NUMBER *left, intptr_t down,
                                                              intptr_t along, const NUMBER *panel, intptr_t depth) {
    NAMED(strip_by_panel)(sums, PANEL, left, down, along, panel, depth, 0, STRIP, 1);
}

/* Turns four runs of `depth` items, `apart` from one another, into `depth` runs of four. */
INLINE void NAMED(transpose_four)(NUMBER *to, intptr_t to_step, const NUMBER *from, intptr_t apart,
                                  intptr_t depth) {
    intptr_t k = 0;
    for (; k + 4 <= depth; k += 4) {
        QUAD in[4], low[2], high[2];
        UNROLLED for (int i = 0; i < 4; i++) in[i] = *(const QUAD *)(from + i * apart + k);
        UNROLLED for (int i = 0; i < 2; i++) {
            low[i] = (QUAD){in[2 * i][0], in[2 * i + 1][0], in[2 * i][1], in[2 * i + 1][1]};
            high[i] = (QUAD){in[2 * i][2], in[2 * i + 1][2], in[2 * i][3], in[2 * i + 1][3]};
        }
        *(QUAD *)(to + k * to_step) = (QUAD){low[0][0], low[0][1], low[1][0], low[1][1]};
        *(QUAD *)(to + (k + 1) * to_step) = (QUAD){low[0][2], low[0][3], low[1][2], low[1][3]};
        *(QUAD *)(to + (k + 2) * to_step) = (QUAD){high[0][0], high[0][1], high[1][0], high[1][1]};
        *(QUAD *)(to + (k + 3) * to_step) = (QUAD){high[0][2], high[0][3], high[1][2], high[1][3]};
    }
    for (; k < depth; k++)
        UNROLLED for (int i = 0; i < 4; i++) to[k * to_step + i] = from[i * apart + k];
}

/* Columns past the last are zeros. */
ROUTINE void NAMED(pack_panels)(NUMBER *restrict panels, const NUMBER *restrict right, mgb_matrix steps,
                                intptr_t depth, intptr_t columns) {
    intptr_t done = 0;
    if (columns % PANEL) memset(panels + columns / PANEL * PANEL * depth, 0, PANEL * depth * sizeof(NUMBER));
    if (steps.across == 1) {
        done = columns / PANEL * PANEL;
        for (intptr_t k = 0; k < depth; k++)
            for (intptr_t column = 0; column < done; column += PANEL) {
                __builtin_prefetch(right + (k + 4) * steps.down + column);
                UNROLLED for (int v = 0; v < PANEL_VECTORS; v++)
                    ((NUMBERS *)(panels + column * depth + k * PANEL))[v] =
                        ((const NUMBERS *)(right + k * steps.down + column))[v];
            }
    } else if (steps.down == 1) {
        for (; done + 4 <= columns; done += 4)
            NAMED(transpose_four)(panels + done / PANEL * PANEL * depth + done % PANEL, PANEL,
                                  right + done * steps.across, steps.across, depth);
    }
    for (; done < columns; done++)
        NAMED(copy_run)(panels + done / PANEL * PANEL * depth + done % PANEL, PANEL,
                        right + done * steps.across, steps.down, depth);
}

/* `readable` rows exist from this one on. The sums of rows past `height` are never stored. */
INLINE void NAMED(pack_strip)(NUMBER *restrict strip, const NUMBER *restrict left, mgb_matrix steps,
                              intptr_t depth, int height, intptr_t readable) {
    if (steps.down == 1 && readable >= PACKED_STRIP) {
        for (intptr_t k = 0; k < depth; k++) {
            __builtin_prefetch(left + k * steps.across + 2 * PACKED_STRIP, 0, 2);
            memcpy(strip + k * PACKED_STRIP, left + k * steps.across, PACKED_STRIP * sizeof(NUMBER));
        }
        return;
    }
    for (intptr_t k = 0; k < depth; k++)
        UNROLLED for (int r = 0; r < STRIP; r++)
            strip[k * PACKED_STRIP + r] = left[LESSER(r, height - 1) * steps.down + k * steps.across];
}

/* For a panel or a strip that is not whole, or a target whose rows are not dense. */
ROUTINE void NAMED(store_corner)(NUMBER *target, mgb_matrix steps, const NUMBER *sums, int height,
                                 intptr_t width, int adds) {
    for (int r = 0; r < height; r++)
        NAMED(store_or_add)(target + r * steps.down, steps.across, sums + r * PANEL, width, adds);
}

/* The scratch space has the panels, and then one strip. */
ROUTINE void NAMED(multiply_block)(char **corners, const mgb_product *job, intptr_t rows, intptr_t columns,
                                   char *scratch) {
    NUMBER *panels = (NUMBER *)scratch, *strip = (NUMBER *)(scratch + MGB_PANELS_BYTES);
    NUMBER sums[STRIP * PANEL] __attribute__((aligned(64)));
    switch (job->form) {
    case MGB_BY_COLUMN: NAMED(multiply_by_column)(corners, job, rows); return;
    case MGB_ROWS_BY: NAMED(multiply_rows_by)(corners, job, rows, columns, panels); return;
    case MGB_NARROW: NAMED(multiply_narrow)(corners, job, rows, columns); return;
    case MGB_PACKED: break;
    }
    for (intptr_t start = 0; start < job->depth; start += job->part) {
        const intptr_t depth = LESSER(job->part, job->depth - start);
        const int adds = job->adds || start;
        NAMED(pack_panels)(panels, (const NUMBER *)corners[2] + start * job->right.down, job->right, depth, columns);
        for (intptr_t row = 0; row < rows; row += STRIP) {
            const int height = LESSER(STRIP, rows - row), is_packed = height < STRIP || job->left.across != 1;
            const NUMBER *left = (const NUMBER *)corners[1] + row * job->left.down + start * job->left.across;
            NUMBER *target = (NUMBER *)corners[0] + row * job->target.down;
            if (is_packed) NAMED(pack_strip)(strip, left, job->left, depth, height, rows - row), left = strip;
            const intptr_t down = is_packed ? 1 : job->left.down;
            const intptr_t whole = job->target.across == 1 && height % 2 == 0 ? columns / PANEL : 0;
            NAMED(strip_by_panels)(target, job->target.down, left, down, is_packed, panels, whole, depth, adds, height);
            for (intptr_t column = whole * PANEL; column < columns; column += PANEL) {
                const NUMBER *panel = panels + column * depth;
                if (columns - column <= LANES)
                    NAMED(strip_by_vector)(sums, left, down, is_packed ? PACKED_STRIP : 1, panel, depth);
                else
                    NAMED(strip_by_panels)(sums, PANEL, left, down, is_packed, panel, 1, depth, 0, height + height % 2);
                NAMED(store_corner)(target + column * job->target.across, job->target, sums, height,
                                    LESSER(PANEL, columns - column), adds);
            }
        }
    }
}
