/* The register-level routines, as one table for each instruction-set level. */
#ifndef MGB_ROUTINES_H
#define MGB_ROUTINES_H

#include <stdint.h>

#include "../../core/dtypes.h"
#include "lookahead.h"

enum { MGB_LANE = 16, MGB_LINE = 64, MGB_MAX_WINDOWS = 64 };

/* A byte permutation that repeats every `period` columns. A period writes `lanes` 16-byte lanes,
 * each picked from `windows` 16-byte loads. A mask byte of 0x80 picks nothing. */
typedef struct {
    intptr_t period, lanes, windows;
    intptr_t offset[MGB_MAX_WINDOWS];
    uint8_t mask[MGB_MAX_WINDOWS][MGB_LANE];
} mgb_pattern;

/* A byte permutation with a period of up to one line, out of `reach` <= 256 bytes at `start`. */
typedef struct {
    intptr_t period, start, reach;
    uint8_t index[MGB_LINE];
} mgb_permutation;

/* A rectangle of items to move. Strides are in bytes. Target and source never overlap. */
typedef struct {
    intptr_t rows, columns, item;
    intptr_t target_row, target_column, source_row, source_column;
    mgb_pattern pattern;
    mgb_permutation permutation;
} mgb_rectangle;

typedef void (*mgb_mover)(char *target, const char *source, const mgb_rectangle *block,
                          mgb_lookahead *ahead);
typedef void (*mgb_fence)(void);

/* The signature of NumPy's inner loops, so that a map calls theirs and ours alike. */
typedef void (*mgb_loop)(char **operands, const intptr_t *count, const intptr_t *steps, void *data);

/* The operations of a chain's links. chain.h defines them, and loops.pyx names them in this order. */
enum {
    MGB_END, MGB_SAVE, MGB_START, MGB_START_FROM_BYTES, MGB_START_FROM_TRUTHS,
    MGB_ADD, MGB_SUBTRACT, MGB_SUBTRACT_FROM, MGB_MULTIPLY, MGB_DIVIDE, MGB_DIVIDE_INTO,
    MGB_MAXIMUM, MGB_MAXIMUM_REFLECTED, MGB_MINIMUM, MGB_MINIMUM_REFLECTED,
    MGB_LESS, MGB_LESS_EQUAL, MGB_GREATER, MGB_GREATER_EQUAL, MGB_EQUAL, MGB_NOT_EQUAL,
    MGB_AND, MGB_OR, MGB_NOT, MGB_AS_NUMBER,
    MGB_NEGATE, MGB_ABSOLUTE, MGB_SQUARE, MGB_SQUARE_ROOT, MGB_RECIPROCAL,
    MGB_ADD_PRODUCT, MGB_SUBTRACT_PRODUCT, MGB_SELECT,
    MGB_DIVIDE_BY_INVERSE, /* may round differently, so bytes.h checks every result first */
};

/* A link's operand is one item, a dense run, or a *slot*: a value that an earlier link saved. An
 * operand that a link does not have counts as an item. */
enum { MGB_ITEM, MGB_RUN, MGB_SLOT, MGB_OPERAND_KINDS };
enum { MGB_PARTS = 8, MGB_SLOT_BYTES = MGB_PARTS * MGB_LINE };
#define MGB_LINK_CODE(operation, kind, other_kind) \
    (((operation) * MGB_OPERAND_KINDS + (kind)) * MGB_OPERAND_KINDS + (other_kind))

typedef struct {
    uint16_t code;
    uint8_t operands[2]; /* the numbers of arguments, or of slots */
} mgb_link;

typedef struct {
    const mgb_link *links; /* the last is MGB_END */
    int arity;
    intptr_t rows, columns;
    const intptr_t *row_steps; /* in bytes, by operand */
    char *slots;
} mgb_chain;

/* The operands are the arguments and then the target. They are left pointing past the last row. */
typedef void (*mgb_chain_loop)(char **operands, const mgb_chain *chain, int streams,
                               mgb_lookahead *ahead);

enum { MGB_SUM, MGB_PRODUCT, MGB_MAX, MGB_MIN, MGB_COMBINATIONS };

/* Sets offsets[i] to before[i] plus the offset of index i. False if any index is out of range. */
typedef int (*mgb_lookup)(intptr_t *offsets, const intptr_t *before, const char *indices,
                          intptr_t count, intptr_t length, intptr_t stride);

/* Rows of `length` items. Steps are in bytes, and `item` is the size of the table's. */
typedef struct {
    intptr_t length, item, table_step, dense_step, dense_row;
    intptr_t distance, prefetched; /* how many rows ahead to prefetch, and how many bytes of each */
} mgb_rows;

/* Row i lies at table + offsets[i], and its partner at dense + partners[i] or, if that is null, at
 * dense + i * dense_row. Both lists must be readable for `distance` entries past their end. */
typedef struct {
    char *table, *dense;
    const intptr_t *offsets, *partners;
    intptr_t count;
    const char *upcoming; /* the window that the next batch reads at random, to be prefetched */
    intptr_t upcoming_bytes;
    mgb_lookahead *ahead; /* null, or the next batch's indices, paced by rows */
    intptr_t spacing; /* between neighbouring offsets if it is always the same, else 0 */
} mgb_batch;

typedef void (*mgb_row_loop)(const mgb_batch *batch, const mgb_rows *rows);

/* Packs the items that the mask keeps, and returns their number. `kept` has room for all. */
typedef intptr_t (*mgb_keeper)(char *kept, const char *items, const char *mask, intptr_t count);

/* Adds the table's row at origin[i], times weights[points[i]] if there are weights, to the target's
 * at to[i]. Without `to`, the sum of each `group` of rows, of 32 bytes or more, is the target's next
 * row. The lists of offsets must be readable for `distance` entries past their end. */
typedef struct {
    char *target;
    const char *table, *weights;
    const intptr_t *to, *origin, *points;
    intptr_t count, length, distance, prefetched, group;
} mgb_weighted_rows;

typedef void (*mgb_gather_sum_loop)(const mgb_weighted_rows *rows);

typedef struct {
    intptr_t outer, count, inner;
} mgb_fold;

/* `spare` has room for the source. A merger's target may be one of its operands. */
typedef void (*mgb_folder)(char *target, const char *source, const mgb_fold *box, char *spare);
typedef void (*mgb_merger)(char *target, const char *first, const char *second, intptr_t count);
typedef void (*mgb_searcher)(char *best, int64_t *positions, const char *source, const mgb_fold *box,
                             int64_t first, int starts);

/* A mover that the level has no instructions for is null. */
typedef struct {
    const char *name;
    intptr_t vector_bytes;
    mgb_mover strided;   /* any block */
    mgb_mover stream;    /* any block, past the caches; for items of many lines */
    mgb_mover fill;      /* dense target rows, source_column == 0 */
    mgb_mover transpose; /* dense target rows and source columns, at least one register tile */
    mgb_mover shuffle;   /* dense target rows that follow block->pattern */
    mgb_mover permute;   /* dense target rows that follow block->permutation */
    mgb_fence fence;     /* makes streamed stores visible to other threads */
    mgb_loop spread;     /* copies an operand whose step may be 0 */
    mgb_loop imag[2];    /* of complex64, and of complex128 */
    mgb_loop select[MGB_LANE + 1]; /* by item size */
    mgb_chain_loop chain[MGB_DTYPES];
    mgb_loop cast[MGB_DTYPES][MGB_DTYPES];
    mgb_lookup lookup[MGB_DTYPES];
    intptr_t (*spacing_of)(const intptr_t *offsets, intptr_t count); /* 0 if it varies */
    intptr_t (*count_true)(const char *mask, intptr_t count);
    intptr_t (*keep_true)(intptr_t *kept, const intptr_t *offsets, const char *mask, intptr_t count);
    mgb_keeper keep_items[MGB_LANE + 1]; /* by item size */
    void (*mark_owned)(char *is_owned, const char *table, const intptr_t *offsets, intptr_t count,
                       intptr_t owner, intptr_t owners);
    mgb_gather_sum_loop gather_sum[MGB_DTYPES];
    mgb_row_loop load_rows, stream_rows, store_rows, add_doubles_to_floats;
    mgb_row_loop update_rows[MGB_COMBINATIONS][MGB_DTYPES];
    mgb_folder fold[MGB_COMBINATIONS][MGB_DTYPES];
    mgb_merger merge[MGB_COMBINATIONS][MGB_DTYPES];
    mgb_searcher search[MGB_COMBINATIONS][MGB_DTYPES];
} mgb_routines;

/* The levels that this CPU runs, lowest first; null past the last. */
const mgb_routines *mgb_level(int index);

#endif
