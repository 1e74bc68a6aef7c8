// What every kernel shares: its buffers, 16-byte packs and division by a constant.
//
// A kernel file is compiled once for each element type, named by the macro ELEMENT. Every structure that is passed
// to a kernel has a ctypes twin of the same name in the Python module that plans the launch.
#pragma once

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i64 = long long;

constexpr int MAX_INPUTS = 33;

struct Buffers {
    void* output;
    const void* inputs[MAX_INPUTS];
};

// __grid_constant__ lets a kernel index its arguments at run time without first copying them to local memory.
#define KERNEL(name, threads)                                   \
    extern "C" __global__ void __launch_bounds__(threads) name( \
        const __grid_constant__ Buffers buffers, const __grid_constant__ Params params)

template <int BYTES> struct RawOf;
template <> struct RawOf<4> { using Type = u32; };
template <> struct RawOf<8> { using Type = uint2; };
template <> struct RawOf<16> { using Type = uint4; };

// Neighbouring elements that move in one memory access.
template <class T, int COUNT = 16 / sizeof(T)>
union Pack {
    static constexpr int LANES = COUNT;
    using Raw = typename RawOf<COUNT * sizeof(T)>::Type;

    Raw raw;
    T lane[COUNT];

    static __device__ __forceinline__ bool aligned(const T* address) {
        return reinterpret_cast<u64>(address) % sizeof(Raw) == 0;
    }
    __device__ __forceinline__ void load(const T* address) { raw = *reinterpret_cast<const Raw*>(address); }
    // The compiler splits a plain assignment to share code with the scalar stores beside it.
    __device__ __forceinline__ void store(T* address) const { __stwb(reinterpret_cast<Raw*>(address), raw); }
};

// Division as a multiplication and a shift, for dividends whose top bit is clear.
struct Divisor {
    u64 value;
    u64 multiplier;
    u64 shift;

    __device__ __forceinline__ u32 quotient(u32 n) const { return (__umulhi(n, u32(multiplier)) + n) >> u32(shift); }
    __device__ __forceinline__ u64 quotient(u64 n) const { return (__umul64hi(n, multiplier) + n) >> u32(shift); }

    // Returns the remainder and leaves the quotient in n.
    template <class Index>
    __device__ __forceinline__ Index split(Index& n) const {
        const Index whole = quotient(n);
        const Index remainder = n - whole * Index(value);
        n = whole;
        return remainder;
    }
};

__device__ __forceinline__ int clamp(int value, int low, int high) { return min(max(value, low), high); }
