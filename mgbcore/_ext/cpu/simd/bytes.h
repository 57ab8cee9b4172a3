/* A chain that starts from bytes, and whose other operands are scalars, has only 256 results. A
 * *byte table* is built from them once, so that long runs can skip the chain's divisions. */

enum { BYTE_VALUES = 256, SHORTEST_TABLE_RUN = 4 * BYTE_VALUES, KEPT_TABLES = 4 };

#if defined(HAS_AVX512)
/* With AVX-512 the 256 results fit in registers, and are looked up. */
typedef struct {
    uint8_t planes[sizeof(float) * BYTE_VALUES];
} byte_table;

INLINE void build_byte_table(byte_table *table, const float *values, char **operands,
                             const mgb_chain *chain) {
    (void)operands, (void)chain;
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

INLINE void run_byte_table(const byte_table *table, char *start, char **operands, intptr_t first,
                           intptr_t count, int streams, mgb_lookahead *ahead) {
    enum { BLOCK = 64, PARTS = sizeof table->planes / sizeof(__m512i) };
    __m512i parts[PARTS];
    UNROLLED for (int i = 0; i < PARTS; i++)
        parts[i] = _mm512_loadu_si512((const __m512i *)table->planes + i);

    const char *bytes = operands[0] + first;
    float *target = (float *)start, edge[BLOCK];
    intptr_t done = -(uintptr_t)start % MGB_LINE / sizeof(float);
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
    mgb_chain chain;
} byte_table;

INLINE void build_byte_table(byte_table *table, const float *values, char **operands,
                             const mgb_chain *chain) {
    static const intptr_t steps[MGB_MAX_LINKS] = {1};
    float quick[BYTE_VALUES];
    table->chain = *chain;
    for (int link = 1; link < chain->links; link++)
        if (chain->operations[link] == MGB_DIVIDE)
            table->chain.operations[link] = MGB_DIVIDE_BY_INVERSE;
    chain_float((char *)quick, operands, &table->chain, 0, BYTE_VALUES, 0, &(mgb_lookahead){0});
    if (memcmp(quick, values, sizeof quick)) table->chain = *chain;
    table->chain.steps = steps; /* static, since the table outlives the prepared kernel */
}

INLINE void run_byte_table(const byte_table *table, char *start, char **operands, intptr_t first,
                           intptr_t count, int streams, mgb_lookahead *ahead) {
    chain_float(start, operands, &table->chain, first, count, streams, ahead);
}
#endif

#ifdef HAS_AVX2
INLINE int is_worth_a_table(const mgb_chain *chain, intptr_t count) {
    int divisions = 0;
    for (int link = 1; link < chain->links; link++) {
        if (chain->steps[link]) return 0;
        const int operation = chain->operations[link];
        divisions += operation == MGB_DIVIDE || operation == MGB_DIVIDE_INTO;
    }
    return chain->operations[0] == MGB_START_FROM_BYTES && chain->steps[0] && divisions &&
           count >= SHORTEST_TABLE_RUN;
}

typedef struct {
    uint8_t operations[MGB_MAX_LINKS];
    float numbers[MGB_MAX_LINKS];
} chain_key;

/* Each thread keeps its last few tables, since an image's channels use theirs in turn. */
ROUTINE const byte_table *table_for(char **operands, const mgb_chain *chain) {
    static _Thread_local struct {
        chain_key keys[KEPT_TABLES];
        byte_table tables[KEPT_TABLES];
        unsigned made;
    } kept;
    chain_key key = {{MGB_START_FROM_BYTES}, {0}};
    uint8_t every_byte[BYTE_VALUES];
    char *on_every_byte[MGB_MAX_LINKS] = {(char *)every_byte};
    for (int link = 1; link < chain->links; link++) {
        on_every_byte[link] = operands[link];
        key.operations[link] = chain->operations[link];
        key.numbers[link] = *(const float *)operands[link];
    }
    for (int i = 0; i < KEPT_TABLES; i++)
        if (!memcmp(&key, &kept.keys[i], sizeof key)) return &kept.tables[i];
    const int oldest = kept.made++ % KEPT_TABLES;
    for (int i = 0; i < BYTE_VALUES; i++) every_byte[i] = i;
    float values[BYTE_VALUES];
    chain_float((char *)values, on_every_byte, chain, 0, BYTE_VALUES, 0, &(mgb_lookahead){0});
    build_byte_table(&kept.tables[oldest], values, on_every_byte, chain);
    kept.keys[oldest] = key;
    return &kept.tables[oldest];
}

ROUTINE void chain_or_byte_table(char *start, char **operands, const mgb_chain *chain,
                                 intptr_t first, intptr_t count, int streams,
                                 mgb_lookahead *ahead) {
    if (is_worth_a_table(chain, count))
        run_byte_table(table_for(operands, chain), start, operands, first, count, streams, ahead);
    else chain_float(start, operands, chain, first, count, streams, ahead);
}
#else
#define chain_or_byte_table chain_float
#endif
