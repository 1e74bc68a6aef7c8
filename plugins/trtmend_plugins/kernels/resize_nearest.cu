// ResizeNearest. It only moves bits, so ELEMENT is the unsigned integer of the tensor's width.
//
// A thread writes one pack's worth of columns in a strip of rows, which spreads the cost of the exact divisions.
#include "coordinates.cuh"

constexpr int THREADS = 128;
constexpr int STRIP_ROWS = 8;
constexpr int ROWS_IN_FLIGHT = 4;

struct Params {
    u64 threads;
    Divisor threads_per_row, strips_per_plane;
    AxisMap rows, columns;
    float round_up_above;
};

__device__ __forceinline__ int nearest(const AxisMap& axis, int position, float round_up_above) {
    const float coordinate = axis.coordinate(min(position, axis.output_length - 1));
    const float below = floorf(coordinate);
    return clamp(int(below) + (coordinate - below > round_up_above), 0, axis.input_length - 1);
}

template <class T, class Index>
__device__ __forceinline__ void resize(const Buffers& buffers, const Params& params) {
    constexpr int LANES = Pack<T>::LANES;
    const AxisMap &rows = params.rows, &columns = params.columns;

    Index plane = Index(blockIdx.x) * THREADS + threadIdx.x;
    if (plane >= Index(params.threads)) return;
    const int thread_in_row = int(params.threads_per_row.split(plane));
    const int first_row = int(params.strips_per_plane.split(plane)) * STRIP_ROWS;

    // Where rows do not start on a pack, a thread's columns are spread out, so that a warp still writes neighbours.
    T* output = static_cast<T*>(buffers.output);
    const bool packed = columns.output_length % LANES == 0 && Pack<T>::aligned(output);
    const int first_column = packed ? thread_in_row * LANES : thread_in_row;
    const int column_step = packed ? 1 : int(params.threads_per_row.value);

    u32 source_column[LANES];
#pragma unroll
    for (int k = 0; k < LANES; ++k)
        source_column[k] = nearest(columns, first_column + k * column_step, params.round_up_above);

    const T* input = static_cast<const T*>(buffers.inputs[0]);
    T* target = output + ((plane * rows.output_length + first_row) * columns.output_length + first_column);
    const int end_row = min(first_row + STRIP_ROWS, rows.output_length);
#pragma unroll 1
    for (int row = first_row; row < end_row; row += ROWS_IN_FLIGHT) {
        // An exact division branches, so all of them come before the loads, which can then be issued together.
        Index source_row[ROWS_IN_FLIGHT];
#pragma unroll
        for (int r = 0; r < ROWS_IN_FLIGHT; ++r)
            source_row[r] = plane * rows.input_length + nearest(rows, row + r, params.round_up_above);

        Pack<T> packs[ROWS_IN_FLIGHT];
#pragma unroll
        for (int r = 0; r < ROWS_IN_FLIGHT; ++r)
#pragma unroll
            for (int k = 0; k < LANES; ++k)
                packs[r].lane[k] = input[source_row[r] * columns.input_length + source_column[k]];

#pragma unroll
        for (int r = 0; r < ROWS_IN_FLIGHT; ++r, target += columns.output_length) {
            if (row + r >= end_row) break;
            if (packed) {
                packs[r].store(target);
                continue;
            }
#pragma unroll
            for (int k = 0; k < LANES; ++k)
                if (first_column + k * column_step < columns.output_length) target[k * column_step] = packs[r].lane[k];
        }
    }
}

KERNEL(run32, THREADS) { resize<ELEMENT, u32>(buffers, params); }
KERNEL(run64, THREADS) { resize<ELEMENT, u64>(buffers, params); }
