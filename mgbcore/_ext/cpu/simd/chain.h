/* Runs a chain: an expression whose running value stays in registers. Each link rounds as it would
 * alone, while loads, the divider and streamed stores all work at once.
 *
 * All links are followed for one *block* of a row, and then for the next. Each *part* of a block is
 * one vector. A truth value is a lane with all of its bits set, or none.
 *
 * Included once for each NUMBER, whose definitions NAMED() tells apart. ON_FLOATS is defined only for
 * a float. An integer NUMBER is unsigned, so that it wraps, and is compared as the signed INTEGER. */

#define NUMBERS NAMED(numbers)
#define TRUTHS NAMED(truths)
#define LANES ((intptr_t)(NUMBER_BYTES / sizeof(NUMBER)))

typedef NUMBER NUMBERS __attribute__((vector_size(NUMBER_BYTES), aligned(4), may_alias));
typedef INTEGER TRUTHS __attribute__((vector_size(NUMBER_BYTES), aligned(4), may_alias));

#ifdef ON_FLOATS
#define ORDERED(value) (value)
#define IS_NAN(value) ((value) != (value))
#else
#define ORDERED(value) ((TRUTHS)(value))
#define IS_NAN(value) 0
#endif

#ifndef EACH_PART
/* The parts of a whole block follow one another. Those of a partial one overlap, so that it ends
 * with the row. A row that is shorter than a vector has blocks of a single item. */
enum { WHOLE_BLOCK, PARTIAL_BLOCK, SINGLE_ITEM };

#define EACH_PART(...) UNROLLED for (int part = 0; part < parts; part++) __VA_ARGS__
#define COLUMN_OF_PART (block == PARTIAL_BLOCK ? columns[part] : column + part * LANES)

/* OPEN finds an operand of some kind, and READ then gives each of its parts. */
#define OPEN_ITEM(name, number) const NUMBERS name = REPEATED(*(const NUMBER *)operands[number])
#define OPEN_RUN(name, number) const NUMBER *const name = (const NUMBER *)operands[number]
#define OPEN_SLOT(name, number) const NUMBERS *const name = (NUMBERS *)slots + MGB_PARTS * (number)
#define READ_ITEM(name) name
#define READ_RUN(name) NAMED(read)(name + COLUMN_OF_PART, block)
#define READ_SLOT(name) name[part]
/* Subtracting zero repeats a number over a vector and, unlike adding it, keeps -0.0. */
#define REPEATED(number) ((NUMBER)(number) - (NUMBERS){0})

/* In these, `x` is the running value, and `y` and `z` are the link's operands. */
#define LINK_OF_NONE(operation, result)                                        \
    case MGB_LINK_CODE(operation, MGB_ITEM, MGB_ITEM):                         \
        EACH_PART({ const NUMBERS x = value[part]; value[part] = (NUMBERS)(result); }) \
        continue;
#define LINK_OF(kind, operation, result)                                       \
    case MGB_LINK_CODE(operation, MGB_##kind, MGB_ITEM): {                     \
        OPEN_##kind(first, link->operands[0]);                                 \
        EACH_PART({                                                            \
            const NUMBERS x __attribute__((unused)) = value[part], y = READ_##kind(first); \
            value[part] = (NUMBERS)(result);                                   \
        })                                                                     \
        continue;                                                              \
    }
#define LINK_OF_BOTH(kind, other_kind, operation, result)                      \
    case MGB_LINK_CODE(operation, MGB_##kind, MGB_##other_kind): {             \
        OPEN_##kind(first, link->operands[0]);                                 \
        OPEN_##other_kind(second, link->operands[1]);                          \
        EACH_PART({                                                            \
            const NUMBERS x = value[part], y = READ_##kind(first), z = READ_##other_kind(second); \
            value[part] = (NUMBERS)(result);                                   \
        })                                                                     \
        continue;                                                              \
    }
#define LINK_OF_ONE(...) \
    LINK_OF(ITEM, __VA_ARGS__) LINK_OF(RUN, __VA_ARGS__) LINK_OF(SLOT, __VA_ARGS__)
#define LINK_OF_ONE_AND(kind, ...)                                             \
    LINK_OF_BOTH(ITEM, kind, __VA_ARGS__) LINK_OF_BOTH(RUN, kind, __VA_ARGS__) \
    LINK_OF_BOTH(SLOT, kind, __VA_ARGS__)
#define LINK_OF_TWO(...)                                                       \
    LINK_OF_ONE_AND(ITEM, __VA_ARGS__) LINK_OF_ONE_AND(RUN, __VA_ARGS__)       \
    LINK_OF_ONE_AND(SLOT, __VA_ARGS__)
#define LINK_OF_BYTES(operation, result)                                       \
    case MGB_LINK_CODE(operation, MGB_ITEM, MGB_ITEM): {                       \
        const NUMBERS y = REPEATED(*(const uint8_t *)operands[link->operands[0]]); \
        EACH_PART(value[part] = (NUMBERS)(result));                            \
        continue;                                                              \
    }                                                                          \
    case MGB_LINK_CODE(operation, MGB_RUN, MGB_ITEM): {                        \
        const uint8_t *const bytes = (const uint8_t *)operands[link->operands[0]]; \
        EACH_PART({                                                            \
            const NUMBERS y = NAMED(widen)(bytes + COLUMN_OF_PART, block);     \
            value[part] = (NUMBERS)(result);                                   \
        })                                                                     \
        continue;                                                              \
    }

INLINE void to_next_row(char **operands, const mgb_chain *chain) {
    for (int i = 0; i <= chain->arity; i++) operands[i] += chain->row_steps[i];
}
#endif

INLINE NUMBERS NAMED(read)(const NUMBER *from, const int block) {
    if (block == SINGLE_ITEM) return REPEATED(*from);
    return *(const NUMBERS *)from;
}

INLINE NUMBERS NAMED(widen)(const uint8_t *bytes, const int block) {
    if (block == SINGLE_ITEM) return REPEATED(*bytes);
    typedef int32_t integers __attribute__((vector_size(4 * LANES)));
    integers wide;
    UNROLLED for (int i = 0; i < LANES; i++) wide[i] = bytes[i];
    return __builtin_convertvector(wide, NUMBERS);
}

INLINE NUMBERS NAMED(choose)(TRUTHS condition, NUMBERS if_true, NUMBERS if_false) {
#if defined(ON_FLOATS) && defined(HAS_AVX2) && !defined(HAS_AVX512)
    return ON_FLOATS(blendv)(if_false, if_true, (NUMBERS)condition);
#else
    return (NUMBERS)((condition & (TRUTHS)if_true) | (~condition & (TRUTHS)if_false));
#endif
}

/* A NaN wins, and a tie between zeros of both signs goes to the right, as in NumPy on x86. */
#if defined(ON_FLOATS) && defined(__x86_64__)
INLINE NUMBERS NAMED(larger)(NUMBERS left, NUMBERS right) {
    return NAMED(choose)((TRUTHS)IS_NAN(left), left, ON_FLOATS(max)(left, right));
}
INLINE NUMBERS NAMED(smaller)(NUMBERS left, NUMBERS right) {
    return NAMED(choose)((TRUTHS)IS_NAN(left), left, ON_FLOATS(min)(left, right));
}
#else
INLINE NUMBERS NAMED(larger)(NUMBERS left, NUMBERS right) {
    return NAMED(choose)((TRUTHS)(IS_NAN(left) | (ORDERED(left) > ORDERED(right))), left, right);
}
INLINE NUMBERS NAMED(smaller)(NUMBERS left, NUMBERS right) {
    return NAMED(choose)((TRUTHS)(IS_NAN(left) | (ORDERED(left) < ORDERED(right))), left, right);
}
#endif

#ifdef ON_FLOATS
INLINE NUMBERS NAMED(root)(NUMBERS value) {
#ifdef __x86_64__
    return ON_FLOATS(sqrt)(value);
#else
    UNROLLED for (int i = 0; i < LANES; i++) value[i] = __builtin_sqrt(value[i]);
    return value;
#endif
}

/* Multiplies by the inverse, and corrects the result by its exact remainder. */
INLINE NUMBERS NAMED(by_inverse)(NUMBERS value, NUMBERS divisor) {
#ifdef HAS_AVX2
    const NUMBERS inverse = 1 / divisor, guess = value * inverse;
    return ON_FLOATS(fmadd)(ON_FLOATS(fnmadd)(guess, divisor, value), inverse, guess);
#else
    return value / divisor;
#endif
}
#endif

/* Computes the columns from `column` up to `end`. It stores only after its last load, so the target
 * may be one of the operands. */
INLINE void NAMED(chain_block)(NUMBER *target, char **operands, const mgb_link *link, char *slots,
                               intptr_t column, intptr_t end, const int block, const int parts,
                               int streams) {
    NUMBERS value[MGB_PARTS] = {{0}};
    intptr_t columns[MGB_PARTS];
    EACH_PART(columns[part] = column + part * LANES < end - LANES ? column + part * LANES : end - LANES);
    for (;; link++) {
        switch (link->code) {
        LINK_OF_ONE(MGB_START, y)
        LINK_OF_BYTES(MGB_START_FROM_BYTES, y)
        LINK_OF_BYTES(MGB_START_FROM_TRUTHS, y != 0)
        LINK_OF_ONE(MGB_ADD, x + y)
        LINK_OF_ONE(MGB_SUBTRACT, x - y)
        LINK_OF_ONE(MGB_SUBTRACT_FROM, y - x)
        LINK_OF_ONE(MGB_MULTIPLY, x * y)
        LINK_OF_ONE(MGB_MAXIMUM, NAMED(larger)(x, y))
        LINK_OF_ONE(MGB_MAXIMUM_REFLECTED, NAMED(larger)(y, x))
        LINK_OF_ONE(MGB_MINIMUM, NAMED(smaller)(x, y))
        LINK_OF_ONE(MGB_MINIMUM_REFLECTED, NAMED(smaller)(y, x))
        LINK_OF_ONE(MGB_LESS, ORDERED(x) < ORDERED(y))
        LINK_OF_ONE(MGB_LESS_EQUAL, ORDERED(x) <= ORDERED(y))
        LINK_OF_ONE(MGB_GREATER, ORDERED(x) > ORDERED(y))
        LINK_OF_ONE(MGB_GREATER_EQUAL, ORDERED(x) >= ORDERED(y))
        LINK_OF_ONE(MGB_EQUAL, x == y)
        LINK_OF_ONE(MGB_NOT_EQUAL, x != y)
        LINK_OF(SLOT, MGB_AND, (TRUTHS)x & (TRUTHS)y)
        LINK_OF(SLOT, MGB_OR, (TRUTHS)x | (TRUTHS)y)
        LINK_OF_NONE(MGB_NOT, ~(TRUTHS)x)
        LINK_OF_NONE(MGB_AS_NUMBER, (TRUTHS)x & (TRUTHS)REPEATED(1))
        LINK_OF_NONE(MGB_NEGATE, -x)
        LINK_OF_NONE(MGB_SQUARE, x * x)
        LINK_OF_TWO(MGB_ADD_PRODUCT, x + y * z)
        LINK_OF_TWO(MGB_SUBTRACT_PRODUCT, x - y * z)
        LINK_OF_TWO(MGB_SELECT, NAMED(choose)((TRUTHS)x, y, z))
#ifdef ON_FLOATS
        LINK_OF_NONE(MGB_ABSOLUTE, (TRUTHS)x & ~(TRUTHS)REPEATED(-0.0))
        LINK_OF_NONE(MGB_SQUARE_ROOT, NAMED(root)(x))
        LINK_OF_NONE(MGB_RECIPROCAL, 1 / x)
        LINK_OF_ONE(MGB_DIVIDE, x / y)
        LINK_OF_ONE(MGB_DIVIDE_INTO, y / x)
        LINK_OF(ITEM, MGB_DIVIDE_BY_INVERSE, NAMED(by_inverse)(x, y))
#else
        LINK_OF_NONE(MGB_ABSOLUTE, NAMED(larger)(x, -x))
#endif
        case MGB_LINK_CODE(MGB_SAVE, MGB_SLOT, MGB_ITEM): {
            NUMBERS *const slot = (NUMBERS *)slots + MGB_PARTS * link->operands[0];
            EACH_PART(slot[part] = value[part]);
            continue;
        }
        case MGB_LINK_CODE(MGB_END, MGB_ITEM, MGB_ITEM):
            if (block == SINGLE_ITEM) {
                target[column] = value[0][0];
            } else if (streams) {
                EACH_PART(if (block == WHOLE_BLOCK || column + part * LANES < end)
                              STREAM_NUMBERS((NUMBERS *)(target + column) + part, value[part]));
            } else {
                EACH_PART(*(NUMBERS *)(target + COLUMN_OF_PART) = value[part]);
            }
            return;
        default:
            __builtin_unreachable();
        }
    }
}

/* For a vector's worth of columns or more, up to a block. */
INLINE void NAMED(chain_partly)(NUMBER *target, char **operands, const mgb_link *links, char *slots,
                                intptr_t column, intptr_t end, int streams) {
    if (end - column > MGB_PARTS / 2 * LANES)
        NAMED(chain_block)(target, operands, links, slots, column, end, PARTIAL_BLOCK, MGB_PARTS, streams);
    else
        NAMED(chain_block)(target, operands, links, slots, column, end, PARTIAL_BLOCK, MGB_PARTS / 2, streams);
}

/* For a vector's worth of columns or more. To stream, both ends must be aligned. */
INLINE void NAMED(chain_span)(char **operands, const mgb_chain *chain, intptr_t column, intptr_t end,
                              int streams, mgb_lookahead *ahead) {
    enum { BLOCK = MGB_PARTS * LANES };
    NUMBER *const target = (NUMBER *)operands[chain->arity];
    const mgb_link *const links = chain->links;
    char *const slots = chain->slots;
    for (; end - column >= BLOCK + LANES || end - column == BLOCK; column += BLOCK) {
        mgb_advance(ahead, BLOCK);
        NAMED(chain_block)(target, operands, links, slots, column, end, WHOLE_BLOCK, MGB_PARTS, streams);
    }
    mgb_advance(ahead, end - column);
    while (column < end) {
        const intptr_t stop = end - column > BLOCK ? column + BLOCK / 2 + LANES : end;
        NAMED(chain_partly)(target, operands, links, slots, column, stop, streams);
        column = stop;
    }
}

ROUTINE void NAMED(chain)(char **operands, const mgb_chain *chain, int streams, mgb_lookahead *ahead) {
    enum { LINE = MGB_LINE / sizeof(NUMBER), LONG_ROW = 16 * MGB_PARTS * LANES };
    const intptr_t columns = chain->columns;
    if (columns < LANES) {
        for (intptr_t row = 0; row < chain->rows; row++, to_next_row(operands, chain))
            for (intptr_t column = 0; column < columns; column++)
                NAMED(chain_block)((NUMBER *)operands[chain->arity], operands, chain->links,
                                   chain->slots, column, columns, SINGLE_ITEM, 1, 0);
        return;
    }
    /* Streamed stores must be aligned, and others gain by it in a long row. Such a row is cut in
     * three spans, of which the middle one is whole lines. */
    const int aligns = columns >= (streams ? 4 * LINE : LONG_ROW);
    for (intptr_t row = 0; row < chain->rows; row++, to_next_row(operands, chain)) {
        intptr_t ends[] = {0, 0, columns, columns};
        if (aligns) {
            const intptr_t head = -(uintptr_t)operands[chain->arity] % MGB_LINE / sizeof(NUMBER);
            const intptr_t tail = streams ? (columns - head) % LINE : 0;
            ends[1] = head + (head && head < LANES ? LINE : 0);
            ends[2] -= tail + (tail && tail < LANES ? LINE : 0);
        }
        ROLLED for (int span = !ends[1]; ends[span] < columns; span++)
            NAMED(chain_span)(operands, chain, ends[span], ends[span + 1],
                              streams && aligns && span == 1, ahead);
    }
}

#undef NUMBER
#undef INTEGER
#undef NAMED
#undef ON_FLOATS
#undef ORDERED
#undef IS_NAN
#undef NUMBERS
#undef TRUTHS
#undef LANES
