"""Sizes computed from data."""

from __future__ import annotations

from trtmend.rewriting.rule import Rule
from trtmend.rules.data_sizes import (
    bodies,
    bounds,
    builder_faults,
    compaction,
    deformable,
    masked,
    pasting,
    regions,
    suppression,
    unique,
)

# These read what NonZero and NonMaxSuppression mean, so they have a sweep of their own before those are spelt out.
FIRST: tuple[Rule, ...] = (
    bodies.drop_shortcut_for_nothing,
    compaction.compress_by_gather,
    masked.update_under_mask,
)

RULES: tuple[Rule, ...] = (
    *FIRST,
    pasting.paste_in_final_size,
    bodies.compute_sizes_before_if,
    bodies.compute_sizes_before_loop,
    bodies.unroll_sizes_out_of_loop,
    compaction.nonzero_by_running_count,
    unique.unique_by_sorting,
    suppression.state_score_threshold,
    suppression.suppress_in_a_loop,
    regions.roi_align,
    regions.max_roi_pool,
    deformable.deform_conv,
    bounds.fence_size,
    bounds.bound_range,
    bounds.bound_target,
    bounds.bound_padding,
    bounds.resize_to_size_from_data,
    builder_faults.resize_after_size_from_data,
    builder_faults.shift_apart_from_conv,
)
