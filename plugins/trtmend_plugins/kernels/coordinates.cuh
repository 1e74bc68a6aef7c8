// Where an output pixel lies in the input, along one axis.
#pragma once
#include "common.cuh"

struct AxisMap {
    int input_length, output_length;
    float before, numerator, denominator, after;

    // Every step rounds to float32 as in ONNX Runtime. A reciprocal or a fused multiply-add picks other pixels.
    __device__ __forceinline__ float coordinate(int position) const {
        return (float(position) + before) * numerator / denominator + after;
    }
};
