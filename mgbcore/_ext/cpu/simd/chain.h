/* Runs a chain of + - * / with the running value in registers. Each operation rounds as it would
 * alone, while loads, the divider and streamed stores all work at once.
 *
 * Included once for each NUMBER, whose definitions NAMED() tells apart. */

typedef NUMBER NAMED(numbers) __attribute__((vector_size(NUMBER_BYTES), aligned(4), may_alias));

#ifndef FOLLOW_LINKS
#define EACH_PART(statement) UNROLLED for (int part = 0; part < parts; part++) statement
#define APPLY_LINK(operation, other)                                            \
    switch (operation) {                                                        \
    case MGB_ADD: EACH_PART(value[part] = value[part] + other); break;          \
    case MGB_SUBTRACT: EACH_PART(value[part] = value[part] - other); break;     \
    case MGB_MULTIPLY: EACH_PART(value[part] = value[part] * other); break;     \
    case MGB_DIVIDE: EACH_PART(value[part] = value[part] / other); break;       \
    case MGB_SUBTRACT_FROM: EACH_PART(value[part] = other - value[part]); break; \
    case MGB_DIVIDE_INTO: EACH_PART(value[part] = other / value[part]); break;  \
    case MGB_SQUARE: EACH_PART(value[part] = value[part] * value[part]); break; \
    }
/* Subtracting zero repeats a number over a vector and, unlike adding it, keeps -0.0. */
#define FOLLOW_LINKS(type, at, from_bytes, by_inverse)                          \
    const NUMBER *origin = (const NUMBER *)operands[0];                         \
    const uint8_t *bytes = (const uint8_t *)operands[0] + at;                   \
    type value[8];                                                              \
    if (chain->operations[0] == MGB_START_FROM_BYTES) {                         \
        if (chain->steps[0]) EACH_PART(value[part] = from_bytes);               \
        else EACH_PART(value[part] = (NUMBER)(uint8_t)*operands[0] - (type){0}); \
    } else {                                                                    \
        if (chain->steps[0]) EACH_PART(value[part] = ((const type *)(origin + at))[part]); \
        else EACH_PART(value[part] = *origin - (type){0});                      \
    }                                                                           \
    for (int link = 1; link < chain->links; link++) {                           \
        const NUMBER *operand = (const NUMBER *)operands[link];                 \
        if (chain->steps[link]) {                                               \
            APPLY_LINK(chain->operations[link], ((const type *)(operand + at))[part]) \
        } else if (chain->operations[link] == MGB_DIVIDE_BY_INVERSE) {          \
            const NUMBER divisor = *operand;                                    \
            EACH_PART(value[part] = by_inverse);                                \
        } else {                                                                \
            const type repeated = *operand - (type){0};                         \
            APPLY_LINK(chain->operations[link], repeated)                       \
        }                                                                       \
    }
#endif

INLINE NAMED(numbers) NAMED(widen)(const uint8_t *bytes) {
    enum { COUNT = NUMBER_BYTES / sizeof(NUMBER) };
    typedef int32_t integers __attribute__((vector_size(4 * COUNT)));
    integers wide;
    UNROLLED for (int i = 0; i < COUNT; i++) wide[i] = bytes[i];
    return __builtin_convertvector(wide, NAMED(numbers));
}

/* Multiplies by the inverse, and corrects the result by its exact remainder. */
INLINE NAMED(numbers) NAMED(by_inverse)(NAMED(numbers) value, NUMBER divisor) {
#if defined(HAS_AVX2) && !defined(HAS_AVX512)
    if (sizeof(NUMBER) == 4) {
        const __m256 inverse = _mm256_set1_ps(1 / divisor), guess = (__m256)value * inverse;
        const __m256 remainder = _mm256_fnmadd_ps(guess, _mm256_set1_ps(divisor), (__m256)value);
        return (NAMED(numbers))_mm256_fmadd_ps(remainder, inverse, guess);
    }
#endif
    return value / divisor;
}

INLINE void NAMED(chain_vectors)(NUMBER *target, char **operands, const mgb_chain *chain,
                                 intptr_t at, const int parts, int streams) {
    FOLLOW_LINKS(NAMED(numbers), at, NAMED(widen)(bytes + part * NUMBER_BYTES / sizeof(NUMBER)),
                 NAMED(by_inverse)(value[part], divisor))
    if (streams) EACH_PART(STREAM_NUMBERS((NAMED(numbers) *)target + part, value[part]));
    else EACH_PART(((NAMED(numbers) *)target)[part] = value[part]);
}

ROUTINE void NAMED(chain_line)(NUMBER *target, char **operands, const mgb_chain *chain, intptr_t at,
                               int streams) {
    NAMED(chain_vectors)(target, operands, chain, at, MGB_LINE / NUMBER_BYTES, streams);
}

ROUTINE void NAMED(chain)(char *start, char **operands, const mgb_chain *chain, intptr_t first,
                          intptr_t count, int streams, mgb_lookahead *ahead) {
    enum { LINE = MGB_LINE / sizeof(NUMBER), BLOCK = 8 * NUMBER_BYTES / sizeof(NUMBER) };
    NUMBER *target = (NUMBER *)start, edge[LINE];
    intptr_t done = 0;
    if (count < LINE) {
        for (const int parts = 1; done < count; done++) {
            FOLLOW_LINKS(NUMBER, first + done, *bytes, value[part] / divisor)
            target[done] = value[0];
        }
        return;
    }
    /* Streamed stores must be aligned, and others gain by it in a long run. */
    if ((streams || count >= 16 * BLOCK) && (done = -(uintptr_t)start % MGB_LINE / sizeof(NUMBER))) {
        NAMED(chain_line)(edge, operands, chain, first, 0);
        memcpy(target, edge, done * sizeof(NUMBER));
    }
    for (; done + BLOCK <= count; done += BLOCK) {
        mgb_advance(ahead, BLOCK);
        NAMED(chain_vectors)(target + done, operands, chain, first + done, 8, streams);
    }
    mgb_advance(ahead, count - done);
    for (; done + LINE <= count; done += LINE)
        NAMED(chain_line)(target + done, operands, chain, first + done, streams);
    if (done < count) {
        NAMED(chain_line)(edge, operands, chain, first + count - LINE, 0);
        memcpy(target + done, edge + LINE - (count - done), (count - done) * sizeof(NUMBER));
    }
}

#undef NUMBER
#undef NAMED
