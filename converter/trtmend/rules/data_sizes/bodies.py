"""Sizes from data inside an If or Loop, which TensorRT-RTX computes only outside."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable

from trtmend.analysis.conditionals import BRANCHES, condition_of, possible_branches
from trtmend.analysis.data_sizes import data_behind, has_size_from_data
from trtmend.analysis.requirements import requirements
from trtmend.analysis.traits import ELEMENTWISE, Trait, has, operator_of
from trtmend.legality.conditionals import IF_RUNTIME_SHAPE
from trtmend.legality.data_sizes import SIZE_IN_BODY, sets_size_from_data
from trtmend.model import dims, types
from trtmend.model.dims import Dim
from trtmend.model.graph import Node, Tensor, copy_graph, needed_for, walk
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.rule import Outcome, Site, rule
from trtmend.rules.branch.guards import replay_guarded
from trtmend.rules.branch.native import is_taken
from trtmend.rules.branch.prove import keep_only
from trtmend.rules.loops.unrolling import unroll_loop, unroll_to_the_bound, unrolled_by_repeating

_TAKE_EMPTY_TENSORS = ELEMENTWISE | {
    "Constant", "Shape", "Size", "Squeeze", "Unsqueeze", "Transpose", "Slice", "Split", "Concat", "Gather", "ReduceMax",
    "ReduceMin", "ReduceSum", "NonMaxSuppression", "NonZero", "Clip",
}  # fmt: skip
# By operator, the sizes with which it cannot fail; an empty tuple where it takes any.
_HARMLESS_SIZES: dict[str, tuple[int, ...]] = {
    "Slice": (),
    "Expand": (1,),
    "Range": (0, 0, 1),
    "Resize": (1, 1),
    **dict.fromkeys(("ConstantOfShape", "Tile", "Pad", "TopK"), (0,)),
}


@rule("If", reason="it only avoids an empty tensor, and keeps a size from data inside a branch", early=True)
def drop_shortcut_for_nothing(site: Site) -> Outcome:
    """If(n = 0, [], f(x)) = f(x), where x has n rows and f gives no rows for none"""
    if not any(map(sets_size_from_data, walk([site.node]))):
        raise Declined("it holds no size from data")
    condition = condition_of(site.node)
    for taken, is_shortcut in ((0, condition), (1, 1 - condition)):
        [shortcut], [general] = possible_branches(site.node, 1 - taken), possible_branches(site.node, taken)
        zeros = _zero_when(is_shortcut)
        pairs = zip(shortcut.outputs, general.outputs, strict=True)
        if zeros and all(_are_equally_empty(*pair, zeros) for pair in pairs):
            if culprit := next((node for node in general.nodes if _fails_on_nothing(node, zeros)), None):
                raise Declined(f"{culprit.op} '{culprit.origin.name}' may fail on an empty tensor")
            return keep_only(site, taken, "it gives the other's empty result too")
    raise Declined("neither branch is just a shortcut for an empty tensor")


def _zero_when(holds: Dim) -> list[Dim]:
    """Sizes that are 0 whenever this condition holds; none if it is no test for emptiness."""
    if len(tests := list(dims.atoms(holds))) != 1:
        return []
    [atom] = tests
    is_plain = holds == dims.Expr({(atom,): 1})
    if atom.kind == "is_zero" and is_plain:
        size = atom.args[0]
    elif atom.kind == "is_negative" and (is_plain or holds == 1 - dims.Expr({(atom,): 1})):
        size = atom.args[0] + 1 if is_plain else -atom.args[0]  # n < 1, or not 0 < n
    else:
        return []
    terms = dims.terms(size)
    if () in terms or min(terms.values()) < 0 or any(part.bounds[0] < 0 for part in dims.atoms(size)):
        return []
    return [dims.Expr({monomial: 1}) for monomial in terms]


def _when_zero(dim: Dim, zeros: list[Dim]) -> Dim:
    """`dim` where these sizes are 0, and with them every count that they bound."""
    for zero in zeros:
        if len(parts := list(dims.atoms(zero))) == 1:
            dim = dims.substitute(dim, parts[0], 0)
    for symbol in dims.symbols(dim):
        if symbol.most is not None and _when_zero(symbol.most, zeros) == 0:
            dim = dims.substitute(dim, symbol, 0)
    return dim


def _are_equally_empty(shortcut: Tensor, general: Tensor, zeros: list[Dim]) -> bool:
    if shortcut.shape is None or general.shape is None:
        return False
    wanted, found = ([_when_zero(dim, zeros) for dim in tensor.shape or ()] for tensor in (shortcut, general))
    return 0 in wanted and wanted == found


def _fails_on_nothing(node: Node, zeros: list[Dim]) -> bool:
    if node.kind not in _TAKE_EMPTY_TENSORS:
        return True
    if node.op in ("Div", "Mod") and node.inputs[1].dtype in types.INTEGERS and not node.inputs[1].is_constant:
        return True
    if node.op == "Gather" and not node.inputs[1].is_constant:
        return 0 not in [_when_zero(dim, zeros) for dim in node.inputs[1].shape or ()]
    return any(_when_zero(needed.holds, zeros) != 1 for needed in requirements(node))


@rule(
    "If",
    fixes=[SIZE_IN_BODY, IF_RUNTIME_SHAPE],
    action="both branches are computed and one result is selected, so both now cost time",
)
def compute_sizes_before_if(site: Site) -> Outcome:
    """If(c, a, b) = Concat(a, b)[c ? 0 : len(a), c ? len(a) : end]"""
    if not any(map(sets_size_from_data, walk([site.node]))) and not any(map(has_size_from_data, site.node.reads())):
        raise Declined("no size in it is computed from data")
    b, results = site.b, []
    for name in BRANCHES:
        renamed: dict[Tensor, Tensor] = {}
        body = site.node.bodies[name]
        _move_out(site, body.nodes, renamed, functools.partial(is_taken, site, name))
        results.append([b.value(renamed.get(tensor, tensor)) for tensor in body.outputs])
    return [_either(b, b.scalar(site.inputs[0]), *pair) for pair in zip(*results, strict=True)]


def _move_out(site: Site, nodes: Iterable[Node], renamed: dict[Tensor, Tensor], runs: Callable[[], Value]) -> None:
    b = site.b
    for node in nodes:
        if node.bodies or not sets_size_from_data(node):
            replay_guarded(site, [node], renamed, runs)
            continue
        inputs = [b.value(renamed.get(tensor, tensor)) for tensor in node.inputs]
        if node.op not in _HARMLESS_SIZES and not has(node, Trait.DATA_SIZED):
            raise Declined(f"{node.op} '{node.origin.name}' takes a size from values that only its branch makes valid")
        for position, harmless in zip(operator_of(node).sizes, _HARMLESS_SIZES.get(node.op, ()), strict=False):
            if (operand := node.input(position)) and data_behind(operand):
                inputs[position] = _if_run(b, runs(), inputs[position], harmless)
        renamed.update((old, new.tensor) for old, new in zip(node.outputs, b.like(node, inputs), strict=True))


def _if_run(b: Builder, runs: Value, sizes: Value, harmless: int) -> Value:
    """Element by element, so that the fixed ones stay known."""
    if sizes.tensor.elements is None or not sizes.rank:
        return b.where(runs, sizes, harmless)
    elements = enumerate(sizes.tensor.elements.flat)
    return b.vector([n if isinstance(n, int) else b.where(runs, b.gather(sizes, i), harmless) for i, n in elements])


def _either(b: Builder, is_first: Value, first: Value, second: Value) -> Value:
    if first.rank != second.rank:
        raise Declined("the branches differ in rank")
    differing = [axis for axis in range(first.rank) if first.shape[axis] != second.shape[axis]]
    if not differing:
        return b.gather(b.stack([second, first]), is_first.cast(types.INT64))
    if len(differing) > 1:
        sizes = [b.where(is_first, *pair) for pair in zip(b.dims(first), b.dims(second), strict=True)]
        return b.reshape(_either(b, is_first, b.reshape(first, [-1]), b.reshape(second, [-1])), sizes)
    [axis] = differing
    start = b.where(is_first, 0, b.dim(first, axis))
    end = b.where(is_first, b.dim(first, axis), b.dim(first, axis) + b.dim(second, axis))
    return b.slice(b.concat([first, second], axis), start, end, axis)


@rule("Loop", fixes=[SIZE_IN_BODY], action="what is the same in every iteration is computed once, before it")
def compute_sizes_before_loop(site: Site) -> Outcome:
    """Loop(x ← f(x, g(y))) = Loop(x ← f(x, z)) with z = g(y)"""
    b, node = site.b, site.node
    body = node.bodies["body"]
    changing = set(body.inputs)
    for inner in body.nodes:
        if has(inner, Trait.RANDOM) or not changing.isdisjoint(inner.reads()):
            changing.update(inner.outputs)
    sized = [inner for inner in body.nodes if any(map(sets_size_from_data, walk([inner])))]
    if culprit := next((inner for inner in sized if not changing.isdisjoint(inner.outputs)), None):
        raise Declined(f"the size that {culprit.op} '{culprit.origin.name}' computes changes between iterations")
    moved = needed_for(body.nodes, [tensor for inner in sized for tensor in inner.outputs])

    def runs() -> Value:
        goes_on = b.scalar(site.inputs[1]) if node.input(1) else b.constant(True)
        return goes_on & (b.scalar(site.inputs[0]) > 0) if node.input(0) else goes_on

    outside: dict[Tensor, Tensor] = {}
    _move_out(site, moved, outside, runs)
    renamed: dict[Tensor, Tensor] = {}
    graph = copy_graph(body, renamed)
    for old, new in outside.items():
        renamed[old].replace_with(new)
    graph.remove_unused()
    return b.like(node, site.inputs, body=graph)


@rule("Loop", fixes=[SIZE_IN_BODY], action=unroll_loop.action)
def unroll_sizes_out_of_loop(site: Site) -> Outcome:
    """Loop(3, f, x) = f(f(f(x))), where f computes a size from data"""
    return unroll_loop.apply(site)


@rule("Loop", fixes=[SIZE_IN_BODY], action=unroll_to_the_bound.action)
def unroll_sizes_to_the_bound(site: Site) -> Outcome:
    """Loop(1 ≤ n ≤ 2, f) = [f(0), f(min(1, n - 1))][:n], where f computes a size from data"""
    return unrolled_by_repeating(site)
