"""Forms that the parser reads wrongly."""

from __future__ import annotations

from trtmend.rewriting.rule import Rule
from trtmend.rules.misread import arithmetic, recurrent, spelling, windows

RULES: tuple[Rule, ...] = (
    spelling.store_bytes_raw,
    spelling.spell_integer_plainly,
    spelling.spell_out_default,
    spelling.inline_for_its_attribute,
    spelling.scan_each_item,
    spelling.cut_then_wrap,
    spelling.drop_empty_axes,
    spelling.end_before_the_start,
    spelling.count_range_exactly,
    spelling.keep_every_element,
    arithmetic.log_softmax_by_difference,
    arithmetic.sum_exponentials_in_float,
    arithmetic.reduce_nothing,
    arithmetic.clip_by_comparison,
    arithmetic.mean_in_float,
    arithmetic.raise_in_integers,
    arithmetic.keep_small_dividend,
    arithmetic.vector_as_row,
    arithmetic.drop_ignored_addend,
    arithmetic.normalise_one_group,
    windows.drop_ignored_pads,
    windows.pad_for_the_last_window,
    windows.pool_magnitudes,
    windows.cut_transposed_result,
    # The layout comes first, so that the other two need know only time-first nodes.
    recurrent.put_time_first,
    recurrent.recur_in_a_loop,
    recurrent.clear_states_of_empty_sequences,
)
