"""What this machine has, what it can do with that, and how to mend the rest."""

from __future__ import annotations

import platform
from collections.abc import Iterator
from dataclasses import dataclass

from trtmend.engine import backends, child, targets
from trtmend.engine.backends import Obstacle
from trtmend.engine.device import Driver
from trtmend.errors import UnavailableError
from trtmend.legality.backend import PLUGINS, RTX, TENSORRT, Backend


@dataclass(frozen=True)
class Ability:
    name: str
    obstacle: Obstacle | None
    remark: str = ""


def inventory() -> dict[str, str]:
    driver = backends.find_driver()
    runtimes = ", ".join(f"{version} ({name})" for name, version in _onnxruntimes().items())
    return {
        "Python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        "GPU": str(driver.gpu or f"none ({driver.problem})"),
        "Driver": f"for CUDA {backends.spelt(driver.cuda)}" if driver.cuda else "none",
        TENSORRT.title: _described(TENSORRT),
        RTX.title: _described(RTX),
        "ONNX Runtime": runtimes or "not installed",
        "Default back end": backends.choose("auto").title,
    }


def abilities() -> Iterator[Ability]:
    yield Ability("Rewrite and verify models", _onnxruntime_obstacle())
    standard, rtx = backends.with_version(TENSORRT), backends.with_version(RTX)
    yield Ability(f"Build with {rtx.title}", backends.build_obstacle(rtx))
    yield Ability(f"Run with {rtx.title}", backends.run_obstacle(rtx), _turing_remark(backends.find_driver()))
    obstacle = backends.build_obstacle(standard) or _failure("start_builder", standard, "update the driver")
    yield Ability(f"Build and run with {standard.title}", obstacle)
    yield Ability("Run the plugin kernels", _plugin_obstacle(standard, obstacle))


def _described(backend: Backend) -> str:
    found = backends.installation(backend)
    if found is None:
        return "not installed"
    if found.problem:
        return "installed, but broken"
    return f"{found.version}, for CUDA {found.cuda}" if found.cuda else found.version


def _onnxruntimes() -> dict[str, str]:
    return {name: version for name in ("onnxruntime", "onnxruntime-gpu") if (version := backends.package_version(name))}


def _onnxruntime_obstacle() -> Obstacle | None:
    found = _onnxruntimes()
    if len(found) > 1:
        remedy = "pip uninstall -y onnxruntime onnxruntime-gpu && pip install onnxruntime-gpu"
        return Obstacle("onnxruntime and onnxruntime-gpu overwrite each other's files", remedy)
    return None if found else Obstacle("ONNX Runtime is not installed", "pip install onnxruntime")


def _turing_remark(driver: Driver) -> str:
    if driver.gpu and driver.gpu.target == targets.TURING:
        return "this GPU needs --fp16 for matrix products and convolutions"
    return ""


def _plugin_obstacle(standard: Backend, general: Obstacle | None) -> Obstacle | None:
    if general:
        return Obstacle("they need standard TensorRT and a GPU")
    if not standard.has(PLUGINS):
        return Obstacle("they need TensorRT 10.7 or later", "engines hold their native forms until you upgrade")
    return _failure("register_plugins", standard)


def _failure(function: str, backend: Backend, remedy: str = "") -> Obstacle | None:
    try:
        child.call(f"trtmend.engine.libraries:{function}", backend)
    except (UnavailableError, child.Crashed) as error:
        return Obstacle(str(error), remedy)
    return None
