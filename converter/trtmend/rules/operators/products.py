"""Matrix products that TensorRT lacks, or refuses in some types and spellings."""

from __future__ import annotations

import string
from collections import Counter
from collections.abc import Sequence

from trtmend.legality.operators import UNSUPPORTED_FORM
from trtmend.model import dims, types
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.lowering import lowering
from trtmend.rewriting.rule import Site
from trtmend.rules.operators.common import column, floor_div, in_computing_type, integer_sum
from trtmend.rules.quantised.sums import exact_matmul
from trtmend.targets.forms import EINSUM_DIAGONALS

MAX_BROADCAST_PRODUCTS = 1 << 20
Term = tuple[str, Value]  # a letter for each axis of the value


@lowering("MatMul", fixes=[UNSUPPORTED_FORM], action="computed exactly, as a sum of products")
def integer_matmul(b: Builder, left: Value, right: Value, *, site: Site) -> Value:
    """a @ b = Σₖ a[…, i, k] · b[…, k, j] if that is small, else Σ 256ᵐ⁺ⁿ · (byte m of a) @ (byte n of b) in floats"""
    x, y = in_computing_type(left), in_computing_type(right)
    x, y = b.unsqueeze(x, 0) if x.rank == 1 else x, column(b, y) if y.rank == 1 else y
    products = dims.product((*x.shape, *y.shape[:-2], y.shape[-1]))
    if 1 in (x.shape[-2], y.shape[-1]) or site.ranges.bounds(products)[1] <= MAX_BROADCAST_PRODUCTS:
        terms = column(b, x) * b.unsqueeze(y, y.rank - 2)
        total = integer_sum(b, terms, terms.rank - 2)
    else:
        total = _by_bytes(site, x, y)
    added = [axis for axis, operand in ((total.rank - 2, left), (total.rank - 1, right)) if operand.rank == 1]
    return b.along("Squeeze", total, added).cast(left.dtype)


def _by_bytes(site: Site, x: Value, y: Value) -> Value:
    count = types.to_numpy(x.dtype).itemsize
    left, right = ([(floor_div(z, 256**byte) % 256).cast(types.FLOAT) for byte in range(count)] for z in (x, y))
    parts = [
        exact_matmul(left[m], right[n], site.ranges, dtype=x.dtype, largest=255 * 255) * 256 ** (m + n)
        for m in range(count)
        for n in range(count - m)
    ]
    return sum(parts[1:], parts[0])


@lowering("Gemm", fixes=[UNSUPPORTED_FORM], action="computed with MatMul")
def gemm_by_matmul(
    b: Builder,
    left: Value,
    right: Value,
    addend: Value | None = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
) -> Value:
    """Gemm(a, b, c) = alpha · a' @ b' + beta · c"""
    if left.dtype in types.INTEGERS and not (alpha.is_integer() and beta.is_integer()):
        raise Declined("it scales integers by a fraction")
    left = b.move_axis(left, -1, -2) if transA and left.rank > 1 else left
    y = _scaled(left @ (b.transpose(right, [1, 0]) if transB else right), alpha)
    return y if addend is None or beta == 0 else y + _scaled(addend, beta)


def _scaled(x: Value, factor: float) -> Value:
    return x if factor == 1 else x * factor


@lowering("GroupedMatMul", action="computed for every group, of which each row takes its own")
def multiply_by_every_group(
    b: Builder,
    x: Value,
    weights: Value,
    groups: Value,
    bias: Value | None = None,
    *,
    transB: int,
    site: Site,
) -> Value:
    """y[m, i] = (x @ weights + bias)[groups[m, i], m], where ONNX's body would copy a matrix for each row"""
    if site.ranges.at_least(weights.shape[0], groups.shape[0] * groups.shape[1]):
        raise Declined("it has so few rows that ONNX's body is cheaper")
    rows, products = b.dim(x, 0), x @ (b.move_axis(weights, 1, 2) if transB else weights)
    flat = b.reshape(products, [b.dim(weights, 0) * rows, b.dim(products, 2)])
    y = b.gather(flat, groups.cast(types.INT64) * rows + column(b, b.arange(rows)))
    return y if bias is None else y + b.gather(bias, groups)


@lowering("Einsum", fixes=[UNSUPPORTED_FORM], action="respelt in plain lower-case terms, or for integers as MatMuls")
def einsum_respelt(b: Builder, *operands: Value, equation: str, site: Site) -> Value:
    """Einsum = the same with a lower-case letter for every axis; of integers, a MatMul for each further operand"""
    labels, result = _explicit(equation, [x.rank for x in operands])
    if operands[0].dtype not in types.INTEGERS:
        plain = list(zip(labels, operands, strict=True))
        if not site.context.backend.has(EINSUM_DIAGONALS):
            plain = _unbroadcast(b, [_diagonal(b, term) for term in plain])
        return b.op("Einsum", *(x for _, x in plain), equation=f"{','.join(label for label, _ in plain)}->{result}")
    terms = [_diagonal(b, (label, in_computing_type(x))) for label, x in zip(labels, operands, strict=True)]
    term = terms[0]
    for position in range(1, len(terms)):
        term = _contracted(b, term, terms[position], result + "".join(labels[position + 1 :]))
    return _arranged(b, _summed(b, term, result), result).cast(operands[0].dtype)


def _explicit(equation: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """The letters of each operand and of the result, in lower case and with no ellipsis."""
    given, arrow, result = equation.replace(" ", "").partition("->")
    labels = given.split(",")
    named = Counter(letter for letter in given if letter.isalpha())
    if not arrow:
        result = "..." + "".join(sorted(letter for letter, uses in named.items() if uses == 1))
    hidden = [rank - len(label.replace("...", "")) for label, rank in zip(labels, ranks, strict=False)]
    if len(named) + max(hidden) > len(string.ascii_lowercase):
        raise Declined("it has more axes than the alphabet has letters")
    renamed = str.maketrans(dict(zip(named, string.ascii_lowercase, strict=False)))
    spare = string.ascii_lowercase[len(named) :][: max(hidden)]
    labels = [
        label.translate(renamed).replace("...", spare[len(spare) - count :])
        for label, count in zip(labels, hidden, strict=False)
    ]
    result = result.translate(renamed).replace("...", spare)
    if list(map(len, labels)) != list(ranks) or not set(result) <= set("".join(labels)):
        raise Declined("its equation does not fit its operands")
    return labels, result


def _diagonal(b: Builder, term: Term) -> Term:
    """With each letter once."""
    label, x = term
    for letter in [letter for letter, uses in Counter(label).items() for _ in range(uses - 1)]:
        first, last = label.index(letter), label.rindex(letter)
        others = [axis for axis in range(len(label)) if axis not in (first, last)]
        sizes, length = [b.dim(x, axis) for axis in others], b.dim(x, first)
        square = b.reshape(b.transpose(x, [*others, first, last]), [*sizes, length * length])
        x = b.gather(square, b.arange(length) * (length + 1), len(others))
        label = "".join(label[axis] for axis in others) + letter
    return label, x


def _unbroadcast(b: Builder, terms: list[Term]) -> list[Term]:
    """Without the axes of length 1 whose letter is longer in another term."""
    longer = {letter for label, x in terms for letter, size in zip(label, x.shape, strict=True) if size != 1}
    squeezed = []
    for label, x in terms:
        axes = [axis for axis, letter in enumerate(label) if letter in longer and x.shape[axis] == 1]
        kept = "".join(letter for axis, letter in enumerate(label) if axis not in axes)
        squeezed.append((kept, b.along("Squeeze", x, axes)))
    return squeezed


def _summed(b: Builder, term: Term, kept: str) -> Term:
    label, x = term
    for axis in reversed(range(len(label))):
        x = x if label[axis] in kept else integer_sum(b, x, axis)
    return "".join(letter for letter in label if letter in kept), x


def _arranged(b: Builder, term: Term, order: str) -> Value:
    return b.transpose(term[1], [term[0].index(letter) for letter in order])


def _contracted(b: Builder, left: Term, right: Term, kept: str) -> Term:
    left, right = _summed(b, left, kept + right[0]), _summed(b, right, kept + left[0])
    batch = "".join(letter for letter in left[0] if letter in right[0] and letter in kept)
    inner = "".join(letter for letter in left[0] if letter not in kept)
    rows, columns = ("".join(c for c in own if c not in batch + inner) for own in (left[0], right[0]))

    def sizes(term: Term, letters: str) -> list[Value]:
        return [b.dim(term[1], term[0].index(letter)) for letter in letters]

    depths = [b.where(b.equal(m, 1), n, m) for m, n in zip(sizes(left, inner), sizes(right, inner), strict=True)]

    def matrices(term: Term, own: str) -> Value:
        x = b.expand(_arranged(b, term, batch + own + inner), depths) if inner else _arranged(b, term, batch + own)
        return b.reshape(x, [*sizes(term, batch), b.product(sizes(term, own)), b.product(depths)])

    y = matrices(left, rows) @ b.move_axis(matrices(right, columns), -1, -2)
    return batch + rows + columns, b.reshape(y, [*b.dims(y)[:-2], *sizes(left, rows), *sizes(right, columns)])
