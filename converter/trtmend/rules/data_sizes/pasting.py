"""A Loop that resizes, crops and pads by amounts from data, to pieces that all have one size."""

from __future__ import annotations

from trtmend.analysis.values import single_element
from trtmend.legality.data_sizes import SIZE_IN_BODY
from trtmend.model.graph import Node, Tensor, needed_for
from trtmend.rewriting.builder import Value
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.rule import Outcome, Site, rule
from trtmend.rules.data_sizes.views import Views
from trtmend.rules.loops.mapping import for_each

_DOES_MORE = "it does more than append one piece in each of a given number of iterations"


@rule("Loop", fixes=[SIZE_IN_BODY], action="each piece is computed pixel by pixel in its final size", early=True)
def paste_in_final_size(site: Site) -> Outcome:
    """Pad(Resize(m, box size), box place)[y, x] = Where((y, x) in the box, m interpolated at (y, x) - box place, 0)"""
    b, node, starts = site.b, site.node, site.inputs[2:]
    body = node.bodies["body"]
    pieces = [_appended(before, after) for before, after in zip(body.inputs[2:], body.outputs[1:], strict=False)]
    nodes = needed_for(body.nodes, pieces)
    reads_state = not set(body.inputs[1:]).isdisjoint([*pieces, *(x for inner in nodes for x in inner.reads())])
    if reads_state or len(node.outputs) != len(starts) or not _always_goes_on(node):
        raise Declined(_DOES_MORE)
    sizes = [b.dims(start)[1:] for start in starts]

    def paste(number: Value) -> list[Value]:
        counter = number if body.inputs[0].rank == 0 else b.vector([number])
        views = Views(b, {body.inputs[0]: counter.tensor})
        for inner in nodes:
            views.add(inner)
        return [views.whole(piece, [b.constant(1), *lengths]) for piece, lengths in zip(pieces, sizes, strict=True)]

    count = b.maximum(b.scalar(site.inputs[0]), 0)
    stacks = for_each(b, count, paste)
    joined = [b.reshape(stack, [count, *lengths]) for stack, lengths in zip(stacks, sizes, strict=True)]
    return [new if start.shape[0] == 0 else b.concat([start, new]) for start, new in zip(starts, joined, strict=True)]


def _appended(before: Tensor, after: Tensor) -> Tensor:
    """The one row that an iteration appends to a carried tensor."""
    append = after.producer
    if append is None or append.kind != "Concat" or append.attrs["axis"] != 0 or len(append.inputs) != 2:
        raise Declined(_DOES_MORE)
    earlier, piece = append.inputs
    if _original(earlier) is not before or (piece.shape or ())[:1] != (1,) or piece.rank != before.rank:
        raise Declined(_DOES_MORE)
    return piece


def _original(tensor: Tensor) -> Tensor:
    while (node := tensor.producer) and node.kind in ("Identity", "Cast") and node.inputs[0].dtype == tensor.dtype:
        tensor = node.inputs[0]
    return tensor


def _always_goes_on(loop: Node) -> bool:
    body = loop.bodies["body"]
    verdict = _original(body.outputs[0])
    starts = loop.input(0) is not None and (loop.input(1) is None or single_element(loop.input(1)) == 1)
    return starts and (verdict is body.inputs[1] or single_element(verdict) == 1)
