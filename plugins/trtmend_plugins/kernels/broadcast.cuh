// Reads an operand as if it had been expanded to the output's shape.
#pragma once
#include "tile.cuh"

constexpr int MAX_RANK = 8;

struct Axis {
    Divisor extent;
    u64 stride;  // 0 where the operand is repeated
};

// The output's axes as one operand sees them: merged where possible, innermost first, at least two.
struct Layout {
    Axis axes[MAX_RANK];
    int rank;
    int dense;  // the operand has as many elements as the output
};

// A position in the output, with the operand's offset there. Positions past the end wrap round to the start, so the
// last tile reads inside the operand without a check.
template <class Index>
struct Cursor {
    Index column, row, offset;

    __device__ __forceinline__ void seek(const Layout& layout, Index position) {
        column = layout.axes[0].extent.split(position);
        row = layout.axes[1].extent.split(position);
        offset = column * Index(layout.axes[0].stride) + row * Index(layout.axes[1].stride);
#pragma unroll 1
        for (int axis = 2; axis < layout.rank; ++axis)
            offset += layout.axes[axis].extent.split(position) * Index(layout.axes[axis].stride);
    }

    // Counts along the two inner axes, so that short rows such as RGB pixels cost no division.
    __device__ __forceinline__ void advance(const Layout& layout, Index next_position) {
        const Axis &inner = layout.axes[0], &outer = layout.axes[1];
        offset += Index(inner.stride);
        if (++column != Index(inner.extent.value)) return;
        offset += Index(outer.stride) - column * Index(inner.stride);
        column = 0;
        if (++row == Index(outer.extent.value)) seek(layout, next_position);
    }
};

template <class T, class Index>
__device__ __forceinline__ Pack<T> gather_pack(const T* data, const Layout& layout, Index start) {
    constexpr int LANES = Pack<T>::LANES;
    Cursor<Index> cursor;
    cursor.seek(layout, start);
    const bool within_row = cursor.column + LANES <= Index(layout.axes[0].extent.value);

    Pack<T> pack;
    if (within_row && layout.axes[0].stride == 0) {
        const T value = data[cursor.offset];
#pragma unroll
        for (int k = 0; k < LANES; ++k) pack.lane[k] = value;
    } else if (within_row && Pack<T>::aligned(data + cursor.offset)) {
        pack.load(data + cursor.offset);
    } else {
#pragma unroll
        for (int k = 0; k < LANES; ++k) {
            if (k > 0) cursor.advance(layout, start + k);
            pack.lane[k] = data[cursor.offset];
        }
    }
    return pack;
}

template <class T, class Index>
__device__ __forceinline__ void load_broadcast(Tile<T, Index>& tile, const void* operand, const Layout& layout,
                                               Index count) {
    const T* data = static_cast<const T*>(operand);
    if (layout.dense) {
        tile.load(data, count);
        return;
    }
#pragma unroll
    for (int p = 0; p < TILE_PACKS; ++p) tile.packs[p].raw = gather_pack(data, layout, tile.start(p)).raw;
}
