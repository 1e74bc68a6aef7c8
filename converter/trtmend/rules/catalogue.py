"""The built-in rules, in the order in which they are tried on a node."""

from __future__ import annotations

from dataclasses import replace

from trtmend.legality.opsets import OLD_OPSET
from trtmend.rewriting.rule import Rule
from trtmend.rules import expand, float8, fourier, high_rank, narrow, opsets, sequences
from trtmend.rules.branch import fitting, prove, select, sink
from trtmend.rules.branch import native as branch_native
from trtmend.rules.data_sizes import bodies as sized_bodies
from trtmend.rules.data_sizes import (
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
from trtmend.rules.doubles import rounded, tables, whole
from trtmend.rules.doubles import sizes as double_sizes
from trtmend.rules.loops import bags, collecting, placeholders, trips, unrolling
from trtmend.rules.loops import windows as loop_windows
from trtmend.rules.misread import arithmetic
from trtmend.rules.misread import plugins as misread_plugins
from trtmend.rules.misread import recurrent as misread_recurrent
from trtmend.rules.misread import spelling as misread_spelling
from trtmend.rules.misread import windows as misread_windows
from trtmend.rules.operators import (
    bitwise,
    draws,
    folding,
    grid_sample,
    numeric,
    patches,
    pooling,
    powers,
    remainders,
    running_product,
    scans,
    scatter,
    top_k,
)
from trtmend.rules.operators import bodies as standard_bodies
from trtmend.rules.operators import products as standard_products
from trtmend.rules.operators import spelling as standard_spelling
from trtmend.rules.precision import recurrent as precision_recurrent
from trtmend.rules.quantised import blocks, branches, dynamic, gguf, linear, qlinear
from trtmend.rules.quantised import products as quantised_products
from trtmend.rules.quantised import recurrent as quantised_recurrent
from trtmend.rules.resize import gathers
from trtmend.rules.resize import native as resize_native
from trtmend.rules.speedups import attention, broadcasts, projections
from trtmend.rules.toolkits import detections, quantisers, sampling
from trtmend.rules.toolkits import regions as toolkit_regions
from trtmend.rules.transformers import (
    activations,
    caches,
    diffusion,
    grouped_query,
    multi_head,
    normalisation,
    rotary,
    standard_attention,
)
from trtmend.rules.transformers import products as fused_products

_READING_DATA_SIZES = (
    sized_bodies.drop_shortcut_for_nothing,
    compaction.compress_by_gather,
    masked.update_under_mask,
)
RESPELLINGS: tuple[Rule, ...] = (
    opsets.align_legacy_broadcast,
    opsets.upgrade_opset,
    *(replace(rule, fixes=[OLD_OPSET]) for rule in (resize_native.resize_natively, gathers.resize_by_gathers)),
)
# These read what NonZero and NonMaxSuppression mean, so they have a sweep of their own before those are spelt out.
FIRST_SWEEP: tuple[Rule, ...] = (
    opsets.upgrade_opset,
    folding.fold_constant_node,
    prove.prove_condition,
    *_READING_DATA_SIZES,
)

RULES: tuple[Rule, ...] = (
    # Old and odd spellings first, so that the other rules need know only one.
    standard_spelling.list_as_vector,
    opsets.align_legacy_broadcast,
    opsets.upgrade_opset,
    misread_spelling.spell_integer_plainly,
    narrow.fold_before_widening,
    folding.fold_constant_node,
    # Doubles, before a lowering can round them unseen.
    double_sizes.exact_sizes,
    whole.exact_whole_numbers,
    tables.look_up_doubles,
    rounded.round_doubles,
    # Quantised operators, before the narrow types can take their integers.
    linear.standard_quantiser,
    linear.quantise_symmetrically,
    linear.dequantise_symmetrically,
    folding.move_stored_weights,
    linear.move_quantised,
    branches.dequantise_before_branches,
    quantised_products.conv_on_integers,
    quantised_products.conv_transpose_on_integers,
    quantised_products.matmul_on_integers,
    quantised_products.gemm_on_integers,
    blocks.matmul_of_blocks,
    blocks.matmul_n_bits,
    blocks.matmul_bnb4,
    blocks.gather_block_quantized,
    gguf.dequantize_packed,
    dynamic.dynamic_quantize_linear,
    dynamic.matmul_integer,
    dynamic.conv_integer,
    dynamic.matmul_integer_to_float,
    dynamic.dynamic_quantize_matmul,
    dynamic.quantised_attention,
    dynamic.quantised_embedding,
    quantised_recurrent.dynamic_quantize_lstm,
    qlinear.qlinear_matmul,
    qlinear.quantised_gemm,
    qlinear.qlinear_conv,
    qlinear.qlinear_arithmetic,
    qlinear.qlinear_of_one_operand,
    qlinear.qlinear_softmax,
    qlinear.qlinear_concat,
    qlinear.qlinear_where,
    qlinear.nhwc_max_pool,
    # Sizes computed from data.
    *_READING_DATA_SIZES,
    pasting.paste_in_final_size,
    sized_bodies.compute_sizes_before_if,
    sized_bodies.compute_sizes_before_loop,
    sized_bodies.unroll_sizes_out_of_loop,
    sized_bodies.unroll_sizes_to_the_bound,
    compaction.nonzero_by_running_count,
    unique.unique_by_sorting,
    suppression.state_score_threshold,
    suppression.sort_native_picks,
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
    # Attention, and ONNX Runtime's fused operators.
    standard_attention.attention,
    multi_head.projected_attention,
    multi_head.multi_head_attention,
    grouped_query.group_query_attention,
    caches.tensor_scatter,
    rotary.rotary_embedding,
    rotary.rotary_embedding_from_offset,
    normalisation.layer_normalization,
    normalisation.rms_normalization,
    normalisation.skip_layer_normalization,
    normalisation.skip_rms_normalization,
    normalisation.embed_layer_normalization,
    activations.bias_gelu,
    activations.fast_gelu,
    activations.quick_gelu,
    activations.bias_split_gelu,
    fused_products.fused_matmul,
    fused_products.fused_gemm,
    fused_products.gemm_fast_gelu,
    fused_products.fused_conv,
    fused_products.nhwc_conv,
    diffusion.group_norm,
    diffusion.skip_group_norm,
    diffusion.bias_add,
    # The plugins of other toolkits.
    sampling.grid_sampler,
    sampling.mmcv_deform_conv,
    sampling.deformable_attention,
    sampling.gather_top_k,
    sampling.grid_priors,
    sampling.bicubic_interpolate,
    sampling.trt_instance_normalization,
    sampling.dot_product_attention,
    toolkit_regions.mmcv_roi_align,
    toolkit_regions.multi_level_roi_align,
    toolkit_regions.roi_align_rotated,
    toolkit_regions.multi_level_roi_align_rotated,
    detections.efficient_nms,
    detections.batched_nms,
    detections.mmdeploy_batched_nms,
    detections.nms_rotated,
    quantisers.trt_quantise,
    quantisers.trt_dequantise,
    # What the parser misreads. A recurrent layer becomes time-first before its other rules see it.
    misread_spelling.store_bytes_raw,
    misread_spelling.spell_out_default,
    misread_spelling.leave_out_default,
    misread_plugins.address_scatter_plainly,
    misread_plugins.clear_empty_boxes,
    misread_spelling.inline_for_its_attribute,
    misread_spelling.scan_each_item,
    misread_spelling.cut_then_wrap,
    misread_spelling.drop_empty_axes,
    misread_spelling.end_before_the_start,
    misread_spelling.count_range_exactly,
    misread_spelling.clamp_classes,
    misread_spelling.keep_every_element,
    arithmetic.log_softmax_by_difference,
    arithmetic.log_sum_exp_by_shift,
    arithmetic.sum_exponentials_in_float,
    arithmetic.reduce_nothing,
    arithmetic.clip_by_comparison,
    arithmetic.mean_in_float,
    arithmetic.raise_in_integers,
    arithmetic.mean_as_sum,
    remainders.remainder_of_digits,
    arithmetic.vector_as_row,
    arithmetic.drop_ignored_addend,
    arithmetic.normalise_groups_as_channels,
    misread_windows.cut_surplus,
    misread_windows.drop_ignored_pads,
    misread_windows.pad_for_the_last_window,
    misread_windows.pool_magnitudes,
    misread_windows.cut_transposed_result,
    misread_recurrent.put_time_first,
    misread_recurrent.recur_in_a_loop,
    misread_recurrent.clear_states_of_empty_sequences,
    precision_recurrent.mask_after_recurrence,
    # If: prove it, else keep it native, else select.
    prove.prove_condition,
    prove.drop_invalid_branch,
    sink.sink_readers,
    select.select_between_branches,
    branch_native.hoist_from_branches,
    branch_native.flatten_branch_results,
    select.select_when_flattening_fails,
    # Resize comes before the narrow types, because its rounding depends on the original type.
    resize_native.resize_natively,
    gathers.resize_by_gathers,
    # Shapes and targets.
    fitting.fit_impossible_shapes,
    expand.expand_without_minus_one,
    expand.fix_target_length,
    expand.name_sliced_axes,
    expand.name_squeezed_axes,
    # Loop: find its trip count, then keep it a Loop if it only appends, and unroll it if not.
    placeholders.carry_as_scalars,
    placeholders.size_placeholders,
    trips.count_trips,
    bags.reduce_bags_at_once,
    loop_windows.fix_lengths_by_rehearsal,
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
    loop_windows.gather_by_counter,
    # Sequences.
    sequences.split_into_items,
    sequences.edit_items,
    sequences.pick_item,
    sequences.count_items,
    sequences.join_items,
    sequences.map_items,
    # The rest of the standard.
    fourier.dft_by_matmul,
    fourier.stft_by_frames,
    standard_spelling.drop_empty_operands,
    standard_spelling.give_zero_states,
    standard_spelling.store_axes,
    standard_spelling.slice_in_full,
    standard_spelling.vector_as_matrix,
    standard_spelling.rank_along_the_last_axis,
    standard_spelling.slice_then_pad,
    standard_spelling.scalar_as_vector,
    standard_spelling.normalise_with_unit_axis,
    standard_spelling.hardmax_by_comparison,
    standard_spelling.one_hot_by_comparison,
    standard_spelling.eye_by_comparison,
    standard_spelling.optional_of_a_tensor,
    standard_spelling.floor_mod_from_fmod,
    standard_spelling.in_integer_arithmetic,
    standard_spelling.compute_in_float,
    top_k.top_k_by_merging,
    scatter.scatter_slices_by_sorting,
    scatter.scatter_elements_by_sorting,
    pooling.pool_by_axes,
    pooling.max_pool_with_indices,
    pooling.unpool_by_scatter,
    patches.overlap_patches,
    patches.convolve_patches,
    patches.spread_patches,
    grid_sample.grid_by_axes,
    grid_sample.sample_by_gathers,
    bitwise.bitwise_by_table,
    bitwise.not_by_subtraction,
    bitwise.shift_by_powers,
    bitwise.bit_cast_by_arithmetic,
    standard_products.integer_matmul,
    standard_products.gemm_by_matmul,
    standard_products.multiply_by_every_group,
    standard_products.einsum_respelt,
    numeric.expm1_by_series,
    numeric.log1p_by_series,
    numeric.cumsum_along_any_axis,
    scans.scan_in_blocks,
    powers.raise_in_floats,
    powers.raise_by_squaring,
    running_product.cumprod_by_doubling,
    numeric.determinant_by_elimination,
    numeric.response_by_pooling,
    numeric.normalise_by_batch,
    draws.bernoulli_by_comparison,
    draws.multinomial_by_search,
    draws.dropout_by_comparison,
    draws.draw_by_shape,
    # After the lowerings, which stand where a body is missing, slower or less exact.
    standard_bodies.inline_function_body,
    # Types and ranks that TensorRT lacks, last, so that they also serve what the others made.
    float8.round_to_float8,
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

SPEEDUPS: tuple[Rule, ...] = (attention.fuse_attention, projections.merge_projections, broadcasts.drop_expand)

# Padding reads what these operators mean, so they are spelt out only after it.
AFTER_PADDING: tuple[Rule, ...] = (
    compaction.nonzero_by_running_count,
    suppression.state_score_threshold,
    suppression.sort_native_picks,
    suppression.suppress_in_a_loop,
    regions.roi_align,
    bounds.fence_size,
    top_k.top_k_by_merging,
    scatter.scatter_slices_by_sorting,
    scatter.scatter_elements_by_sorting,
)
