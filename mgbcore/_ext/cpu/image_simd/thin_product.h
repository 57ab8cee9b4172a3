/* Blocks of the products that are too thin to repay packing. Memory limits each of them.
 *
 * An element is computed by the same steps wherever it lies in its block, so blocks change no bit. */

enum { NAMED(TOGETHER) = 4 }; /* rows that are read side by side, which shares the other operand's loads */
#define TOGETHER NAMED(TOGETHER)
#define LOAD(pointer) (*(const NUMBERS *)(pointer))

/* The long sum is cut into parts, as that of a whole product is, so that its error grows slowly. */
INLINE void NAMED(dots_of_rows)(NUMBER *target, const NUMBER *left, const NUMBER *vector,
                                const mgb_product *job, const int height) {
    const intptr_t whole = job->depth / (2 * LANES) * (2 * LANES), down = job->left.down;
    NUMBERS totals[TOGETHER] = {0};
    for (intptr_t start = 0; start < whole; start += MGB_PRODUCT_DEPTH * LANES) {
        NUMBERS sums[TOGETHER][2] = {0};
        for (intptr_t k = start; k < LESSER(whole, start + MGB_PRODUCT_DEPTH * LANES); k += 2 * LANES)
            UNROLLED for (int v = 0; v < 2; v++) UNROLLED for (int r = 0; r < height; r++)
                sums[r][v] = NAMED(multiply_add)(LOAD(left + r * down + k + v * LANES),
                                                 LOAD(vector + k + v * LANES), sums[r][v]);
        UNROLLED for (int r = 0; r < height; r++) totals[r] += sums[r][0] + sums[r][1];
    }
    UNROLLED for (int r = 0; r < height; r++) {
        NUMBER total = 0, rest = 0;
        UNROLLED for (int lane = 0; lane < LANES; lane++) total += totals[r][lane];
        for (intptr_t k = whole; k < job->depth; k++) rest += left[r * down + k] * vector[k];
        NUMBER *to = target + r * job->target.down;
        *to = job->adds ? *to + (total + rest) : total + rest;
    }
}

ROUTINE void NAMED(multiply_by_column)(char **corners, const mgb_product *job, intptr_t rows) {
    NUMBER *target = (NUMBER *)corners[0];
    const NUMBER *left = (const NUMBER *)corners[1], *vector = (const NUMBER *)corners[2];
    intptr_t row = 0;
    for (; row + TOGETHER <= rows; row += TOGETHER)
        NAMED(dots_of_rows)(target + row * job->target.down, left + row * job->left.down, vector, job, TOGETHER);
    for (; row < rows; row++)
        NAMED(dots_of_rows)(target + row * job->target.down, left + row * job->left.down, vector, job, 1);
}

/* Adds `count` rows of the right matrix, each times its factor, to each of the `rows` of sums. */
INLINE void NAMED(add_scaled_rows)(NUMBER *restrict sums, const NUMBER *left, const NUMBER *right,
                                   const mgb_product *job, const intptr_t rows, intptr_t columns, const int count) {
    const intptr_t down = job->right.down, apart = (columns / LANES + 1) * LANES;
    NUMBER factors[MGB_FEW_ROWS][2 * TOGETHER];
    for (intptr_t row = 0; row < rows; row++)
        UNROLLED for (int k = 0; k < count; k++) factors[row][k] = left[row * job->left.down + k * job->left.across];
    intptr_t column = 0;
    for (; column + LANES <= columns; column += LANES) {
        NUMBERS scaled[2 * TOGETHER];
        UNROLLED for (int k = 0; k < count; k++) {
            if (rows > 1) __builtin_prefetch(right + (k + count) * down + column, 0, 2);
            scaled[k] = LOAD(right + k * down + column);
        }
        for (intptr_t row = 0; row < rows; row++) {
            NUMBERS sum = LOAD(sums + row * apart + column);
            UNROLLED for (int k = 0; k < count; k++)
                sum = NAMED(multiply_add)(factors[row][k] - (NUMBERS){0}, scaled[k], sum);
            *(NUMBERS *)(sums + row * apart + column) = sum;
        }
    }
    /* Blocks start at whole vectors, so these are always the last columns of the product. */
    for (; column < columns; column++)
        for (intptr_t row = 0; row < rows; row++)
            UNROLLED for (int k = 0; k < count; k++)
                sums[row * apart + column] += factors[row][k] * right[k * down + column];
}

ROUTINE void NAMED(multiply_rows_by)(char **corners, const mgb_product *job, intptr_t rows, intptr_t columns,
                                     NUMBER *sums) {
    const NUMBER *left = (const NUMBER *)corners[1], *right = (const NUMBER *)corners[2];
    const intptr_t apart = (columns / LANES + 1) * LANES;
#define WITH(rows, count) \
    NAMED(add_scaled_rows)(sums, left + k * job->left.across, right + k * job->right.down, job, rows, columns, count)
    for (intptr_t start = 0; start < job->depth; start += job->part) {
        const intptr_t end = LESSER(job->depth, start + job->part);
        intptr_t k = start;
        memset(sums, 0, rows * apart * sizeof(NUMBER));
        for (; k + 2 * TOGETHER <= end; k += 2 * TOGETHER) {
            if (rows == 1) WITH(1, 2 * TOGETHER);
            else WITH(rows, 2 * TOGETHER);
        }
        for (; k < end; k++) WITH(rows, 1);
        for (intptr_t row = 0; row < rows; row++)
            NAMED(store_or_add)((NUMBER *)corners[0] + row * job->target.down, job->target.across,
                                sums + row * apart, columns, job->adds || start);
    }
#undef WITH
}

INLINE void NAMED(narrow_rows)(NUMBER *target, const NUMBER *left, const QUAD *right, const mgb_product *job,
                               intptr_t rows, intptr_t columns, const intptr_t depth) {
    const mgb_matrix to = job->target, from = job->left;
    /* A whole quad may be stored where the rows that follow will overwrite its surplus. */
    const int is_packed = to.across == 1 && to.down == columns && !job->adds;
    const intptr_t spilling = is_packed ? rows - 3 / columns : 0;
    for (intptr_t row = 0; row < rows; row++, target += to.down, left += from.down) {
        QUAD sum = 0 + left[0] * right[0]; /* as in NumPy, no sum is -0.0 */
        for (intptr_t k = 1; k < depth; k++) sum += left[k * from.across] * right[k];
        if (row < spilling) *(QUAD *)target = sum;
        else UNROLLED for (int c = 0; c < 4; c++)
            if (c < columns) target[c * to.across] = job->adds ? target[c * to.across] + sum[c] : sum[c];
    }
}

ROUTINE void NAMED(multiply_narrow)(char **corners, const mgb_product *job, intptr_t rows, intptr_t columns) {
    QUAD right[MGB_NARROW_DEPTH];
    for (intptr_t k = 0; k < job->depth; k++) {
        const NUMBER *row = (const NUMBER *)corners[2] + k * job->right.down;
#define ITEM(c) row[LESSER(c, columns - 1) * job->right.across]
        right[k] = (QUAD){ITEM(0), ITEM(1), ITEM(2), ITEM(3)};
#undef ITEM
    }
#define WITH(depth) NAMED(narrow_rows)((NUMBER *)corners[0], (const NUMBER *)corners[1], right, job, rows, columns, depth)
    if (job->depth == 2) WITH(2);
    else if (job->depth == 3) WITH(3);
    else if (job->depth == 4) WITH(4);
    else WITH(job->depth);
#undef WITH
}

#undef LOAD
#undef TOGETHER
