"""Makes a node safe to run when its branch is not taken, without changing what it gives when it is."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from trtmend.analysis.requirements import AT_LEAST, BROADCASTS, Requirement, requirements
from trtmend.analysis.traits import Trait, has, shape_operands
from trtmend.analysis.values import elements_of
from trtmend.legality.conditionals import BRANCH_SHAPE, impossible_requirements
from trtmend.model import types
from trtmend.model.graph import Graph, Node, Tensor
from trtmend.model.marks import GUARDED, LITERAL_SIZES
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.rule import Outcome, Site, rule
from trtmend.rewriting.sizes import size_value


@rule(
    fixes=[BRANCH_SHAPE],
    action="its operands are cut or padded to valid sizes, which changes nothing when the branch is taken",
)
def fit_impossible_shapes(site: Site) -> Outcome:
    """op(x) = op(fit(x)), where fit is the identity on every x that op accepts"""
    return _fitted(site, site.node, site.inputs, lambda node: impossible_requirements(node, site.context))


def replay_guarded(
    site: Site, nodes: Iterable[Node], renamed: dict[Tensor, Tensor], taken: Callable[[], Value]
) -> None:
    """Copy nodes out of their branch, which is `taken` or not."""
    b = site.b

    def unproved(node: Node) -> list[Requirement]:
        return [needed for needed in requirements(node) if site.ranges.constant(needed.holds) != 1]

    for node in nodes:
        if GUARDED in node.marks and node.kind not in ("If", "Loop"):
            b.copy(node, renamed)
            continue
        if node.domain and not node.is_plugin:
            raise Declined(f"the custom operator {node.op} may fail when its branch is not taken")
        if any(source.is_input for tensor in shape_operands(node) for source in tensor.sources):
            raise Declined(f"{node.op} '{node.origin.name}' takes a size from values that only its branch makes valid")
        if node.domain or (node.bodies and node.kind != "If"):
            if node.kind == "Loop":
                _replay_loop(b, node, renamed, taken())
            else:
                b.copy(node, renamed)
            continue
        inputs = [b.value(renamed.get(tensor, tensor)) for tensor in node.inputs]
        if node.kind == "If":
            bodies = {key: _guarded_body(site, body, renamed, taken) for key, body in node.bodies.items()}
            results = b.like(node, inputs, **bodies)
        else:
            results = _fitted(site, node, _with_valid_values(b, node, inputs), unproved)
        renamed.update((old, new.tensor) for old, new in zip(node.outputs, results, strict=True))


def _guarded_body(site: Site, body: Graph, renamed: dict[Tensor, Tensor], taken: Callable[[], Value]) -> Graph:
    with site.b.subgraph(body.name) as graph:
        replay_guarded(site, body.nodes, renamed, taken)
        graph.set_outputs([renamed.get(tensor, tensor) for tensor in body.outputs])
    return graph


def _replay_loop(b: Builder, node: Node, renamed: dict[Tensor, Tensor], taken: Value) -> None:
    """A Loop that is not wanted might never end, so it gets no iterations."""
    goes_on = b.value(renamed.get(node.inputs[1], node.inputs[1]))
    trips = b.value(renamed.get(node.inputs[0], node.inputs[0]))
    position, guard = (1, goes_on & taken) if goes_on.tensor.name else (0, trips * taken.cast(types.INT64))
    b.copy(node, renamed).inputs[position] = guard.tensor


def _with_valid_values(b: Builder, node: Node, inputs: list[Value]) -> list[Value]:
    def clamped(indices: Value, length: Value) -> Value:
        length = length.cast(indices.dtype)
        return b.clip(indices, 0 - length, length - 1)

    if node.op in ("Gather", "GatherElements", "ScatterElements"):
        # The requirements cover the few constant indices of a Gather.
        if not (node.op == "Gather" and inputs[1].constant is not None and inputs[1].constant.size <= 64):
            inputs[1] = clamped(inputs[1], b.dim(inputs[0], node.attrs.get("axis", 0)))
    elif node.op in ("GatherND", "ScatterND"):
        first, depth = node.attrs.get("batch_dims", 0), inputs[1].shape[-1]
        if not isinstance(depth, int):
            raise Declined(f"the indices of {node.op} '{node.origin.name}' have no fixed depth")
        inputs[1] = clamped(inputs[1], b.vector(b.dims(inputs[0])[first : first + depth]))
    elif node.op in ("Div", "Mod") and inputs[1].dtype in types.INTEGERS and inputs[1].constant is None:
        inputs[1] = inputs[1] + b.equal(inputs[1], 0).cast(inputs[1].dtype)
    elif has(node, Trait.RECURRENT) and node.input(4):
        inputs[4] = b.clip(inputs[4], 0, b.dim(inputs[0], node.attrs.get("layout", 0)).cast(types.INT32))
    return inputs


def _fitted(site: Site, node: Node, inputs: list[Value], unmet: Callable[[Node], Sequence[Requirement]]) -> list[Value]:
    b = site.b
    done: set[tuple[int, int | None]] = set()
    while True:
        results = b.like(node, inputs)
        twin = b.nodes[-1]
        needed = next((r for r in unmet(twin) if (r.operand, r.axis) not in done), None)
        if needed is None:
            twin.mark(GUARDED)
            return results
        done.add((needed.operand, needed.axis))
        x, axis = inputs[needed.operand], needed.axis
        if axis is None:
            inputs[1], length = _valid_reshape(b, twin, x, inputs[1])
            x, axis = b.reshape(x, [-1]), 0
        else:
            wanted = size_value(b, needed.wanted, [tensor for tensor in twin.inputs if tensor.name])
            length = _nearest_valid(b, needed.relation, b.dim(x, axis), wanted)
        b.nodes.remove(twin)
        twin.remove()
        inputs[needed.operand] = _fit(site, x, axis, length)


def _nearest_valid(b: Builder, relation: str, length: Value, wanted: Value) -> Value:
    """A length that always meets the requirement, and gives the same result wherever `length` does."""
    if relation == AT_LEAST:
        return b.maximum(length, wanted)
    return b.where(b.equal(wanted, 1), length, wanted) if relation == BROADCASTS else wanted


def _valid_reshape(b: Builder, reshape: Node, x: Value, target: Value) -> tuple[Value, Value]:
    """A target that does not refer to the axes of `x`, and the nearest element count that suits it."""
    sizes, known, has_free_size = [], [], b.constant(False)
    for axis, element in enumerate(elements_of(target.tensor) or []):
        size = b.dim(x, axis) if element == 0 and not reshape.attrs.get("allowzero") else b.gather(target, axis)
        is_free = b.equal(size, -1) if element == -1 or LITERAL_SIZES not in reshape.marks else b.constant(False)
        sizes.append(b.where(is_free, -1, b.maximum(size, 0)))
        known.append(b.where(is_free, 1, b.maximum(size, 0)))
        has_free_size = has_free_size | is_free
    product = b.product(known)
    multiple = (b.product(b.dims(x)) + product - 1) / b.maximum(product, 1) * product
    return b.vector(sizes), b.where(has_free_size, multiple, product)


def _fit(site: Site, x: Value, axis: int, length: Value) -> Value:
    """`x` cut to `length` along `axis`, or lengthened by repeating its last element."""
    b, first = site.b, len(site.b.nodes)
    last = b.maximum(b.dim(x, axis) - 1, 0)
    if not site.ranges.at_least(x.shape[axis], 1):
        x = b.op("Pad", x, [0] * x.rank + [int(other == axis) for other in range(x.rank)])
    fitted = b.gather(x, b.minimum(b.arange(length), last), axis)
    for node in b.nodes[first:]:
        node.mark(GUARDED)
    return fitted
