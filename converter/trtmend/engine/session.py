"""One engine, loaded on the GPU."""

from __future__ import annotations

import ctypes
import threading
import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np

from trtmend.engine import arrays, fitting, label, libraries
from trtmend.engine.jobs import ALSO_AN_OUTPUT
from trtmend.engine.runner import close_runner, cuda_runtime, current_gpu, open_runner
from trtmend.errors import UsageError
from trtmend.model.padding import rows_that_count
from trtmend.results import Binding
from trtmend.targets import Target


class Session:
    def __init__(self, backend: Target, content: bytes, source: str, specialised: bool = False) -> None:
        trt, self.runner = open_runner(backend, content, source, specialised)
        self.close = weakref.finalize(self, close_runner, self.runner)
        self.inputs, self.outputs = fitting.read_bindings(trt, self.runner.engine)
        arrays.teach_numpy(bound.dtype for bound in (*self.inputs, *self.outputs))
        output_names = [bound.name for bound in self.outputs]
        self._own_types, self._padded = label.read(output_names, self.runner.engine.name)
        self.by_model_name = {_model_name(bound.name, output_names): bound for bound in self.inputs}
        self._overwritten = _overwritten_inputs(self.runner.engine, output_names)
        self._errors = libraries.logger(trt).errors
        self._gpu = current_gpu()
        self._lock = threading.Lock()
        self._bound: dict[str, Any] = {}  # kept alive for as long as TensorRT holds their addresses

    def run(self, feed: Mapping[str, Any]) -> dict[str, Any]:
        """The outputs are new arrays, of the library and on the device of the inputs."""
        with self._lock:
            raw = self.launch(feed)
            like = max(feed.values(), key=_preference, default=None)
            library = arrays.library_of(like)
            shapes = {name: tuple(output.shape) for name, output in raw.items()}  # an aliased output's is a trt.Dims
            outputs = {bound.name: library.empty(shapes[bound.name], bound.dtype, like) for bound in self.outputs}
            library.wait(like)  # the memory of a new array may still be in use on the caller's stream
            self._copy_out(raw, outputs, library)
        outputs |= {name: library.cast(outputs[name], dtype) for name, dtype in self._own_types.items()}
        return rows_that_count(outputs, self._padded)

    def launch(self, feed: Mapping[str, Any]) -> dict[str, Any]:
        """Runs the engine, and leaves the outputs in the runner's buffers."""
        from polygraphy.exception import PolygraphyException

        if not self.close.alive:
            raise UsageError("the engine is closed")
        self._check_names(feed)
        self._bound = {
            bound.name: _input(name, feed[name], bound, is_overwritten=bound.name in self._overwritten)
            for name, bound in self.by_model_name.items()
        }
        self._check_gpus()
        profile = fitting.best_profile(self.inputs, self._bound)
        self._errors.clear()
        try:
            if profile != self.runner.context.active_optimization_profile:
                self.runner.set_profile(profile)
                for name, array in self._bound.items():  # Polygraphy would skip the shapes that have not changed
                    self.runner.context.set_input_shape(name, tuple(array.shape))
            raw = {name: _as_bytes(array) for name, array in self._bound.items()}
            return self.runner.infer(raw, check_inputs=False, copy_outputs_to_host=False, return_raw_buffers=True)
        except PolygraphyException as error:
            raise UsageError(f"the engine failed on these inputs: {next(iter(self._errors), error)}") from None

    def _check_names(self, feed: Mapping[str, Any]) -> None:
        listed = ", ".join(f"'{name}'" for name in self.by_model_name) or "none"
        for name in feed:
            if name not in self.by_model_name:
                raise UsageError(f"the engine has no input '{name}'; its inputs are {listed}")
        for name in self.by_model_name:
            if name not in feed:
                raise UsageError(f"input '{name}' is missing; the engine's inputs are {listed}")

    def _check_gpus(self) -> None:
        if (current := current_gpu()) != self._gpu:
            raise UsageError(f"the engine is on GPU {self._gpu}, and this thread's current GPU is {current}")
        for name, array in self._bound.items():
            if (gpu := arrays.library_of(array).gpu_of(array)) not in (None, self._gpu):
                raise UsageError(f"input '{name}' is on GPU {gpu}, and the engine on GPU {self._gpu}")

    def _copy_out(self, raw: Mapping[str, Any], outputs: Mapping[str, Any], library: arrays.NumPy) -> None:
        from polygraphy.cuda import MemcpyKind

        stream = self.runner.stream
        for name, array in outputs.items():
            if array.nbytes:
                cuda_runtime().memcpy(
                    library.address(array), raw[name].array.ptr, array.nbytes, MemcpyKind.Default, stream.ptr
                )
        stream.synchronize()


def _model_name(bound_name: str, outputs: list[str]) -> str:
    plain = bound_name.removeprefix(ALSO_AN_OUTPUT)
    return plain if plain in outputs else bound_name


def _overwritten_inputs(engine: Any, outputs: list[str]) -> set[str]:
    """Those whose memory an output shares, as a cache that is updated in place."""
    if not hasattr(engine, "get_aliased_input_tensor"):  # then no output does
        return set()
    return {name for name in map(engine.get_aliased_input_tensor, outputs) if name}


def _preference(array: Any) -> tuple[bool, bool]:
    library = arrays.library_of(array)
    return library.is_on_gpu(array), type(library) is not arrays.NumPy


def _input(name: str, value: Any, bound: Binding, is_overwritten: bool) -> Any:
    if bound.holds_sizes and hasattr(value, "tolist"):  # TensorRT reads these on the host
        value = value.tolist()
    return arrays.prepared(name, value, bound.dtype, is_overwritten)


def _as_bytes(array: Any) -> Any:
    """Polygraphy knows neither CuPy nor NumPy's bfloat16, but takes any memory as bytes with a shape."""
    from polygraphy.common import FormattedArray
    from polygraphy.cuda import DeviceView
    from polygraphy.datatype import DataType

    library = arrays.library_of(array)
    library.wait(array)
    memory: Any
    if not array.nbytes:  # its address may be null, which TensorRT refuses
        memory = np.empty(0, np.uint8)
    elif library.is_on_gpu(array):
        memory = DeviceView(library.address(array), (array.nbytes,), DataType.UINT8)
    else:
        memory = np.frombuffer((ctypes.c_uint8 * array.nbytes).from_address(library.address(array)), np.uint8)
    return FormattedArray(memory, shape=tuple(array.shape))
