"""Input sizes that follow from others, so that the user need not give them."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from trtmend.analysis.demands import BROADCASTS, EQUAL
from trtmend.analysis.interface import fed_inputs
from trtmend.analysis.requirements import requirements
from trtmend.analysis.values import single_element
from trtmend.model import dims
from trtmend.model.dims import Atom, Dim, Expr
from trtmend.model.graph import Graph, Tensor

Relations = dict[Atom, Dim]


def input_symbols(graph: Graph) -> list[Atom]:
    return list(dict.fromkeys(s for x in fed_inputs(graph) for dim in x.shape or () for s in dims.symbols(dim)))


def cache_lengths(graph: Graph) -> Iterator[tuple[Tensor, Dim]]:
    """The operands in which GroupQueryAttention is told the length of its cache, each with the value that fits."""
    for node in graph.walk():
        if node.kind == "com.microsoft::GroupQueryAttention" and (query := node.inputs[0].shape):
            past = node.input(3)
            total = query[1] + (past.shape[2] if past and past.shape else 0)
            if not node.attrs.get("sliding_window_cache"):
                yield from ((node.inputs[5], total - 1), (node.inputs[6], total))


def cache_relations(graph: Graph) -> Relations:
    """Where the length of a cache is read off the mask's shape, the mask must be as long as the cache."""
    pairs = ((single_element(operand), fitting) for operand, fitting in cache_lengths(graph))
    return _solved(pairs, input_symbols(graph), ())


def derived_sizes(graph: Graph, given: Collection[str]) -> Relations:
    """For dimensions other than the given ones. One that could also be 1, and broadcast, is taken not to be."""

    def demanded() -> Iterator[tuple[Dim, Dim]]:
        for operand, fitting in cache_lengths(graph):
            if len(dims.terms(fitting)) == len(dims.symbols(fitting)):  # a cache of a fixed length has room to spare
                yield single_element(operand), fitting
        for need in (need for node in graph.nodes for need in requirements(node)):
            if need.relation in (EQUAL, BROADCASTS):
                yield from ((need.length, need.wanted), (need.wanted, need.length))

    return _solved(demanded(), input_symbols(graph), given)


def _solved(pairs: Iterator[tuple[Dim, Dim]], symbols: list[Atom], given: Collection[str]) -> Relations:
    """Each formula is a sum of products of dimensions that have no formula themselves."""
    found: Relations = {}
    own = {Expr({(symbol,): 1}): symbol for symbol in symbols if symbol.name not in given}
    for size, formula in pairs:
        symbol, parts = own.get(size) if isinstance(size, Expr) else None, set(dims.atoms(formula))
        is_used = any(symbol in dims.symbols(other) for other in found.values())
        if symbol and symbol not in {*found, *parts} and not is_used and parts <= set(symbols).difference(found):
            found[symbol] = formula
    return found
