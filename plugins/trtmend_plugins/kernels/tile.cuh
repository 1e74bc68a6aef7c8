// A block's share of a flat tensor. Each thread holds several packs, so that it has several loads in flight.
#pragma once
#include "common.cuh"

constexpr int TILE_THREADS = 256;
constexpr int TILE_PACKS = 4;

template <class T, class Index>
struct Tile {
    static constexpr int LANES = Pack<T>::LANES;
    static constexpr int ELEMENTS = TILE_THREADS * TILE_PACKS * LANES;

    Pack<T> packs[TILE_PACKS];

    // The flat position of one of this thread's packs. Neighbouring threads hold neighbouring packs.
    static __device__ __forceinline__ Index start(int pack) {
        return Index(blockIdx.x) * ELEMENTS + (pack * TILE_THREADS + threadIdx.x) * LANES;
    }

    // The same for all threads of a block, so it never splits a warp.
    static __device__ __forceinline__ bool whole_and_aligned(const T* data, Index count) {
        return (Index(blockIdx.x) + 1) * ELEMENTS <= count && Pack<T>::aligned(data);
    }

    __device__ __forceinline__ void load(const T* data, Index count) {
        if (whole_and_aligned(data, count)) {
#pragma unroll
            for (int p = 0; p < TILE_PACKS; ++p) packs[p].load(data + start(p));
            return;
        }
#pragma unroll
        for (int p = 0; p < TILE_PACKS; ++p) {
            Pack<T> pack = {};
            const T* source = data + start(p);
#pragma unroll
            for (int k = 0; k < LANES; ++k)
                if (start(p) + k < count) pack.lane[k] = source[k];
            packs[p].raw = pack.raw;
        }
    }

    __device__ __forceinline__ void store(T* data, Index count) const {
        if (whole_and_aligned(data, count)) {
#pragma unroll
            for (int p = 0; p < TILE_PACKS; ++p) packs[p].store(data + start(p));
            return;
        }
#pragma unroll
        for (int p = 0; p < TILE_PACKS; ++p) {
            T* target = data + start(p);
#pragma unroll
            for (int k = 0; k < LANES; ++k)
                if (start(p) + k < count) target[k] = packs[p].lane[k];
        }
    }
};
