"""libcudart and CuPy on host memory. As on a GPU, only what `allocate` gives counts as device memory."""

import ctypes
import math
from types import SimpleNamespace

import numpy as np

ALIGNMENT = 256
RUN_MILLISECONDS = 0.25
blocks = {}
capture = SimpleNamespace(work=None)  # a list while a stream is captured
clock = SimpleNamespace(milliseconds=0.0, running=False)


def allocate(size):
    block = np.full(size + ALIGNMENT, 0xA5, np.uint8)
    address = -(-block.ctypes.data // ALIGNMENT) * ALIGNMENT
    blocks[address] = (size, block)
    return address


def is_on_device(address, size):
    return any(start <= address and address + size <= start + length for start, (length, _) in blocks.items())


def view(address, shape, dtype):
    size = math.prod(shape) * np.dtype(dtype).itemsize
    return np.frombuffer((ctypes.c_uint8 * size).from_address(address), dtype).reshape(shape)


class Runtime:
    def __init__(self, machine, path):
        self.machine, self.times, self.graphs = machine, {}, {}
        machine.note("cudart", path=str(path))

    def cudaMalloc(self, pointer, size):
        pointer._obj.value = allocate(size.value) if size.value else 0
        return 0

    def cudaGetDevice(self, index):
        index._obj.value = 0
        return 0

    def cudaFree(self, pointer):
        return 0 if not pointer.value or blocks.pop(pointer.value, None) else 1

    def cudaMemcpyAsync(self, target, source, size, kind, stream):
        if not is_on_device(target.value if kind.value == 1 else source.value, size.value):
            return 1
        ctypes.memmove(target, source, size.value)
        return 0

    def cudaEventCreate(self, handle):
        handle._obj.value = len(self.times) + 1
        self.times[handle._obj.value] = None
        return 0

    cudaStreamCreate = cudaEventCreate

    def cudaEventRecord(self, event, stream):
        self.times[event.value] = clock.milliseconds
        clock.running = not clock.running
        return 0

    def cudaEventElapsedTime(self, result, start, end):
        result._obj.value = self.times[end.value] - self.times[start.value]
        return 0

    def cudaStreamBeginCapture(self, stream, mode):
        capture.work = []
        return 0

    def cudaStreamEndCapture(self, stream, graph):
        work, capture.work = capture.work, None
        if self.machine.fault == "no capture":
            return 901
        graph._obj.value = id(work)
        self.graphs[id(work)] = work
        return 0

    def cudaGraphInstantiateWithFlags(self, runnable, graph, flags):
        work = list(self.graphs[graph.value])
        runnable._obj.value = id(work)
        self.graphs[id(work)] = work
        return 0

    def cudaGraphLaunch(self, runnable, stream):
        if not clock.running:
            self.machine.note("replay")
        return 0 if all(run() for run in self.graphs[runnable.value]) else 1

    def cudaGraphDestroy(self, graph):
        del self.graphs[graph.value]
        return 0

    cudaGraphExecDestroy = cudaGraphDestroy

    def cudaGetLastError(self):
        return 0

    def cudaStreamSynchronize(self, handle):
        return 0

    cudaEventSynchronize = cudaStreamDestroy = cudaStreamSynchronize


class CupyArray:
    def __init__(self, on_device):
        self._values, self.device = on_device, SimpleNamespace(id=0)
        self.data = SimpleNamespace(ptr=on_device.ctypes.data if on_device.size else 0)

    def __getattr__(self, name):
        if name not in ("dtype", "shape", "nbytes", "flags", "tolist"):
            raise AttributeError(name)
        return getattr(self._values, name)

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __getitem__(self, index):
        return CupyArray(self._values[index])

    def __eq__(self, other):
        return self._values == other._values

    def astype(self, dtype, copy):
        return self if self.dtype == dtype and not copy else cupy.asarray(self._values.astype(dtype))

    def copy(self, order):
        return cupy.asarray(self._values)


def _empty(shape, dtype):
    assert isinstance(shape, tuple), "as strict as torch.empty, which refuses a trt.Dims"
    return CupyArray(view(allocate(math.prod(shape) * np.dtype(dtype).itemsize), shape, dtype))


def _asarray(values):
    array = _empty(values.shape, values.dtype)
    array._values[...] = values
    return array


cupy = SimpleNamespace(
    ndarray=CupyArray,
    empty=_empty,
    asarray=_asarray,
    cuda=SimpleNamespace(get_current_stream=lambda: SimpleNamespace(ptr=0, synchronize=lambda: None)),
)
