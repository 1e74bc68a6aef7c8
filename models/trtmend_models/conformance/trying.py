"""Tries a fact's probe, unrepaired, on the TensorRT that is installed."""

from __future__ import annotations

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

import trtmend
from trtmend.engine import backends, child, libraries
from trtmend.engine.drivers import driver_of
from trtmend.engine.jobs import BuildJob, BuildProfile, BuildResult
from trtmend.engine.network import NetworkFault, NotComputable, ParsedNetwork
from trtmend.results import FAILED, NOT_RUN, PASSED
from trtmend.targets import FACTS, Target, forms, machines
from trtmend_models.cases import Case, Feed
from trtmend_models.running import outputs_of

# Facts about how a model is built, with the layer that shows it.
_LAYERS = {forms.CUMULATIVE_LAYER.name: "CUMULATIVE", machines.PLUGIN_KERNELS.name: "PLUGIN_V3"}
_NO_DEVICE = "Cuda Runtime (In generateForCurrent"  # TensorRT-RTX 1.4, for a quantised model
_TOLERANCES = {"float32": 1e-3, "float16": 2e-2, "bfloat16": 1e-1}  # a misread is far off


@dataclass(frozen=True)
class Verdict:
    stated: bool
    found: bool | None  # None: this machine cannot tell
    detail: str

    @property
    def status(self) -> str:
        return NOT_RUN if self.found is None else PASSED if self.found == self.stated else FAILED

    def __str__(self) -> str:
        return f"stated as {'present' if self.stated else 'missing'}; {self.detail}"


def verdict_on(probe: Case, target: Target) -> Verdict:
    with tempfile.TemporaryDirectory() as folder:
        return Verdict(target.has(FACTS[probe.name]), *_tried(probe, target, Path(folder)))


def _tried(probe: Case, target: Target, folder: Path) -> tuple[bool | None, str]:
    path, engine, driver = folder / "probe.onnx", folder / "probe.engine", driver_of(target)
    uses_plugins = probe.name == machines.PLUGIN_KERNELS.name
    onnx.save(_with_plugin(probe.model) if uses_plugins else probe.model, path)
    job = BuildJob(
        backend=target,
        model=path,
        engine=engine,
        profiles=(BuildProfile(probe.shapes, {}),),
        uses_plugins=uses_plugins,
    )
    try:
        result: BuildResult = child.call("trtmend.engine.build:build", job, kind=driver.worker_kind)
    except (child.Crashed, trtmend.UnavailableError) as error:
        return False, f"it fails: {error}"
    if not result.built:
        message = [*(message for *_, message in result.parse_errors), *result.errors][0]
        return (None, "it needs a GPU to build") if _NO_DEVICE in message else (False, f"it refuses: {message}")
    if layer := _LAYERS.get(probe.name):
        layers = child.call(f"{__name__}:layer_types", job, kind=driver.worker_kind)
        return layer in layers, f"its layers are {', '.join(layers)}"
    return _computed(probe, job)


def _with_plugin(model: onnx.ModelProto) -> onnx.ModelProto | None:
    return trtmend.rewrite(model, plugins="all", backend="tensorrt-11.1", verify=False).model


def _computed(probe: Case, job: BuildJob) -> tuple[bool | None, str]:
    [feed], [[expected]] = probe.feeds, outputs_of(probe, probe.model)
    if backends.why_cannot_run(job.backend) is None:
        try:
            return _compared("engine", child.call(f"{__name__}:engine_outputs", job, feed)["y"], expected)
        except (child.Crashed, trtmend.TrtmendError) as error:
            return False, f"the engine fails: {error}"
    try:
        with ParsedNetwork(job.model, job.backend.label) as network:
            return _compared("network", network.run(feed)["y"], expected)
    except NetworkFault as error:
        return False, f"the network fails: {error}"
    except NotComputable as error:
        return None, f"it builds, but {error}"


def _compared(what: str, actual: np.ndarray, expected: np.ndarray) -> tuple[bool, str]:
    tolerance = _TOLERANCES.get(expected.dtype.name, 0)
    is_right = actual.shape == expected.shape and np.allclose(
        actual.astype(np.float64), expected.astype(np.float64), atol=tolerance, rtol=tolerance, equal_nan=True
    )
    return is_right, f"the {what} gives {'the right' if is_right else 'other'} results"


def engine_outputs(job: BuildJob, feed: Feed) -> Feed:
    """Child process."""
    with trtmend.load(str(job.engine), job.backend.label) as engine:
        return engine(feed)


def layer_types(job: BuildJob) -> list[str]:
    """Child process."""
    trt = libraries.load_tensorrt(job.backend, job.uses_plugins)
    builder = libraries.new_builder(trt)
    network = libraries.new_network(trt, builder)
    parser = trt.OnnxParser(network, libraries.logger(trt))
    parser.parse_from_file(str(job.model))
    return sorted({network.get_layer(index).type.name for index in range(network.num_layers)})
