// BroadcastMul, and ColwiseMul as the same product over complex elements.
#include "broadcast.cuh"
#include "floats.cuh"

struct Params {
    u64 count;
    Layout left, right;
};

struct Complex {
    float real, imaginary;
};

// Integers are multiplied unsigned: the bits are the same, and overflow wraps.
__device__ __forceinline__ u32 product(u32 a, u32 b) { return a * b; }
__device__ __forceinline__ u64 product(u64 a, u64 b) { return a * b; }

__device__ __forceinline__ Complex product(Complex a, Complex b) {
    return {a.real * b.real - a.imaginary * b.imaginary, a.real * b.imaginary + a.imaginary * b.real};
}

template <class Float>
__device__ __forceinline__ Float product(Float a, Float b) {
    Float result;
    narrow(widen(a) * widen(b), result);
    return result;
}

template <class T, class Index>
__device__ __forceinline__ void multiply(const Buffers& buffers, const Params& params) {
    const Index count = Index(params.count);
    Tile<T, Index> left, right;
    load_broadcast(left, buffers.inputs[0], params.left, count);
    load_broadcast(right, buffers.inputs[1], params.right, count);
#pragma unroll
    for (int p = 0; p < TILE_PACKS; ++p)
#pragma unroll
        for (int k = 0; k < Pack<T>::LANES; ++k)
            left.packs[p].lane[k] = product(left.packs[p].lane[k], right.packs[p].lane[k]);
    left.store(static_cast<T*>(buffers.output), count);
}

KERNEL(run32, TILE_THREADS) { multiply<ELEMENT, u32>(buffers, params); }
KERNEL(run64, TILE_THREADS) { multiply<ELEMENT, u64>(buffers, params); }
