// One level of a reduction's tree, whose shape depends on the lengths alone.
#pragma once

#include "loop.cuh"

template <class T> struct Ranked {
    T value;
    int64 position;
};

template <class T> DEVICE Ranked<T> ranked(T value, int64 position) { return {value, position}; }
template <class T> DEVICE Ranked<T> ranked(Ranked<T> partial, int64) { return partial; }

// A NaN beats any number, and of two that tie the earlier wins.
template <bool IS_MAXIMUM, class T> DEVICE Ranked<T> winner(Ranked<T> a, Ranked<T> b) {
    const auto beats = [](auto x, auto y) {
        return !np::isnan(y) && (np::isnan(x) || (IS_MAXIMUM ? y < x : x < y));
    };
    if (beats(widen(a.value), widen(b.value))) return a;
    return beats(widen(b.value), widen(a.value)) || b.position < a.position ? b : a;
}

template <class T> DEVICE void store_result(T* to, T value) { *to = value; }
template <class T> DEVICE void store_result(int64* to, Ranked<T> best) { *to = best.position; }

// A block takes one part of the reduced positions, for THREADS / ROWS of the kept ones. Each of its
// ROWS combines up to SERIAL values in turn, and then the rows are combined in pairs.
// Fold has `start(value, position)` and `combine(a, b)`.
template <class Fold, int ROWS, int SERIAL, bool KEPT_IS_DENSER, class Expression, class Kept,
          class Reduced, class T, class... Sources>
DEVICE void reduce(const Expression& expression, const Kept& kept, const Reduced& reduced,
                   Offset part_stride, T* target, Sources... sources) {
    constexpr int LANES = THREADS / ROWS, ROW_APART = KEPT_IS_DENSER ? LANES : 1;
    const int row = threadIdx.x / ROW_APART % ROWS;
    const int lane = KEPT_IS_DENSER ? threadIdx.x % LANES : threadIdx.x / ROWS;
    const uint32 groups = (kept.size - 1) / LANES + 1, part = blockIdx.x / groups;
    const Offset own = Offset(blockIdx.x % groups) * LANES + lane, first = Offset(part) * ROWS * SERIAL;
    const Offset end = reduced.size - first < ROWS * SERIAL ? reduced.size : first + ROWS * SERIAL;
    const auto corner = kept.offsets_within(own);
    const auto value_at = [&](Offset position) {
        const auto here = reduced.offsets_at(position);
        return Fold::start(
            expression(true, sources.data[corner.of[Sources::NUMBER] + here.of[Sources::NUMBER]]...),
            position);
    };

    auto total = value_at(first + row < end ? first + row : first);
    _Pragma("unroll 8")
    for (Offset position = first + row + ROWS; position < end; position += ROWS)
        total = Fold::combine(total, value_at(position));

    __shared__ decltype(total) totals[THREADS];
    UNROLLED for (int half = ROWS / 2; half; half /= 2) {
        if (half <= row && row < 2 * half) totals[threadIdx.x] = total;
        __syncthreads();
        if (row < half && first + row + half < end)
            total = Fold::combine(total, totals[threadIdx.x + half * ROW_APART]);
    }
    if (row == 0 && own < kept.size) store_result(target + corner.of[0] + Offset(part) * part_stride, total);
}
