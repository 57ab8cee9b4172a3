// Lists the true entries of a mask in row-major order. Blocks count theirs, the counts are summed,
// and then each block knows where its entries go. Operand 0 is what is listed, and 1 is the mask.
#pragma once

#include "loop.cuh"

// Reads the thread's ENTRIES entries of the mask, as one bit each.
template <int ENTRIES, class Loop> DEVICE uint32 own_entries(const Loop& loop, const bool8* mask) {
    const Offset first = position_of<1>(0) * ENTRIES;
    uint32 bits = 0;
    UNROLLED for (int i = 0; i < ENTRIES; i++)
        bits |= uint32(widen(mask[loop.offsets_within(first + i).of[1]]) && first + i < loop.size) << i;
    return bits;
}

// The sum of the values of this thread and those before it in the block.
DEVICE int running_sum(int value) {
    __shared__ int sums[2][THREADS];
    int turn = 0;
    UNROLLED for (int back = 1; back < THREADS; back *= 2, turn ^= 1) {
        sums[turn][threadIdx.x] = value;
        __syncthreads();
        if (threadIdx.x >= back) value += sums[turn][threadIdx.x - back];
    }
    return value;
}

template <int ENTRIES, class Loop>
DEVICE void count_entries(const Loop& loop, int64* counts, const bool8* mask) {
    const int sum = running_sum(__popc(own_entries<ENTRIES>(loop, mask)));
    if (threadIdx.x == THREADS - 1) counts[blockIdx.x] = sum;
}

// `ends` are the running sums of the counts. The status is set unless they come to `expected`.
template <int ENTRIES, class Loop>
DEVICE void list_entries(int* status, const Loop& loop, int64 expected, int64 start, int64 step,
                         int64* listed, const bool8* mask, const int64* ends) {
    const uint32 bits = own_entries<ENTRIES>(loop, mask);
    int64 next = (blockIdx.x ? ends[blockIdx.x - 1] : 0) + running_sum(__popc(bits)) - __popc(bits);
    for (int i = 0; i < ENTRIES; i++)
        if (bits >> i & 1 && next < expected)
            listed[next++ * step] = start + loop.offsets_at(position_of<1>(0) * ENTRIES + i).of[0];
    if (position_of<1>(0) == 0 && ends[gridDim.x - 1] != expected) *status = 1;
}
