"""The forms of If that parse and then fail to build."""

from __future__ import annotations

from collections.abc import Iterator

from trtmend.analysis import dims
from trtmend.analysis.conditionals import branch_pairs, condition_of, deciding_inputs, has_runtime_shape
from trtmend.analysis.ranges import value_at
from trtmend.analysis.requirements import Requirement, requirements
from trtmend.model import types
from trtmend.model.graph import Node, Tensor, walk
from trtmend.target.operators import decides_a_shape
from trtmend.target.problem import Context, Problem

NOT_IN_A_BRANCH = frozenset({"LSTM", "GRU", "RNN", "Attention"})


def problems(node: Node, context: Context) -> Iterator[Problem]:
    if context.in_branch and impossible_requirements(node, context):
        cause = "TensorRT checks the shapes of both branches, and these are impossible when this one is not taken"
        yield Problem("branch-shape", cause, "Narrow the shape ranges, or fix the deciding input with --set.")
    if node.op != "If":
        return
    advice = how_to_decide(node)
    pairs = branch_pairs(node)
    inner = [inside for body in node.bodies.values() for inside in body.nodes]
    if any(then.is_sequence for then, _ in pairs):
        yield Problem("if-sequence", "the branches return a sequence", advice)
    elif any(map(_differ_in_rank, pairs)):
        yield Problem("if-rank", "the branches return tensors of different ranks", advice)
    if misplaced := sorted({inside.op for inside in walk(inner)} & NOT_IN_A_BRANCH):
        yield Problem("if-operator", f"TensorRT cannot build {' or '.join(misplaced)} inside a branch", advice)
    if any(map(cannot_nest, inner)):
        yield Problem("if-nested", "TensorRT cannot nest Ifs whose results have a dynamic size", advice)
    if context.is_rtx and any(has_runtime_shape(tensor) for tensor in node.reads()):
        yield Problem("if-runtime-shape", "a branch reads a tensor whose size is known only at run time", advice)
    if context.is_rtx and any(shares_and_differs(*pair) for pair in pairs):
        yield Problem("if-axes", "the branches differ in one axis and share a dynamic one", advice)
    if not context.is_rtx and not node.made_by and any(has_runtime_shape(tensor) for tensor in node.outputs):
        yield Problem("if-shapes", "standard TensorRT needs both branches to return one shape", advice)
    if any(tensor.dtype in (types.INT32, types.INT64) and decides_a_shape(tensor) for tensor in node.outputs):
        yield Problem("if-as-shape", "TensorRT cannot use what an If returns as a shape", advice)
    if context.cautious and node.proto:
        yield Problem("if-suspect", "the build failed, and this If may be the reason", advice)


def _differ_in_rank(pair: tuple[Tensor, Tensor]) -> bool:
    ranks = {tensor.rank for tensor in pair}
    return len(ranks - {None}) > 1 or any(map(_returns_open_rank, pair))


def _returns_open_rank(tensor: Tensor) -> bool:
    while tensor.shape is None and tensor.producer and not tensor.producer.domain:
        if tensor.producer.op == "If":
            return True
        unknown = [source for source in tensor.producer.inputs if source.name and source.shape is None]
        if not unknown:
            return False
        tensor = unknown[0]
    return False


def cannot_nest(node: Node) -> bool:
    return node.kind == "If" and any(t.shape is not None and t.static_shape is None for t in node.outputs)


def shares_and_differs(then: Tensor, otherwise: Tensor) -> bool:
    if then.shape is None or otherwise.shape is None or then.rank != otherwise.rank or then.shape == otherwise.shape:
        return False
    return any(a == b and isinstance(a, dims.Expr) for a, b in zip(then.shape, otherwise.shape, strict=True))


def impossible_requirements(node: Node, context: Context) -> list[Requirement]:
    """Those that fail at the min, opt or max shapes or, without ranges, that pin a dynamic size to one value."""
    points = context.ranges.points().values()
    return [
        requirement
        for requirement in ([] if node.is_guarded else requirements(node))
        if any(value_at(requirement.holds, sizes) == 0 for sizes in points)
        or (node.op == "Squeeze" and context.ranges.constant(requirement.holds) != 1)
    ]


def how_to_decide(node: Node) -> str:
    flags = [tensor for tensor in deciding_inputs(node.inputs[0]) if tensor.static_shape in ((), (1,))]
    if flags:
        name = flags[0].name
        value, values = ("true|false", "") if flags[0].dtype == types.BOOL else ("VALUE", "=V1,V2")
        return f"Input '{name}' decides it: use --set {name}={value}, or --split-on {name}{values} for one result each."
    if inputs := deciding_inputs(node.inputs[0]):
        return f"The values of '{inputs[0].name}' decide it: make both branches return one shape, or use --set."
    sizes = sorted(symbol.name for symbol in dims.symbols(condition_of(node)) if symbol.kind == "input")
    return (
        f"The size {', '.join(sizes) or 'of an input'} decides it: give shape ranges within which one branch is taken."
    )
