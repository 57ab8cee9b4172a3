/* How two numbers combine, for scatters and reductions: OPERATION_DTYPE(so far, next).
 *
 * Signed integers add and multiply as the unsigned ones of their width, which wrap. */

#define COMBINATION(name, type, ...) \
    INLINE type##_t name##_##type(type##_t a, type##_t b) { return __VA_ARGS__; }
#define TEST(name, type, ...) \
    INLINE int name##_##type(type##_t a, type##_t b) { return __VA_ARGS__; }

/* beats_MAX(a, b) says that b replaces a: it is greater, or it is the first NaN. */
#define INTEGER_ORDER(type)                      \
    TEST(beats_MAX, type, b > a)                 \
    TEST(beats_MIN, type, b < a)                 \
    COMBINATION(MAX, type, b > a ? b : a)        \
    COMBINATION(MIN, type, b < a ? b : a)
#define UNSIGNED(type)                           \
    INTEGER_ORDER(type)                          \
    COMBINATION(SUM, type, a + b)                \
    COMBINATION(PRODUCT, type, 1U * a * b)

/* Given +0.0 and -0.0, NumPy returns what the CPU's instruction does: the second on x86. */
#ifdef __aarch64__
#define KEEPS_TIE(a, b, negative) ((a == b) & (!!__builtin_signbit(a) == negative))
#else
#define KEEPS_TIE(a, b, negative) 0
#endif
/* Chooses with bit masks, since compilers turn nested choices between floats into branches. */
#define EITHER(real, keeps_a) \
    bits_##real(real##_bits(b) ^ ((real##_bits(a) ^ real##_bits(b)) & -(__typeof__(real##_bits(a)))(keeps_a)))
#define REAL(type, real)                                                      \
    TEST(beats_MAX, type, (a == a) & !(b <= a))                               \
    TEST(beats_MIN, type, (a == a) & !(b >= a))                               \
    COMBINATION(MAX, type, EITHER(real, (a > b) | (a != a) | KEEPS_TIE(a, b, 0))) \
    COMBINATION(MIN, type, EITHER(real, (a < b) | (a != a) | KEEPS_TIE(a, b, 1))) \
    COMBINATION(SUM, type, a + b)                                             \
    COMBINATION(PRODUCT, type, a * b)

#define HAS_NAN(z) (z.real != z.real || z.imag != z.imag)
#define EXCEEDS(y, z) (y.real > z.real || (y.real == z.real && y.imag > z.imag))
#define COMPLEX(type)                                                           \
    TEST(beats_MAX, type, !HAS_NAN(a) && (HAS_NAN(b) || EXCEEDS(b, a)))         \
    TEST(beats_MIN, type, !HAS_NAN(a) && (HAS_NAN(b) || EXCEEDS(a, b)))         \
    COMBINATION(MAX, type, beats_MAX_##type(a, b) ? b : a)                      \
    COMBINATION(MIN, type, beats_MIN_##type(a, b) ? b : a)                      \
    COMBINATION(SUM, type, (type##_t){a.real + b.real, a.imag + b.imag})        \
    COMBINATION(PRODUCT, type,                                                  \
                (type##_t){a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real})

TEST(beats_MAX, BOOL, !a & !!b)
TEST(beats_MIN, BOOL, !!a & !b)
COMBINATION(MAX, BOOL, !!a | !!b)
COMBINATION(MIN, BOOL, !!a & !!b)
INTEGER_ORDER(INT8) INTEGER_ORDER(INT16) INTEGER_ORDER(INT32) INTEGER_ORDER(INT64)
UNSIGNED(UINT8) UNSIGNED(UINT16) UNSIGNED(UINT32) UNSIGNED(UINT64)
REAL(FLOAT32, float) REAL(FLOAT64, double)
COMBINATION(SUM, FLOAT16, float_to_half(half_to_float(a) + half_to_float(b)))
COMPLEX(COMPLEX64) COMPLEX(COMPLEX128)

/* These expand X(operation, dtype) for each dtype that has routines of its own. */
#define EACH_UNSIGNED(X, op) X(op, UINT8) X(op, UINT16) X(op, UINT32) X(op, UINT64)
#define EACH_SIGNED(X, op) X(op, INT8) X(op, INT16) X(op, INT32) X(op, INT64)
#define EACH_REAL(X, op) X(op, FLOAT32) X(op, FLOAT64)
#define EACH_COMPLEX(X, op) X(op, COMPLEX64) X(op, COMPLEX128)
#define EACH_ARITHMETIC(X, op) EACH_UNSIGNED(X, op) EACH_REAL(X, op) EACH_COMPLEX(X, op)
#define EACH_ORDERED(X, op) X(op, BOOL) EACH_SIGNED(X, op) EACH_UNSIGNED(X, op) EACH_REAL(X, op)

/* Signed integers borrow the unsigned routines. On bools, a sum is MAX and a product is MIN. */
#define BORROWED(prefix, op, on_bools)                     \
    [MGB_##op][MGB_BOOL] = prefix##_##on_bools##_BOOL,     \
    [MGB_##op][MGB_INT8] = prefix##_##op##_UINT8,          \
    [MGB_##op][MGB_INT16] = prefix##_##op##_UINT16,        \
    [MGB_##op][MGB_INT32] = prefix##_##op##_UINT32,        \
    [MGB_##op][MGB_INT64] = prefix##_##op##_UINT64,
