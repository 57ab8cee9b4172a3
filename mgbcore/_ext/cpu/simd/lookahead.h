/* Prefetches the next tile's cache lines, a few at a time, while this tile is being worked on.
 *
 * A core alone cannot keep memory busy if it first loads a tile and then stores it: each phase
 * waits on one direction. Spreading the next tile's loads over both phases overlaps them. */
#ifndef MGB_LOOKAHEAD_H
#define MGB_LOOKAHEAD_H

#include <stdint.h>

typedef struct {
    intptr_t operand, offset;
} mgb_line;

enum { MGB_ONE_LINE = 1 << 20 };

typedef struct {
    char **corners; /* of the next tile, by operand */
    const mgb_line *next, *end;
    intptr_t rate, credit; /* prefetches due per byte of work, and due now; MGB_ONE_LINE is one */
} mgb_lookahead;

/* Prefetches into the second-level cache. The address need not be valid. */
static inline __attribute__((always_inline)) void mgb_prefetch(const char *base, intptr_t offset) {
    __builtin_prefetch((const void *)((uintptr_t)base + offset), 0, 2);
}

/* Spreads one `parts`-th of the remaining lines over the next `bytes` of work. */
static inline void mgb_pace(mgb_lookahead *ahead, intptr_t parts, intptr_t bytes) {
    if (ahead->next != ahead->end)
        ahead->rate = (ahead->end - ahead->next) * MGB_ONE_LINE / (parts * bytes) + 1;
}

static inline __attribute__((always_inline)) void mgb_advance(mgb_lookahead *ahead, intptr_t bytes) {
    const mgb_line *line = ahead->next;
    if (line == ahead->end) return;
    intptr_t credit = ahead->credit + bytes * ahead->rate;
    for (; credit > 0 && line != ahead->end; credit -= MGB_ONE_LINE, line++)
        mgb_prefetch(ahead->corners[line->operand], line->offset);
    ahead->next = line;
    ahead->credit = credit;
}

#endif
