"""The inputs and outputs of the parsed network, held against the model's."""

from __future__ import annotations

import onnx

from trtmend.analysis.interface import fed_inputs
from trtmend.engine.jobs import BuildResult, NetworkTensor, model_name
from trtmend.model import types
from trtmend.model.files import Model
from trtmend.pipeline.mend import Mended

_ONNX_TYPES = {"HALF": "float16", "BF16": "bfloat16"}


def interface_difference(mended: Mended, model: Model, result: BuildResult) -> str | None:
    """How the network's inputs and outputs differ from the model's, if they do."""
    fed = {tensor.name for tensor in fed_inputs(mended.graph)}
    declared_inputs = [info for info in model.proto.graph.input if info.name in fed]
    for side, declared, bound in (
        ("inputs", declared_inputs, result.inputs),
        ("outputs", model.proto.graph.output, result.outputs),
    ):
        by_name = {model_name(binding.name, {info.name for info in declared}): binding for binding in bound}
        if by_name.keys() != {info.name for info in declared}:
            return f"the network's {side} are {list(by_name)}, but the model's are {[info.name for info in declared]}"
        for info in declared:
            if difference := _binding_difference(info, by_name[info.name]):
                return difference
    for tensor, binding in zip(mended.graph.outputs, result.outputs, strict=False):
        sizes = zip(tensor.shape or (), binding.shape, strict=False)
        if tensor.rank not in (None, len(binding.shape)) or any(
            isinstance(a, int) and b not in (a, -1) for a, b in sizes
        ):
            return f"'{binding.name}' is {list(binding.shape)} in the network, but {list(tensor.shape or ())} in ONNX"
    return None


def _binding_difference(info: onnx.ValueInfoProto, binding: NetworkTensor) -> str | None:
    dtype = info.type.tensor_type.elem_type
    bound = _ONNX_TYPES.get(binding.dtype, binding.dtype.lower())
    if dtype in types.PLAIN and types.name(dtype) != bound:
        return f"the network binds '{info.name}' as {bound}, but the model has {types.name(dtype)}"
    return None
