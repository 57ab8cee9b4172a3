// The common functions of scipy.special under their own names, on floats.
#pragma once

#include "ufuncs.cuh"

namespace special {

constexpr double PI = 3.141592653589793, ROOT_OF_HALF = 0.7071067811865476;

template <class T> DEVICE bool is_pole(T x) { return x < 0 && x == ::floor(x); }

template <class T> DEVICE T erf(T x) { return ::erf(x); }
template <class T> DEVICE T erfc(T x) { return ::erfc(x); }
template <class T> DEVICE T erfcx(T x) { return ::erfcx(x); }
template <class T> DEVICE T ndtr(T x) { return ::erfc(x * -ROOT_OF_HALF) / 2; }
template <class T> DEVICE T log_ndtr(T x) {
    const double t = x * ROOT_OF_HALF;
    return x < -1 ? ::log(::erfcx(-t) / 2) - t * t : ::log1p(::erfc(t) / -2);
}

template <class T> DEVICE T expit(T x) { return 1 / (1 + ::exp(-x)); }
template <class T> DEVICE T log_expit(T x) { return (x < 0 ? x : 0) - ::log1p(::exp(-::fabs(x))); }
// Near a half the odds are near 1, and their logarithm would lose its digits.
template <class T> DEVICE T logit(T x) {
    return ::fabs(x - T(0.5)) < T(0.25) ? 2 * ::atanh(2 * x - 1) : ::log(x / (1 - x));
}

template <class T> DEVICE T xlogy(T a, T b) { return a == 0 && b == b ? 0 : a * ::log(b); }
template <class T> DEVICE T xlog1py(T a, T b) { return a == 0 && b == b ? 0 : a * ::log1p(b); }
template <class T> DEVICE T entr(T x) { return x < 0 ? ::log(T(0)) : x == 0 ? 0 : -x * ::log(x); }

template <class T> DEVICE T gamma(T x) { return ::tgamma(x); }
template <class T> DEVICE T gammaln(T x) { return np::isfinite(x) ? ::lgamma(x) : x; }

// Reflects to a positive argument, steps that up to 12, and there sums the asymptotic series.
template <class T> DEVICE T psi(T given) {
    double x = given, total = 0;
    if (is_pole(x)) return ::sqrt(x);
    if (x < 0) total = -PI / ::tan(PI * (x - ::rint(x))), x = 1 - x;
    for (; x < 12; x += 1) total -= 1 / x;
    const double z = 1 / (x * x);
    const double tail = 1.0 / 240 - z * (1.0 / 132 - z * (691.0 / 32760 - z / 12));
    const double series = z * (1.0 / 12 - z * (1.0 / 120 - z * (1.0 / 252 - z * tail)));
    return total + (::log(x) - 0.5 / x - series);
}

}  // namespace special
