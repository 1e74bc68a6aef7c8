"""Single stages of trtmend, on a model in memory: nothing is built, run or verified."""

from __future__ import annotations

from typing import Any

import onnx

from trtmend.analysis.analysed import Analysed
from trtmend.model.files import Model
from trtmend.model.record import Record
from trtmend.model.source import Source
from trtmend.options import Options
from trtmend.pipeline.draft import Draft
from trtmend.pipeline.job import Job
from trtmend.pipeline.repairing import repair
from trtmend.rules.precision.simulation import simulated
from trtmend.targets import Target
from trtmend.verify.running.steadying import for_onnxruntime


def repaired_for(backend: str, model: onnx.ModelProto, cautious: bool = False, **options: Any) -> Draft:
    """`backend` is spelt as --backend, and `options` are the library's."""
    settings = Options.of(options | {"verify": False})
    return repair(Job(Source(Model(model), is_shared=False), settings, Target.named(backend)), cautious)


def twin_of(model: onnx.ModelProto) -> onnx.ModelProto:
    """A float32 model that rounds wherever this one has 16-bit floats."""
    return simulated(_analysed(model).copy(), Record.read(model)).model.proto


def with_exact_kernels(model: onnx.ModelProto) -> onnx.ModelProto:
    """The same model in the form that ONNX Runtime computes best."""
    return for_onnxruntime(_analysed(model))[0].model.proto


def _analysed(model: onnx.ModelProto) -> Analysed:
    return Analysed.of(Source(Model(model))).analyse()
