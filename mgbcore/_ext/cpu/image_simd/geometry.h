/* Computes the offsets of a convolution's windows and weights. */

typedef struct {
    intptr_t first, last;
} span;

/* The range of i in [0, count) for which start + i * step lies in [0, length). */
INLINE span inside(intptr_t start, intptr_t step, intptr_t count, intptr_t length) {
    if (start >= 0 && start + (count - 1) * step < length) return (span){0, count};
    const intptr_t first = start < 0 ? (step - 1 - start) / step : 0;
    const intptr_t last = start < length ? LESSER((length - start + step - 1) / step, count) : 0;
    return (span){LESSER(first, last), last};
}

/* Where a pixel lies in the target, and where its window starts in the image. */
typedef struct {
    intptr_t target, image, top, left, to_row_end;
} pixel_offsets;

INLINE pixel_offsets offsets_of(const mgb_convolution *job, intptr_t group, intptr_t pixel) {
    const mgb_axes length = job->target.length, step = job->target.step;
    const intptr_t x = pixel % length.column, line = pixel / length.column;
    const intptr_t y = line % length.row, n = line / length.row;
    return (pixel_offsets){
        n * step.batch + group * step.group + y * step.row + x * step.column,
        n * job->image.step.batch + group * job->image.step.group,
        job->down.origin + y * job->down.stride,
        job->across.origin + x * job->across.stride,
        length.column - x,
    };
}

/* Lists each depth position's offset in one output's weights. Returns whether they are dense. */
INLINE int list_weights(intptr_t *offsets, const mgb_convolution *job, span depth) {
    const mgb_axes size = job->weight.length, step = job->weight.step;
    const int is_last = job->direction == MGB_ALONG_OUTPUTS;
    const intptr_t lengths[3] = {is_last ? size.channel : size.column, is_last ? size.column : size.row};
    const intptr_t steps[3] = {is_last ? step.channel : step.column, is_last ? step.column : step.row,
                               is_last ? step.row : step.channel};
    intptr_t inner = depth.first % lengths[0], middle = depth.first / lengths[0] % lengths[1];
    intptr_t outer = depth.first / lengths[0] / lengths[1];
    int is_dense = 1;
    for (intptr_t k = 0; k < depth.last - depth.first; k++) {
        offsets[k] = inner * steps[0] + middle * steps[1] + outer * steps[2];
        is_dense &= offsets[k] == offsets[0] + k;
        if (++inner == lengths[0]) inner = 0, middle++;
        if (middle == lengths[1]) middle = 0, outer++;
    }
    return is_dense;
}
