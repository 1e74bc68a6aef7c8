"""How many multiply-adds a node does."""

from __future__ import annotations

import math
from collections.abc import Callable

from trtmend.analysis.ranges import Ranges
from trtmend.model import dims
from trtmend.model.dims import Dim
from trtmend.model.graph import Node, Tensor

Sizes = Callable[[Tensor], list[int]]


def multiply_adds(node: Node, ranges: Ranges) -> int:
    """At the opt shapes, for one run of the node. A size that they do not settle counts as 1."""
    if node.kind not in _COUNTS:
        return 0
    opt = {symbol: size for symbol, (_, size, _) in ranges.sizes.items()}

    def size(dim: Dim) -> int:
        return max(int(dims.evaluate(dim, {symbol: opt.get(symbol, 1) for symbol in dims.symbols(dim)})), 0)

    return _COUNTS[node.kind](node, lambda tensor: [size(dim) for dim in tensor.shape or ()])


def _conv(node: Node, sizes: Sizes) -> int:
    positions = node.inputs[0] if node.op == "ConvTranspose" else node.outputs[0]
    return math.prod(sizes(positions)) * math.prod(sizes(node.inputs[1])[1:])


def _matmul(node: Node, sizes: Sizes) -> int:
    left = sizes(node.inputs[0])
    depth = left[:1] if node.attrs.get("transA") else left[-1:]
    return math.prod(sizes(node.outputs[0])) * math.prod(depth)


def _einsum(node: Node, sizes: Sizes) -> int:
    """Each result sums over the letters that it lacks."""
    terms, arrow, result = node.attrs["equation"].replace(" ", "").partition("->")
    lengths: dict[str, int] = {}
    for term, tensor in zip(terms.split(","), node.inputs, strict=False):
        head, _, tail = term.partition("...")
        lengths.update(zip(head, sizes(tensor), strict=False))
        lengths.update(zip(tail[::-1], sizes(tensor)[::-1], strict=False))
    summed = [n for letter, n in lengths.items() if (letter not in result if arrow else terms.count(letter) > 1)]
    return math.prod(sizes(node.outputs[0])) * math.prod(summed) * (len(node.inputs) - 1)


def _recurrent(node: Node, sizes: Sizes) -> int:
    x, weights, recurrence = map(sizes, node.inputs[:3])
    return math.prod(x[:2]) * (math.prod(weights) + math.prod(recurrence))


def _attention(node: Node, sizes: Sizes) -> int:
    keys = [tensor for tensor in (node.input(1), node.input(4)) if tensor]
    length = sum(math.prod(sizes(tensor)[-2:-1]) for tensor in keys)
    return (math.prod(sizes(node.inputs[0])) + math.prod(sizes(node.outputs[0]))) * length


_COUNTS: dict[str, Callable[[Node, Sizes], int]] = {
    **dict.fromkeys(("Conv", "ConvTranspose"), _conv),
    **dict.fromkeys(("MatMul", "Gemm"), _matmul),
    **dict.fromkeys(("LSTM", "GRU", "RNN"), _recurrent),
    "Einsum": _einsum,
    "Attention": _attention,
}


def does_multiply_adds(node: Node) -> bool:
    return node.kind in _COUNTS
