// The kernels for images. A thread makes one element, adding in the order that the CPU does where
// that has one. In every loop operand 0 is the target, and the last ones are coordinates.
#pragma once

#include "loop.cuh"

// An axis that a thread indexes itself, outside the loop nest.
struct Side {
    int64 length, stride;

    DEVICE bool has(int64 position) const { return 0 <= position && position < length; }
    DEVICE int64 clipped(int64 position) const {
        return position < 0 ? 0 : position < length ? position : length - 1;
    }
};

// Converts to the pixel type. Integers round halves away from zero, and saturate.
template <class T, class Number> DEVICE T as_pixel(Number value) {
    if constexpr (is_float<T>) {
        return value;
    } else {
        const float levels = 1 << 8 * sizeof(T), half = 0.49999997f;
        const float low = T(-1) < 0 ? -levels / 2 : 0, high = low + levels - 1;
        value = value > low ? value : low;
        value = value < high ? value : high;
        return T(int32(value + (value < 0 ? -half : half)));
    }
}

// NaN or infinity times a weight of zero is zero too. Its sign is that of the CPU's product.
template <class Number> DEVICE Number weighted(Number value, Number weight) {
    return (weight == 0 ? copysign(Number(0), value) : value) * weight;
}

// A row of the table has the first input, their count, the divisor and then the weights.
struct Taps {
    const float64* table;
    int64 width, stride;

    DEVICE const float64* of(Offset position) const { return table + position * width; }
};

template <class Number, bool TAKES_MAX, class Loop, class T>
DEVICE void resample(const Loop& loop, T* target, const T* image, Taps rows, Taps columns) {
    if (position_of<1>(0) >= loop.size) return;
    const auto here = loop.offsets_at(position_of<1>(0));
    const float64 *down = rows.of(here.of[2]), *across = columns.of(here.of[3]);
    const auto combined = [](Number total, Number value, float64 weight, bool is_first) {
        if constexpr (TAKES_MAX) return is_first || value > total || value != value ? value : total;
        else return total + weighted(value, Number(weight));
    };
    Number total = 0;
    for (int64 x = 0; x < int64(across[1]); x++) {
        const int64 column = here.of[1] + (int64(across[0]) + x) * columns.stride;
        Number part = 0;
        for (int64 y = 0; y < int64(down[1]); y++)
            part = combined(part, image[column + (int64(down[0]) + y) * rows.stride], down[3 + y], !y);
        total = combined(total, part, across[3 + x], !x);
    }
    if constexpr (!TAKES_MAX) total /= Number(down[2]) * Number(across[2]);
    target[here.of[0]] = as_pixel<T>(total);
}

// The `outer` taps are those of the second pass. The tables hold whole weights.
template <int FRACTION_BITS, class Loop>
DEVICE void resample_bytes(const Loop& loop, uint8* target, const uint8* image, Taps outer, Taps inner) {
    if (position_of<1>(0) >= loop.size) return;
    const auto here = loop.offsets_at(position_of<1>(0));
    const float64 *second = outer.of(here.of[2]), *first = inner.of(here.of[3]);
    const auto rounded = [](int32 total) {
        const int32 whole = (total + (1 << (FRACTION_BITS - 1))) >> FRACTION_BITS;
        return whole < 0 ? 0 : whole < 255 ? whole : 255;
    };
    int32 total = 0;
    for (int64 j = 0; j < int64(second[1]); j++) {
        const uint8* line = image + here.of[1] + (int64(second[0]) + j) * outer.stride;
        int32 part = 0;
        for (int64 k = 0; k < int64(first[1]); k++)
            part += line[(int64(first[0]) + k) * inner.stride] * int32(first[3 + k]);
        total += rounded(part) * int32(second[3 + j]);
    }
    target[here.of[0]] = rounded(total);
}

enum Border { REPLICATE, REFLECT, REFLECT_101, WRAP, CONSTANT };

// Where a coordinate's taps lie, with -1 for the constant.
template <Border BORDER, int SIDE, class Number> struct Neighbours {
    int64 taps[SIDE];
    Number fraction;

    DEVICE Neighbours(Number given, Side side) {
        constexpr Number NEAR = 1 << 30;
        const int64 doubled = 2 * side.length - (BORDER == REFLECT_101 ? 2 : 0);
        const int64 period = BORDER == WRAP ? side.length : doubled ? doubled : 1;
        if (given - given != 0) {
            given = -NEAR;
        } else if (given <= -NEAR || NEAR <= given) {
            if constexpr (BORDER == CONSTANT || BORDER == REPLICATE) given = given < 0 ? -NEAR : NEAR;
            else given = fmod(float64(given), float64(period));
        }
        const int64 first = int64(floor(given));
        fraction = given - Number(first);
        UNROLLED for (int next = 0; next < SIDE; next++) {
            const int64 tap = first + next - (SIDE == 4), rest = (tap % period + period) % period;
            taps[next] = BORDER == CONSTANT    ? (side.has(tap) ? tap : -1)
                         : BORDER == REPLICATE ? side.clipped(tap)
                         : rest < side.length  ? rest
                                               : period - rest - (BORDER == REFLECT);
        }
    }

    DEVICE bool is_off() const {
        int64 all = -1;
        UNROLLED for (int next = 0; next < SIDE; next++) all &= taps[next];
        return all < 0;
    }

    // The cubic's sum of `value(tap)` over the taps, with a = -0.75.
    template <class Value> DEVICE Number cubic(Value value) const {
        const Number a = -0.75, t = fraction, s = 1 - t;
        const Number weights[] = {a * t * s * s, ((a + 2) * t - (a + 3)) * t * t + 1,
                                  ((a + 2) * s - (a + 3)) * s * s + 1, a * s * t * t};
        const auto term = [&](int n) { return (weights[n] == 0 ? Number(0) : value(n)) * weights[n]; };
        return term(0) + term(1) + term(2) + term(3);
    }
};

// The operands after the image are the map or matrix numbers, the index, the colour, the row and the
// column. A Colour is a Number, or else a T, which is only copied.
template <Border BORDER, int SIDE, class Colour, class Loop, class T, class Number, class... Numbers>
DEVICE void sample(const Loop& loop, T* target, const T* image, const int64* index, const Colour* colour,
                   Side batch, Side height, Side width, int64 fill_bits, const Number* first,
                   Numbers... others) {
    constexpr int COUNT = 1 + sizeof...(Numbers);
    if (position_of<1>(0) >= loop.size) return;
    const auto here = loop.offsets_at(position_of<1>(0));
    const Number* const sources[] = {first, others...};
    const auto number = [&](int n) { return sources[n][here.of[2 + n]]; };
    const auto product = [&](int n) {
        const Number row = here.of[4 + COUNT], column = here.of[5 + COUNT];
        return number(n) * column + (number(n + 1) * row + number(n + 2));
    };
    Number x, y;
    if constexpr (COUNT == 2) x = number(0), y = number(1);
    else x = product(0), y = product(3);
    if constexpr (COUNT == 9) x /= product(6), y /= product(6);

    image += here.of[1] + (index ? batch.clipped(index[here.of[2 + COUNT]]) * batch.stride : 0);
    const Neighbours<BORDER, SIDE, Number> columns(SIDE > 1 ? x : rint(x), width);
    const Neighbours<BORDER, SIDE, Number> rows(SIDE > 1 ? y : rint(y), height);
    const bool is_off = columns.is_off() || rows.is_off();
    const auto pixel = [&](int down, int across) {
        return image[rows.taps[down] * height.stride + columns.taps[across] * width.stride];
    };
    T& result = target[here.of[0]];
    if constexpr (!is_same<Colour, Number>) {
        result = !is_off ? pixel(0, 0) : colour ? colour[here.of[3 + COUNT]] : T{};
    } else {
        const Number fill = colour ? colour[here.of[3 + COUNT]] : Number(reinterpreted<float64>(fill_bits));
        const auto tap = [&](int down, int across) {
            return (rows.taps[down] | columns.taps[across]) < 0 ? fill : Number(pixel(down, across));
        };
        if (is_off) {
            result = as_pixel<T>(fill);
        } else if constexpr (SIDE == 1) {
            result = pixel(0, 0);
        } else if constexpr (SIDE == 2) {
            const auto blend = [&](int down) {
                return weighted(tap(down, 0), 1 - columns.fraction) + weighted(tap(down, 1), columns.fraction);
            };
            result = as_pixel<T>(weighted(blend(0), 1 - rows.fraction) + weighted(blend(1), rows.fraction));
        } else {
            result = as_pixel<T>(columns.cubic([&](int across) {
                return rows.cubic([&](int down) { return tap(down, across); });
            }));
        }
    }
}

struct Window {
    Side image, weight;
    int64 stride, origin, dilation;

    DEVICE int64 at(Offset position, int64 tap) const { return origin + position * stride + tap * dilation; }
};

// Each tap's channels are summed separately, which keeps a long sum accurate.
template <class Loop, class T>
DEVICE void convolve(const Loop& loop, T* target, const T* image, const T* weight, Side channels,
                     Side inputs, Window down, Window across) {
    if (position_of<1>(0) >= loop.size) return;
    const auto here = loop.offsets_at(position_of<1>(0));
    T total = 0;
    for (int64 y = 0; y < down.weight.length; y++) {
        T line = 0;
        for (int64 x = 0; x < across.weight.length; x++) {
            const int64 row = down.at(here.of[3], y), column = across.at(here.of[4], x);
            if (!down.image.has(row) || !across.image.has(column)) continue;
            const T* pixel = image + here.of[1] + row * down.image.stride + column * across.image.stride;
            const T* factors = weight + here.of[2] + y * down.weight.stride + x * across.weight.stride;
            T part = 0;
            for (int64 c = 0; c < channels.length; c++)
                part = fma(pixel[c * channels.stride], factors[c * inputs.stride], part);
            line += part;
        }
        total += line;
    }
    target[here.of[0]] = total;
}

// A box to pool. Its five bounds are the loop's operands from FIRST on.
template <int FIRST> struct Box {
    int64 image, top, bottom, left, right;

    template <class Offsets, class... Bounds>
    DEVICE Box(const Offsets& here, Side batch, Side height, Side width, Bounds... given) {
        const int64* const bounds[] = {given...};
        const auto bound = [&](int n, int64 most) {
            return Side{most + 1, 0}.clipped(bounds[n][here.of[FIRST + n]]);
        };
        image = bound(0, batch.length - 1);
        top = bound(1, height.length), bottom = bound(2, height.length);
        left = bound(3, width.length), right = bound(4, width.length);
    }
};

template <class Loop, class Result, class T, class... Bounds>
DEVICE void pool_boxes(const Loop& loop, Result* target, const T* images, Side batch, Side height,
                       Side width, Bounds... bounds) {
    if (position_of<1>(0) >= loop.size) return;
    const auto here = loop.offsets_at(position_of<1>(0));
    const Box<2> box(here, batch, height, width, bounds...);
    float64 total = 0;
    int64 winner = -1;
    T best = 0;
    for (int64 row = box.top; row < box.bottom; row++) {
        for (int64 column = box.left; column < box.right; column++) {
            const T pixel = images[here.of[1] + box.image * batch.stride + row * height.stride + column * width.stride];
            total += pixel;
            if (winner < 0 || (best == best && !(pixel <= best))) best = pixel, winner = row * width.length + column;
        }
    }
    if constexpr (is_float<Result>) target[here.of[0]] = total;
    else target[here.of[0]] = winner;
}

// A pixel goes through all the bins in order, so no two threads add to one element.
template <class Loop, class Bins, class T, class... Bounds>
DEVICE void spread_boxes(const Loop& loop, const Bins& bins, T* target, const T* values, Side batch,
                         Side height, Side width, Bounds... bounds) {
    if (position_of<1>(0) >= loop.size) return;
    const auto here = loop.offsets_at(position_of<1>(0));
    const int64 image = here.of[2], row = here.of[3], column = here.of[4];
    T total = target[here.of[0]];
    for (Offset number = 0; number < bins.size; number++) {
        const auto bin = bins.offsets_at(number);
        const Box<1> box(bin, batch, height, width, bounds...);
        if (box.image == image && box.top <= row && row < box.bottom && box.left <= column && column < box.right)
            total += values[here.of[1] + bin.of[0]];
    }
    target[here.of[0]] = total;
}
