// Gather and scatter. An index that is out of range sets the status, and no memory is touched for it.
// In every loop operand 0 is the target, 1 is the other side, and the indices follow.
#pragma once

#include "map.cuh"

template <class T, int N> struct Index {
    const T* data;
    int64 length, stride;

    template <class Place> DEVICE bool add_to(Offset& offset, const Place& place) const {
        const T given = data[place.of[N]];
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
        const auto place = loop.locate_within(position_of<REPEATS>(r));
        to[r] = place.of[0], from[r] = place.of[1];
        is_valid &= (true & ... & indices.add_to(from[r], place));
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
DEVICE void locate_points(int* status, const Loop& points, Offset* keys, Indices... indices) {
    const Offset point = position_of<1>(0);
    if (point >= points.size) return;
    const auto place = points.locate(point);
    Offset offset = place.of[0];
    if (!(true & ... & indices.add_to(offset, place))) *status = 1;
    if (keys) keys[point] = offset;
}

// `order` lists the points by key, and in their own order among equals. The first point of each key
// applies the updates of them all; if it only stores, the last point does its own alone.
// The loop runs over the packs of a row and then along the list, whose position is its operand 2.
template <int WIDTH, bool ONLY_STORES, class Update, class Loop, class Points, class T, class Value>
DEVICE void scatter_in_order(const Update& update, const Loop& loop, const Points& points, T* target,
                             Value values, const Offset* keys, const int64* order) {
    if (position_of<1>(0) >= loop.size) return;
    const auto place = loop.locate(position_of<1>(0));
    const Offset first = place.of[2], key = keys[order[first]];
    const auto shares_key = [&](Offset other) {
        return 0 <= other && other < points.size && keys[order[other]] == key;
    };
    if (shares_key(ONLY_STORES ? first + 1 : first - 1)) return;
    // Knowing the end beforehand lets the loads of a long run overlap.
    Offset last = first, jump = 1;
    for (; !ONLY_STORES && shares_key(last + jump); jump *= 2) last += jump;
    while (jump /= 2) last += shares_key(last + jump) ? jump : 0;

    const Offset step = loop.axes[0].strides[1] / WIDTH;
    auto row = load_pack<T, WIDTH>(target + key + place.of[0]);
    _Pragma("unroll 8")
    for (Offset point = first; point <= last; point++) {
        const Offset offset = points.locate(order[point]).of[1] + place.of[1];
        row = evaluate<T, WIDTH>(update, WIDTH, row, values.template load<WIDTH>(offset, step, WIDTH));
    }
    store_pack(target + key + place.of[0], row);
}

// For checked points that never meet, or integer additions, whose order does not matter.
template <bool ADDS_ATOMICALLY, class Update, class Loop, class T, class Value, class... Indices>
DEVICE void scatter_at_once(const Update& update, const Loop& loop, T* target, const Value* values,
                            Indices... indices) {
    if (position_of<1>(0) >= loop.size) return;
    const auto place = loop.locate(position_of<1>(0));
    Offset offset = place.of[0];
    if (!(true & ... & indices.add_to(offset, place))) return;
    if constexpr (ADDS_ATOMICALLY) {
        const auto amount = np::wrapping(update(true, T(0), values[place.of[1]]));
        atomicAdd(reinterpret_cast<decltype(+amount)*>(target + offset), amount);
    } else {
        target[offset] = update(true, target[offset], values[place.of[1]]);
    }
}
