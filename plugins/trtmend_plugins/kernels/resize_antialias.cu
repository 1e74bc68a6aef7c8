// ResizeAntialias: a separable filter in one kernel, with no intermediate image in global memory.
//
// A block makes a tile of TILE_ROWS output rows. It filters vertically straight from global memory, where the loads
// are coalesced and each serves all the tile's rows, and then horizontally from shared memory. Windows wider or
// taller than the shared buffers are taken in chunks, so any factor works.
#include "coordinates.cuh"
#include "floats.cuh"

constexpr int THREADS = 128;
constexpr int TILE_ROWS = 4;
constexpr int THREAD_COLUMNS = 4;
constexpr int CHUNK_COLUMNS = THREADS * THREAD_COLUMNS;
constexpr int LOADS_IN_FLIGHT = 8;

struct FilterAxis {
    AxisMap map;
    float radius;   // in input pixels
    float squeeze;  // turns a distance in input pixels into the filter's argument
};

struct Params {
    Divisor tiles_per_row, tiles_per_column;
    FilterAxis rows, columns;
    int tile_columns;
    int cubic;
    int exclude_outside;
    float cubic_coeff_a;
};

// One value for each output row of the tile.
struct alignas(16) PerRow {
    float row[TILE_ROWS];
};

// The input pixels [begin, end) that make one output pixel. They may lie outside the image.
struct Window {
    float centre;
    int begin, end;

    __device__ __forceinline__ Window(const FilterAxis& axis, int position) {
        centre = axis.map.coordinate(min(position, axis.map.output_length - 1)) + 0.5f;
        begin = int(floorf(centre - axis.radius + 0.5f));
        end = int(floorf(centre + axis.radius + 0.5f));
    }

    __device__ __forceinline__ float weight(const Params& params, const FilterAxis& axis, int pixel) const {
        if (params.exclude_outside && u32(pixel) >= u32(axis.map.input_length)) return 0.0f;
        const float t = fabsf((float(pixel) - centre + 0.5f) * axis.squeeze);
        if (!params.cubic) return fmaxf(1.0f - t, 0.0f);
        const float a = params.cubic_coeff_a;
        if (t < 1.0f) return ((a + 2.0f) * t - (a + 3.0f)) * t * t + 1.0f;
        return t < 2.0f ? (((t - 5.0f) * t + 8.0f) * t - 4.0f) * a : 0.0f;
    }
};

__device__ __forceinline__ PerRow weights_of_input_row(const Params& params, int first_output_row, int y) {
    PerRow weights;
#pragma unroll
    for (int r = 0; r < TILE_ROWS; ++r) {
        const Window window(params.rows, first_output_row + r);
        weights.row[r] = window.begin <= y && y < window.end ? window.weight(params, params.rows, y) : 0.0f;
    }
    return weights;
}

// Where rows do not start on a pack, a thread's columns are spread out, so that a warp still reads neighbours.
__device__ __forceinline__ int column_in_chunk(bool packed, int k) {
    return packed ? threadIdx.x * THREAD_COLUMNS + k : threadIdx.x + k * THREADS;
}

// Adds the input rows [first_y, first_y + count) of this thread's columns to its sums.
template <bool PACKED, class T>
__device__ __forceinline__ void filter_vertically(const Params& params, const T* chunk, int chunk_columns, int first_y,
                                                  int count, const PerRow* weights, PerRow (&sums)[THREAD_COLUMNS]) {
    const int height = params.rows.map.input_length, width = params.columns.map.input_length;
    for (int batch = 0; batch < count; batch += LOADS_IN_FLIGHT) {
        Pack<T, THREAD_COLUMNS> pixels[LOADS_IN_FLIGHT];
#pragma unroll
        for (int i = 0; i < LOADS_IN_FLIGHT; ++i) {
            // Past the count the last row is read again, from cache, which is cheaper than a branch between loads.
            const T* row = chunk + i64(clamp(first_y + min(batch + i, count - 1), 0, height - 1)) * width;
            if (PACKED) {
                pixels[i].load(row + column_in_chunk(true, 0));
            } else {
#pragma unroll
                for (int k = 0; k < THREAD_COLUMNS; ++k)
                    pixels[i].lane[k] = row[min(column_in_chunk(false, k), chunk_columns - 1)];
            }
        }
#pragma unroll
        for (int i = 0; i < LOADS_IN_FLIGHT; ++i) {
            const PerRow weight = weights[batch + i];
#pragma unroll
            for (int k = 0; k < THREAD_COLUMNS; ++k) {
                const float pixel = widen(pixels[i].lane[k]);
#pragma unroll
                for (int r = 0; r < TILE_ROWS; ++r)
                    // Zero times infinity would spread a NaN to rows whose window does not hold the pixel.
                    if (weight.row[r] != 0.0f) sums[k].row[r] = fmaf(weight.row[r], pixel, sums[k].row[r]);
            }
        }
    }
}

template <class T>
__device__ __forceinline__ void resize(const Buffers& buffers, const Params& params) {
    static_assert(THREADS % LOADS_IN_FLIGHT == 0, "a batch of rows must not read past row_weights");
    __shared__ PerRow row_weights[THREADS];
    __shared__ PerRow filtered[CHUNK_COLUMNS];

    const AxisMap &rows = params.rows.map, &columns = params.columns.map;
    const int width = columns.input_length;
    u32 plane = blockIdx.x;
    const int first_column = params.tiles_per_row.split(plane) * params.tile_columns;
    const int first_row = params.tiles_per_column.split(plane) * TILE_ROWS;
    const T* input = static_cast<const T*>(buffers.inputs[0]) + i64(plane) * rows.input_length * width;
    const bool packed = width % THREAD_COLUMNS == 0 && Pack<T, THREAD_COLUMNS>::aligned(input);

    const int y_begin = Window(params.rows, first_row).begin;
    const int y_end = Window(params.rows, first_row + TILE_ROWS - 1).end;
    const int x_begin = clamp(Window(params.columns, first_column).begin, 0, width - 1) & -THREAD_COLUMNS;
    const int x_end = clamp(Window(params.columns, first_column + params.tile_columns - 1).end, 1, width);

    const int column = first_column + threadIdx.x;
    const bool writes = int(threadIdx.x) < params.tile_columns && column < columns.output_length;
    const Window window(params.columns, column);
    PerRow result = {}, row_totals = {};
    float column_total = 0.0f;

    for (int chunk = x_begin; chunk < x_end; chunk += CHUNK_COLUMNS) {
        const int chunk_end = min(chunk + CHUNK_COLUMNS, x_end);
        PerRow sums[THREAD_COLUMNS] = {};
        for (int y = y_begin; y < y_end; y += THREADS) {
            const int count = min(y_end - y, THREADS);
            row_weights[threadIdx.x] =
                int(threadIdx.x) < count ? weights_of_input_row(params, first_row, y + threadIdx.x) : PerRow{};
            __syncthreads();
            if (column_in_chunk(packed, 0) < chunk_end - chunk) {
                if (packed)
                    filter_vertically<true>(params, input + chunk, chunk_end - chunk, y, count, row_weights, sums);
                else
                    filter_vertically<false>(params, input + chunk, chunk_end - chunk, y, count, row_weights, sums);
            }
            if (writes && chunk == x_begin)
                for (int i = 0; i < count; ++i)
#pragma unroll
                    for (int r = 0; r < TILE_ROWS; ++r) row_totals.row[r] += row_weights[i].row[r];
            __syncthreads();
        }
#pragma unroll
        for (int k = 0; k < THREAD_COLUMNS; ++k) filtered[column_in_chunk(packed, k)] = sums[k];
        __syncthreads();

        if (!writes) continue;
        // Pixels outside the image repeat its edge, so they belong to the chunk that holds the edge.
        const int begin = chunk == 0 ? window.begin : max(window.begin, chunk);
        const int end = chunk_end == width ? window.end : min(window.end, chunk_end);
        for (int x = begin; x < end; ++x) {
            const float weight = window.weight(params, params.columns, x);
            if (weight == 0.0f) continue;
            const PerRow pixels = filtered[clamp(x, 0, width - 1) - chunk];
            column_total += weight;
#pragma unroll
            for (int r = 0; r < TILE_ROWS; ++r) result.row[r] = fmaf(weight, pixels.row[r], result.row[r]);
        }
    }

    if (!writes) return;
    auto* output = static_cast<T*>(buffers.output);
    output += (i64(plane) * rows.output_length + first_row) * columns.output_length + column;
#pragma unroll
    for (int r = 0; r < TILE_ROWS; ++r) {
        const float total = row_totals.row[r] * column_total;
        if (first_row + r < rows.output_length)
            narrow(total == 0.0f ? result.row[r] : result.row[r] / total, output[i64(r) * columns.output_length]);
    }
}

// Offsets are worked out once for each row, so 64 bits cost too little to be worth a second entry point.
KERNEL(run64, THREADS) { resize<ELEMENT>(buffers, params); }
