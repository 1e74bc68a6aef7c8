"""Operators that TensorRT lacks, and operands that it cannot use as shapes."""

from __future__ import annotations

import math
from collections.abc import Iterator

from trtmend.analysis import dims, shapes
from trtmend.analysis.conditionals import deciding_inputs
from trtmend.analysis.values import MAX_SYMBOLIC_ELEMENTS, elements_of, is_given
from trtmend.model import types
from trtmend.model.graph import Node, Tensor
from trtmend.target.problem import Context, Problem

SEQUENCE_OPS = frozenset({
    "SequenceConstruct", "SequenceEmpty", "SequenceAt", "SequenceInsert", "SequenceErase", "SequenceLength",
    "SplitToSequence", "ConcatFromSequence", "SequenceMap",
})  # fmt: skip
MISSING = frozenset({
    "AffineGrid", "Bernoulli", "BitShift", "BitwiseAnd", "BitwiseNot", "BitwiseOr", "BitwiseXor", "CenterCropPad",
    "Col2Im", "Compress", "ConvInteger", "DFT", "Det", "DynamicQuantizeLinear", "ImageDecoder", "MatMulInteger",
    "MaxRoiPool", "MaxUnpool", "MelWeightMatrix", "Multinomial", "NegativeLogLikelihoodLoss", "Optional",
    "OptionalGetElement", "OptionalHasElement", "QLinearConv", "QLinearMatMul", "RegexFullMatch",
    "SoftmaxCrossEntropyLoss", "StringConcat", "StringNormalizer", "StringSplit", "TfIdfVectorizer", "Unique",
    "BitCast", "CumProd", "DequantizePacked", "Expm1", "GeGLU", "GroupedMatMul", "Log1p", "LogCumSumExp", "Pack",
    "SwiGLU", "Unpack",
})  # fmt: skip
MISSING_FROM_RTX = frozenset({"NonZero", "NonMaxSuppression", "RoiAlign", "DeformConv"})

# The inputs whose values set the shape of the result.
SHAPE_OPERANDS = {
    "Reshape": (1,), "Expand": (1,), "Tile": (1,), "ConstantOfShape": (0,), "Range": (0, 1, 2), "Resize": (2, 3),
    "Upsample": (1,), "Slice": (1, 2, 4), "Pad": (1,), "TopK": (1,), "OneHot": (1,), "Split": (1,),
}  # fmt: skip
_SHAPE_ARITHMETIC = (
    shapes.BROADCASTING | shapes.UNARY | {"Concat", "Gather", "Slice", "Reshape", "Squeeze", "Unsqueeze"}
)

# Attributes that opsets 11 and 12 no longer have. A model is raised to them only when it needs some repair.
OLD_ATTRIBUTES = frozenset({"consumed_inputs", "is_test", "spatial", "broadcast", "output_sequence", "ratio"})
ATTRIBUTES_NOW_INPUTS = {
    "Clip": ("min", "max"), "Pad": ("pads", "value"), "Slice": ("starts", "ends", "axes"), "TopK": ("k",),
    "Reshape": ("shape",),
}  # fmt: skip


def problems(node: Node, context: Context) -> Iterator[Problem]:
    op = node.op
    if op in SEQUENCE_OPS or (op in ("Loop", "Identity") and any(tensor.is_sequence for tensor in node.inputs)):
        yield Problem("sequence", "TensorRT has no sequences", "Keep the items in one tensor instead of a list.")
    elif op in MISSING:
        yield Problem(
            "missing-operator", f"TensorRT has no {op}", "Export without it, or compute it outside the engine."
        )
    elif op in MISSING_FROM_RTX and context.is_rtx:
        advice = "Use standard TensorRT, or cut the model before this operator."
        yield Problem("missing-operator", f"TensorRT-RTX has no {op}", advice, standard_accepts=True)
    elif op == "STFT" and not _is_plain_stft(node):
        yield Problem("stft", "TensorRT's STFT needs a real signal, and a constant step, length and window")
    elif op == "Loop" and _carries_a_changing_shape(node):
        advice = "Give the Loop a fixed trip count, or carry a tensor of the final size."
        yield Problem("loop-shape", "a tensor that the Loop carries changes shape between iterations", advice)
    elif op == "Squeeze" and not is_given(node, 1, "axes") and _squeezes_by_range(node, context):
        yield Problem(
            "squeeze-axes", "TensorRT cannot tell which dynamic axes a Squeeze without axes removes", miscomputes=True
        )
    if op in shapes.BROADCASTING and context.source_opset < 7 and node.proto:
        yield Problem(
            "legacy-broadcast",
            "TensorRT does not take the elementwise operators of opset 6, which broadcast by attributes",
        )
    elif context.source_opset < context.opset and node.proto and _is_outdated(node, context):
        yield Problem("old-opset", f"this form of {op} ends before opset {context.opset}, which the repairs need")
    if op in ("Expand", "Tile"):
        yield from _target_problems(node)
    yield from _runtime_shape_problems(node, context)


def shape_operands(node: Node) -> list[Tensor]:
    positions = (1,) if node.op == "Resize" and len(node.inputs) == 2 else SHAPE_OPERANDS.get(node.kind, ())
    return [tensor for position in positions if (tensor := node.input(position))]


def decides_a_shape(tensor: Tensor) -> bool:
    seen, waiting = {tensor}, [tensor]
    while waiting:
        current = waiting.pop()
        for node in current.consumers:
            if current in shape_operands(node):
                return True
            if node.kind in _SHAPE_ARITHMETIC:
                waiting += set(node.outputs) - seen
                seen.update(node.outputs)
    return False


def can_be_shape_input(tensor: Tensor) -> bool:
    return tensor.dtype in (types.INT32, types.INT64) and _is_short(tensor)


def _is_short(tensor: Tensor) -> bool:
    return tensor.static_shape is not None and math.prod(tensor.static_shape) <= MAX_SYMBOLIC_ELEMENTS


def unusable_shape_sources(node: Node) -> list[Tensor]:
    """The inputs whose values set the size of this node's result, and that TensorRT cannot take as shape inputs."""
    sources = [source for tensor in shape_operands(node) for source in deciding_inputs(tensor)]
    return [source for source in sources if not can_be_shape_input(source)]


def _runtime_shape_problems(node: Node, context: Context) -> Iterator[Problem]:
    unusable = unusable_shape_sources(node)
    if not unusable:
        return
    if all(_is_short(source) for source in unusable):
        name = unusable[0].name
        cause = f"the size of the result depends on the value of the {types.name(unusable[0].dtype)} input '{name}'"
        advice = f"Fix it with --set {name}=VALUE, or give the model the sizes as an int64 input."
        yield Problem("shape-from-input", cause, advice)
    elif context.is_rtx:
        advice = "Use standard TensorRT, or cut the model here and pass the size to the second part."
        cause = "the size of the result depends on computed values, which TensorRT-RTX cannot use as shapes"
        yield Problem("shape-from-data", cause, advice, standard_accepts=True)


def _target_problems(node: Node) -> Iterator[Problem]:
    target = node.inputs[1]
    if node.op == "Expand" and -1 in (elements_of(target) or []):
        yield Problem("expand-minus-one", "the target shape holds -1, which only PyTorch reads as 'keep this size'")
    # A length that is merely unknown here may be plain to TensorRT; one that follows the input sizes is not.
    if target.shape and isinstance(target.shape[0], dims.Expr) and not dims.depends_on(target.shape[0], "derived"):
        advice = "Give the target shape a fixed length."
        yield Problem("target-length", "the length of the target shape is not fixed", advice)


def _is_plain_stft(node: Node) -> bool:
    shape = node.inputs[0].shape
    is_complex = shape is not None and len(shape) == 3 and shape[2] != 1
    return not is_complex and all(tensor.is_constant for tensor in node.inputs[1:] if tensor.name)


def _carries_a_changing_shape(node: Node) -> bool:
    """Only a provable change counts: sizes that are merely unknown mostly stay the same."""
    body = node.bodies["body"]
    for before, after in zip(body.inputs[2:], body.outputs[1:], strict=False):
        for old, new in zip(before.shape or (), after.shape or (), strict=False):
            if old != new and dims.symbols(old) <= dims.symbols(new):
                return True
    return False


def _squeezes_by_range(node: Node, context: Context) -> bool:
    dynamic = [dim for dim in node.inputs[0].shape or () if isinstance(dim, dims.Expr)]
    return bool(dynamic) and all(dims.symbols(dim) <= context.ranges.sizes.keys() for dim in dynamic)


def _is_outdated(node: Node, context: Context) -> bool:
    if node.op == "Dropout":
        return bool(node.attrs)
    if context.source_opset >= 11:
        return False
    moved = ATTRIBUTES_NOW_INPUTS.get(node.op, ())
    if node.op == "PRelu":
        return context.source_opset < 7
    if node.op == "Scan":
        return context.source_opset < 9
    return node.op in ("Scatter", "Upsample", "Resize") or not node.attrs.keys().isdisjoint([*OLD_ATTRIBUTES, *moved])
