// Loop nests and their operands. A *pack* is the items that one instruction loads or stores. The
// kernel's source defines Offset and THREADS.
#pragma once

#include "special.cuh"

// An offset in items for each operand.
template <int OPERANDS> struct Offsets { Offset of[OPERANDS]; };

// The innermost axis comes first. loops.py packs this struct.
template <int AXES, int OPERANDS> struct Loop {
    Offset size;
    struct {
        Offset length, multiplier, shift;  // the multiplier and shift divide by the length
        Offset strides[OPERANDS];
    } axes[AXES];

    DEVICE Offsets<OPERANDS> offsets_at(Offset position) const {
        Offsets<OPERANDS> here = {};
        UNROLLED for (int axis = 0; axis < AXES; axis++) {
            const Offset rest = axis + 1 < AXES ? divided(position, axis) : 0;
            const Offset coordinate = position - rest * axes[axis].length;
            UNROLLED for (int n = 0; n < OPERANDS; n++) here.of[n] += coordinate * axes[axis].strides[n];
            position = rest;
        }
        return here;
    }

    DEVICE Offset divided(Offset position, int axis) const {
        if constexpr (sizeof(Offset) == 4)
            return (__umulhi(position, axes[axis].multiplier) + position) >> axes[axis].shift;
        else return (__umul64hi(position, axes[axis].multiplier) + position) >> axes[axis].shift;
    }

    // A thread past the end repeats the last position, so that its loads need no branch.
    DEVICE Offsets<OPERANDS> offsets_within(Offset position) const {
        return offsets_at(position < size ? position : size - 1);
    }
};

// Each thread takes several positions, a block apart, to have more loads in flight.
template <int REPEATS> DEVICE Offset position_of(int repeat) {
    return (Offset(blockIdx.x) * REPEATS + repeat) * THREADS + threadIdx.x;
}

template <class T, int WIDTH> struct Pack { T items[WIDTH]; };

// An aligned block of bytes that one instruction moves.
template <int BYTES> struct alignas(BYTES) Word { uint32 parts[BYTES / 4]; };
template <> struct Word<2> { uint16 part; };
template <> struct Word<1> { uint8 part; };

template <class T, int WIDTH> DEVICE Pack<T, WIDTH> load_pack(const T* from) {
    if constexpr (WIDTH == 1) {
        return {*from};
    } else {
        const auto word = *reinterpret_cast<const Word<sizeof(T) * WIDTH>*>(from);
        return reinterpreted<Pack<T, WIDTH>>(word);
    }
}

template <class T, int WIDTH> DEVICE void store_pack(T* to, const Pack<T, WIDTH>& pack) {
    using Whole = Word<sizeof(T) * WIDTH>;
    if constexpr (WIDTH == 1) *to = pack.items[0];
    else *reinterpret_cast<Whole*>(to) = reinterpreted<Whole>(pack);
}

// The loop's operand number N. If it IS_PACKED, its packs are dense and aligned.
template <class T, int N, bool IS_PACKED = true> struct Source {
    static constexpr int NUMBER = N;
    const T* data;

    template <class Offsets> DEVICE T at(const Offsets& here) const { return data[here.of[N]]; }

    // The first `count` items of the pack that starts at the offset.
    template <int WIDTH> DEVICE Pack<T, WIDTH> load(Offset offset, Offset step, int count) const {
        if constexpr (IS_PACKED)
            if (count == WIDTH) return load_pack<T, WIDTH>(data + offset);
        Pack<T, WIDTH> pack = {};
        UNROLLED for (int i = 0; i < WIDTH; i++)
            if (i < count) pack.items[i] = data[offset + i * step];
        return pack;
    }
};

// A source that does not move along the innermost axis.
template <class T, int N> struct Repeated : Source<T, N, false> {
    template <int WIDTH> DEVICE Pack<T, WIDTH> load(Offset offset, Offset, int) const {
        const T item = this->data[offset];
        Pack<T, WIDTH> pack;
        UNROLLED for (int i = 0; i < WIDTH; i++) pack.items[i] = item;
        return pack;
    }
};
