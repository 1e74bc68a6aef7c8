// BroadcastExpand. It only moves bits, so ELEMENT is the unsigned integer of the tensor's width.
#include "broadcast.cuh"

struct Params {
    u64 count;
    Layout source;
};

template <class T, class Index>
__device__ __forceinline__ void expand(const Buffers& buffers, const Params& params) {
    Tile<T, Index> tile;
    load_broadcast(tile, buffers.inputs[0], params.source, Index(params.count));
    tile.store(static_cast<T*>(buffers.output), Index(params.count));
}

KERNEL(run32, TILE_THREADS) { expand<ELEMENT, u32>(buffers, params); }
KERNEL(run64, TILE_THREADS) { expand<ELEMENT, u64>(buffers, params); }
