"""Child process: parses a model and builds its engine, on either TensorRT."""

from __future__ import annotations

import functools
import importlib
from types import ModuleType
from typing import Any

from trtmend.engine.backends import MODULES
from trtmend.engine.jobs import BuildJob, BuildResult, NetworkTensor, model_name
from trtmend.errors import UnavailableError, UsageError

# Logged as an error whenever TensorRT-RTX builds without a GPU.
_HARMLESS = ("CUDA driver version is insufficient", "no CUDA-capable device")


def load_tensorrt(backend: str, uses_plugins: bool) -> ModuleType:
    try:
        trt = importlib.import_module(MODULES[backend])
        if uses_plugins and backend == "tensorrt":
            import trtmend_plugins

            trtmend_plugins.register()
    except ImportError as error:
        raise UnavailableError(f"{MODULES[backend]} cannot be loaded: {error}") from None
    return trt


@functools.cache
def _logger(trt: ModuleType) -> Any:
    """TensorRT keeps the first logger that it is given for the life of the process."""

    class Logger(trt.ILogger):  # type: ignore[name-defined]
        def __init__(self) -> None:
            super().__init__()
            self.errors: list[str] = []

        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= int(trt.ILogger.ERROR) and not any(text in message for text in _HARMLESS):
                self.errors.append(message)

    return Logger()


def build(job: BuildJob) -> BuildResult:
    trt = load_tensorrt(job.backend, job.uses_plugins)
    logger = _logger(trt)
    logged = logger.errors
    logged.clear()
    if job.backend == "tensorrt":
        trt.init_libnvinfer_plugins(logger, "")
    builder = trt.Builder(logger)
    strongly_typed = getattr(trt.NetworkDefinitionCreationFlag, "STRONGLY_TYPED", None)  # implied from TensorRT 11
    network = builder.create_network(0 if strongly_typed is None else 1 << int(strongly_typed))
    config = _configure(trt, builder, job)
    parser = trt.OnnxParser(network, logger)
    result = BuildResult(version=trt.__version__)
    if not parser.parse_from_file(str(job.model)):
        errors = [parser.get_error(index) for index in range(parser.num_errors)]
        result.parse_errors = [(error.node_name(), error.node_operator(), error.desc()) for error in errors]
        result.errors = [] if errors else logged or ["the parser gave no reason"]
        return result

    inputs = [network.get_input(index) for index in range(network.num_inputs)]
    result.inputs = [_binding(tensor) for tensor in inputs]
    result.outputs = [_binding(network.get_output(index)) for index in range(network.num_outputs)]
    result.unranged_inputs = [t.name for t in inputs if t.is_shape_tensor and t.name not in job.values]
    if job.parse_only or result.unranged_inputs:
        return result
    profile = builder.create_optimization_profile()
    for tensor in inputs:
        if tensor.is_shape_tensor:
            profile.set_shape_input(tensor.name, **job.values[tensor.name])
        elif -1 in tuple(tensor.shape):
            profile.set_shape(tensor.name, **job.shapes[model_name(tensor.name, job.shapes)])
    config.add_optimization_profile(profile)

    engine = builder.build_serialized_network(network, config)
    result.built = engine is not None
    if engine is None:
        result.errors = logged or ["TensorRT gave no reason"]
    elif job.engine:
        try:
            job.engine.write_bytes(memoryview(engine))
        except OSError as error:
            raise UsageError(f"cannot write the engine: {error.strerror}") from None
    if result.built and job.timing_cache:
        result.timing_cache = bytes(config.get_timing_cache().serialize())
    return result


def _binding(tensor: Any) -> NetworkTensor:
    return NetworkTensor(tensor.name, tensor.dtype.name, tuple(tensor.shape))


def _configure(trt: ModuleType, builder: Any, job: BuildJob) -> Any:
    config = builder.create_builder_config()
    (config.set_flag if job.tf32 else config.clear_flag)(trt.BuilderFlag.TF32)
    if job.workspace is not None:
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, job.workspace)
    if job.optimization_level is not None:
        config.builder_optimization_level = job.optimization_level
    if job.timing_cache:
        cache = config.create_timing_cache(job.timing_cache.read_bytes() if job.timing_cache.exists() else b"")
        if cache is None or not config.set_timing_cache(cache, ignore_mismatch=False):
            raise UsageError(f"'{job.timing_cache}' is not a timing cache of this TensorRT and GPU")
    if job.target_gpus and job.backend != "rtx":
        raise UsageError("--target-gpu is for TensorRT-RTX; standard TensorRT builds for the GPU that is present")
    if job.target_gpus:
        known = {name: value for name, value in trt.ComputeCapability.__members__.items() if name != "NONE"}
        config.num_compute_capabilities = len(job.target_gpus)
        for index, target in enumerate(job.target_gpus):
            name = target.upper().replace("_", "").replace(".", "")
            capability = known.get(name, known.get(f"SM{name}"))
            if capability is None:
                raise UsageError(f"unknown target GPU '{target}'; choose from {', '.join(known).lower()}")
            if not config.set_compute_capability(capability, index):
                raise UnavailableError(f"TensorRT-RTX cannot build for the target GPU '{target}' on this machine")
    return config
