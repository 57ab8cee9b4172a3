/* Turns indices and masks into the byte offsets of a table's rows. */

/* Unsigned arithmetic lets a wild index wrap harmlessly before it is refused. */
#define DEFINE_LOOKUP(wraps, type)                                                               \
    ROUTINE int lookup_##type(intptr_t *offsets, const intptr_t *before, const char *source,     \
                              intptr_t count, intptr_t length, intptr_t stride) {                \
        const type##_t *indices = (const type##_t *)source;                                      \
        uint64_t inside = -1;                                                                    \
        INDEPENDENT for (intptr_t i = 0; i < count; i++) {                                       \
            const int64_t given = indices[i];                                                    \
            const uint64_t index = (uint64_t)given + (wraps && given < 0 ? length : 0);          \
            inside &= ~index & (index - length);                                                 \
            offsets[i] = before[i] + index * stride;                                             \
        }                                                                                        \
        return inside >> 63;                                                                     \
    }
EACH_SIGNED(DEFINE_LOOKUP, 1)
EACH_UNSIGNED(DEFINE_LOOKUP, 0)

#define LOOKUP_ENTRY(_, type) [MGB_##type] = lookup_##type,
#define LOOKUP_TABLE {EACH_SIGNED(LOOKUP_ENTRY, _) EACH_UNSIGNED(LOOKUP_ENTRY, _)}

ROUTINE intptr_t count_true(const char *mask, intptr_t count) {
    intptr_t total = 0, at = 0;
    for (; at + 128 <= count; at += 128) {
        uint8_t some = 0;
        for (int i = 0; i < 128; i++) some += mask[at + i] != 0;
        total += some;
    }
    for (; at < count; at++) total += mask[at] != 0;
    return total;
}

/* Every offset is stored, and a true entry moves on past it, so no branch depends on one entry. */
ROUTINE intptr_t keep_true(intptr_t *restrict kept, const intptr_t *restrict offsets,
                           const char *restrict mask, intptr_t count) {
    intptr_t total = 0, at = 0;
#ifdef HAS_AVX512
    for (; at + 64 <= count; at += 64) {
        const __m512i bytes = _mm512_loadu_si512(mask + at);
        const uint64_t bits = _mm512_test_epi8_mask(bytes, bytes);
        if (!bits) continue;
        UNROLLED for (int i = 0; i < 64; i += 8) {
            const __m512i some = _mm512_loadu_si512(offsets + at + i);
            _mm512_storeu_si512(kept + total, _mm512_maskz_compress_epi64(bits >> i, some));
            total += __builtin_popcount(bits >> i & 0xff);
        }
    }
#endif
    for (; at + 16 <= count; at += 16) {
        uint64_t words[2];
        memcpy(words, mask + at, 16);
        if (!(words[0] | words[1])) continue;
        UNROLLED for (int i = 0; i < 16; i++) kept[total] = offsets[at + i], total += mask[at + i] != 0;
    }
    for (; at < count; at++) kept[total] = offsets[at], total += mask[at] != 0;
    return total;
}

/* Pages are dealt out to threads by a hash, which spreads skewed targets as well as can be done. */
ROUTINE void mark_owned(char *restrict is_owned, const char *table, const intptr_t *restrict offsets,
                        intptr_t count, intptr_t owner, intptr_t owners) {
    for (intptr_t i = 0; i < count; i++) {
        const uint32_t page = ((uintptr_t)table + offsets[i]) >> 12;
        is_owned[i] = (page * 0x9e3779b1U >> 16) * (uint32_t)owners >> 16 == (uint32_t)owner;
    }
}
