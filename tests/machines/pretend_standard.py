"""The module `tensorrt`, made of TensorRT-RTX's parser and builder and the pretended runtime.

It refuses and misreads what `trtmend_models.standard_parser` says of its version.
"""

from types import SimpleNamespace

import onnx
import pretend_layers
import pretend_misreads
import pretend_tensorrt
import tensorrt_rtx
from pretend_layers import ILayer, INMSLayer, INonZeroLayer, IPluginV2Layer, IPluginV3Layer  # noqa: F401

from trtmend_models.standard_parser import Effect, faults

_machine = pretend_tensorrt.state.machine
__version__ = _machine.standard
_release = tuple(map(int, __version__.split(".")[:2]))


class Builder(tensorrt_rtx.Builder):
    def __init__(self, logger):
        if _machine.fault == "null builder":
            logger.log(tensorrt_rtx.ILogger.ERROR, "CUDA initialization failure with error: 35")
            raise TypeError("pybind11::init(): factory function returned nullptr")
        super().__init__(logger)

    def create_network(self, flags=0):
        return pretend_layers.Network(super().create_network(flags))

    def build_serialized_network(self, network, config):
        engine = pretend_tensorrt.build(self, network.real, config)
        return engine and Runtime.file_start + engine[4:]


class OnnxParser:
    """What the real parser leaves to the builder to refuse, this one refuses too."""

    def __init__(self, network, logger):
        self._network, self._real, self._errors = network, tensorrt_rtx.OnnxParser(network.real, logger), []
        self._real.set_flag(tensorrt_rtx.OnnxParserFlag.NATIVE_INSTANCENORM)

    def __getattr__(self, name):
        return getattr(self._real, name)

    @property
    def num_errors(self):
        return len(self._errors) or self._real.num_errors

    def get_error(self, index):
        return self._errors[index] if self._errors else self._real.get_error(index)

    def parse_from_file(self, path):
        return self._parse(onnx.load(path, format="protobuf"))

    def parse(self, content, path=None):
        return self._parse(onnx.load_from_string(bytes(content)))

    def _parse(self, model):
        found = faults(model, _release, registered=[creator.name for creator in pretend_tensorrt.registered_plugins])
        self._errors = [_error(fault) for fault in found if fault.form.effect is Effect.REFUSED]
        if self._errors:
            return False
        pretend_misreads.misread(model, found)
        pretend_tensorrt.state.model = pretend_misreads.as_computed(model).SerializeToString()
        pretend_tensorrt.state.profiles = []
        native_norm = self._real.get_flag(tensorrt_rtx.OnnxParserFlag.NATIVE_INSTANCENORM)
        self._network.stand_in_for_layers(model, _release, native_norm)
        return self._real.parse(model.SerializeToString())


def _error(fault):
    return SimpleNamespace(
        code=lambda: tensorrt_rtx.ErrorCode.UNSUPPORTED_NODE,
        node_name=lambda: fault.node if fault.is_named else f"node_of_{fault.node}",
        node_operator=lambda: fault.operator,
        desc=lambda: f"{fault.form.cause} ({fault.form.name})",
    )


class Runtime(pretend_tensorrt.Runtime):
    file_start = b"ftrt"


def init_libnvinfer_plugins(logger, namespace):
    return True


def get_plugin_registry():
    """Not the real one: TensorRT-RTX aborts when a node matches a plugin."""
    return SimpleNamespace(register_creator=lambda creator, _: not pretend_tensorrt.registered_plugins.append(creator))


globals().update(
    {name: value for name, value in vars(tensorrt_rtx).items() if name not in globals() and name[0] != "_"}
)
__all__ = ["__version__", *(name for name in globals() if name[0] != "_")]
