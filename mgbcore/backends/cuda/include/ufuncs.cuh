// NumPy's ufuncs under their own names, on the types that `widen` gives.
#pragma once

#include "complex.cuh"

namespace np {

// Unsigned arithmetic wraps where signed arithmetic would be undefined.
template <class T> DEVICE auto wrapping(T x) {
    if constexpr (!is_exact<T>) return x;
    else if constexpr (sizeof(T) == 8) return uint64(x);
    else return uint32(x);
}

template <class T> DEVICE bool is_negative(T x) {
    if constexpr (T(-1) < T(0)) return x < 0;
    else return false;
}

// Tests and comparisons

template <class T> DEVICE bool isnan(T x) { return x != x; }
template <class T> DEVICE bool isinf(T x) {
    if constexpr (is_complex<T>) return isinf(x.real) || isinf(x.imag);
    else if constexpr (is_float<T>) return !isnan(x) && isnan(x - x);
    else return false;
}
template <class T> DEVICE bool isfinite(T x) { return !isnan(x) && !isinf(x); }
template <class T> DEVICE bool signbit(T x) { return sign_bit(x); }

template <class T> DEVICE bool equal(T a, T b) { return a == b; }
DEVICE bool equal(int64 a, uint64 b) { return a >= 0 && uint64(a) == b; }
DEVICE bool equal(uint64 a, int64 b) { return equal(b, a); }
template <class T> DEVICE bool less(T a, T b) { return a < b; }
DEVICE bool less(int64 a, uint64 b) { return a < 0 || uint64(a) < b; }
DEVICE bool less(uint64 a, int64 b) { return b >= 0 && a < uint64(b); }
template <class A, class B> DEVICE bool not_equal(A a, B b) { return !equal(a, b); }
template <class A, class B> DEVICE bool less_equal(A a, B b) { return less(a, b) || equal(a, b); }
template <class A, class B> DEVICE bool greater(A a, B b) { return less(b, a); }
template <class A, class B> DEVICE bool greater_equal(A a, B b) { return less_equal(b, a); }

template <class T> DEVICE T maximum(T a, T b) { return isnan(a) || b < a ? a : b; }
template <class T> DEVICE T minimum(T a, T b) { return isnan(a) || a < b ? a : b; }
template <class T> DEVICE T fmax(T a, T b) { return isnan(b) || greater_equal(a, b) ? a : b; }
template <class T> DEVICE T fmin(T a, T b) { return isnan(b) || less_equal(a, b) ? a : b; }
template <class T> DEVICE T clip(T x, T low, T high) { return minimum(maximum(x, low), high); }
// NumPy's complex clip compares real parts even if a limit's imaginary part is NaN.
template <class T> DEVICE Complex<T> clip(Complex<T> x, Complex<T> low, Complex<T> high) {
    if (!(isnan(x) || low.real < x.real || low < x)) x = low;
    return isnan(x) || x.real < high.real || x < high ? x : high;
}

// Truth values and bits

template <class T> DEVICE bool logical_and(T a, T b) { return truth(a) && truth(b); }
template <class T> DEVICE bool logical_or(T a, T b) { return truth(a) || truth(b); }
template <class T> DEVICE bool logical_xor(T a, T b) { return truth(a) != truth(b); }
template <class T> DEVICE bool logical_not(T x) { return !truth(x); }

template <class T> DEVICE T bitwise_and(T a, T b) { return a & b; }
template <class T> DEVICE T bitwise_or(T a, T b) { return a | b; }
template <class T> DEVICE T bitwise_xor(T a, T b) { return a ^ b; }
template <class T> DEVICE T invert(T x) { return ~x; }
DEVICE bool invert(bool x) { return !x; }
template <class T> DEVICE T left_shift(T a, T b) {
    return uint64(b) < 8 * sizeof(T) ? T(wrapping(a) << b) : T(0);
}
template <class T> DEVICE T right_shift(T a, T b) {
    return uint64(b) < 8 * sizeof(T) ? T(a >> b) : T(-int(is_negative(a)));
}

// Arithmetic

template <class T> DEVICE T add(T a, T b) { return T(wrapping(a) + wrapping(b)); }
template <class T> DEVICE T subtract(T a, T b) { return T(wrapping(a) - wrapping(b)); }
template <class T> DEVICE T multiply(T a, T b) { return T(wrapping(a) * wrapping(b)); }
template <class T> DEVICE T divide(T a, T b) { return a / b; }
template <class T> DEVICE T square(T x) { return multiply(x, x); }
template <class T> DEVICE T positive(T x) { return x; }
template <class T> DEVICE T negative(T x) { return T(-wrapping(x)); }
template <class T> DEVICE T conjugate(T x) { return x; }
template <class T> DEVICE Complex<T> conjugate(Complex<T> z) { return {z.real, -z.imag}; }
template <class T> DEVICE T copysign(T a, T b) { return ::copysign(a, b); }

template <class T> DEVICE auto absolute(T x) {
    if constexpr (is_complex<T>) return ::hypot(x.real, x.imag);
    else if constexpr (is_float<T>) return ::fabs(x);
    else return is_negative(x) ? negative(x) : x;
}

template <class T> DEVICE T fabs(T x) { return absolute(x); }

template <class T> DEVICE T sign(T x) {
    if constexpr (is_complex<T>) return cast<T>(on_complex::sign(cast<complex128>(x)));
    else return isnan(x) ? x : T(int(x > 0) - int(is_negative(x)));
}

template <class T> DEVICE T reciprocal(T x) {
    if constexpr (is_exact<T>) return absolute(x) == 1 ? x : T(0);
    else return cast<T>(1) / x;
}

template <class T> DEVICE T fmod(T a, T b) {
    if constexpr (is_float<T>) return ::fmod(a, b);
    else return b == 0 || (is_negative(b) && b == T(-1)) ? T(0) : T(a % b);
}

// The remainder takes the divisor's sign, and the quotient goes with it.
template <class T> DEVICE T remainder(T a, T b) {
    if constexpr (is_exact<T>) {
        if (b == 0 || (is_negative(b) && b == T(-1))) return 0;
        const T rest = a % b;
        return rest && is_negative(rest) != is_negative(b) ? T(rest + b) : rest;
    } else {
        const T rest = ::fmod(a, b);
        return rest == 0 ? ::copysign(T(0), b) : (rest < 0) != (b < 0) ? rest + b : rest;
    }
}

template <class T> DEVICE T floor_divide(T a, T b) {
    if constexpr (is_exact<T>) {
        if (b == 0 || (is_negative(b) && b == T(-1))) return b ? negative(a) : T(0);
        return a / b - (a % b && is_negative(a) != is_negative(b));
    } else {
        if (b == 0) return a / b;
        const T rest = ::fmod(a, b);
        const T nearly = (a - rest) / b - T(rest != 0 && (rest < 0) != (b < 0));
        const T whole = ::floor(nearly);
        return nearly == 0 ? ::copysign(T(0), a / b) : nearly - whole > T(0.5) ? whole + 1 : whole;
    }
}

template <class A, class B = A> struct Results { A first; B second; };

template <class T> DEVICE Results<T> divmod(T a, T b) {
    return {floor_divide(a, b), remainder(a, b)};
}

template <class T> DEVICE auto magnitude(T x) {
    return is_negative(x) ? -wrapping(x) : wrapping(x);
}

template <class T> DEVICE T gcd(T a, T b) {
    auto kept = magnitude(a), rest = magnitude(b);
    while (rest) {
        const auto next = kept % rest;
        kept = rest, rest = next;
    }
    return T(kept);
}

template <class T> DEVICE T lcm(T a, T b) {
    return a == 0 ? T(0) : T(magnitude(a) / magnitude(gcd(a, b)) * magnitude(b));
}

template <class T> DEVICE uint8 bitwise_count(T x) {
    const uint64 bits = magnitude(x);
    return __popc(uint32(bits)) + __popc(uint32(bits >> 32));
}

template <class T> DEVICE T heaviside(T x, T at_zero) {
    return isnan(x) ? x : x == 0 ? at_zero : T(x > 0);
}

template <class T> DEVICE T power(T base, T exponent) {
    if constexpr (is_complex<T>) {
        return cast<T>(on_complex::power(cast<complex128>(base), cast<complex128>(exponent)));
    } else if constexpr (is_float<T>) {
        return ::pow(base, exponent);
    } else {
        T result = 1;
        for (auto left = wrapping(exponent); left; left >>= 1, base = square(base))
            if (left & 1) result = multiply(result, base);
        return result;
    }
}

template <class T> DEVICE T float_power(T base, T exponent) { return power(base, exponent); }

// NumPy's loops take shortcuts for scalar operands, which show in the results.
template <class T> DEVICE T power_by_scalars(T base, T exponent) {
    if (exponent == 2) return base * base;
    if (exponent == -1) return 1 / base;
    return exponent == 1 ? base : exponent == T(0.5) ? ::sqrt(base) : ::pow(base, exponent);
}
template <class T> DEVICE T clip_by_scalars(T x, T low, T high) {
    return minimum(high, maximum(low, x));
}

#define ROUNDING(name)                             \
    template <class T> DEVICE T name(T x) {        \
        if constexpr (is_exact<T>) return x;       \
        else return ::name(x);                     \
    }
ROUNDING(floor) ROUNDING(ceil) ROUNDING(trunc) ROUNDING(rint)
template <class T> DEVICE Complex<T> rint(Complex<T> z) { return {::rint(z.real), ::rint(z.imag)}; }

template <class T> DEVICE T nextafter(T a, T b) { return ::nextafter(a, b); }
// nextafter and spacing are the only ufuncs that take float16 without widening it.
DEVICE float16 nextafter(float16 a, float16 b) {
    const float from = widen(a), to = widen(b);
    if (isnan(from) || isnan(to)) return {0x7e00};
    if (from == to) return a;
    if (from == 0) return {uint16((b.bits & 0x8000) | 1)};
    return {uint16((from < to) == (from > 0) ? a.bits + 1 : a.bits - 1)};
}

template <class T> DEVICE T spacing(T x) {
    const T infinity = reinterpreted<float>(0x7f800000);
    return ::nextafter(x, x < 0 ? -infinity : infinity) - x;
}
// For float16 alone, NumPy gives the gap above `x` and not the one away from zero.
DEVICE float16 spacing(float16 x) {
    return cast<float16>(widen(nextafter(x, float16{0x7c00})) - widen(x) + 0 * widen(x));
}

template <class T> DEVICE Results<T> modf(T x) {
    return {::copysign(isinf(x) ? T(0) : x - ::trunc(x), x), ::trunc(x)};
}

template <class T> DEVICE Results<T, int> frexp(T x) {
    int exponent;
    const T mantissa = ::frexp(x, &exponent);
    return {mantissa, isfinite(x) ? exponent : 0};
}

template <class T, class Integer> DEVICE T ldexp(T x, Integer exponent) {
    return ::ldexp(x, int(clip<Integer>(exponent, -4096, 4096)));  // no float's range is as wide
}

// Transcendental functions

#define TRANSCENDENTAL(name, on_floats)                                                     \
    template <class T> DEVICE T name(T x) {                                                 \
        if constexpr (is_complex<T>) return cast<T>(on_complex::name(cast<complex128>(x))); \
        else return ::on_floats(x);                                                         \
    }
TRANSCENDENTAL(sqrt, sqrt)
TRANSCENDENTAL(exp, exp) TRANSCENDENTAL(exp2, exp2) TRANSCENDENTAL(expm1, expm1)
TRANSCENDENTAL(log, log) TRANSCENDENTAL(log1p, log1p)
TRANSCENDENTAL(log2, log2) TRANSCENDENTAL(log10, log10)
TRANSCENDENTAL(sin, sin) TRANSCENDENTAL(cos, cos) TRANSCENDENTAL(tan, tan)
TRANSCENDENTAL(sinh, sinh) TRANSCENDENTAL(cosh, cosh) TRANSCENDENTAL(tanh, tanh)
TRANSCENDENTAL(arcsin, asin) TRANSCENDENTAL(arccos, acos) TRANSCENDENTAL(arctan, atan)
TRANSCENDENTAL(arcsinh, asinh) TRANSCENDENTAL(arccosh, acosh) TRANSCENDENTAL(arctanh, atanh)

template <class T> DEVICE T cbrt(T x) { return ::cbrt(x); }
template <class T> DEVICE T radians(T x) { return x * (T(3.141592653589793) / 180); }
template <class T> DEVICE T degrees(T x) { return x * (180 / T(3.141592653589793)); }
template <class T> DEVICE T deg2rad(T x) { return radians(x); }
template <class T> DEVICE T rad2deg(T x) { return degrees(x); }
template <class T> DEVICE T arctan2(T y, T x) { return ::atan2(y, x); }
template <class T> DEVICE T hypot(T a, T b) { return ::hypot(a, b); }
template <class T> DEVICE T logaddexp(T a, T b) {
    return maximum(a, b) + ::log1p(a == b ? T(1) : ::exp(-::fabs(a - b)));
}
template <class T> DEVICE T logaddexp2(T a, T b) {
    return maximum(a, b) + (a == b ? T(1) : ::log1p(::exp2(-::fabs(a - b))) * T(1.4426950408889634));
}

}  // namespace np
