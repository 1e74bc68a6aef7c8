"""The ranges that the user gives the sizes of the inputs."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from trtmend.analysis.interface import as_input_value, fed_inputs, find_input
from trtmend.analysis.ranges import Ranges, value_at
from trtmend.errors import ConversionError, UsageError
from trtmend.model import dims, types
from trtmend.model.dims import Atom, Dim, Expr
from trtmend.model.graph import Graph, Tensor
from trtmend.model.record import Record
from trtmend.options import Options

POINTS = ("min", "opt", "max")
Span = tuple[int, int, int]
Triple = dict[str, list[int]]  # min, opt and max


@dataclass
class Profile:
    shapes: dict[str, Triple] = field(default_factory=dict)  # of the dynamic inputs whose every size has a range
    values: dict[str, Triple] = field(default_factory=dict)  # of the inputs whose values are sizes
    missing: list[Tensor] = field(default_factory=list)  # dynamic inputs without ranges
    ranges: Ranges = field(default_factory=Ranges)
    relations: dict[Atom, Dim] = field(default_factory=dict)  # sizes that feeds must compute from others
    parts: list[Profile] = field(default_factory=list)  # the user's profiles, if this one spans several


def resolve_profile(graph: Graph, options: Options, record: Record) -> Profile:
    """Turn the shape options into a range for each input dimension. Ranges that the model records fill gaps."""
    parts = [_resolve(graph, each, record) for each in options.each_profile()]
    return parts[0] if len(parts) == 1 else _spanning(parts)


def _spanning(parts: list[Profile]) -> Profile:
    """What a rewrite must hold for. Its opt is that of the first."""

    def triples(each: list[dict[str, Triple]]) -> dict[str, Triple]:
        return {
            name: {
                "min": np.min([other[name]["min"] for other in each], axis=0).tolist(),
                "opt": triple["opt"],
                "max": np.max([other[name]["max"] for other in each], axis=0).tolist(),
            }
            for name, triple in each[0].items()
            if all(name in other for other in each)
        }

    ranges = [part.ranges for part in parts]
    sizes = {
        symbol: (min(r.sizes[symbol][0] for r in ranges), best, max(r.sizes[symbol][2] for r in ranges))
        for symbol, (_, best, _) in ranges[0].sizes.items()
        if all(symbol in r.sizes for r in ranges)
    }
    return Profile(
        shapes=triples([part.shapes for part in parts]),
        values=triples([part.values for part in parts]),
        missing=list(dict.fromkeys(tensor for part in parts for tensor in part.missing)),
        ranges=Ranges(sizes, ranges),
        parts=parts,
    )


def _resolve(graph: Graph, options: Options, record: Record) -> Profile:
    profile = Profile()
    spans: dict[Dim, Span] = {}
    for name, triple in given_shapes(options).items():
        tensor = find_input(graph, name, "a shape flag")
        if _holds_sizes(tensor, triple):
            profile.values[name] = triple
        else:
            _bind(tensor, triple, spans)
    named = {str(dim): dim for tensor in graph.inputs for dim in tensor.shape or () if isinstance(dim, Expr)}
    for name, span in (_for_renamed_axes(graph, options, record) | dict(options.dims)).items():
        if name not in named:
            raise UsageError(
                f"--dim names '{name}', which is no input dimension; they are: {', '.join(named) or 'none'}"
            )
        if isinstance(span, str):
            profile.relations[dims.symbol_of(named[name])] = _relation(span, named)
        else:
            spans.setdefault(named[name], _named_span(name, span))  # an input's own shapes are the more specific
    _bind_related(profile.relations, spans)
    for name, (low, best, high) in options.shape_values.items():
        tensor = find_input(graph, name, "--shape-values")
        arrays = (as_input_value(tensor, value).ravel().tolist() for value in (low, best, high))
        profile.values[name] = _ordered(name, dict(zip(POINTS, arrays, strict=True)))
    _apply_record(graph, record, spans)
    _check_nonempty(record, spans)

    profile.ranges.sizes = {dims.symbol_of(dim): span for dim, span in spans.items()}
    for tensor in fed_inputs(graph):
        if tensor.is_sequence or tensor.static_shape is not None or tensor.name in options.fixed:
            continue
        if tensor.shape is None or any(isinstance(dim, Expr) and dim not in spans for dim in tensor.shape):
            profile.missing.append(tensor)
        else:
            profile.shapes[tensor.name] = {
                point: [dim if isinstance(dim, int) else spans[dim][index] for dim in tensor.shape]
                for index, point in enumerate(POINTS)
            }
    return profile


def _for_renamed_axes(graph: Graph, options: Options, record: Record) -> dict[str, Any]:
    """What --dim says of a name holds for every axis that had it."""
    return {
        str(dim): options.dims[former]
        for tensor in graph.inputs
        for dim, former in zip(tensor.shape or (), record.renamed.get(tensor.name, tensor.former_names), strict=False)
        if former and former in options.dims
    }


def given_shapes(options: Options) -> dict[str, Triple]:
    """As in trtexec, a shape that is left out takes the value of its neighbour."""
    low, best, high = options.min_shapes, {**options.shapes, **options.opt_shapes}, options.max_shapes
    triples = {}
    for name in {**low, **best, **high}:
        middle = best.get(name, high.get(name, low.get(name, ())))
        triple = {"min": list(low.get(name, middle)), "opt": list(middle), "max": list(high.get(name, middle))}
        triples[name] = _ordered(name, triple)
    return triples


def _ordered(name: str, triple: Triple) -> Triple:
    if len(set(map(len, triple.values()))) > 1:
        raise UsageError(f"the min, opt and max shapes of '{name}' differ in rank")
    for (smaller, a), (larger, b) in itertools.combinations(triple.items(), 2):
        if any(x > y for x, y in zip(a, b, strict=True)):
            raise UsageError(f"the {smaller} of '{name}', {_spelt(a)}, is above its {larger}, {_spelt(b)}")
    return triple


def _spelt(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape))


def _holds_sizes(tensor: Tensor, triple: Triple) -> bool:
    """trtexec gives the values of a shape input where it gives the shapes of others."""
    shape = tensor.static_shape
    if shape is None or len(shape) > 1 or tensor.dtype not in (types.INT32, types.INT64):
        return False
    return len(triple["min"]) == math.prod(shape) and any(tuple(given) != shape for given in triple.values())


def _bind(tensor: Tensor, triple: Triple, spans: dict[Dim, Span]) -> None:
    if tensor.shape is None:
        tensor.shape = tuple(dims.unknown("input", f"{tensor.name}[{axis}]") for axis in range(len(triple["min"])))
    if len(triple["min"]) != len(tensor.shape):
        given = _spelt(triple["min"])
        raise UsageError(
            f"input '{tensor.name}' has rank {len(tensor.shape)}, but the shape {given} has rank {len(triple['min'])}"
        )
    for axis, dim in enumerate(tensor.shape):
        span = (triple["min"][axis], triple["opt"][axis], triple["max"][axis])
        if span[0] < 0:
            raise UsageError(f"the shape of '{tensor.name}' holds the negative size {span[0]}")
        if isinstance(dim, int) and set(span) != {dim}:
            raise UsageError(f"axis {axis} of input '{tensor.name}' is fixed at {dim}, but is given the range {span}")
        if isinstance(dim, Expr) and spans.setdefault(dim, span) != span:
            raise UsageError(
                f"dimension '{dim}' has the range {spans[dim]} elsewhere and {span} in '{tensor.name}';"
                " dimensions of one name must be equal"
            )


def _named_span(name: str, span: int | Sequence[int]) -> Span:
    sizes = [span] * 3 if isinstance(span, int) else list(span)
    if len(sizes) != 3 or sizes[0] < 0:
        raise UsageError(f"dimension '{name}' needs one size or min, opt and max, none of them negative")
    _ordered(name, {point: [size] for point, size in zip(POINTS, sizes, strict=True)})
    return sizes[0], sizes[1], sizes[2]


def _relation(text: str, named: Mapping[str, Expr]) -> Dim:
    """A sum of products of dimensions and numbers. A name may itself hold a sign, so the longest that fits is read."""
    names = "|".join(map(re.escape, sorted(named, key=len, reverse=True)))
    factor = re.compile(rf"\s*([-+*])\s*({names}|\d{{1,18}})\s*")
    if factor.sub("", f"+{text}"):
        raise UsageError(
            f"--dim cannot read '{text}': write it as 1:2:8, or as a sum of {', '.join(named)} and numbers"
        )
    terms: list[Dim] = []
    for sign, word in factor.findall(f"+{text}"):
        size = named[word] if word in named else int(word)
        terms.append(terms.pop() * size if sign == "*" else -size if sign == "-" else size)
    return sum(terms, start=0)


def _bind_related(relations: dict[Atom, Dim], spans: dict[Dim, Span]) -> None:
    """A related size that has no range of its own gets the one that follows."""
    given = Ranges({dims.symbol_of(dim): span for dim, span in spans.items()})
    for symbol, formula in relations.items():
        if not dims.symbols(formula).isdisjoint(relations):
            raise UsageError(f"--dim {symbol}={formula}: write it in dimensions that are not sums themselves")
        best = value_at(formula, given.points()["opt"])
        if best is not None:
            low, high = given.bounds(formula)
            spans.setdefault(Expr({(symbol,): 1}), (max(0, int(low)), best, int(high)))


def _apply_record(graph: Graph, record: Record, spans: dict[Dim, Span]) -> None:
    for tensor in graph.inputs:
        recorded: dict[Dim, Span] = {}
        if triple := record.ranges.get(tensor.name):
            sizes = zip(tensor.shape or (), zip(*(triple[point] for point in POINTS), strict=True), strict=False)
            recorded = {dim: span for dim, span in sizes if isinstance(dim, Expr) and span[0] >= 0}
        for dim, (low, best, high) in recorded.items():
            asked = spans.setdefault(dim, (low, best, high))
            if asked[0] < low or asked[2] > high:
                raise ConversionError(
                    f"this model was rewritten for sizes {low} to {high} of dimension '{dim}' in input '{tensor.name}',"
                    f" and may be wrong for the wider range {asked[0]} to {asked[2]}: rewrite the original again"
                )


def _check_nonempty(record: Record, spans: dict[Dim, Span]) -> None:
    for dim, (low, _, _) in spans.items():
        if low == 0 and str(dim) in record.nonempty:
            raise ConversionError(
                f"this model was rewritten for sizes of dimension '{dim}' above 0, and may be wrong for a range that"
                " starts at 0: rewrite the original again"
            )
