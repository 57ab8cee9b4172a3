// A C++ type for each dtype, under NumPy's name, and the casts between them.
// No standard header is included, so that NVRTC alone compiles a kernel, and quickly.
#pragma once

#define DEVICE __device__ __forceinline__
#define UNROLLED _Pragma("unroll")

using int8 = signed char;
using int16 = short;
using int32 = int;
using int64 = long long;
using uint8 = unsigned char;
using uint16 = unsigned short;
using uint32 = unsigned int;
using uint64 = unsigned long long;
using float32 = float;
using float64 = double;
struct bool8 { uint8 bits; };  // any value but 0 is true
struct float16 { uint16 bits; };
struct bfloat16 { uint16 bits; };
template <class T> struct Complex { T real, imag; };
using complex64 = Complex<float>;
using complex128 = Complex<double>;

template <class A, class B> constexpr bool is_same = false;
template <class T> constexpr bool is_same<T, T> = true;
template <class T> constexpr bool is_float = is_same<T, float> || is_same<T, double>;
template <class T> constexpr bool is_complex = is_same<T, complex64> || is_same<T, complex128>;
template <class T> constexpr bool is_exact = !is_float<T> && !is_complex<T>;

template <class To, class From> DEVICE To reinterpreted(const From& from) {
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

template <class T> DEVICE T from_words(uint64 low, uint64 high) {
    return reinterpreted<T>(Complex<uint64>{low, high});
}

#ifdef __CUDA_ARCH__
DEVICE float half_to_float(uint16 bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}
DEVICE uint16 to_half(float value) {
    uint16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}
DEVICE uint16 to_half(double value) {
    uint16 bits;
    asm("cvt.rn.f16.f64 %0, %1;" : "=h"(bits) : "d"(value));
    return bits;
}
#endif

DEVICE bool sign_bit(float x) { return reinterpreted<int32>(x) < 0; }
DEVICE bool sign_bit(double x) { return reinterpreted<int64>(x) < 0; }

// The type that arithmetic is done in. The instructions for halves drop the sign of a NaN.
template <class T> DEVICE T widen(T x) { return x; }
DEVICE bool widen(bool8 x) { return x.bits != 0; }
DEVICE float widen(bfloat16 x) { return reinterpreted<float>(uint32(x.bits) << 16); }
DEVICE float widen(float16 x) {
    const uint32 magnitude = reinterpreted<uint32>(half_to_float(x.bits & 0x7fff));
    return reinterpreted<float>(magnitude | uint32(x.bits & 0x8000) << 16);
}

template <class T> DEVICE bool truth(T x) { return x != 0; }
template <class T> DEVICE bool truth(Complex<T> z) { return z.real != 0 || z.imag != 0; }

DEVICE bfloat16 to_bfloat(float x) {
    const uint32 bits = reinterpreted<uint32>(x);
    const uint32 rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    return {uint16(x != x ? (bits >> 16 & 0x8000) | 0x7fc0 : rounded)};
}

// Floats reach a narrow or unsigned integer through a wide one, so that they wrap as on the CPU.
template <class To, class From> DEVICE To cast(From given) {
    const auto x = widen(given);
    using Wide = decltype(widen(given));
    if constexpr (is_same<To, From>) {
        return given;
    } else if constexpr (is_same<To, bool8>) {
        return {truth(x)};
    } else if constexpr (is_complex<To>) {
        using Part = decltype(To::real);
        if constexpr (is_complex<Wide>) return {Part(x.real), Part(x.imag)};
        else return {Part(x), 0};
    } else if constexpr (is_complex<Wide>) {
        return cast<To>(x.real);
    } else if constexpr (is_same<To, float16>) {
        if constexpr (is_float<Wide>) return {uint16((to_half(x) & 0x7fff) | sign_bit(x) << 15)};
        else return {to_half(float(x))};
    } else if constexpr (is_same<To, bfloat16>) {
        return to_bfloat(float(x));
    } else if constexpr (!is_float<Wide> || is_float<To>) {
        return To(x);
    } else if constexpr (is_same<To, uint64>) {
        return x < 0 ? To(int64(x)) : To(x);
    } else if constexpr (sizeof(To) < 4 || is_same<To, int32>) {
        return To(int32(x));
    } else {
        return To(int64(x));
    }
}
