/* Resamples a patch of bytes in two passes. The few rows between them are its *lines*. */

#include <string.h>

#include "../simd/target.h"
#include "routines.h"

#include "../simd/vector.h"

#define LESSER(a, b) ((a) < (b) ? (a) : (b))
#define GREATER(a, b) ((a) > (b) ? (a) : (b))
#define UNROLLED _Pragma("GCC unroll 8")

#include "../image_simd/words.h"
#include "passes.h"

typedef struct {
    const mgb_byte_resampling *job;
    mgb_patch patch;
    uint8_t *target, *lines, *spare_line;
    const uint8_t *image; /* at the first column that the patch reads */
    byte_steps step; /* of the image */
    intptr_t first_column, end_column;
    words *scratch;
} byte_work;

INLINE int is_dense_row(intptr_t column_step, intptr_t channel_step, intptr_t channels) {
    return column_step == channels && (channels == 1 || channel_step == 1);
}

INLINE uint8_t *row_of_target(const byte_work *work, intptr_t row) {
    return work->target + (row - work->patch.top) * work->job->target.step.row;
}

ROUTINE void store_line(const byte_work *work, intptr_t row, const uint8_t *restrict line) {
    const mgb_axes step = work->job->target.step;
    const intptr_t channels = work->job->together, width = work->patch.right - work->patch.left;
    uint8_t *restrict to = row_of_target(work, row);
    if (is_dense_row(step.column, step.channel, channels)) {
        memcpy(to, line, width * channels);
        return;
    }
    for (intptr_t c = 0; c < channels; c++)
        for (intptr_t x = 0; x < width; x++) to[x * step.column + c * step.channel] = line[x * channels + c];
}

/* Makes a row of the target from dense rows that lie `apart`. `from` is its first tap. */
INLINE void finish_down(const byte_work *work, intptr_t row, const uint8_t *from, intptr_t apart) {
    const mgb_byte_resampling *job = work->job;
    const int is_direct = is_dense_row(job->target.step.column, job->target.step.channel, job->together);
    pass_down(is_direct ? row_of_target(work, row) : work->spare_line, 1, from, 1,
              (work->patch.right - work->patch.left) * job->together, apart, &job->rows, row);
    if (!is_direct) store_line(work, row, work->spare_line);
}

/* The lines hold the image's rows [held, held_end). When they are full, those still needed move up. */
ROUTINE void across_then_down(const byte_work *work) {
    const mgb_byte_resampling *job = work->job;
    const mgb_patch patch = work->patch;
    const intptr_t *firsts = job->rows.first, *counts = job->rows.counts, apart = job->line_bytes;
    const intptr_t last_end = firsts[patch.bottom - 1] + counts[patch.bottom - 1];
    byte_block block = block_of(work->step, job->together, work->first_column, work->end_column);
    intptr_t held = firsts[patch.top], held_end = held;
    for (intptr_t row = patch.top; row < patch.bottom; row++) {
        const intptr_t first = firsts[row];
        for (; held_end < first + counts[row]; held_end += block.rows) {
            if (held_end - held + job->block > job->held_lines) {
                const intptr_t kept = LESSER(first, held_end);
                memmove(work->lines, work->lines + (kept - held) * apart, (held_end - kept) * apart);
                held = kept;
            }
            block.start = work->image + held_end * work->step.row;
            block.rows = LESSER(job->block, last_end - held_end);
            pass_across(work->lines + (held_end - held) * apart, apart, &block, job, patch.left, patch.right,
                        LESSER(job->block, last_end - held_end - block.rows), work->scratch);
        }
        finish_down(work, row, work->lines + (first - held) * apart, apart);
    }
}

/* The lines hold a block for each pass. Where the image's pixels lie close together, the first pass takes
 * all the bytes that a row spans, and its lines keep the image's steps. */
ROUTINE void down_then_across(const byte_work *work) {
    const mgb_byte_resampling *job = work->job;
    const mgb_patch patch = work->patch;
    const byte_steps step = work->step;
    const intptr_t channels = job->together, width = work->end_column - work->first_column, apart = job->line_bytes;
    const intptr_t span = spanned_bytes(step, width, channels);
    const int keeps_steps = span <= apart;
    const intptr_t lowest = keeps_steps ? lowest_byte(step, width, channels) : 0;
    const byte_steps between = {apart, keeps_steps ? step.column : channels, keeps_steps ? step.channel : 1};
    byte_block block = block_of(between, channels, work->first_column, work->end_column);
    uint8_t *results = work->lines + job->block * apart;
    block.start = work->lines - lowest;
    for (intptr_t top = patch.top; top < patch.bottom; top += job->block) {
        block.rows = LESSER(job->block, patch.bottom - top);
        for (intptr_t r = 0; r < block.rows; r++) {
            const uint8_t *from = work->image + job->rows.first[top + r] * step.row;
            uint8_t *line = work->lines + r * apart;
            if (keeps_steps) pass_down(line, 1, from + lowest, 1, span, step.row, &job->rows, top + r);
            else for (intptr_t c = 0; c < channels; c++)
                pass_down(line + c, channels, from + c * step.channel, step.column, width, step.row, &job->rows, top + r);
        }
        pass_across(results, apart, &block, job, patch.left, patch.right, 0, work->scratch);
        for (intptr_t r = 0; r < block.rows; r++) store_line(work, top + r, results + r * apart);
    }
}

/* The scratch space has the lines and a spare one, and then what the pass across needs. */
LEVEL_TARGET void LEVEL_ROUTINE(char *target, const char *image, const mgb_byte_resampling *job,
                                const mgb_patch *patch, char *scratch) {
    const mgb_paired_taps *columns = &job->columns;
    const mgb_axes step = job->image.step;
    const intptr_t first = columns->first[patch->left], last = patch->right - 1;
    uint8_t *spare_line = (uint8_t *)scratch + job->held_lines * job->line_bytes;
    const byte_work work = {
        job, *patch, (uint8_t *)target, (uint8_t *)scratch, spare_line,
        (const uint8_t *)image + first * step.column, {step.row, step.column, step.channel},
        first, columns->first[last] + columns->counts[last], (words *)(spare_line + job->line_bytes),
    };
    if (job->keeps_columns && is_dense_row(step.column, step.channel, job->together)) {
        for (intptr_t row = patch->top; row < patch->bottom; row++)
            finish_down(&work, row, work.image + job->rows.first[row] * step.row, step.row);
    } else if (job->is_down_first) {
        down_then_across(&work);
    } else {
        across_then_down(&work);
    }
}
