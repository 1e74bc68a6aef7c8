"""The built-in rules, in the order in which they are tried on a node."""

from __future__ import annotations

from trtmend.rules import expand, fourier, high_rank, legacy, loops, narrow, sequences
from trtmend.rules.branch import guards, native, prove, select, sink
from trtmend.rules.resize.gathers import resize_by_gathers
from trtmend.rules.resize.native import resize_natively
from trtmend.rules.rule import Rule

RULES: tuple[Rule, ...] = (
    # If: prove it, else keep it native, else select.
    prove.prove_condition,
    prove.drop_invalid_branch,
    sink.sink_readers,
    select.select_between_branches,
    native.hoist_from_branches,
    native.flatten_branch_results,
    select.select_when_flattening_fails,
    # Resize comes before the narrow types, because its rounding depends on the original type.
    resize_natively,
    resize_by_gathers,
    legacy.align_legacy_broadcast,
    legacy.upgrade_opset,
    guards.fit_impossible_shapes,
    expand.expand_without_minus_one,
    expand.fix_target_length,
    expand.drop_expand,
    expand.name_squeezed_axes,
    loops.unroll_loop,
    loops.collect_appended,
    loops.unroll_to_the_bound,
    sequences.split_into_items,
    sequences.edit_items,
    sequences.pick_item,
    sequences.count_items,
    sequences.join_items,
    sequences.map_items,
    fourier.dft_by_matmul,
    fourier.stft_by_frames,
    narrow.cast_between_carriers,
    narrow.carry_through_subgraphs,
    narrow.compute_in_carriers,
    high_rank.reshape_from_source,
    high_rank.shape_from_sizes,
    high_rank.broadcast_merged,
    high_rank.expand_merged,
    high_rank.tile_merged,
    high_rank.transpose_merged,
    high_rank.reduce_merged,
    high_rank.gather_merged,
    high_rank.concat_merged,
    high_rank.slice_merged,
)
