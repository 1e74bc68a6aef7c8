"""The forms of If that parse and then fail to build."""

from __future__ import annotations

from collections.abc import Iterator

from trtmend.analysis.conditionals import branch_pairs, condition_of, deciding_inputs, has_runtime_shape
from trtmend.analysis.demands import Requirement
from trtmend.analysis.ranges import value_at
from trtmend.analysis.requirements import requirements
from trtmend.analysis.traits import Trait, has
from trtmend.legality.problem import Code, Context, Problem
from trtmend.legality.shape_operands import decides_a_shape
from trtmend.model import dims, types
from trtmend.model.graph import Graph, Node, Tensor, walk
from trtmend.model.marks import Mark
from trtmend.targets.control import BRANCHES_OF_ANY_DYNAMIC_SHAPE, BRANCHES_OF_TWO_SHAPES

BRANCH_SHAPE = Code("branch-shape")
IF_SEQUENCE = Code("if-sequence")
IF_RANK = Code("if-rank")
IF_OPERATOR = Code("if-operator")
IF_NESTED = Code("if-nested")
IF_RUNTIME_SHAPE = Code("if-runtime-shape")
IF_AXES = Code("if-axes")
IF_SHAPES = Code("if-shapes")
IF_AS_SHAPE = Code("if-as-shape")
IF_SUSPECT = Code("if-suspect")

IF_BESIDE_LOOP = Code("if-beside-loop")

FITTED = Mark("its operands have sizes that it accepts, also when its branch is not taken")

_BESIDE_LOOP_MESSAGES = (
    "Expect the graph has single block",
    "only allowed in the top-level scope",
    "op_1->parent()",
    "is not shape_call",
)


def problems(node: Node, context: Context) -> Iterator[Problem]:
    if context.in_branch and impossible_requirements(node, context):
        cause = "TensorRT checks the shapes of both branches, and these are impossible when this one is not taken"
        choice = next(outer for outer in reversed(context.enclosing) if outer.kind == "If")
        yield Problem(BRANCH_SHAPE, cause, how_to_decide(choice, "both branches accept every shape"))
    if node.op != "If":
        return
    advice = how_to_decide(node)
    pairs = branch_pairs(node)
    inner = [inside for body in node.bodies.values() for inside in body.nodes]
    if any(then.is_sequence for then, _ in pairs):
        yield Problem(IF_SEQUENCE, "the branches return a sequence", how_to_decide(node, "they return tensors"))
    elif any(map(_differ_in_rank, pairs)):
        yield Problem(IF_RANK, "the branches return tensors of different ranks", advice)
    if misplaced := sorted({inside.op for inside in walk(inner) if cannot_be_in_a_branch(inside)}):
        cause = f"TensorRT cannot build this use of {' or '.join(misplaced)} inside a branch"
        yield Problem(IF_OPERATOR, cause, how_to_decide(node, "it runs before the If"))
    if any(map(cannot_nest, inner)):
        yield Problem(IF_NESTED, "TensorRT cannot nest Ifs whose results have a dynamic size", advice)
    is_limited = not context.backend.has(BRANCHES_OF_ANY_DYNAMIC_SHAPE)
    if is_limited and any(has_runtime_shape(tensor) for tensor in node.reads()):
        yield Problem(IF_RUNTIME_SHAPE, "a branch reads a tensor whose size is known only at run time", advice)
    if is_limited and any(shares_and_differs(*pair) for pair in pairs):
        yield Problem(IF_AXES, "the branches differ in one axis and share a dynamic one", advice)
    if not context.backend.has(BRANCHES_OF_TWO_SHAPES) and any(has_runtime_shape(tensor) for tensor in node.outputs):
        cause = f"{context.backend.lacking(BRANCHES_OF_TWO_SHAPES)} needs both branches to return one shape"
        yield Problem(IF_SHAPES, cause, advice)
    if any(tensor.dtype in (types.INT32, types.INT64) and decides_a_shape(tensor) for tensor in node.outputs):
        yield Problem(
            IF_AS_SHAPE, "TensorRT cannot use what an If returns as a shape", how_to_decide(node, "it is a Where")
        )
    if context.cautious and node.proto:
        yield Problem(IF_SUSPECT, "the build failed, and this If may be the reason", advice)


def if_beside_loop(graph: Graph, message: str) -> tuple[Node, Problem] | None:
    """The If that is to blame for a failed build with this message, if one is. Not every such model fails."""
    choices = (node for node in graph.walk() if node.kind == "If" and any(map(has_runtime_shape, node.outputs)))
    node = next(choices, None)
    if node is None or not any(sign in message for sign in _BESIDE_LOOP_MESSAGES):
        return None
    cause = "its branches differ in size, which this TensorRT cannot build beside a Loop, Scan or recurrent layer"
    return node, Problem(IF_BESIDE_LOOP, cause, how_to_decide(node))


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


def cannot_be_in_a_branch(node: Node) -> bool:
    """A recurrent layer builds there as long as its whole sequence of results is read."""
    if has(node, Trait.RECURRENT):
        return not (node.outputs[0].consumers or node.outputs[0].exits)
    return node.kind == "Attention"


def cannot_nest(node: Node) -> bool:
    return node.kind == "If" and any(t.shape is not None and t.static_shape is None for t in node.outputs)


def shares_and_differs(then: Tensor, otherwise: Tensor) -> bool:
    if then.shape is None or otherwise.shape is None or then.rank != otherwise.rank or then.shape == otherwise.shape:
        return False
    return any(a == b and isinstance(a, dims.Expr) for a, b in zip(then.shape, otherwise.shape, strict=True))


def impossible_requirements(node: Node, context: Context) -> list[Requirement]:
    """Those that fail at the min, opt or max shapes or, without ranges, that pin a dynamic size to one value.

    An index that is out of range is no fault of a shape, so TensorRT does not look for it.
    """
    points = context.ranges.points().values()
    return [
        requirement
        for requirement in ([] if FITTED in node.marks or node.op.startswith("Gather") else requirements(node))
        if any(value_at(requirement.holds, sizes) == 0 for sizes in points)
        or (node.op == "Squeeze" and context.ranges.constant(requirement.holds) != 1)
    ]


def how_to_decide(node: Node, remedy: str = "both branches return one shape") -> str:
    """How to settle the condition beforehand or, where no flag can, what the model must be changed to."""
    inputs = deciding_inputs(node.inputs[0])
    symbols = dims.symbols(condition_of(node))
    if inputs and all(tensor.static_shape in ((), (1,)) for tensor in inputs):
        flags = " ".join(f"--set {x.name}={'true|false' if x.dtype == types.BOOL else 'VALUE'}" for x in inputs)
        if len(inputs) > 1:
            return f"Inputs {', '.join(repr(x.name) for x in inputs)} decide it: use {flags}."
        name, values = inputs[0].name, "" if inputs[0].dtype == types.BOOL else "=V1,V2"
        return f"Input '{name}' decides it: use {flags}, or --split-on {name}{values} for one result each."
    if not inputs and symbols and all(symbol.kind == "input" for symbol in symbols):
        sizes = ", ".join(sorted(symbol.name for symbol in symbols))
        return f"The size {sizes} decides it: give shape ranges within which one branch is taken."
    deciding = next((f"The values of '{x.name}' decide it" for x in inputs if x.static_shape not in ((), (1,))), None)
    return f"{deciding or 'It is decided at run time'}: change the model so that {remedy}."
