// The map for sources laid out like the target. A thread computes packs along the innermost axis.
#pragma once

#include "loop.cuh"

template <class T, int WIDTH, class Expression, class... Packs>
DEVICE Pack<T, WIDTH> evaluate(const Expression& expression, int count, const Packs&... packs) {
    Pack<T, WIDTH> result;
    UNROLLED for (int i = 0; i < WIDTH; i++) result.items[i] = expression(i < count, packs.items[i]...);
    return result;
}

// The loop counts packs, and its last operand is their position in a row of `length` items.
// A source may be the target, since a thread loads all that it needs before it stores.
template <int WIDTH, int REPEATS, bool IS_RAGGED, class Expression, class Loop, class T, class... Sources>
DEVICE void map_packs(const Expression& expression, const Loop& loop, Offset length, T* target,
                      Sources... sources) {
    Pack<T, WIDTH> results[REPEATS];
    Offset offsets[REPEATS];
    int counts[REPEATS];
    UNROLLED for (int r = 0; r < REPEATS; r++) {
        const auto here = loop.offsets_within(position_of<REPEATS>(r));
        const Offset left = length - here.of[1 + sizeof...(Sources)];
        const int count = IS_RAGGED && left < WIDTH ? int(left) : WIDTH;
        offsets[r] = here.of[0];
        counts[r] = position_of<REPEATS>(r) < loop.size ? count : 0;
        results[r] = evaluate<T, WIDTH>(
            expression, counts[r],
            sources.template load<WIDTH>(here.of[Sources::NUMBER],
                                         loop.axes[0].strides[Sources::NUMBER] / WIDTH, count)...);
    }
    UNROLLED for (int r = 0; r < REPEATS; r++) {
        if (counts[r] == WIDTH) {
            store_pack(target + offsets[r], results[r]);
        } else if (IS_RAGGED) {
            UNROLLED for (int i = 0; i < WIDTH; i++)
                if (i < counts[r]) target[offsets[r] + i] = results[r].items[i];
        }
    }
}
