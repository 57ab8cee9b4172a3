/* Finds where the taps of a chunk of pixels lie, when some of them are outside the image. */

#define EACH_PIXEL _Pragma("GCC unroll 1") for (int i = 0; i < MGB_CHUNK; i++)

/* No offset has this value. */
#define OUTSIDE INTPTR_MIN
/* Coordinates up to this size fit an int32, with their neighbours. */
#define NEAR (1 << 30)

/* The number of pixels after which a wrapped or reflected border repeats. */
INLINE int32_t period_of(int border, int32_t length) {
    return border == MGB_WRAP ? length : border == MGB_REFLECT ? 2 * length : GREATER(2 * length - 2, 1);
}

/* Maps each floors[i] + next into the image by the border rule, or to -1 for the constant. */
ROUTINE void resolve(int32_t *restrict to, const int32_t *restrict floors, int32_t next,
                     int32_t length, int border) {
    if (border == MGB_CONSTANT) {
        EACH_PIXEL to[i] = (uint32_t)(floors[i] + next) < (uint32_t)length ? floors[i] + next : -1;
    } else if (border == MGB_REPLICATE) {
        EACH_PIXEL to[i] = LESSER(GREATER(floors[i] + next, 0), length - 1);
    } else {
        const int32_t period = period_of(border, length), mirror = period - (border == MGB_REFLECT);
        const double rate = 1.0 / period;
        EACH_PIXEL {
            int32_t rest = floors[i] + next - (int32_t)((floors[i] + next) * rate) * period;
            rest += rest < 0 ? period : 0;
            rest -= rest >= period ? period : 0;
            to[i] = rest < length ? rest : mirror - rest;
        }
    }
}

/* Sets the byte offsets of 1 x 1 or 2 x 2 taps. */
ROUTINE void find_offsets(intptr_t (*restrict offsets)[MGB_CHUNK], const int32_t *xs,
                          const int32_t *ys, const mgb_sampling *job) {
    const intptr_t down = job->image.step.row * job->item, across = job->image.step.column * job->item;
    const int side = job->side;
    int32_t columns[2][MGB_CHUNK], rows[2][MGB_CHUNK];
    for (int next = 0; next < side; next++) {
        resolve(columns[next], xs, next, job->image.length.column, job->border);
        resolve(rows[next], ys, next, job->image.length.row, job->border);
    }
    for (int tap = 0; tap < side * side; tap++) {
        const int32_t *x = columns[tap % 2], *y = rows[tap / 2];
        EACH_PIXEL offsets[tap][i] = (x[i] | y[i]) < 0 ? OUTSIDE : y[i] * down + x[i] * across;
    }
}

/* A chunk's taps. If all are inside the image, only offsets[0] is set: the rest are adjacent. */
typedef struct {
    intptr_t offsets[4][MGB_CHUNK];
    intptr_t down, across;
    const char *fill; /* a pixel of the border's value */
} chunk_taps;

INLINE const char *tap_at(const chunk_taps *taps, const char *image, int tap, int i, int is_inside) {
    if (is_inside) return image + taps->offsets[0][i] + tap / 2 * taps->down + tap % 2 * taps->across;
    const intptr_t offset = taps->offsets[tap][i];
    /* Choosing between integers, not pointers, compiles to a conditional move. */
    const uintptr_t inside = (uintptr_t)image + offset, outside = (uintptr_t)taps->fill;
    return (const char *)(offset == OUTSIDE ? outside : inside);
}

/* Prefetches below these taps, which later rows will read unless the warp rotates far. */
INLINE void prefetch_below(const chunk_taps *taps, const char *image, intptr_t pixel_bytes) {
    const int apart = pixel_bytes < 3 ? 16 : pixel_bytes < 8 ? 8 : 2;
    for (int i = 0; i < MGB_CHUNK; i += apart)
        __builtin_prefetch(image + taps->offsets[0][i] + 6 * taps->down, 0, 2);
}

/* Loads a pixel of up to four bytes as a little-endian integer. */
INLINE uint64_t pixel_bits(const char *pixel, int channels) {
    uint16_t two;
    uint32_t four;
    if (channels == 1) return (uint8_t)*pixel;
    if (channels == 4) return memcpy(&four, pixel, 4), four;
    memcpy(&two, pixel, 2);
    return channels == 2 ? two : two | (uint32_t)(uint8_t)pixel[2] << 16;
}
