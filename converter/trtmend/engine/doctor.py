"""What this machine has, what it can do with that, and how to mend the rest."""

from __future__ import annotations

import platform
from collections.abc import Iterator

from trtmend.engine import backends, child
from trtmend.engine.device import find_driver
from trtmend.engine.drivers import DRIVERS, Ability, Installation, Obstacle
from trtmend.engine.drivers.base import package_version
from trtmend.errors import UnavailableError
from trtmend.targets import spelt


def inventory() -> dict[str, str]:
    driver = find_driver()
    runtimes = ", ".join(f"{version} ({name})" for name, version in _onnxruntimes().items())
    return {
        "Python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        "GPU": str(driver.gpu or f"none ({driver.problem})"),
        "Driver": f"for CUDA {spelt(driver.cuda)}" if driver.cuda else "none",
        **{each.product.title: _described(each.installation()) for each in DRIVERS},
        "ONNX Runtime": runtimes or "not installed",
        "Default back end": str(backends.choose(backends.AUTO)),
    }


def abilities() -> Iterator[Ability]:
    yield Ability("Rewrite and verify models", _onnxruntime_obstacle())
    for driver in reversed(DRIVERS):
        yield from driver.installed().abilities()


def _described(found: Installation | None) -> str:
    if found is None:
        return "not installed"
    if found.problem:
        return "installed, but broken"
    return f"{found.version}, for CUDA {found.cuda}" if found.cuda else found.version


def _onnxruntimes() -> dict[str, str]:
    return {name: version for name in ("onnxruntime", "onnxruntime-gpu") if (version := package_version(name))}


def _onnxruntime_obstacle() -> Obstacle | None:
    found = _onnxruntimes()
    if len(found) > 1:
        remedy = "pip uninstall -y onnxruntime onnxruntime-gpu && pip install onnxruntime-gpu"
        return Obstacle("onnxruntime and onnxruntime-gpu overwrite each other's files", remedy)
    if not found:
        return Obstacle("ONNX Runtime is not installed", "pip install onnxruntime")
    try:
        child.call(f"{__name__}:import_onnxruntime")
    except (UnavailableError, child.Crashed) as error:
        remedy = "install another version of it, or verify on another machine with --backend, and use --no-verify here"
        return Obstacle(f"ONNX Runtime cannot be imported: {error}", remedy)
    return None


def import_onnxruntime() -> None:
    """Child process, since that import is reported to crash on Jetson Orin."""
    try:
        import onnxruntime  # noqa: F401
    except (ImportError, OSError) as error:
        raise UnavailableError(str(error)) from None
