"""Shape flags for a user to copy and correct."""

from __future__ import annotations

import shlex

from trtmend.analysis.interface import fed_inputs
from trtmend.analysis.profiles import Profile
from trtmend.model import dims, types
from trtmend.model.dims import Dim, Expr
from trtmend.model.graph import Graph, Tensor


def flags_to_copy(graph: Graph, profile: Profile) -> str:
    """For the sizes that have no range, with one that is typical of each axis's place."""
    masks = mask_lengths(graph)
    spans: dict[str, str] = {}
    for tensor in profile.missing:
        for axis, dim in enumerate(tensor.shape or ()):
            if isinstance(dim, Expr) and not dims.symbols(dim) <= profile.ranges.sizes.keys():
                spans.setdefault(str(dim), str(masks.get(dim) or _typical_span(tensor, axis)))
    unranked = [f"--shapes {shlex.quote(f'{t.name}:1x8')}" for t in profile.missing if t.shape is None]
    return " ".join([*(f"--dim {shlex.quote(f'{name}={span}')}" for name, span in spans.items()), *unranked])


def _typical_span(tensor: Tensor, axis: int) -> str:
    if axis == 0 and tensor.rank != 1:
        return "1:1:4"
    shape = tensor.shape or ()
    is_image = len(shape) == 4 and sum(isinstance(dim, Expr) for dim in shape[1:]) == 2
    return "32:224:512" if is_image else "1:32:128"


def mask_lengths(graph: Graph) -> dict[Dim, Dim]:
    """A decoder joins its cache and the new tokens, and its mask is likely to be as long as both."""
    joins = (node for node in graph.walk() if node.kind == "Concat" and node.inputs[0].is_input)
    lengths = {shape[node.attrs["axis"]] for node in joins if (shape := node.outputs[0].shape)}
    sums = [n for n in lengths if len(dims.symbols(n)) == 2 and all(s.kind == "input" for s in dims.symbols(n))]
    if len(sums) != 1:
        return {}
    ends = [t.shape[-1] for t in fed_inputs(graph) if t.shape and len(t.shape) > 1 and t.dtype not in types.FLOATS]
    return {
        end: sums[0] for end in ends if isinstance(end, Expr) and dims.symbols(end).isdisjoint(dims.symbols(sums[0]))
    }
