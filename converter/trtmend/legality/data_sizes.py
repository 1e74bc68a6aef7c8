"""Sizes that depend on the values of tensors."""

from __future__ import annotations

from collections.abc import Iterator

from trtmend.analysis import resize
from trtmend.analysis.conditionals import deciding_inputs, has_runtime_shape
from trtmend.analysis.data_sizes import is_beyond_size_arithmetic, is_fence, is_short, sizing_data, values_behind
from trtmend.analysis.extents import MAX_BOUND, Extents
from trtmend.analysis.traits import Trait, has
from trtmend.errors import UsageError
from trtmend.legality.problem import MISSING_OPERATOR, Code, Context, Problem
from trtmend.model import dims, types
from trtmend.model.dims import Dim
from trtmend.model.graph import Node, Tensor, walk
from trtmend.model.marks import Mark
from trtmend.options import EVERY, by_name
from trtmend.targets import operators, readings
from trtmend.targets.control import BRANCHES_OF_TWO_SHAPES, SIZES_FROM_ANY_VALUE, SIZES_IN_BODIES

SHAPE_FROM_INPUT = Code("shape-from-input")
SHAPE_FROM_DATA = Code("shape-from-data")
UNBOUNDED_SIZE = Code("unbounded-size")
SIZE_IN_BODY = Code("size-in-body")
NMS_THRESHOLD = Code("nms-threshold")
NMS_SELECTION = Code("nms-selection")
NMS_ORDER = Code("nms-order")
SORTED_AFTERWARDS = Mark("an NMS whose picks may come in any order of the classes")

GROWING = ("Range", "Expand", "Tile", "ConstantOfShape", "Pad", *resize.OPS)  # no operand limits their result

_OF_DETECTORS = ("NonZero", "NonMaxSuppression", "RoiAlign", "DeformConv")


def problems(node: Node, context: Context) -> Iterator[Problem]:
    backend = context.backend
    if node.op in ("Compress", "Unique", "MaxRoiPool"):
        yield Problem(MISSING_OPERATOR, f"TensorRT has no {node.op}", "Compute it outside the engine.")
    elif node.op in _OF_DETECTORS and not backend.parses(node.op):
        advice = "Use standard TensorRT, or cut the model before this operator."
        lacks = operators.IN_SOME_PARSERS[node.op]
        yield Problem(MISSING_OPERATOR, f"{backend.title} has no {node.op}", advice, lacks=lacks)
    elif node.op == "NonMaxSuppression":
        yield from _native_suppression_problems(node, context)
    elif node.bodies:
        yield from _body_problems(node, context)
    elif (roots := sizing_data(node)) and (backend.has(SIZES_IN_BODIES) or not context.enclosing):
        yield from _operand_problems(node, roots, context)


def sets_size_from_data(node: Node) -> bool:
    return has(node, Trait.DATA_SIZED) or bool(sizing_data(node))


def size_name(node: Node) -> str:
    """As --max-length and the record spell it: the tensor of the user's model that has this size."""
    return node.origin.proto.output[0] if node.origin.proto else node.origin.name


def open_axes(node: Node) -> list[int]:
    """The axes of the result whose length has no bound that TensorRT can see in the arithmetic on sizes."""
    seen = Extents(is_hidden=_is_computed_value, is_size=lambda tensor: not values_behind(tensor))
    shape = node.outputs[0].shape if node.op in GROWING else None
    return [axis for axis, dim in enumerate(shape or ()) if dims.follows_data(dim) and seen.longest(node, axis) is None]


def proved_bound(node: Node, axis: int) -> Dim | None:
    longest = Extents().longest(node, axis)
    return None if longest is None else dims.ceiling(longest)


def assumed_bound(node: Node, context: Context, named_only: bool = False) -> int | None:
    given = by_name(context.options.max_length)
    bound: int | None = given.get(size_name(node), None if named_only else given.get(EVERY))
    if bound is not None and bound > MAX_BOUND:
        raise UsageError(f"--max-length can be at most {MAX_BOUND}")
    return bound


def _body_problems(node: Node, context: Context) -> Iterator[Problem]:
    sized = [inner for inner in walk([node]) if sets_size_from_data(inner)]
    if not sized:
        return
    repeated = set(walk([node])) if node.op == "Loop" else set()
    on_any_backend = [
        inner
        for inner in sized
        if inner.op in GROWING and any(root.is_input or root.producer in repeated for root in sizing_data(inner))
    ]
    takes_shapes = context.backend.has(BRANCHES_OF_TWO_SHAPES) or not any(map(has_runtime_shape, node.outputs))
    if on_any_backend or not context.backend.has(SIZES_IN_BODIES) or (node.op == "If" and not takes_shapes):
        inner, title = (on_any_backend or sized)[0], context.backend.title
        cause = f"{title} cannot compute a size from data inside it, as {inner.op} '{inner.origin.name}' does"
        advice = f"Compute that before or after the {node.op}."
        is_own_limit = not on_any_backend and not context.backend.has(SIZES_IN_BODIES)
        yield Problem(SIZE_IN_BODY, cause, advice, lacks=SIZES_IN_BODIES if is_own_limit else None)


def _is_computed_value(tensor: Tensor) -> bool:
    return bool(tensor.sources) and is_beyond_size_arithmetic(tensor)


def _operand_problems(node: Node, roots: list[Tensor], context: Context) -> Iterator[Problem]:
    unseen, needs_bounds = open_axes(node), not context.backend.has(SIZES_FROM_ANY_VALUE)
    lacks_bound = any(proved_bound(node, axis) is None for axis in unseen) and not assumed_bound(node, context)
    give_bound = f"--max-length N, where N is the greatest length of '{size_name(node)}' that you need"
    inputs = [source for root in roots for source in deciding_inputs(root)]
    if any(root.is_input for root in roots) or (lacks_bound and all(map(is_short, inputs)) and needs_bounds):
        source = next((root for root in roots if root.is_input), inputs[0])
        cause = f"the size of the result depends on the value of the {types.name(source.dtype)} input '{source.name}'"
        advice = (
            f"Give its range with --shape-values {source.name}=MIN:OPT:MAX, or fix it with --set {source.name}=VALUE"
        )
        yield Problem(SHAPE_FROM_INPUT, cause, f"{advice}, or give {give_bound}." if lacks_bound else f"{advice}.")
    elif not needs_bounds:
        return
    elif lacks_bound:
        cause = "the size of the result is computed from data, and nothing in the model bounds it"
        yield Problem(UNBOUNDED_SIZE, cause, f"Give {give_bound}.", lacks=SIZES_FROM_ANY_VALUE)
    elif unseen or node.op in resize.OPS or (context.cautious and not all(map(is_fence, roots))):
        cause = f"the size of the result is computed from data, in a form that {context.backend.title} may fail on"
        advice = "Use standard TensorRT, or cut the model here and pass the size to the second part."
        yield Problem(SHAPE_FROM_DATA, cause, advice, lacks=SIZES_FROM_ANY_VALUE)


def _native_suppression_problems(node: Node, context: Context) -> Iterator[Problem]:
    shape, backend, most = node.inputs[1].shape, context.backend, readings.MAX_NMS_CANDIDATES
    if shape is None or len(shape) != 3:
        return
    if not backend.has(readings.MANY_NMS_CANDIDATES) and not context.ranges.at_least(
        most, _most_candidates(node, shape)
    ):
        cause = f"TensorRT's NMS layer drops all but the best {most} boxes, and more may pass the threshold"
        yield Problem(NMS_SELECTION, cause, miscomputes=True)
    elif not backend.has(readings.NMS_WITHOUT_THRESHOLD) and node.input(4) is None:
        cause = "without a score threshold, TensorRT's NMS layer drops the boxes whose score is not above 0"
        yield Problem(NMS_THRESHOLD, cause, miscomputes=True)
    elif (
        not backend.has(readings.NMS_ORDER)
        and SORTED_AFTERWARDS not in node.marks
        and not context.ranges.equal(shape[1], 1)
    ):
        cause = "TensorRT's NMS layer orders its picks by score across the classes, and ONNX class by class"
        yield Problem(NMS_ORDER, cause, miscomputes=True)


def _most_candidates(node: Node, shape: tuple[Dim, ...]) -> Dim:
    """In one image. Of scores that add up to 1 over the classes, few can pass a threshold."""
    _, classes, boxes = shape
    threshold, axis, source = node.inputs[4].constant if node.input(4) else None, 1, node.inputs[1].producer
    while source and source.kind in ("Transpose", "Slice", "Identity"):
        axis = (source.attrs.get("perm") or [2, 1, 0])[axis] if source.kind == "Transpose" else axis
        source = source.inputs[0].producer
    is_shared_out = source is not None and source.kind == "Softmax" and source.attrs.get("axis", -1) % 3 == axis
    if is_shared_out and threshold is not None and threshold.item() > 0 and source and source.opset >= 13:
        return dims.minimum(classes, int(1.001 / threshold.item())) * boxes
    return classes * boxes
