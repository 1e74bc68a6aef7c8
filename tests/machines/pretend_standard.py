"""The module `tensorrt`, made of TensorRT-RTX's parser and builder and the pretended runtime."""

from types import SimpleNamespace

import pretend_tensorrt
import tensorrt_rtx

_machine = pretend_tensorrt.state.machine
__version__ = _machine.standard


class Builder(tensorrt_rtx.Builder):
    def __init__(self, logger):
        if _machine.fault == "null builder":
            logger.log(tensorrt_rtx.ILogger.ERROR, "CUDA initialization failure with error: 35")
            raise TypeError("pybind11::init(): factory function returned nullptr")
        super().__init__(logger)

    def build_serialized_network(self, network, config):
        engine = pretend_tensorrt.build(self, network, config)
        return engine and Runtime.file_start + engine[4:]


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
