// Complex arithmetic. The transcendental functions work in double precision, and the inverse ones
// use Kahan's formulas, which get the branch cuts right from the signs of zeros.
#pragma once

#include "dtypes.cuh"

template <class T> DEVICE Complex<T> operator-(Complex<T> z) { return {-z.real, -z.imag}; }
template <class T> DEVICE Complex<T> operator+(Complex<T> a, Complex<T> b) {
    return {a.real + b.real, a.imag + b.imag};
}
template <class T> DEVICE Complex<T> operator-(Complex<T> a, Complex<T> b) {
    return {a.real - b.real, a.imag - b.imag};
}
template <class T> DEVICE Complex<T> operator*(Complex<T> a, Complex<T> b) {
    return {a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real};
}

// Scaling by the divisor's larger part keeps its square from overflowing.
template <class T> DEVICE Complex<T> operator/(Complex<T> a, Complex<T> b) {
    if (!truth(b)) return {a.real / fabs(b.real), a.imag / fabs(b.imag)};
    if (fabs(b.real) < fabs(b.imag)) a = {a.imag, -a.real}, b = {b.imag, -b.real};
    const T ratio = b.imag / b.real, scale = 1 / (b.real + b.imag * ratio);
    return {(a.real + a.imag * ratio) * scale, (a.imag - a.real * ratio) * scale};
}

// The order is that of (real, imag), and a NaN in either part is unordered.
template <class T> DEVICE bool operator==(Complex<T> a, Complex<T> b) {
    return a.real == b.real && a.imag == b.imag;
}
template <class T> DEVICE bool operator!=(Complex<T> a, Complex<T> b) { return !(a == b); }
template <class T> DEVICE bool operator<(Complex<T> a, Complex<T> b) {
    if (a.real == b.real) return a.imag < b.imag;
    return a.real < b.real && a.imag == a.imag && b.imag == b.imag;
}

namespace on_complex {

using Z = complex128;

DEVICE Z swapped(Z z) { return {z.imag, z.real}; }
DEVICE Z scaled(Z z, double factor) { return {z.real * factor, z.imag * factor}; }

DEVICE Z sqrt(Z z) {
    if (!truth(z)) return {0, z.imag};
    if (::fabs(z.imag) > 1.7976931348623157e308) return {::fabs(z.imag), z.imag};
    const double larger = ::sqrt(::fabs(z.real) / 2 + ::hypot(z.real / 2, z.imag / 2));
    const double smaller = ::fabs(z.imag) / (2 * larger);
    if (z.real >= 0) return {larger, ::copysign(smaller, z.imag)};
    return {smaller, ::copysign(larger, z.imag)};
}

DEVICE Z exp(Z z) {
    const double size = ::exp(z.real);
    return {size * ::cos(z.imag), z.imag == 0 ? z.imag : size * ::sin(z.imag)};
}
DEVICE Z exp2(Z z) { return exp(scaled(z, 0.6931471805599453)); }
DEVICE Z expm1(Z z) {
    const double half = ::sin(z.imag / 2);
    return {::expm1(z.real) * ::cos(z.imag) - 2 * half * half, exp(z).imag};
}

DEVICE Z log(Z z) { return {::log(::hypot(z.real, z.imag)), ::atan2(z.imag, z.real)}; }
DEVICE Z log1p(Z z) { return log({z.real + 1, z.imag}); }
DEVICE Z log2(Z z) { return scaled(log(z), 1.4426950408889634); }
DEVICE Z log10(Z z) { return scaled(log(z), 0.4342944819032518); }

DEVICE Z sinh(Z z) {
    const double imag = z.imag == 0 ? z.imag : ::cosh(z.real) * ::sin(z.imag);
    return {::sinh(z.real) * ::cos(z.imag), imag};
}
DEVICE Z cosh(Z z) {
    const double imag = z.imag == 0 ? z.imag : ::sinh(z.real) * ::sin(z.imag);
    return {::cosh(z.real) * ::cos(z.imag), imag};
}
DEVICE Z tanh(Z z) {
    if (::fabs(z.real) > 22)
        return {::copysign(1.0, z.real), 2 * ::sin(2 * z.imag) * ::exp(-2 * ::fabs(z.real))};
    const double tangent = ::tan(z.imag), sine = ::sinh(z.real), growth = 1 + tangent * tangent;
    return scaled({growth * ::cosh(z.real) * sine, tangent}, 1 / (1 + growth * sine * sine));
}
DEVICE Z sin(Z z) { return swapped(sinh(swapped(z))); }
DEVICE Z cos(Z z) { return cosh({-z.imag, z.real}); }
DEVICE Z tan(Z z) { return swapped(tanh(swapped(z))); }

DEVICE Z arcsin(Z z) {
    const Z a = sqrt({1 - z.real, -z.imag}), b = sqrt({1 + z.real, z.imag});
    return {::atan2(z.real, (a * b).real), ::asinh(a.real * b.imag - a.imag * b.real)};
}
DEVICE Z arccos(Z z) {
    const Z a = sqrt({1 - z.real, -z.imag}), b = sqrt({1 + z.real, z.imag});
    return {2 * ::atan2(a.real, b.real), ::asinh(b.real * a.imag - b.imag * a.real)};
}
DEVICE Z arccosh(Z z) {
    const Z a = sqrt({z.real - 1, z.imag}), b = sqrt({z.real + 1, z.imag});
    return {::asinh(a.real * b.real + a.imag * b.imag), 2 * ::atan2(a.imag, b.real)};
}
DEVICE Z arctanh(Z z) {
    const double x = ::fabs(z.real), square = z.imag * z.imag;
    const double real = ::log1p(4 * x / ((1 - x) * (1 - x) + square)) / 4;
    return {::copysign(real, z.real), ::atan2(2 * z.imag, (1 - x) * (1 + x) - square) / 2};
}
DEVICE Z arcsinh(Z z) { return swapped(arcsin(swapped(z))); }
DEVICE Z arctan(Z z) { return swapped(arctanh(swapped(z))); }

// A small whole exponent is multiplied out, which keeps exact results exact.
DEVICE Z power(Z base, Z exponent) {
    const Z one = {1, 0};
    if (!truth(exponent)) return one;
    if (!truth(base)) return exponent.real > 0 ? Z{0, 0} : base / base;
    const double times = ::fabs(exponent.real);
    if (exponent.imag != 0 || !(times < 100) || times != ::floor(times))
        return exp(exponent * log(base));
    Z result = one;
    for (int left = int(times); left; left >>= 1, base = base * base)
        if (left & 1) result = result * base;
    return exponent.real < 0 ? one / result : result;
}

DEVICE Z sign(Z z) {
    const double size = ::hypot(z.real, z.imag);
    return size == 0 ? Z{0, 0} : Z{z.real / size, z.imag / size};
}

}  // namespace on_complex
