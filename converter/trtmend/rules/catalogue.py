"""The built-in rules, in the order in which they are tried on a node."""

from __future__ import annotations

from trtmend.rewriting.rule import Rule
from trtmend.rules import (
    data_sizes,
    doubles,
    expand,
    float8,
    fourier,
    high_rank,
    misread,
    narrow,
    operators,
    opsets,
    quantised,
    sequences,
    transformers,
)
from trtmend.rules.branch import fitting, native, prove, select, sink
from trtmend.rules.loops import collecting, trips, unrolling, windows
from trtmend.rules.operators.folding import fold_constant_node
from trtmend.rules.precision.recurrent import mask_after_recurrence
from trtmend.rules.resize.gathers import resize_by_gathers
from trtmend.rules.resize.native import resize_natively

RULES: tuple[Rule, ...] = (
    # Old forms first, so that the other rules need know only the model's own opset.
    opsets.align_legacy_broadcast,
    opsets.upgrade_opset,
    fold_constant_node,
    *quantised.RULES,
    *data_sizes.RULES,
    *transformers.RULES,
    *misread.RULES,
    mask_after_recurrence,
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
    fitting.fit_impossible_shapes,
    expand.expand_without_minus_one,
    expand.fix_target_length,
    expand.drop_expand,
    expand.name_sliced_axes,
    expand.name_squeezed_axes,
    # Loop: find its trip count, then keep it a Loop if it only appends, and unroll it if not.
    trips.count_trips,
    collecting.merge_equal_states,
    unrolling.unroll_loop,
    collecting.carry_last_piece,
    collecting.collect_appended,
    unrolling.unroll_to_the_bound,
    trips.give_condition,
    trips.limit_trips,
    trips.clamp_trips,
    trips.cut_scan_outputs,
    trips.respell_scan,
    windows.gather_by_counter,
    sequences.split_into_items,
    sequences.edit_items,
    sequences.pick_item,
    sequences.count_items,
    sequences.join_items,
    sequences.map_items,
    fourier.dft_by_matmul,
    fourier.stft_by_frames,
    *(rule for rule in operators.RULES if rule is not fold_constant_node),
    float8.round_to_float8,
    narrow.fold_before_widening,
    doubles.exact_sizes,
    doubles.exact_whole_numbers,
    narrow.cast_between_carriers,
    narrow.carry_through_subgraphs,
    narrow.compute_in_carriers,
    narrow.compute_int8_in_int32,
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
