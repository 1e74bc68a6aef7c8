"""Asks the CUDA driver, in a child process, for its version and the first GPU."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

from trtmend.engine import child

GPU_FREE_WORKER = "work without a GPU"  # any other worker would hold on to GPU memory if it were kept
_JETSONS = {(7, 2), (8, 7), (11, 0)}


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: tuple[int, int]

    @property
    def target(self) -> str:
        return "sm{}{}".format(*self.capability)

    @property
    def is_jetson(self) -> bool:
        return self.capability in _JETSONS

    def __str__(self) -> str:
        return "{}, compute capability {}.{}".format(self.name, *self.capability)


@dataclass(frozen=True)
class Driver:
    cuda: tuple[int, ...] = ()  # the newest CUDA that it runs; empty without a driver
    gpu: Gpu | None = None
    problem: str = ""  # why there is no GPU


def find_driver() -> Driver:
    try:
        return child.call(f"{__name__}:probe", kind=GPU_FREE_WORKER)
    except child.Crashed as crash:
        return Driver(problem=f"the driver crashed, and {crash}")


@functools.cache
def probe() -> Driver:
    try:
        from cuda.bindings import driver

        _, number = driver.cuDriverGetVersion()
    except ImportError:
        return Driver(problem="the package cuda-bindings is not installed")
    except RuntimeError:
        return Driver(problem="no NVIDIA driver is installed")
    cuda = (number // 1000, number % 1000 // 10)
    [status] = driver.cuInit(0)
    if status == driver.CUresult.CUDA_SUCCESS:
        status, device = driver.cuDeviceGet(0)
    if status != driver.CUresult.CUDA_SUCCESS:
        return Driver(cuda, problem=f"the driver says {status.name}")
    return Driver(cuda, _gpu(driver, device))


def _gpu(driver: Any, device: Any) -> Gpu:
    _, name = driver.cuDeviceGetName(256, device)
    attributes = driver.CUdevice_attribute
    _, major = driver.cuDeviceGetAttribute(attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device)
    _, minor = driver.cuDeviceGetAttribute(attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device)
    return Gpu(name.split(b"\0")[0].decode(), (major, minor))
