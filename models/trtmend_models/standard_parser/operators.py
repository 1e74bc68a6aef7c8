"""Which operators the parser has, and which of their inputs, outputs and attributes it takes."""

from __future__ import annotations

from functools import cache

import onnx

from trtmend_models.standard_parser.form import ANY_OPERATOR, OLDEST, misread, refused
from trtmend_models.standard_parser.nodes import Node, plain

_IN_THE_OLDEST = """
    Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh AveragePool BatchNormalization Cast CastLike Ceil
    Celu Clip Concat Constant ConstantOfShape Conv ConvTranspose Cos Cosh CumSum DeformConv DepthToSpace
    DequantizeLinear Div Dropout Einsum Elu Equal Erf Exp Expand EyeLike Flatten Floor GRU Gather GatherElements
    GatherND Gelu Gemm GlobalAveragePool GlobalLpPool GlobalMaxPool Greater GreaterOrEqual GridSample
    GroupNormalization HardSigmoid HardSwish Hardmax Identity If ImageScaler InstanceNormalization IsInf IsNaN LRN
    LSTM LayerNormalization LeakyRelu Less LessOrEqual Log LogSoftmax Loop LpNormalization LpPool MatMul Max MaxPool
    Mean MeanVarianceNormalization Min Mish Mod Mul Neg NonMaxSuppression NonZero Not OneHot Or PRelu Pad
    ParametricSoftplus Pow QuantizeLinear RNN RandomNormal RandomNormalLike RandomUniform RandomUniformLike Range
    Reciprocal ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum
    ReduceSumSquare Relu Reshape Resize ReverseSequence RoiAlign Round ScaledTanh Scan Scatter ScatterElements
    ScatterND Selu Shape Shrink Sigmoid Sign Sin Sinh Size Slice Softmax Softplus Softsign SpaceToDepth Split Sqrt
    Squeeze Sub Sum Tan Tanh ThresholdedRelu Tile TopK Transpose Trilu Unsqueeze Upsample Where Xor
"""
FIRST_VERSION = dict.fromkeys(_IN_THE_OLDEST.split(), OLDEST) | {
    "BlackmanWindow": (10, 4),
    "HammingWindow": (10, 4),
    "HannWindow": (10, 4),
    "STFT": (10, 5),
    "Attention": (10, 14),
    "RMSNormalization": (10, 15),
    "RotaryEmbedding": (10, 15),
    "TensorScatter": (10, 15),
    "Swish": (11, 0),
}
_NEWEST_OPSET = 24  # of TensorScatter and Swish
_BROADCASTING = "Add And Div Equal Greater Less Max Mean Min Mul Or Pow Sub Sum Xor"
# The optional inputs that an importer reads whenever the list of inputs is long enough.
_READ_BLINDLY = {
    "Conv": (2,),
    "DeformConv": (3, 4),
    "DequantizeLinear": (2,),
    "Dropout": (2,),
    "Gemm": (2,),
    "QuantizeLinear": (2,),
    "Slice": (4,),
    "Split": (1,),
    "Squeeze": (1,),
    "Trilu": (1,),
}


def is_built_in(node: Node) -> bool:
    return node.op in FIRST_VERSION and FIRST_VERSION[node.op] <= node.setting.version


def is_plugin(node: Node) -> bool:
    if node.op in node.setting.functions:
        return node.op in node.setting.plugins and node.setting.version >= (10, 7)
    is_nvidias = node.op.startswith("TRT_") or node.op.endswith(("_TRT", "Plugin", "PluginDynamic"))
    return is_nvidias or node.op in node.setting.plugins


def _is_left_out(node: Node, index: int) -> bool:
    return index < len(node.inputs) and not node.has_input(index)


@cache
def _known_attributes(operator: str) -> frozenset[str]:
    schemas = onnx.defs.get_all_schemas_with_history()
    old = (s for s in schemas if s.name == operator and not s.domain and s.since_version <= _NEWEST_OPSET)
    return frozenset(name for schema in old for name in schema.attributes)


@refused(ANY_OPERATOR, "the list of importers; the changelog")
def missing_operator(node: Node) -> object:
    """This version has no importer for it, and no plugin or function has its name."""
    return not (is_built_in(node) or is_plugin(node) or node.op in node.setting.functions)


@misread(ANY_OPERATOR, "parseNode")
def function_named_as_operator(node: Node) -> object:
    """The built-in operator is imported in place of the function of the same name."""
    return is_built_in(node) and node.op in node.setting.functions and node.proto.domain not in ("", "ai.onnx")


@misread(ANY_OPERATOR, "each importer reads its attributes by name")
def newer_attribute(node: Node) -> object:
    """An attribute that an opset after 24 added is dropped."""
    if node.opset <= _NEWEST_OPSET or not is_built_in(node) or not onnx.defs.has(node.op):
        return False
    declared = onnx.defs.get_schema(node.op, node.opset).attributes
    return any(
        attribute.name in declared
        and attribute.name not in _known_attributes(node.op)
        and plain(attribute) != plain(declared[attribute.name].default_value)
        for attribute in node.proto.attribute
    )


@refused(_BROADCASTING, "broadcastTensor")
def opset_before_7(node: Node) -> object:
    """The parser does not broadcast before opset 7, even between equal shapes."""
    return node.opset < 7


@refused(" ".join(_READ_BLINDLY))
def empty_input_name(node: Node) -> object:
    """An optional input that is left out by an empty name is read all the same."""
    return any(_is_left_out(node, index) for index in _READ_BLINDLY[node.op])


@refused("Slice", until=(10, 8))
def slice_empty_axes_name(node: Node) -> object:
    """Axes that are left out by an empty name are read all the same."""
    return _is_left_out(node, 3)


@refused("ConvTranspose", until=(10, 9))
def conv_transpose_empty_bias_name(node: Node) -> object:
    """A bias that is left out by an empty name is read all the same."""
    return _is_left_out(node, 2)


@refused("BatchNormalization LayerNormalization MaxPool", "checker; parseNode")
def extra_outputs(node: Node) -> object:
    """Only the first output is made."""
    return any(node.outputs[1:])


@refused("BatchNormalization LayerNormalization MaxPool", "parseNode", until=(10, 5))
def empty_output_name_counted(node: Node) -> object:
    """An output with an empty name counts as one that must be made."""
    return None in node.outputs


@refused("Dropout Split TopK", "parseNode", since=(10, 6))
def empty_output_name_not_counted(node: Node) -> object:
    """The importer makes more outputs than the node has names for."""
    return None in node.outputs


@refused("Constant", "checker")
def sparse_or_text_constant(node: Node) -> object:
    """Sparse and text values are not imported."""
    return any(map(node.has, ("sparse_value", "value_string", "value_strings")))


@refused("Attention", "seen on TensorRT-RTX 1.7, whose parser is newer")
def attention_variant(node: Node) -> object:
    """It has no float32, past, softcap, second output, or mask beside is_causal."""
    is_masked_twice = node.get("is_causal") and node.has_input(3)
    has_more = node.has_input(4) or any(node.outputs[1:]) or node.get("softcap")
    return node.x.type == onnx.TensorProto.FLOAT or is_masked_twice or has_more
