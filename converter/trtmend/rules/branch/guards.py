"""Makes a node safe to run when its branch is not taken, without changing what it gives when it is."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable

from trtmend.analysis.data_sizes import values_behind
from trtmend.analysis.demands import DEMANDS, Requirement, Unlisted, demands_of
from trtmend.analysis.traits import shape_operands
from trtmend.legality.conditionals import FITTED
from trtmend.model import types
from trtmend.model.graph import Graph, Node, Tensor, copy_graph
from trtmend.model.marks import GUARDED
from trtmend.rewriting.builder import Value
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.rule import Site
from trtmend.rewriting.sizes import size_value
from trtmend.rules.branch.fitting import fitted_inputs, fitted_reshape
from trtmend.rules.branch.operands import SIZE_GUARDS, VALUE_GUARDS

Renamed = dict[Tensor, Tensor]
Taken = Callable[[], Value]


def replay_guarded(site: Site, nodes: Iterable[Node], renamed: Renamed, taken: Taken) -> None:
    """Copy nodes out of their branch, which is `taken` or not. Declines unless none of the copies can fail."""
    for node in nodes:
        inputs = [site.b.value(renamed.get(tensor, tensor)) for tensor in node.inputs]
        if GUARDED in node.marks or node.kind == "Constant" or _needs_no_row(node, inputs):
            site.b.copy(node, renamed)
            continue
        if node.kind in _WITH_BODIES:
            results = _WITH_BODIES[node.kind](site, node, inputs, renamed, taken)
        else:
            results = _guarded(site, node, inputs)
        renamed.update((old, new.tensor) for old, new in zip(node.outputs, results, strict=True))


def _title(node: Node) -> str:
    return f"{node.origin.op} '{node.origin.name}'"


def _needs_no_row(node: Node, inputs: list[Value]) -> bool:
    """On floats of fixed shapes, an operator runs for every input or for none, and the latter cannot go unseen."""
    if node.kind in DEMANDS or node.bodies or (node.domain and not node.is_plugin):
        return False
    return all(x.is_constant for x in shape_operands(node)) and all(
        new.tensor.static_shape == old.static_shape is not None and (old.is_constant or old.dtype in types.FLOATS)
        for new, old in zip(inputs, node.inputs, strict=True)
        if old.name
    )


def _guarded(site: Site, node: Node, inputs: list[Value]) -> list[Value]:
    sizes = [] if node.op == "Slice" else shape_operands(node)  # a Slice clamps its own
    if any(source.is_input for tensor in sizes for source in values_behind(tensor)):
        raise Declined(f"{_title(node)} takes a size from values that only its branch makes valid")
    unproved = functools.partial(_unproved, site)
    try:
        if node.kind in SIZE_GUARDS:
            SIZE_GUARDS[node.kind](site, node, inputs)
        if node.kind == "Reshape":
            return _guarded_reshape(site, node, inputs)
        inputs = fitted_inputs(site, node, inputs, unproved)
    except Unlisted:
        raise Declined(f"{_title(node)} might fail if it ran when its branch is not taken") from None
    if node.kind in VALUE_GUARDS:
        VALUE_GUARDS[node.kind](site, node, inputs)
    results = site.b.like(node, inputs)
    site.b.nodes[-1].mark(FITTED)
    return results


def _unproved(site: Site, node: Node) -> list[Requirement]:
    return [needed for needed in demands_of(node) if site.ranges.constant(needed.holds) != 1]


def _guarded_reshape(site: Site, node: Node, inputs: list[Value]) -> list[Value]:
    [result] = site.b.like(node, inputs)
    if _unproved(site, site.b.nodes[-1]) or not all(site.ranges.at_least(size, 0) for size in result.shape):
        return [fitted_reshape(site, node, inputs)]
    return [result]


def _guarded_if(site: Site, node: Node, inputs: list[Value], renamed: Renamed, taken: Taken) -> list[Value]:
    def guarded(body: Graph) -> Graph:
        with site.b.subgraph(body.name) as graph:
            replay_guarded(site, body.nodes, renamed, taken)
            graph.set_outputs([renamed.get(tensor, tensor) for tensor in body.outputs])
        return graph

    return site.b.like(node, inputs, **{name: guarded(body) for name, body in node.bodies.items()})


def _guarded_loop(site: Site, node: Node, inputs: list[Value], renamed: Renamed, taken: Taken) -> list[Value]:
    """A Loop that is not wanted might never end, so it gets no iterations."""
    b, (trips, goes_on, *carried) = site.b, inputs
    if trips.tensor.name and not goes_on.tensor.name:
        inputs[0] = trips * taken().cast(types.INT64)
    else:
        inputs[1] = goes_on & taken() if goes_on.tensor.name else taken()
    results = b.like(node, inputs, body=copy_graph(node.bodies["body"], renamed))
    near = b.nodes[-1].reads()
    # With no iterations, ONNX Runtime gives every dynamic axis of a scan output the length 0.
    for position, rows in list(enumerate(results))[len(carried) :]:
        if not all(isinstance(size, int) for size in rows.shape[1:]):
            count = b.dim(rows, 0)
            results[position] = b.reshape(rows, [count, *(size_value(b, size, near) for size in rows.shape[1:])])
    return results


def _guarded_scan(site: Site, node: Node, inputs: list[Value], renamed: Renamed, taken: Taken) -> list[Value]:
    body = node.bodies["body"]
    is_fixed = all(
        x.tensor.static_shape == old.static_shape is not None for x, old in zip(inputs, node.inputs, strict=True)
    )
    if not is_fixed or any(tensor.static_shape is None for tensor in body.captures()):
        raise Declined(f"{_title(node)} might fail if it ran when its branch is not taken")
    with site.b.subgraph(body.name) as graph:
        graph.inputs = [Tensor(tensor.name, tensor.dtype, tensor.shape) for tensor in body.inputs]
        renamed.update(zip(body.inputs, graph.inputs, strict=True))
        replay_guarded(site, body.nodes, renamed, taken)
        graph.set_outputs([renamed.get(tensor, tensor) for tensor in body.outputs])
    return site.b.like(node, inputs, body=graph)


_WITH_BODIES = {"If": _guarded_if, "Loop": _guarded_loop, "Scan": _guarded_scan}
