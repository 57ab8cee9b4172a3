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

ROUTINE intptr_t spacing_of(const intptr_t *offsets, intptr_t count) {
    const intptr_t spacing = offsets[1] - offsets[0];
    intptr_t uneven = 0;
    if ((size_t)(offsets[count - 1] - offsets[0]) != (size_t)(count - 1) * spacing) return 0;
    for (intptr_t i = 1; i < count; i++) uneven |= (offsets[i] - offsets[i - 1]) ^ spacing;
    return uneven ? 0 : spacing;
}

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

#ifdef HAS_AVX512
/* Packs those items of one vector whose bits are set, and returns their number. */
INLINE intptr_t keep_vector(char *kept, const char *items, uint64_t bits, const intptr_t item) {
    const __m512i some = _mm512_loadu_si512(items);
    _mm512_storeu_si512(kept, item == 4 ? _mm512_maskz_compress_epi32(bits, some)
                                        : _mm512_maskz_compress_epi64(bits, some));
    return __builtin_popcount(bits & (item == 4 ? 0xffff : 0xff));
}
#endif

/* Stores every item, but advances only past those that the mask keeps, to avoid branches. */
INLINE intptr_t keep(char *restrict kept, const char *restrict items, const char *restrict mask,
                     intptr_t count, const intptr_t item, const int prefetches) {
    enum { DISTANCE = 64 * MGB_LINE };
    intptr_t total = 0, at = 0;
#define KEEP(i) memcpy(kept + total * item, items + (i) * item, item), total += mask[i] != 0
#ifdef HAS_AVX512
    for (; (item == 4 || item == 8) && at + 64 <= count; at += 64) {
        const __m512i bytes = _mm512_loadu_si512(mask + at);
        const uint64_t bits = _mm512_test_epi8_mask(bytes, bytes);
        if (!bits) continue;
        UNROLLED for (int i = 0; i < 64; i += MGB_LINE / item) {
            if (prefetches) mgb_prefetch(items, (at + i) * item + DISTANCE);
            total += keep_vector(kept + total * item, items + (at + i) * item, bits >> i, item);
        }
    }
#endif
    for (; at + 16 <= count; at += 16) {
        uint64_t words[2];
        memcpy(words, mask + at, 16);
        if (!(words[0] | words[1])) continue;
        UNROLLED for (int line = 0; line < prefetches * 16 * item; line += MGB_LINE)
            mgb_prefetch(items, at * item + line + DISTANCE);
        UNROLLED for (int i = 0; i < 16; i++) KEEP(at + i);
    }
    ROLLED for (; at < count; at++) KEEP(at);
#undef KEEP
    return total;
}

ROUTINE intptr_t keep_true(intptr_t *kept, const intptr_t *offsets, const char *mask, intptr_t count) {
    return keep((char *)kept, (const char *)offsets, mask, count, sizeof *offsets, 0);
}

#define DEFINE_KEEP(item)                                                                         \
    ROUTINE intptr_t keep_items##item(char *kept, const char *items, const char *mask, intptr_t count) { \
        return keep(kept, items, mask, count, item, 1);                                           \
    }
DEFINE_KEEP(1)
DEFINE_KEEP(2)
DEFINE_KEEP(4)
DEFINE_KEEP(8)
DEFINE_KEEP(16)

/* Marks the rows that thread `owner` updates. Hashing their pages balances skewed indices. */
ROUTINE void mark_owned(char *restrict is_owned, const char *table, const intptr_t *restrict offsets,
                        intptr_t count, intptr_t owner, intptr_t owners) {
    for (intptr_t i = 0; i < count; i++) {
        const uint32_t page = ((uintptr_t)table + offsets[i]) >> 12;
        is_owned[i] = (page * 0x9e3779b1U >> 16) * (uint32_t)owners >> 16 == (uint32_t)owner;
    }
}
