// The map for a source that is transposed against its target. A block buffers one tile of that source
// in shared memory, in the source's order, and then computes it in the target's order.
#pragma once

#include "loop.cuh"

template <int... VALUES> struct Numbers {
    static constexpr int COUNT = sizeof...(VALUES);
    static DEVICE constexpr uint32 at(int index) {
        constexpr int values[] = {VALUES...};
        return values[index];
    }
};

// A Tile has a number for each of its axes in Extents, IsReversed (in the buffered source), and
// LoadSteps and StoreSteps, which are the strides of a dense tile in the two orders. Packs are
// LOAD_WIDTH and STORE_WIDTH items. A gap every PERIOD items spreads a warp's reads over the banks.
//
// `tiles` has the target, the sources, and then the coordinate along each axis of the tile. `whole`
// has those axes at their full lengths. The buffered source is operand 1.
template <class Tile, class Expression, class Tiles, class Whole, class T, class Buffered, class... Sources>
DEVICE void map_tile(const Expression& expression, const Tiles& tiles, const Whole& whole, T* target,
                     const Buffered* buffered, Sources... sources) {
    using Extents = typename Tile::Extents;
    constexpr int AXES = Extents::COUNT, OPERANDS = 2 + sizeof...(Sources);
    constexpr int LOAD_WIDTH = Tile::LOAD_WIDTH, STORE_WIDTH = Tile::STORE_WIDTH;
    constexpr int GAP = sizeof(Buffered) < 4 ? 4 / sizeof(Buffered) : 1;
    constexpr int PIECE = LOAD_WIDTH < GAP ? LOAD_WIDTH : GAP;
    constexpr int LOADS = (Tile::VOLUME / LOAD_WIDTH + THREADS - 1) / THREADS;
    constexpr int STORES = (Tile::VOLUME / STORE_WIDTH + THREADS - 1) / THREADS;
    __shared__ Word<16> memory[(Tile::VOLUME + Tile::VOLUME / Tile::PERIOD * GAP) * sizeof(Buffered) / 16 + 1];
    const auto shared = [&](uint32 item) {
        return reinterpret_cast<Buffered*>(memory) + (item + item / Tile::PERIOD * GAP);
    };

    const auto corner = tiles.offsets_at(blockIdx.x);
    uint32 filled[AXES];
    Offset lowest = corner.of[1], steps[AXES];
    UNROLLED for (int k = 0; k < AXES; k++) {
        const Offset left = whole.axes[k].length - corner.of[OPERANDS + k];
        const Offset stride = whole.axes[k].strides[1];
        filled[k] = left < Offset(Extents::at(k)) ? left : Extents::at(k);
        steps[k] = Tile::IsReversed::at(k) ? -stride : stride;
        if (Tile::IsReversed::at(k)) lowest += Offset(filled[k] - 1) * stride;
    }

    Pack<Buffered, LOAD_WIDTH> packs[LOADS];
    UNROLLED for (int r = 0; r < LOADS; r++) {
        const uint32 item = (r * THREADS + threadIdx.x) * LOAD_WIDTH;
        bool is_inside = item < Tile::VOLUME;
        Offset offset = 0;
        UNROLLED for (int k = 0; k < AXES; k++) {
            const uint32 coordinate = item / Tile::LoadSteps::at(k) % Extents::at(k);
            is_inside &= coordinate < filled[k];
            offset += Offset(coordinate) * steps[k];
        }
        packs[r] = load_pack<Buffered, LOAD_WIDTH>(buffered + lowest + (is_inside ? offset : 0));
    }
    UNROLLED for (int r = 0; r < LOADS; r++) {
        const uint32 item = (r * THREADS + threadIdx.x) * LOAD_WIDTH;
        const auto pieces = reinterpreted<Pack<Pack<Buffered, PIECE>, LOAD_WIDTH / PIECE>>(packs[r]);
        UNROLLED for (int i = 0; i < LOAD_WIDTH / PIECE; i++)
            if (item < Tile::VOLUME) store_pack(shared(item) + i * PIECE, pieces.items[i]);
    }
    __syncthreads();

    UNROLLED for (int r = 0; r < STORES; r++) {
        const uint32 first = (r * THREADS + threadIdx.x) * STORE_WIDTH;
        bool is_inside = first < Tile::VOLUME;
        UNROLLED for (int k = 0; k < AXES; k++)
            is_inside &= first / Tile::StoreSteps::at(k) % Extents::at(k) < filled[k];
        if (!is_inside) continue;
        Pack<T, STORE_WIDTH> result;
        Offset start = 0;
        UNROLLED for (int i = 0; i < STORE_WIDTH; i++) {
            auto here = corner;
            uint32 item = 0;
            UNROLLED for (int k = 0; k < AXES; k++) {
                // A pack that stays within the innermost axis shares the work of its first item.
                const bool is_straight = Extents::at(0) % STORE_WIDTH == 0;
                const uint32 own = is_straight ? first : first + i, further = is_straight && !k ? i : 0;
                const uint32 coordinate = own / Tile::StoreSteps::at(k) % Extents::at(k) + further;
                const uint32 loaded = Tile::IsReversed::at(k) ? filled[k] - 1 - coordinate : coordinate;
                item += loaded * Tile::LoadSteps::at(k);
                UNROLLED for (int n = 0; n < OPERANDS; n++)
                    here.of[n] += Offset(coordinate) * whole.axes[k].strides[n];
            }
            if (i == 0) start = here.of[0];
            result.items[i] = expression(true, *shared(item), sources.at(here)...);
        }
        store_pack(target + start, result);
    }
}
