"""Child process: asks the CUDA driver for a GPU."""

from __future__ import annotations


def first_gpu() -> tuple[str, tuple[int, int]] | None:
    try:
        from cuda.bindings import driver

        [status] = driver.cuInit(0)
    except (ImportError, RuntimeError):  # the latter: no driver library
        return None
    if status != driver.CUresult.CUDA_SUCCESS:
        return None
    _, device = driver.cuDeviceGet(0)
    _, name = driver.cuDeviceGetName(256, device)
    attributes = driver.CUdevice_attribute
    _, major = driver.cuDeviceGetAttribute(attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device)
    _, minor = driver.cuDeviceGetAttribute(attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device)
    return name.split(b"\0")[0].decode(), (major, minor)
