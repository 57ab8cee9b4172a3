/* A chain that starts from bytes, and whose other operands are scalars, has only 256 results. A
 * *byte table* is built from them once, so that long runs can skip the chain's divisions. */

enum { BYTE_VALUES = 256, SHORTEST_TABLE_RUN = 4 * BYTE_VALUES, KEPT_TABLES = 4 };
enum { MOST_TABLE_LINKS = 12, MOST_TABLE_OPERANDS = 2 * MOST_TABLE_LINKS };
#define ON_AN_ITEM(operation) MGB_LINK_CODE(operation, MGB_ITEM, MGB_ITEM)

#ifdef HAS_AVX2
/* Runs the links over one row, which starts from these bytes and has the chain's other operands. */
INLINE void chain_from(float *target, const uint8_t *bytes, intptr_t count, char **operands,
                       const mgb_link *links, int arity, int streams, mgb_lookahead *ahead) {
    static const intptr_t no_steps[MOST_TABLE_OPERANDS];
    char *own[MOST_TABLE_OPERANDS];
    memcpy(own, operands, arity * sizeof *own);
    own[0] = (char *)bytes, own[arity] = (char *)target;
    chain_float(own, &(mgb_chain){links, arity, 1, count, no_steps, NULL}, streams, ahead);
}

INLINE void chain_from_every_byte(float *values, char **operands, const mgb_link *links, int arity) {
    uint8_t every_byte[BYTE_VALUES];
    for (int i = 0; i < BYTE_VALUES; i++) every_byte[i] = i;
    chain_from(values, every_byte, BYTE_VALUES, operands, links, arity, 0, &(mgb_lookahead){0});
}
#endif

#if defined(HAS_AVX512)
/* With AVX-512 the 256 results fit in registers, and are looked up. */
typedef struct {
    uint8_t planes[sizeof(float) * BYTE_VALUES];
} byte_table;

INLINE void build_byte_table(byte_table *table, char **operands, const mgb_chain *chain) {
    float values[BYTE_VALUES];
    chain_from_every_byte(values, operands, chain->links, chain->arity);
    for (int i = 0; i < BYTE_VALUES; i++)
        UNROLLED for (int plane = 0; plane < 4; plane++)
            table->planes[plane * BYTE_VALUES + i] = float_bits(values[i]) >> 8 * plane;
}

/* Looks up 64 bytes. The table is four planes, one for each byte of a value, in four quarters. */
INLINE void look_up(float *target, const __m512i *table, const char *bytes, int streams) {
    /* Unpacking works within lanes, so the indices are dealt out to the lanes first. */
    const __m512i dealt = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    const __m512i index = _mm512_permutexvar_epi32(dealt, _mm512_loadu_si512(bytes));
    __m512i planes[4];
    UNROLLED for (int plane = 0; plane < 4; plane++) {
        planes[plane] = _mm512_permutexvar_epi8(index, table[4 * plane]);
        UNROLLED for (int quarter = 1; quarter < 4; quarter++) {
            const __mmask64 reaches = _mm512_cmpge_epu8_mask(index, _mm512_set1_epi8(64 * quarter));
            planes[plane] = _mm512_mask_permutexvar_epi8(planes[plane], reaches, index,
                                                         table[4 * plane + quarter]);
        }
    }
    const __m512i low[2] = {_mm512_unpacklo_epi8(planes[0], planes[1]),
                            _mm512_unpackhi_epi8(planes[0], planes[1])};
    const __m512i high[2] = {_mm512_unpacklo_epi8(planes[2], planes[3]),
                             _mm512_unpackhi_epi8(planes[2], planes[3])};
    UNROLLED for (int i = 0; i < 4; i++) {
        const __m512i values = i % 2 ? _mm512_unpackhi_epi16(low[i / 2], high[i / 2])
                                     : _mm512_unpacklo_epi16(low[i / 2], high[i / 2]);
        if (streams) _mm512_stream_si512((__m512i *)target + i, values);
        else _mm512_storeu_si512((__m512i *)target + i, values);
    }
}

INLINE void run_byte_table(const byte_table *table, char **operands, const mgb_chain *chain,
                           int streams, mgb_lookahead *ahead) {
    enum { BLOCK = 64, PARTS = sizeof table->planes / sizeof(__m512i) };
    __m512i parts[PARTS];
    UNROLLED for (int i = 0; i < PARTS; i++)
        parts[i] = _mm512_loadu_si512((const __m512i *)table->planes + i);

    const char *bytes = operands[0];
    const intptr_t count = chain->columns;
    float *target = (float *)operands[chain->arity], edge[BLOCK];
    intptr_t done = -(uintptr_t)target % MGB_LINE / sizeof(float);
    if (done) {
        look_up(edge, parts, bytes, 0);
        memcpy(target, edge, done * sizeof(float));
    }
    for (; done + BLOCK <= count; done += BLOCK) {
        mgb_advance(ahead, BLOCK);
        look_up(target + done, parts, bytes + done, streams);
    }
    if (done < count) {
        look_up(edge, parts, bytes + count - BLOCK, 0);
        const char *rest = (const char *)(edge + BLOCK - (count - done));
        const intptr_t size = (count - done) * sizeof(float);
        if (streams) stream_run((char *)(target + done), rest, size, ahead);
        else memcpy(target + done, rest, size);
    }
}

#elif defined(HAS_AVX2)
/* With AVX2 the table is the chain itself, multiplying by inverses if that changes no result. */
typedef struct {
    mgb_link links[MOST_TABLE_LINKS];
} byte_table;

INLINE void build_byte_table(byte_table *table, char **operands, const mgb_chain *chain) {
    float exact[BYTE_VALUES], quick[BYTE_VALUES];
    int count = 0;
    do {
        table->links[count] = chain->links[count];
        if (chain->links[count].code == ON_AN_ITEM(MGB_DIVIDE))
            table->links[count].code = ON_AN_ITEM(MGB_DIVIDE_BY_INVERSE);
    } while (chain->links[count++].code != ON_AN_ITEM(MGB_END));
    chain_from_every_byte(exact, operands, chain->links, chain->arity);
    chain_from_every_byte(quick, operands, table->links, chain->arity);
    if (memcmp(quick, exact, sizeof quick)) memcpy(table->links, chain->links, count * sizeof(mgb_link));
}

INLINE void run_byte_table(const byte_table *table, char **operands, const mgb_chain *chain,
                           int streams, mgb_lookahead *ahead) {
    chain_from((float *)operands[chain->arity], (const uint8_t *)operands[0], chain->columns,
               operands, table->links, chain->arity, streams, ahead);
}
#endif

#ifdef HAS_AVX2
INLINE int is_worth_a_table(const mgb_chain *chain) {
    const int from_bytes = MGB_LINK_CODE(MGB_START_FROM_BYTES, MGB_RUN, MGB_ITEM);
    if (chain->links[0].code != from_bytes || chain->columns < SHORTEST_TABLE_RUN) return 0;
    int divides = 0;
    for (int i = 1; i < MOST_TABLE_LINKS; i++) {
        const int code = chain->links[i].code;
        if (code == ON_AN_ITEM(MGB_END)) return divides;
        if (code % (MGB_OPERAND_KINDS * MGB_OPERAND_KINDS)) return 0; /* it reads a run or a slot */
        divides |= code == ON_AN_ITEM(MGB_DIVIDE) || code == ON_AN_ITEM(MGB_DIVIDE_INTO);
    }
    return 0;
}

typedef struct {
    mgb_link links[MOST_TABLE_LINKS];
    float numbers[MOST_TABLE_OPERANDS];
    unsigned mode; /* how the thread rounds, and whether it flushes to zero */
} chain_key;

/* Each thread keeps its last few tables, since an image's channels use theirs in turn. */
ROUTINE const byte_table *table_for(char **operands, const mgb_chain *chain) {
    static _Thread_local struct {
        chain_key keys[KEPT_TABLES];
        byte_table tables[KEPT_TABLES];
        unsigned made;
    } kept;
    chain_key key = {.mode = _mm_getcsr() & ~_MM_EXCEPT_MASK};
    for (int i = 0; chain->links[i].code != ON_AN_ITEM(MGB_END); i++) key.links[i] = chain->links[i];
    for (int i = 1; i < chain->arity; i++) key.numbers[i] = *(const float *)operands[i];
    for (int i = 0; i < KEPT_TABLES; i++)
        if (!memcmp(&key, &kept.keys[i], sizeof key)) return &kept.tables[i];
    const int oldest = kept.made++ % KEPT_TABLES;
    build_byte_table(&kept.tables[oldest], operands, chain);
    kept.keys[oldest] = key;
    return &kept.tables[oldest];
}

ROUTINE void chain_or_byte_table(char **operands, const mgb_chain *chain, int streams,
                                 mgb_lookahead *ahead) {
    if (!is_worth_a_table(chain)) {
        chain_float(operands, chain, streams, ahead);
        return;
    }
    for (intptr_t row = 0; row < chain->rows; row++, to_next_row(operands, chain))
        run_byte_table(table_for(operands, chain), operands, chain, streams, ahead);
}
#else
#define chain_or_byte_table chain_float
#endif
