"""A model repository for Triton: the engine, and the `config.pbtxt` that its bindings call for."""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from google.protobuf.text_encoding import CEscape

from trtmend.analysis.interface import fed_inputs
from trtmend.errors import UsageError
from trtmend.model.publishing import publishing, write_text
from trtmend.pipeline.draft import Draft
from trtmend.results import Binding, Bindings

_FLOATS = {"float32": "FP32", "float16": "FP16", "bfloat16": "BF16"}
_OTHERS = ("bool", "uint8", "int8", "int32", "int64")


def files_of(folder: Path) -> list[Path]:
    return [folder / "1" / "model.plan", folder / "config.pbtxt"]


def check_repository(repository: Path) -> None:
    nearest = next(path for path in (repository.absolute(), *repository.absolute().parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise UsageError(f"--triton needs a folder that can be written, and '{nearest}' is none")


def write_model(folder: Path, engine: Path | bytes, config: str) -> None:
    plan, config_file = files_of(folder)
    try:
        plan.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"cannot write '{plan}': {error.strerror}") from error
    with publishing(plan) as twin:
        if isinstance(engine, bytes):
            twin.write_bytes(engine)
        else:
            shutil.copyfile(engine, twin)
        write_text(config_file, config)


def config_of(draft: Draft) -> str:
    """It has no name, so that its folder can be renamed."""
    bindings = draft.bindings
    assert bindings
    batch = _largest_batch(draft, bindings)
    lines = ['platform: "tensorrt_plan"', f"max_batch_size: {batch}"]
    for side, tensors in (("input", bindings.inputs), ("output", bindings.outputs)):
        lines += [f"{side} [{{ {_fields(tensor, is_batched=batch > 0)} }}]" for tensor in tensors]
    if (profiles := max((len(tensor.profiles) for tensor in bindings.inputs), default=0)) > 1:
        numbers = ", ".join(f'"{number}"' for number in range(profiles))
        lines.append(f"instance_group [{{ kind: KIND_GPU, profile: [{numbers}] }}]")
    return "\n".join(lines) + "\n"


def notes_on(draft: Draft) -> Sequence[str]:
    if not draft.job.backend.is_served_by_triton:
        return [
            f"Triton's tensorrt_plan cannot load an engine of {draft.job.backend.title}. For a server, convert with"
            " --backend tensorrt, on its version and its kind of GPU."
        ]
    return ["Triton cannot load the plugin kernels: convert without --plugins."] if draft.plugin_nodes else []


def _largest_batch(draft: Draft, bindings: Bindings) -> int:
    """0 unless every first axis is one size, which goes from 1 up."""
    firsts = {x.shape[0] if x.shape else None for x in (*fed_inputs(draft.graph), *draft.graph.outputs)}
    varies = all(x.shape[:1] == (-1,) and not x.holds_sizes for x in (*bindings.inputs, *bindings.outputs))
    if len(firsts) != 1 or None in firsts or not varies:
        return 0
    spans = sorted((profile["min"][0], profile["max"][0]) for profile in bindings.inputs[0].profiles)
    return max(most for _, most in spans) if spans and spans[0][0] <= 1 else 0


def _fields(tensor: Binding, is_batched: bool) -> str:
    if tensor.dtype not in (*_FLOATS, *_OTHERS):
        raise UsageError(f"Triton has no {tensor.dtype}, which '{tensor.name}' is")
    if not tensor.shape or 0 in tensor.shape:
        raise UsageError(
            f"Triton takes no scalar and no tensor that is always empty, as '{tensor.name}' is: reshape it"
        )
    sizes = list(tensor.shape[1:] if is_batched else tensor.shape)
    fields = [
        f'name: "{CEscape(tensor.name.encode(), as_utf8=False)}"',
        f"data_type: TYPE_{_FLOATS.get(tensor.dtype, tensor.dtype.upper())}",
        f"dims: {sizes}" if sizes else "dims: [1], reshape: { shape: [] }",
    ]
    return ", ".join([*fields, "is_shape_tensor: true"] if tensor.holds_sizes else fields)
