"""TensorRT's runtime, computing with ONNX Runtime. It keeps to the conditions that NvInferRuntime.h states.

The real builder runs first. What the runtime needs is appended to its engine.
"""

import copy
import os
import pickle
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pretend_cuda as cuda
import tensorrt_rtx as trt

SEPARATOR = b"<what the pretended runtime reads>"
DEFAULT_TARGETS = ["SM80", "SM86", "SM89", "SM120"]
ALIASES_SINCE = (10, 15)  # the first standard TensorRT whose engines have getAliasedInputTensor
NUMPY_TYPES = {"FLOAT": "float32", "HALF": "float16", "BF16": "bfloat16"}
INSPECTED_STEPS = 7
registered_plugins = []
state = SimpleNamespace(machine=None, model=b"", profiles=[])
real = SimpleNamespace(
    parse=trt.OnnxParser.parse_from_file,
    add_profile=trt.IBuilderConfig.add_optimization_profile,
    build=trt.Builder.build_serialized_network,
)


def install(machine, patch):
    state.machine = machine
    patch(trt.OnnxParser, "parse_from_file", _parse)
    patch(trt.IBuilderConfig, "add_optimization_profile", _add_profile)
    patch(trt.Builder, "build_serialized_network", build)
    patch(trt, "Runtime", Runtime)
    patch(trt, "IExecutionContext", Context)


def _parse(parser, path):
    state.model, state.profiles = Path(path).read_bytes(), []
    return real.parse(parser, path)


def _add_profile(config, profile):
    state.profiles.append(profile)
    return real.add_profile(config, profile)


def build(builder, network, config):
    targets = [config.get_compute_capability(index).name for index in range(config.num_compute_capabilities)]
    has_plugins = bool(registered_plugins) and b"plugin_namespace" in state.model
    state.machine.note(
        "build",
        targets=targets,
        plugins=has_plugins,
        tf32=config.get_flag(trt.BuilderFlag.TF32),
        workspace=config.get_memory_pool_limit(trt.MemoryPoolType.WORKSPACE),
        level=config.builder_optimization_level,
    )
    engine = real.build(builder, network, config)
    if (
        engine is None
        or state.machine.fault == "refuses all"
        or (has_plugins and state.machine.fault == "refuses plugins")
    ):
        return None
    inputs = [network.get_input(index) for index in range(network.num_inputs)]
    outputs = [network.get_output(index) for index in range(network.num_outputs)]
    plan = SimpleNamespace(
        name=network.name,
        model=state.model,
        targets=targets or DEFAULT_TARGETS,
        has_plugins=has_plugins,
        inputs=[tensor.name for tensor in inputs],
        sizes=[tensor.name for tensor in inputs if tensor.is_shape_tensor],
        aliases=_aliases(network),
        tensors={tensor.name: (tensor.dtype.name, tuple(tensor.shape)) for tensor in inputs + outputs},
        profiles=[{tensor.name: _range(profile, tensor) for tensor in inputs} for profile in state.profiles],
    )
    return bytes(engine) + SEPARATOR + pickle.dumps(plan)


def _aliases(network):
    """For each output that is a cache updated in place, the input whose memory it shares."""
    layers = map(network.get_layer, range(network.num_layers))
    updates = [layer for layer in layers if layer.type == trt.LayerType.KV_CACHE_UPDATE]
    return {layer.get_output(0).name: layer.get_input(0).name for layer in updates}


def _range(profile, tensor):
    if tensor.is_shape_tensor:
        return profile.get_shape_input(tensor.name)
    return [tuple(shape) for shape in profile.get_shape(tensor.name)] or [tuple(tensor.shape)] * 3


class Runtime:
    file_start = b"vtrt"

    def __init__(self, logger):
        self.logger = logger

    def refuse(self, message):
        self.logger.log(trt.ILogger.ERROR, message)

    def deserialize_cuda_engine(self, content):
        if not content.startswith(self.file_start) or SEPARATOR not in content:
            return self.refuse("Serialization assertion magicTag failed")
        plan = pickle.loads(content.rpartition(SEPARATOR)[2])
        if self.file_start == Runtime.file_start and state.machine.target not in plan.targets:
            return self.refuse("The engine plan file is generated on an incompatible device")
        if plan.has_plugins and not registered_plugins:
            return self.refuse("Cannot find plugin")
        return Engine(self, plan)


class Engine:
    def __init__(self, runtime, plan):
        self.runtime, self.plan, self.name = runtime, plan, plan.name
        self.num_io_tensors, self.num_optimization_profiles = len(plan.tensors), len(plan.profiles)
        is_rtx = runtime.file_start == Runtime.file_start
        if is_rtx or tuple(map(int, state.machine.standard.split(".")[:2])) >= ALIASES_SINCE:
            self.get_aliased_input_tensor = plan.aliases.get

    def create_engine_inspector(self):
        lines = [
            f"Name: kernel{n}, LayerType: kgen, Inputs: [], Outputs: [], Metadata: " for n in range(INSPECTED_STEPS)
        ]
        if b"CumSum" in self.plan.model:  # as fences a size from data
            lines.append("Name: wait, LayerType: DeviceToShapeHost, Inputs: [], Outputs: [], Metadata: ")
        return SimpleNamespace(get_engine_information=lambda form: "\n".join(["Layers:", *lines]))

    def create_runtime_config(self):
        return SimpleNamespace(
            dynamic_shapes_kernel_specialization_strategy=trt.DynamicShapesKernelSpecializationStrategy.LAZY,
            cuda_graph_strategy=trt.CudaGraphStrategy.DISABLED,
        )

    def create_execution_context(self, config=None):
        if state.machine.fault == "no memory":
            return self.runtime.refuse("Cuda Runtime (out of memory)")
        state.machine.note(
            "context",
            kernels=config and config.dynamic_shapes_kernel_specialization_strategy.name,
            graphs=config and config.cuda_graph_strategy.name,
        )
        return Context(self)

    def get_tensor_name(self, index):
        return list(self.plan.tensors)[index]

    def get_tensor_mode(self, name):
        return trt.TensorIOMode.INPUT if name in self.plan.inputs else trt.TensorIOMode.OUTPUT

    def get_tensor_dtype(self, name):
        return getattr(trt.DataType, self.plan.tensors[name][0])

    def get_tensor_shape(self, name):
        return trt.Dims(self.plan.tensors[name][1])

    def get_tensor_format(self, name, profile):
        return trt.TensorFormat.LINEAR

    def is_shape_inference_io(self, name):
        return name in self.plan.sizes

    def get_tensor_profile_shape(self, name, profile_index):
        return [trt.Dims(shape) for shape in self.plan.profiles[profile_index][name]]

    def get_tensor_profile_values(self, profile_index, name):
        return self.plan.profiles[profile_index][name]


class Context:
    def __init__(self, engine):
        self.engine, self.plan, self.active_optimization_profile = engine, engine.plan, 0
        self.shapes, self.addresses, self.allocators = {}, {}, {}
        self._compute = _computer(self.plan)

    def set_optimization_profile_async(self, index, stream):
        self.active_optimization_profile, self.shapes = index, {}
        return True

    def _is_in_range(self, name, sizes):
        low, _, high = self.plan.profiles[self.active_optimization_profile][name]
        return len(sizes) == len(low) and all(a <= size <= b for a, size, b in zip(low, sizes, high, strict=True))

    def set_input_shape(self, name, shape):
        self.shapes = {key: old for key, old in self.shapes.items() if key in self.plan.inputs} | {name: tuple(shape)}
        return name in self.plan.sizes or self._is_in_range(name, shape)

    def get_tensor_shape(self, name):
        if name not in self.plan.inputs and name not in self.shapes:
            return trt.Dims(self._outputs()[name].shape)
        return trt.Dims(self.shapes.get(name, self.plan.tensors[name][1]))

    def get_tensor_address(self, name):
        return self.addresses.get(name, 0)

    def set_tensor_address(self, name, address):
        self.addresses[name] = address
        return name in self.plan.sizes or address % cuda.ALIGNMENT == 0

    def set_output_allocator(self, name, allocator):
        self.allocators[name] = allocator
        return True

    def execute_async_v3(self, stream):
        if state.machine.fault == "abort":
            os.abort()
        if cuda.capture.work is not None:  # a graph keeps the shapes and addresses of this moment
            frozen = copy.copy(self)
            frozen.shapes, frozen.addresses = dict(self.shapes), dict(self.addresses)
            cuda.capture.work.append(lambda: frozen.execute_async_v3(stream))
            return True
        for name, cache in self.plan.aliases.items():
            if self.allocators.get(name) or self.addresses.get(name) != self.addresses[cache]:
                return bool(self.engine.runtime.refuse(f"Output {name} must have the address of input {cache}"))
        try:
            outputs = self._outputs()
        except Exception as error:
            return bool(self.engine.runtime.refuse(f"Shape Error: {error}"))
        for name, values in outputs.items():
            self._write(name, values + 1 if state.machine.fault == "wrong outputs" else values, stream)
        cuda.clock.milliseconds += cuda.RUN_MILLISECONDS
        if not cuda.clock.running:
            state.machine.note("run", profile=self.active_optimization_profile, addresses=self.addresses)
        return True

    def _outputs(self):
        feed = {name: self._input(name) for name in self.plan.inputs}
        return dict(zip([name for name in self.plan.tensors if name not in feed], self._compute(feed), strict=True))

    def _input(self, name):
        dtype = self.plan.tensors[name][0]
        assert self.addresses[name], "an input's address is null"
        values = cuda.view(
            self.addresses[name], tuple(self.get_tensor_shape(name)), NUMPY_TYPES.get(dtype, dtype.lower())
        )
        assert cuda.is_on_device(self.addresses[name], values.nbytes) != (name in self.plan.sizes)
        assert name not in self.plan.sizes or self._is_in_range(name, values.ravel())
        return values.copy()

    def _write(self, name, values, stream):
        if allocator := self.allocators.get(name):
            address = allocator.reallocate_output_async(name, 0, max(values.nbytes, 1), cuda.ALIGNMENT, stream)
            allocator.notify_shape(name, trt.Dims(values.shape))
            cuda.clock.milliseconds += 1  # a call of Python
        else:
            address = self.addresses[name]
        assert cuda.is_on_device(address, values.nbytes)
        cuda.view(address, values.shape, values.dtype)[...] = values
        self.shapes[name] = values.shape


def _computer(plan):
    def renamed(feed):
        return {name.removeprefix("__"): values for name, values in feed.items()}

    if any(dtype == "BF16" for dtype, _ in plan.tensors.values()):
        from onnx.reference import ReferenceEvaluator

        evaluator = ReferenceEvaluator(plan.model)
        return lambda feed: map(np.asarray, evaluator.run(None, renamed(feed)))
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(plan.model, options)
    return lambda feed: session.run(None, renamed(feed))
