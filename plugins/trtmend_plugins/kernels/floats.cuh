// The 16-bit floats, without the CUDA headers: NVRTC's package does not carry them.
#pragma once
#include "common.cuh"

struct Half {
    u16 bits;
};

struct BFloat16 {
    u16 bits;
};

#ifdef __CUDA_ARCH__
__device__ __forceinline__ float half_bits_to_float(u16 bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

__device__ __forceinline__ u16 float_to_half_bits(float value) {
    u16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}
#endif

__device__ __forceinline__ float widen(float value) { return value; }
__device__ __forceinline__ float widen(Half value) { return half_bits_to_float(value.bits); }
__device__ __forceinline__ float widen(BFloat16 value) { return __uint_as_float(u32(value.bits) << 16); }

// Each of these rounds to nearest, ties to even.
__device__ __forceinline__ void narrow(float value, float& result) { result = value; }
__device__ __forceinline__ void narrow(float value, Half& result) { result.bits = float_to_half_bits(value); }
__device__ __forceinline__ void narrow(float value, BFloat16& result) {
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(result.bits) : "f"(value));
#else
    const u32 bits = __float_as_uint(value);
    result.bits = value != value ? u16(0x7fff) : u16((bits + 0x7fff + ((bits >> 16) & 1)) >> 16);
#endif
}
