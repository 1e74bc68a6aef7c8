"""Device memory for the tests that need a GPU."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import pytest

runtime = pytest.importorskip("cuda.bindings.runtime")

from trtmend_plugins.compiler import checked  # noqa: E402


def require_gpu() -> None:
    status, count = runtime.cudaGetDeviceCount()
    if status != 0 or count == 0:
        pytest.skip("needs a GPU")
    checked(runtime.cudaSetDevice(0))


@contextmanager
def gpu_copies(buffers: Sequence[np.ndarray]) -> Iterator[list[int]]:
    """The addresses of copies of the buffers on the GPU. They are copied back at the end."""
    direction = runtime.cudaMemcpyKind.cudaMemcpyDefault
    addresses = [checked(runtime.cudaMalloc(buffer.nbytes)) for buffer in buffers]
    for address, buffer in zip(addresses, buffers, strict=True):
        checked(runtime.cudaMemcpy(address, buffer.ctypes.data, buffer.nbytes, direction))
    yield addresses
    for address, buffer in zip(addresses, buffers, strict=True):
        checked(runtime.cudaMemcpy(buffer.ctypes.data, address, buffer.nbytes, direction))
        checked(runtime.cudaFree(address))
