"""Operators of the standard that TensorRT lacks, wholly or in some forms."""

from __future__ import annotations

from collections.abc import Iterator

from trtmend.legality.problem import MISSING_OPERATOR, Code, Context, Problem
from trtmend.model.graph import Node

STFT = Code("stft")

MISSING = frozenset({
    "AffineGrid", "Bernoulli", "BitShift", "BitwiseAnd", "BitwiseNot", "BitwiseOr", "BitwiseXor", "CenterCropPad",
    "Col2Im", "DFT", "Det", "ImageDecoder", "MaxUnpool", "MelWeightMatrix", "Multinomial", "NegativeLogLikelihoodLoss",
    "Optional", "OptionalGetElement", "OptionalHasElement", "RegexFullMatch", "SoftmaxCrossEntropyLoss", "StringConcat",
    "StringNormalizer", "StringSplit", "TfIdfVectorizer", "BitCast", "CumProd", "DequantizePacked", "Expm1", "GeGLU",
    "GroupedMatMul", "Log1p", "LogCumSumExp", "Pack", "SwiGLU", "Unpack",
})  # fmt: skip


def problems(node: Node, context: Context) -> Iterator[Problem]:
    if node.op in MISSING:
        advice = "Export without it, or compute it outside the engine."
        yield Problem(MISSING_OPERATOR, f"TensorRT has no {node.op}", advice)
    elif node.op == "STFT" and not _is_plain_stft(node):
        yield Problem(STFT, "TensorRT's STFT needs a real signal, and a constant step, length and window")


def _is_plain_stft(node: Node) -> bool:
    shape = node.inputs[0].shape
    is_complex = shape is not None and len(shape) == 3 and shape[2] != 1
    return not is_complex and all(tensor.is_constant for tensor in node.inputs[1:] if tensor.name)
