"""Child process: parses a model and builds its engine, on either TensorRT."""

from __future__ import annotations

from pathlib import Path
from types import ModuleType
from typing import Any

from trtmend.engine import label, libraries
from trtmend.engine.drivers import driver_of
from trtmend.engine.jobs import BuildJob, BuildResult, model_name, type_name
from trtmend.engine.plan import Plan, read_plan
from trtmend.errors import UnavailableError, UsageError
from trtmend.results import Binding

_CACHE_MARK_BYTES = 4


def build(job: BuildJob) -> BuildResult:
    trt = libraries.load_tensorrt(job.backend, job.uses_plugins)
    builder = libraries.new_builder(trt)
    network = libraries.new_network(trt, builder)
    config = _configure(trt, builder, job)
    parser = trt.OnnxParser(network, libraries.logger(trt))
    result = BuildResult(version=trt.__version__)
    if not parser.parse_from_file(str(job.model)):
        errors = [parser.get_error(index) for index in range(parser.num_errors)]
        result.parse_errors = [(error.node_name(), error.node_operator(), error.desc()) for error in errors]
        result.errors = [] if errors else _logged(trt, job) or ["the parser gave no reason"]
        return result

    inputs = [network.get_input(index) for index in range(network.num_inputs)]
    result.inputs = [_input_binding(tensor, job) for tensor in inputs]
    result.outputs = [_binding(network.get_output(index)) for index in range(network.num_outputs)]
    result.unranged_inputs = [bound.name for bound in result.inputs if bound.holds_sizes and not bound.profiles]
    if job.parse_only or result.unranged_inputs:
        return result
    for index in range(len(job.profiles)):
        config.add_optimization_profile(_profile(builder, result.inputs, index))
    if name := label.write([bound.name for bound in result.outputs], job.output_types, job.padded):
        network.name = name

    libraries.logger(trt).plan.clear()
    engine = builder.build_serialized_network(network, config)
    result.built = engine is not None
    if engine is None:
        result.errors = _logged(trt, job) or ["TensorRT gave no reason"]
    elif job.engine:
        try:
            job.engine.write_bytes(memoryview(engine))
        except OSError as error:
            raise UsageError(f"cannot write the engine: {error.strerror}") from None
    if result.built:
        result.plan = _plan_of(trt, engine, job)
    if result.built and job.timing_cache:
        result.timing_cache = bytes(config.get_timing_cache().serialize())
    return result


def _plan_of(trt: ModuleType, built: Any, job: BuildJob) -> Plan | None:
    """From the inspector where the engine loads, and else from the log."""
    logged = "\n".join(libraries.logger(trt).plan)
    engine = libraries.new_runtime(trt).deserialize_cuda_engine(bytes(built)) if job.inspects else None
    if engine is None:
        return read_plan(logged, logged)
    listing = engine.create_engine_inspector().get_engine_information(trt.LayerInformationFormat.ONELINE)
    return read_plan(listing, logged) or read_plan(logged, logged)


def _logged(trt: ModuleType, job: BuildJob) -> list[str]:
    harmless = driver_of(job.backend).harmless_errors
    return [message for message in libraries.logger(trt).errors if not any(text in message for text in harmless)]


def _binding(tensor: Any, **more: Any) -> Binding:
    return Binding(name=tensor.name, dtype=type_name(tensor.dtype), shape=tuple(tensor.shape), **more)


def _input_binding(tensor: Any, job: BuildJob) -> Binding:
    if not tensor.is_shape_tensor and -1 not in tuple(tensor.shape):
        return _binding(tensor)
    given = [profile.values if tensor.is_shape_tensor else profile.shapes for profile in job.profiles]
    triples = tuple(each.get(model_name(tensor.name, each)) for each in given)
    return _binding(tensor, profiles=triples if all(triples) else (), holds_sizes=tensor.is_shape_tensor)


def _profile(builder: Any, inputs: list[Binding], index: int) -> Any:
    profile = builder.create_optimization_profile()
    for bound in inputs:
        if bound.holds_sizes:
            profile.set_shape_input(bound.name, **bound.profiles[index])
        elif bound.profiles:
            profile.set_shape(bound.name, **bound.profiles[index])
    return profile


def _configure(trt: ModuleType, builder: Any, job: BuildJob) -> Any:
    config = builder.create_builder_config()
    (config.set_flag if job.tf32 else config.clear_flag)(trt.BuilderFlag.TF32)
    config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED  # or the plan has only names
    if job.workspace is not None:
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, job.workspace)
    if job.optimization_level is not None:
        config.builder_optimization_level = job.optimization_level
    if job.timing_cache:
        _use_timing_cache(config, job.timing_cache)
    if job.target_gpus:
        config.num_compute_capabilities = len(job.target_gpus)
    for index, target in enumerate(job.target_gpus):
        capability = trt.ComputeCapability.__members__.get(target.upper())
        if capability is None or not config.set_compute_capability(capability, index):
            raise UnavailableError(f"{job.backend.title} {trt.__version__} cannot build for the target GPU '{target}'")
    return config


def _use_timing_cache(config: Any, path: Path) -> None:
    """TensorRT takes any other file for an empty cache, which would then be saved over it."""
    content = path.read_bytes() if path.exists() else b""
    mark = bytes(config.create_timing_cache(b"").serialize())[:_CACHE_MARK_BYTES]
    cache = config.create_timing_cache(content) if content.startswith(mark) or not content else None
    if cache is None or not config.set_timing_cache(cache, ignore_mismatch=False):
        raise UsageError(f"'{path}' is not a timing cache of this TensorRT and GPU: name a new file, or delete it")
