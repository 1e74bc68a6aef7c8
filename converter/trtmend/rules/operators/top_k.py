"""TopK beyond TensorRT's limit."""

from __future__ import annotations

from trtmend.legality.operators.forms import TOP_K_LIMIT, count_taken, most_taken
from trtmend.model import types
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.lowering import lowering
from trtmend.rewriting.rule import Site
from trtmend.rules.operators.common import in_computing_type
from trtmend.rules.operators.sorting import best_positions, ranking_keys


@lowering("TopK", fixes=[TOP_K_LIMIT], action="sorted in runs, which are then merged in windows")
def top_k_by_merging(
    b: Builder, x: Value, k: Value, *, axis: int, largest: int = 1, sorted: int = 1, site: Site
) -> list[Value]:
    """TopK(x, k) = the first k of the merged runs of x, each sorted by a TopK; ties go to the lower index"""
    if x.dtype == types.UINT64:
        raise Declined("it ranks uint64")
    most, length = int(most_taken(site.node, site.context)), x.shape[axis]
    moved = b.move_axis(x, axis, -1)
    *outer, size = b.dims(moved)
    keys = ranking_keys(b, b.reshape(in_computing_type(moved), [b.product(outer), size]), bool(largest))
    count = b.scalar(k)
    longest = most if count_taken(site.node) == length else site.ranges.most(length)
    indices = b.move_axis(b.reshape(best_positions(b, keys, count, longest, most), [*outer, count]), -1, axis)
    return [b.op("GatherElements", x, indices, axis=axis % x.rank), indices]
