"""The inputs and outputs of the parsed network, held against the model's."""

from __future__ import annotations

import onnx

from trtmend.analysis.interface import fed_inputs
from trtmend.engine.drivers import driver_of
from trtmend.engine.jobs import BuildResult, model_name
from trtmend.model import types
from trtmend.pipeline.draft import Draft
from trtmend.pipeline.job import Job
from trtmend.results import Binding, Bindings


def bindings_of(job: Job, result: BuildResult) -> Bindings:
    driver = driver_of(job.backend)
    gpus = driver.named_gpus(job.options.target_gpus) or driver.default_gpus()
    runtime = f"{job.backend.title} {result.version}"
    return Bindings(runtime=runtime, target_gpus=gpus, inputs=tuple(result.inputs), outputs=tuple(result.outputs))


def interface_difference(draft: Draft, result: BuildResult) -> str | None:
    """How the network's inputs and outputs differ from the model's, if they do."""
    fed = {tensor.name for tensor in fed_inputs(draft.graph)}
    declared_inputs = [info for info in draft.model.proto.graph.input if info.name in fed]
    for side, declared, bound in (
        ("inputs", declared_inputs, result.inputs),
        ("outputs", draft.model.proto.graph.output, result.outputs),
    ):
        by_name = {model_name(binding.name, {info.name for info in declared}): binding for binding in bound}
        if by_name.keys() != {info.name for info in declared}:
            return f"the network's {side} are {list(by_name)}, but the model's are {[info.name for info in declared]}"
        for info in declared:
            if difference := _binding_difference(info, by_name[info.name]):
                return difference
    for tensor, binding in zip(draft.graph.outputs, result.outputs, strict=False):
        sizes = zip(tensor.shape or (), binding.shape, strict=False)
        if tensor.rank not in (None, len(binding.shape)) or any(
            isinstance(a, int) and b not in (a, -1) for a, b in sizes
        ):
            return f"'{binding.name}' is {list(binding.shape)} in the network, but {list(tensor.shape or ())} in ONNX"
    return None


def _binding_difference(info: onnx.ValueInfoProto, binding: Binding) -> str | None:
    dtype = info.type.tensor_type.elem_type
    if dtype in types.PLAIN and types.to_numpy(dtype).name != binding.dtype:
        return f"the network binds '{info.name}' as {binding.dtype}, but the model has {types.name(dtype)}"
    return None
