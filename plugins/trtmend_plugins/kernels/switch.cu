// SwitchLayer. It copies bytes whatever the branches hold, so ELEMENT is the unsigned integer of the index's width.
#include "tile.cuh"

struct Params {
    u64 bytes;
    u64 last_branch;
};

template <class Index>
__device__ __forceinline__ void copy_branch(const Buffers& buffers, const Params& params) {
    // Read as unsigned, a negative index is a large one: both take the last branch.
    const u64 index = *static_cast<const ELEMENT*>(buffers.inputs[0]);
    const u64 branch = index < params.last_branch ? index : params.last_branch;

    Tile<u8, Index> tile;
    tile.load(static_cast<const u8*>(buffers.inputs[1 + branch]), Index(params.bytes));
    tile.store(static_cast<u8*>(buffers.output), Index(params.bytes));
}

KERNEL(run32, TILE_THREADS) { copy_branch<u32>(buffers, params); }
KERNEL(run64, TILE_THREADS) { copy_branch<u64>(buffers, params); }
