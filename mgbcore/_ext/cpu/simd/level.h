/* Compiles the routines for one instruction set. Its C file names the table and includes this. */
#include <string.h>

#include "routines.h"
#include "target.h"
#include "vector.h"

#include "casts.h"
#include "movers.h"
#include "select.h"

#include "combine.h"
#include "folds.h"
#include "offsets.h"
#include "rows.h"

#define NUMBER float
#define INTEGER int32_t
#define NAMED(name) name##_float
#define ON_FLOATS(operation) AT_FULL_WIDTH(operation##_ps)
#include "chain.h"
#define NUMBER double
#define INTEGER int64_t
#define NAMED(name) name##_double
#define ON_FLOATS(operation) AT_FULL_WIDTH(operation##_pd)
#include "chain.h"
#define NUMBER uint32_t
#define INTEGER int32_t
#define NAMED(name) name##_int32
#include "chain.h"
#define NUMBER uint64_t
#define INTEGER int64_t
#define NAMED(name) name##_int64
#include "chain.h"
#include "bytes.h"

const mgb_routines LEVEL_TABLE = {
    .name = LEVEL_NAME,
    .strided = move_strided,
    .fill = move_fill,
#ifdef VECTOR_BYTES
    .vector_bytes = VECTOR_BYTES,
    .transpose = move_transposed,
#endif
#ifdef HAS_SHUFFLE
    .shuffle = move_shuffled,
#endif
#ifdef HAS_AVX512
    .permute = move_permuted,
#endif
#ifdef HAS_STREAM
    .stream = move_streamed,
    .stream_rows = stream_rows,
    .fence = fence,
#endif
    .spread = spread,
    .imag = {imag_FLOAT32, imag_FLOAT64},
    .select = SELECT_TABLE,
    .chain = {[MGB_FLOAT32] = chain_or_byte_table, [MGB_FLOAT64] = chain_double,
              [MGB_INT32] = chain_int32, [MGB_INT64] = chain_int64},
    .cast = CAST_TABLE,
    .lookup = LOOKUP_TABLE,
    .spacing_of = spacing_of,
    .count_true = count_true,
    .keep_true = keep_true,
    .keep_items = {[1] = keep_items1, [2] = keep_items2, [4] = keep_items4, [8] = keep_items8, [16] = keep_items16},
    .mark_owned = mark_owned,
    .gather_sum = {[MGB_FLOAT32] = gather_sum_float, [MGB_FLOAT64] = gather_sum_double},
    .load_rows = load_rows,
    .store_rows = store_rows,
    .update_rows = UPDATE_TABLE,
    .add_doubles_to_floats = add_doubles_to_floats,
    .fold = FOLD_TABLE,
    .merge = MERGE_TABLE,
    .search = SEARCH_TABLE,
};
