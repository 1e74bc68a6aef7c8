"""Doubles that can take few values, as those of positions or of pixels do, are computed ahead and looked up."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from trtmend.analysis import rounding
from trtmend.analysis.traits import Trait, has
from trtmend.legality.tensors import DOUBLE
from trtmend.model import dims, types
from trtmend.model.marks import Mark
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.rule import Outcome, Site, rule
from trtmend.rewriting.sizes import size_value
from trtmend.rules.doubles.carrier import as_double, mark_on, rounding_of
from trtmend.rules.doubles.sizes import FUNCTIONS, follows_from_sizes, formulas_of
from trtmend.rules.doubles.whole import whole_number

MAX_ENTRIES = 1 << 22

_FUNCTIONS: dict[str, Callable[..., Any]] = FUNCTIONS | {
    "Tanh": np.tanh,
    "Mod": np.fmod,
    "Clip": np.clip,
    "Relu": lambda x: np.maximum(x, 0),
}


@dataclass(frozen=True, eq=False)
class _Entries(Mark):
    """On a double whose carrier gathers from these, rounded."""

    entries: np.ndarray

    __eq__ = object.__eq__
    __hash__ = object.__hash__


@dataclass(frozen=True)
class _Table:
    """The double entries[index]."""

    entries: np.ndarray
    index: Value


@rule(fixes=[DOUBLE], action="computed in double for every value that it can take, and looked up")
def look_up_doubles(site: Site) -> Outcome:
    """f(table[i], other[j]) = (f of each entry of the one with each of the other)[i · |other| + j]"""
    b, node, dtype = site.b, site.node, site.node.outputs[0].dtype
    if follows_from_sizes(node) or len(node.outputs) > 1 or not all(x.name for x in node.inputs):
        raise Declined("it is no plain function of values")
    tables = [_table_of(site, x) for x in site.inputs if x.dtype == types.DOUBLE]
    if node.op == "Cast" and tables and dtype not in types.CARRIERS and dtype in types.PLAIN:
        [result] = tables
        if dtype in types.INTEGERS and _shows_the_last_bit(result.entries):
            raise Declined("its integers would show the last bit of a double, in which libraries differ")
    elif node.op in ("Concat", "Where"):
        result = _joined(site, tables)
    elif has(node, Trait.MOVES) and has(node, Trait.KEEPS_VALUES):
        result = _Table(tables[0].entries, b.like(node, [tables[0].index, *site.inputs[1:]])[0])
    elif len(tables) == len(node.inputs) and node.op in _FUNCTIONS and node.attrs.get("fmod", 1):
        result = _applied(b, _FUNCTIONS[node.op], tables)
    elif outer := _as_outer_product(site, tables):
        result = _applied(b, np.multiply, outer)
    else:
        raise Declined("it is not elementwise")
    with np.errstate(all="ignore"):
        stored = result.entries.astype(types.to_numpy(types.CARRIERS.get(dtype, dtype)))
    found = b.unfolded("Gather", b.constant(stored), result.index)
    if dtype != types.DOUBLE:
        return found
    return as_double(found, rounding.of_array(result.entries), _Entries("its exact values", result.entries))


def _shows_the_last_bit(entries: np.ndarray) -> bool:
    large = entries[(np.abs(entries) >= 2.0**52) & (np.abs(entries) < 2.0**63)]
    return bool(np.any(large != large.astype(np.float32)))


def _table_of(site: Site, x: Value) -> _Table:
    b = site.b
    if x.constant is not None:
        entries, index = np.unique(x.constant, return_inverse=True)
        return _Table(entries, b.constant(index.reshape(x.constant.shape), types.INT32))
    if mark := mark_on(x.tensor, _Entries):
        gather = x.tensor.inputs[0].inputs[0].inputs[0]
        return _Table(mark.entries, b.value(gather.inputs[1]))
    formulas = formulas_of(x.tensor)
    if formulas is not None and formulas.size == 1 and len(formulas.item().symbols) == 1:
        [symbol] = formulas.item().symbols
        if (sizes := site.ranges.span(symbol)) and len(sizes) <= MAX_ENTRIES:
            with np.errstate(all="ignore"):
                entries = formulas.item().compute({symbol: np.array(sizes)}, np.float64)
            size = size_value(b, dims.Expr({(symbol,): 1})) - sizes.start
            return _Table(entries, b.reshape(size.cast(types.INT32), list(formulas.shape)))
    span = rounding_of(site, x.tensor)
    if span.high - span.low < MAX_ENTRIES and (number := whole_number(x)) is not None:
        low, high = int(span.low), int(span.high)
        return _Table(np.arange(low, high + 1).astype(np.float64), (number + -low).cast(types.INT32))
    raise Declined("an operand can take too many values")


def _joined(site: Site, tables: list[_Table]) -> _Table:
    starts = np.cumsum([0, *(len(table.entries) for table in tables)])
    _require_few(int(starts[-1]))
    indices = [table.index + int(start) for table, start in zip(tables, starts, strict=False)]
    [index] = site.b.like(site.node, [*site.inputs[: -len(tables)], *indices])
    return _Table(np.concatenate([table.entries for table in tables]), index)


def _applied(b: Builder, function: Callable[..., Any], tables: list[_Table]) -> _Table:
    """Operands with one index share an axis of the new table."""
    axes = {table.index.tensor: table for table in tables}
    _require_few(functools.reduce(lambda count, table: count * len(table.entries), axes.values(), 1))
    grids = [table.entries.reshape([-1 if key is table.index.tensor else 1 for key in axes]) for table in tables]
    with np.errstate(all="ignore"):
        entries = np.ravel(function(*grids))
    first, *others = axes.values()
    index = first.index
    for table in others:
        if table.index.rank or len(table.entries) > 1:
            index = index * len(table.entries) + table.index
    return _Table(entries, index)


def _as_outer_product(site: Site, tables: list[_Table]) -> list[_Table] | None:
    """The operands of a product that sums nothing, so that they broadcast."""
    b, node = site.b, site.node
    if len(tables) != 2:
        return None
    left, right = tables
    if node.op == "MatMul" and min(left.index.rank, right.index.rank) > 1 and left.index.shape[-1] == 1:
        return tables
    terms, _, result = node.attrs.get("equation", "").replace(" ", "").partition("->")
    if node.op == "Einsum" and terms.replace(",", "") == result and right.index.rank == 1:
        return [_Table(left.entries, b.unsqueeze(left.index, left.index.rank)), right]
    return None


def _require_few(count: int) -> None:
    if count > MAX_ENTRIES:
        raise Declined("its result can take too many values")
