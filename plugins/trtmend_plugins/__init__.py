"""TensorRT plugins for the nodes of the ONNX domain "trtmend"."""

from __future__ import annotations

from importlib import import_module
from types import ModuleType

__all__ = ["register"]


def register(bindings: ModuleType | None = None) -> None:
    """Registers the plugins with standard TensorRT. Calling it again does nothing.

    `bindings` is the TensorRT module to use instead of `tensorrt`, such as the lean runtime.
    Raises ImportError where standard TensorRT 10.7 or NVRTC is missing, and ValueError for TensorRT-RTX.
    """
    try:
        trt = bindings or import_module("tensorrt")
    except ImportError as error:
        raise ImportError(
            "the plugins need standard TensorRT 10.7 or later, as TensorRT-RTX takes none: "
            "pip install 'trtmend[tensorrt,plugins]'"
        ) from error
    # Some packages install TensorRT-RTX under the name tensorrt, so the imported module is checked too.
    if trt.__name__.startswith("tensorrt_rtx"):
        raise ValueError("TensorRT-RTX takes no plugins: it aborts the process when a node matches one")

    if tuple(map(int, trt.__version__.split(".")[:2])) < (10, 7):
        raise ImportError(f"the plugins need TensorRT 10.7 or later, not {trt.__version__}")

    # Without this, a missing compiler would first show in the middle of a build.
    try:
        import_module("cuda.bindings.nvrtc").nvrtcVersion()
    except (ImportError, RuntimeError) as error:
        raise ImportError("the plugins need NVRTC to compile their kernels: pip install 'trtmend[plugins]'") from error

    from trtmend_plugins.adapter import registered_creators

    registered_creators(trt)
