"""Forms that TensorRT refuses, of operators that it has."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator

import numpy as np

from trtmend.analysis.conditionals import deciding_inputs
from trtmend.analysis.shapes import window_spans
from trtmend.analysis.traits import Trait, kinds_with
from trtmend.analysis.values import integers, single_element
from trtmend.legality.misread.plugins import is_plugin_scatter
from trtmend.legality.problem import Code, Context, Problem
from trtmend.model import dims, types
from trtmend.model.dims import Dim
from trtmend.model.graph import Node, Tensor
from trtmend.targets import forms, readings
from trtmend.targets.forms import MAX_LRN_WINDOW, MAX_TOP_K, MAX_WINDOW

STFT = Code("stft")
TOP_K_LIMIT = Code("top-k-limit")
UNSUPPORTED_FORM = Code("unsupported-form")
CHANNEL_FACTORS = Code("group-normalization")
OUTER_AXIS = Code("outer-axis")


RANKING = ("TopK", "ArgMax", "ArgMin", "Hardmax")
_ADVICE = "Export without it, or compute it outside the engine."


def problems(node: Node, context: Context) -> Iterator[Problem]:
    backend = context.backend
    if node.op == "STFT" and not _is_plain_stft(node, context):
        yield Problem(STFT, "TensorRT's STFT needs a real signal, and a constant step, length and window", _ADVICE)
    elif node.op == "STFT" and not backend.has(readings.LONG_FRAMES) and _frame_length(node) > readings.MAX_EXACT_FRAME:
        cause = "the parser makes its STFT's tables from large float32 angles, so long frames lose digits"
        yield Problem(STFT, cause, _ADVICE, miscomputes=True)
    elif (
        node.op == "TopK"
        and not backend.has(forms.LARGE_TOP_K)
        and MAX_TOP_K < (most := most_taken(node, context)) < math.inf
    ):
        # A K that varies is checked only at the opt shape, so the engine may build, and fail when it is used.
        varies = not isinstance(count_taken(node), int)
        cause = f"TensorRT's TopK takes at most {MAX_TOP_K:,} elements, and K {'reaches' if varies else 'is'} {most:,}"
        yield Problem(TOP_K_LIMIT, cause, f"Keep K at {MAX_TOP_K:,} or below.", miscomputes=varies)
    elif node.op in RANKING and not backend.has(forms.OUTER_TOP_K) and ranked_axis(node) < -4:
        yield Problem(OUTER_AXIS, f"{backend.title} takes {node.op} only along one of the last four axes", _ADVICE)
    elif node.op == "GroupNormalization" and (cause := _factors_by_channel(node, context)):
        yield Problem(CHANNEL_FACTORS, cause, "Export the model with opset 18.")
    elif node.op in _CAUSES and (cause := _CAUSES[node.op](node, context)):
        yield Problem(UNSUPPORTED_FORM, cause, _ADVICE)


def _is_plain_stft(node: Node, context: Context) -> bool:
    shape = node.inputs[0].shape
    is_complex = shape is not None and len(shape) == 3 and shape[2] != 1
    folds = context.backend.has(forms.COMPUTED_STFT_OPERANDS)
    given = [tensor for tensor in node.inputs[1:] if tensor.name]
    return not is_complex and all(t.is_constant if folds else t.stored and t.dtype != types.INT32 for t in given)


def _frame_length(node: Node) -> int:
    window = node.input(2)
    return math.prod(window.static_shape or ()) if window else (integers(node, 3) or [0])[0]


def ranked_axis(node: Node) -> int:
    """Counted from the end."""
    rank = node.inputs[0].rank
    if not rank or (node.op == "Hardmax" and node.opset < 13):
        return -1
    axis: int = node.attrs.get("axis", 0 if node.op.startswith("Arg") else -1)
    return axis % rank - rank


def count_taken(node: Node) -> Dim:
    return int(node.attrs["k"]) if "k" in node.attrs else single_element(node.input(1))


def most_taken(node: Node, context: Context) -> float:
    """The largest K of a TopK within the ranges; infinite if nothing bounds it."""
    shape, operand = node.inputs[0].shape, node.input(1)
    sizes = [count_taken(node), *([shape[node.attrs.get("axis", -1) % len(shape)]] if shape else [])]
    if any(dims.bounds(size)[1] <= MAX_TOP_K for size in sizes):
        return MAX_TOP_K
    bounds = [bound for size in sizes if (bound := context.ranges.most(size)) is not None]
    name = _input_behind(operand) if operand else ""
    given = [options.shape_values.get(name) for options in context.options.each_profile()]
    if all(given):
        bounds.append(max(int(np.max(values[2])) for values in given if values))
    return min(bounds, default=math.inf)


def _input_behind(tensor: Tensor) -> str:
    """The name of the model's input that holds this very number."""
    while tensor.producer and tensor.producer.kind in ("Reshape", "Unsqueeze", "Squeeze", "Cast", "Identity"):
        tensor = tensor.producer.inputs[0]
    return tensor.name if tensor.is_input else ""


def _scatter(node: Node, context: Context) -> str:
    reduction = node.attrs.get("reduction", "none")
    if reduction == "none":
        pairs = zip(node.inputs[0].shape or (), node.inputs[1].shape or (), strict=False)
        is_longer = any(isinstance(own, int) and isinstance(given, int) and given > own for own, given in pairs)
        is_refused = is_longer and node.op == "ScatterElements"
        return "TensorRT's ScatterElements takes no more indices than the data has places" if is_refused else ""
    if is_plugin_scatter(node, context):
        return ""
    return f"{context.backend.title}'s {node.op} has no reduction '{reduction}'"


def _pool(node: Node, context: Context) -> str:
    kernel = node.attrs.get("kernel_shape", [])
    if node.op == "MaxPool" and any(tensor.name for tensor in node.outputs[1:]):
        return "TensorRT's MaxPool gives no indices"
    if any(dilation != 1 for dilation in node.attrs.get("dilations", [])):
        return f"TensorRT's {node.op} has no dilations"
    if node.attrs.get("p", 2) not in (1, 2):
        return "TensorRT's LpPool takes only p = 1 and p = 2"
    if len(kernel) > 3 or (len(kernel) == 1 and node.op == "LpPool"):
        return f"TensorRT has no {len(kernel)}-D {node.op}"
    if len(kernel) < 3 and math.prod(kernel) > MAX_WINDOW and not context.backend.has(forms.LARGE_WINDOWS):
        return f"TensorRT pools at most {MAX_WINDOW:,} elements, and this window has {math.prod(kernel):,}"
    if not node.attrs.get("auto_pad", "").startswith("SAME") and _may_outgrow_its_input(node, context):
        return f"TensorRT's {node.op} needs an input as long as its window, and it may be shorter"
    return ""


def _may_outgrow_its_input(node: Node, context: Context) -> bool:
    """Nothing is said of a size that has no range, since no engine is built without one."""
    ranges = context.ranges
    for length, (window, padding) in zip((node.inputs[0].shape or ())[2:], window_spans(node) or (), strict=False):
        is_open = any(symbol.kind == "input" and symbol not in ranges.sizes for symbol in dims.symbols(length))
        if not is_open and window - padding > 1 and not ranges.at_least(length, window - padding):
            return True
    return False


def _convolution(node: Node, context: Context) -> str:
    data, weights = node.inputs[0].shape or (), node.inputs[1].shape or ()
    if len(weights) > 5:
        return f"TensorRT has no {len(weights) - 2}-D {node.op}"
    if any(_varies(size) for size in weights):
        return f"TensorRT's {node.op} needs a fixed number and size of kernels"
    if node.op == "ConvTranspose" and any(_varies(size) for size in data[1:2]):
        return "TensorRT's ConvTranspose needs a fixed number of channels"
    has_both = all(max(node.attrs.get(name) or [1]) > 1 for name in ("strides", "dilations"))
    if node.op == "ConvTranspose" and has_both and not context.backend.has(forms.STRIDES_BESIDE_DILATIONS):
        return f"{context.backend.title}'s ConvTranspose takes strides or dilations, but not both"
    return ""


def _varies(size: Dim) -> bool:
    """A size that is merely unknown here may be plain to TensorRT; one that follows the inputs is not."""
    return isinstance(size, dims.Expr) and (dims.follows_data(size) or not dims.depends_on(size, "derived"))


def _einsum(node: Node, context: Context) -> str:
    equation = node.attrs["equation"].replace(" ", "")
    if node.inputs[0].dtype in types.INTEGERS:
        return "TensorRT's Einsum takes no integers"
    if equation != equation.lower():
        return "TensorRT's Einsum takes no upper-case letters"
    terms = zip(equation.partition("->")[0].split(","), node.inputs, strict=False)
    if len({x.rank - len(term) for term, x in terms if "..." in term and x.rank is not None}) > 1:
        return "TensorRT's Einsum needs its ellipses to stand for equally many axes"
    if not context.backend.has(forms.EINSUM_DIAGONALS) and _has_diagonal_or_broadcast(equation, node.inputs):
        return f"{context.backend.lacking(forms.EINSUM_DIAGONALS)} takes no diagonal and no broadcasting in an Einsum"
    return ""


def _has_diagonal_or_broadcast(equation: str, operands: list[Tensor]) -> bool:
    is_one: dict[str | int, set[bool]] = defaultdict(set)
    for term, x in zip(equation.partition("->")[0].split(","), operands, strict=False):
        head, _, tail = term.partition("...")
        if len(set(head + tail)) < len(head + tail):
            return True
        hidden = range((x.rank or 0) - len(head + tail))
        for label, size in zip([*head, *reversed(hidden), *tail], x.shape or (), strict=False):
            is_one[label].add(size == 1)
    return any(len(found) > 1 for found in is_one.values())


def _product(node: Node, context: Context) -> str:
    if node.inputs[0].dtype in types.INTEGERS:
        return f"TensorRT's {node.op} takes no integers"
    is_scaled = node.attrs.get("alpha", 1) != 1 or (node.attrs.get("beta", 1) != 1 and node.input(2))
    if is_scaled and node.inputs[0].dtype in types.HALVES and not context.backend.has(forms.HALF_GEMM_FACTORS):
        return f"{context.backend.title} makes alpha and beta float32, and cannot multiply 16-bit floats by them"
    is_refused = node.op == "Gemm" and node.opset >= 29 and node.inputs[0].rank not in (2, None)
    return "TensorRT's Gemm takes only matrices" if is_refused else ""


def _of_a_vector(node: Node, context: Context) -> str:
    is_refused = node.inputs[0].rank == 1 and (node.opset >= 13 or node.op.startswith("Arg"))
    return f"TensorRT's {node.op} needs at least two axes" if is_refused else ""


def _of_a_scalar(node: Node, context: Context) -> str:
    is_refused = node.inputs[0].rank == 0 and not node.attrs.get("noop_with_empty_axes")
    return f"TensorRT's {node.op} needs at least one axis" if is_refused else ""


def _hardmax(node: Node, context: Context) -> str:
    shape = node.inputs[0].shape or ()
    axis = node.attrs.get("axis", -1 if node.opset >= 13 else 1) % max(len(shape), 1)
    if any(_varies(size) for size in (shape[axis : axis + 1] if node.opset >= 13 else shape[axis:])):
        return "TensorRT's Hardmax needs a fixed length along its axis"
    return _of_a_vector(node, context)


def _one_hot(node: Node, context: Context) -> str:
    depth = node.inputs[1]
    varies = bool(deciding_inputs(depth)) or (depth.elements is not None and _varies(single_element(depth)))
    return "TensorRT's OneHot needs a constant depth" if varies else ""


def _eye(node: Node, context: Context) -> str:
    varies = any(_varies(size) for size in node.inputs[0].shape or ())
    return "TensorRT's EyeLike needs fixed sizes" if varies else ""


def _response_normalisation(node: Node, context: Context) -> str:
    if node.attrs["size"] % 2 == 0 or (node.attrs["size"] > MAX_LRN_WINDOW and not context.backend.has(forms.WIDE_LRN)):
        return f"TensorRT's LRN needs an odd size of at most {MAX_LRN_WINDOW}"
    return "TensorRT's LRN needs at least four axes" if (node.inputs[0].rank or 4) < 4 else ""


def _batch_normalisation(node: Node, context: Context) -> str:
    return "TensorRT's BatchNormalization has no training mode" if node.attrs.get("training_mode") else ""


def _group_normalisation(node: Node, context: Context) -> str:
    return f"TensorRT's {node.op} needs at least three axes" if node.inputs[0].rank == 2 else ""


def _factors_by_channel(node: Node, context: Context) -> str:
    needed = forms.CHANNEL_GROUP_NORMALIZATION if node.inputs[0].rank == 4 else forms.GROUP_NORMALIZATION_OF_ANY_RANK
    if node.opset < 21 or context.backend.has(needed):
        return ""
    return f"{context.backend} does not take the scale for each channel that opset 21 gives this GroupNormalization"


def _window(node: Node, context: Context) -> str:
    is_float = node.attrs.get("output_datatype", types.FLOAT) == types.FLOAT
    if is_float or context.backend.has(forms.WINDOWS_OF_ANY_TYPE):
        return ""
    return f"{context.backend.title}'s {node.op} gives only float32"


def _deformable(node: Node, context: Context) -> str:
    if not context.backend.parses(node.op) or context.backend.has(forms.ANY_DEFORM_CONV):
        return ""
    pads = node.attrs.get("pads", [])
    if pads[: len(pads) // 2] != pads[len(pads) // 2 :] or (node.inputs[0].rank or 4) > 4:
        return f"{context.backend.title}'s DeformConv needs equal pads at both ends, and at most two spatial axes"
    return (
        f"{context.backend.title}'s DeformConv takes no mask without a bias"
        if node.input(4) and not node.input(3)
        else ""
    )


def _noise(node: Node, context: Context) -> str:
    if node.inputs[0].stored and not context.backend.has(forms.NOISE_LIKE_A_CONSTANT):
        return f"{context.backend.lacking(forms.NOISE_LIKE_A_CONSTANT)} takes no {node.op} of a constant"
    return ""


def _grid_sample(node: Node, context: Context) -> str:
    rank = node.inputs[0].rank or 4
    is_native = rank == 4 or (rank == 5 and context.backend.has(forms.VOLUME_SAMPLING))
    return "" if is_native else f"this {context.backend.title} has no GridSample over {rank - 2}-D data"


def _pad(node: Node, context: Context) -> str:
    is_stored = "pads" in node.attrs or bool(node.inputs[1].stored)
    if is_stored and min(integers(node, 1, "pads") or [0]) < 0 and not context.backend.has(forms.NEGATIVE_PADS):
        return f"{context.backend.lacking(forms.NEGATIVE_PADS)} takes no negative constant pads"
    return ""


def _dropout(node: Node, context: Context) -> str:
    mode = node.input(2)
    may_train = mode is not None and (mode.constant is None or bool(mode.constant))
    return "TensorRT's Dropout has no training mode" if may_train else ""


def _slice(node: Node, context: Context) -> str:
    if node.opset < 10:
        return ""
    starts, steps = node.inputs[1].static_shape, node.input(4)
    if node.input(3) is None and starts and node.inputs[0].rank not in (None, starts[0]):
        return "TensorRT's Slice needs its axes named, unless it cuts them all"
    if steps and node.input(3) is None and not context.backend.has(forms.EMPTY_SLICE_AXES):
        return f"{context.backend.lacking(forms.EMPTY_SLICE_AXES)} needs the axes of a Slice that has steps"
    if steps and steps.constant is not None and any(abs(int(step)) >= 1 << 31 for step in steps.constant.flat):
        return "TensorRT's Slice takes no step beyond int32"
    return ""


_CAUSES: dict[str, Callable[[Node, Context], str]] = {
    **dict.fromkeys(("ScatterElements", "ScatterND"), _scatter),
    **dict.fromkeys(kinds_with(Trait.POOLS), _pool),
    **dict.fromkeys(("Conv", "ConvTranspose"), _convolution),
    **dict.fromkeys(("MatMul", "Gemm"), _product),
    **dict.fromkeys(("ArgMax", "ArgMin", "Softmax", "LogSoftmax"), _of_a_vector),
    **dict.fromkeys(kinds_with(Trait.REDUCES), _of_a_scalar),
    "BatchNormalization": _batch_normalisation,
    **dict.fromkeys(("HannWindow", "HammingWindow", "BlackmanWindow"), _window),
    **dict.fromkeys(("RandomNormalLike", "RandomUniformLike"), _noise),
    "DeformConv": _deformable,
    "Dropout": _dropout,
    "Einsum": _einsum,
    "EyeLike": _eye,
    "GridSample": _grid_sample,
    "GroupNormalization": _group_normalisation,
    "Hardmax": _hardmax,
    "LRN": _response_normalisation,
    "OneHot": _one_hot,
    "Pad": _pad,
    "Slice": _slice,
}
