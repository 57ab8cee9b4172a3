/* Conversions of the 16-bit floats, without branches so that loops over them vectorise.
 * They round to nearest even, and treat NaN payloads as NumPy and ml_dtypes do. */

#define DEFINE_PUN(name, from_type, to_type)   \
    INLINE to_type name(from_type value) {     \
        to_type punned;                        \
        memcpy(&punned, &value, sizeof value); \
        return punned;                         \
    }
DEFINE_PUN(float_bits, float, uint32_t)
DEFINE_PUN(bits_float, uint32_t, float)
DEFINE_PUN(double_bits, double, uint64_t)
DEFINE_PUN(bits_double, uint64_t, double)

enum { HALF_SIGN = 0x8000, HALF_INFINITY = 0x7c00, HALF_FRACTION = 0x3ff, REBIAS = (127 - 15) << 23 };

#ifdef __aarch64__
/* NumPy uses Arm's own conversions. They make a NaN quiet, which decides what pow(NaN, 0) gives. */
typedef union { uint16_t bits; __fp16 value; } arm_half;
INLINE float half_to_float(uint16_t half) { return (arm_half){.bits = half}.value; }
INLINE double half_to_double(uint16_t half) { return (arm_half){.bits = half}.value; }
INLINE uint16_t float_to_half(float value) { return (arm_half){.value = value}.bits; }
INLINE uint16_t double_to_half(double value) { return (arm_half){.value = value}.bits; }
#else
INLINE float half_to_float(uint16_t half) {
    const int32_t magnitude = half & ~HALF_SIGN;
    const uint32_t subnormal = float_bits((float)magnitude * 0x1p-24f);
    const uint32_t normal = (magnitude << 13) + (magnitude >= HALF_INFINITY ? 2 * REBIAS : REBIAS);
    const uint32_t sign = (uint32_t)(half & HALF_SIGN) << 16;
    return bits_float(sign | (magnitude <= HALF_FRACTION ? subnormal : normal));
}

/* A NaN whose payload lay in the dropped bits must not turn into infinity. */
INLINE uint32_t half_nan(uint32_t payload) { return HALF_INFINITY | payload | (payload == 0); }

INLINE uint16_t float_to_half(float value) {
    const uint32_t bits = float_bits(value), magnitude = bits & 0x7fffffff;
    const float size = bits_float(magnitude);
    /* The last place of 0.5f is a half's smallest subnormal, so the addition does the rounding. */
    const uint32_t subnormal = float_bits(size + 0.5f) - float_bits(0.5f);
    const uint32_t normal = (magnitude - REBIAS + 0xfff + (magnitude >> 13 & 1)) >> 13;
    uint32_t half = size < 0x1p-14f ? subnormal : normal;
    half = size >= 0x1p16f ? HALF_INFINITY : half;
    half = size != size ? half_nan(magnitude >> 13 & HALF_FRACTION) : half;
    return half | (bits >> 16 & HALF_SIGN);
}

INLINE double half_to_double(uint16_t half) {
    const float value = half_to_float(half);
    const uint64_t sign = (uint64_t)(half & HALF_SIGN) << 48;
    const uint64_t payload = (uint64_t)(half & HALF_FRACTION) << 42;
    return value != value ? bits_double(sign | 0x7ff0000000000000 | payload) : value;
}

/* Narrowing to float rounds to odd, so that the second rounding sees what the first dropped. */
INLINE uint16_t double_to_half(double value) {
    const uint64_t bits = double_bits(value), dropped = (1 << 29) - 1;
    const uint64_t odd = (bits | ((bits & dropped) + dropped)) & ~dropped;
    const uint16_t nan = half_nan(bits >> 42 & HALF_FRACTION) | (bits >> 48 & HALF_SIGN);
    const uint16_t rounded = float_to_half((float)bits_double(odd));
    return value != value ? nan : rounded;
}
#endif

INLINE float bfloat_to_float(uint16_t bfloat) { return bits_float((uint32_t)bfloat << 16); }

INLINE uint16_t float_to_bfloat(float value) {
    const uint32_t bits = float_bits(value);
    const uint32_t rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    return value != value ? (bits >> 16 & HALF_SIGN) | 0x7fc0 : rounded;
}
