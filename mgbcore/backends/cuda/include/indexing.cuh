// Gather and scatter. An index that is out of range sets the status, and no memory is touched for it.
// In every loop operand 0 is the target, 1 is the other side, and the indices follow.
#pragma once

#include "map.cuh"

template <class T, int N> struct Index {
    const T* data;
    int64 length, stride;

    template <class Offsets> DEVICE bool add_to(Offset& offset, const Offsets& here) const {
        const T given = data[here.of[N]];
        const uint64 index = uint64(given) + (np::is_negative(given) ? length : 0);
        const bool is_inside = index < uint64(length);
        offset += is_inside ? Offset(index) * Offset(stride) : 0;
        return is_inside;
    }
};

template <int WIDTH, int REPEATS, class Loop, class T, class... Indices>
DEVICE void gather(int* status, const Loop& loop, T* target, const T* table, Indices... indices) {
    Offset from[REPEATS], to[REPEATS];
    bool is_valid = true;
    UNROLLED for (int r = 0; r < REPEATS; r++) {
        const auto here = loop.offsets_within(position_of<REPEATS>(r));
        to[r] = here.of[0], from[r] = here.of[1];
        is_valid &= (true & ... & indices.add_to(from[r], here));
    }
    if (!is_valid) {
        if (status) *status = 1;
        return;
    }
    Pack<T, WIDTH> packs[REPEATS];
    UNROLLED for (int r = 0; r < REPEATS; r++) packs[r] = load_pack<T, WIDTH>(table + from[r]);
    UNROLLED for (int r = 0; r < REPEATS; r++)
        if (position_of<REPEATS>(r) < loop.size) store_pack(target + to[r], packs[r]);
}

// Checks each point. If there are `keys`, they get the offsets of the points' rows in the target.
template <class Loop, class... Indices>
DEVICE void check_points(int* status, const Loop& points, Offset* keys, Indices... indices) {
    const Offset point = position_of<1>(0);
    if (point >= points.size) return;
    const auto here = points.offsets_at(point);
    Offset offset = here.of[0];
    if (!(true & ... & indices.add_to(offset, here))) *status = 1;
    if (keys) keys[point] = offset;
}

// `order` lists the points stably sorted by key. The first point of each key applies the updates of
// all of them; with ONLY_STORES, the last point stores its own value instead. The loop runs over the
// packs of a row and then along `order`; operand 2 is the position in `order`.
template <int WIDTH, bool ONLY_STORES, class Update, class Loop, class Points, class T, class Value>
DEVICE void scatter_in_order(const Update& update, const Loop& loop, const Points& points, T* target,
                             Value values, const Offset* keys, const int64* order) {
    if (position_of<1>(0) >= loop.size) return;
    const auto here = loop.offsets_at(position_of<1>(0));
    const Offset first = here.of[2], key = keys[order[first]];
    const auto shares_key = [&](Offset other) {
        return 0 <= other && other < points.size && keys[order[other]] == key;
    };
    if (shares_key(ONLY_STORES ? first + 1 : first - 1)) return;
    // Knowing the end beforehand lets the loads of a long run overlap.
    Offset last = first, jump = 1;
    for (; !ONLY_STORES && shares_key(last + jump); jump *= 2) last += jump;
    while (jump /= 2) last += shares_key(last + jump) ? jump : 0;

    const Offset step = loop.axes[0].strides[1] / WIDTH;
    auto row = load_pack<T, WIDTH>(target + key + here.of[0]);
    _Pragma("unroll 8")
    for (Offset point = first; point <= last; point++) {
        const Offset offset = points.offsets_at(order[point]).of[1] + here.of[1];
        row = evaluate<T, WIDTH>(update, WIDTH, row, values.template load<WIDTH>(offset, step, WIDTH));
    }
    store_pack(target + key + here.of[0], row);
}

// Scatters in no order: for checked points that never collide, or for atomic integer additions.
template <bool ADDS_ATOMICALLY, class Update, class Loop, class T, class Value, class... Indices>
DEVICE void scatter_at_once(const Update& update, const Loop& loop, T* target, const Value* values,
                            Indices... indices) {
    if (position_of<1>(0) >= loop.size) return;
    const auto here = loop.offsets_at(position_of<1>(0));
    Offset offset = here.of[0];
    if (!(true & ... & indices.add_to(offset, here))) return;
    if constexpr (ADDS_ATOMICALLY) {
        const auto amount = np::wrapping(update(true, T(0), values[here.of[1]]));
        atomicAdd(reinterpret_cast<decltype(+amount)*>(target + offset), amount);
    } else {
        target[offset] = update(true, target[offset], values[here.of[1]]);
    }
}
