"""Which TensorRT is installed, what it can do on this machine, and what would let it do more."""

from __future__ import annotations

import functools
import importlib.metadata
import importlib.util
from collections.abc import Sequence
from dataclasses import dataclass, replace

from trtmend.engine import child, targets
from trtmend.engine.device import Driver, Gpu
from trtmend.errors import UnavailableError
from trtmend.legality.backend import BUILDS_WITHOUT_GPU, RTX, TENSORRT, Backend, Feature, Version

SUPPORTED = Feature(tensorrt=(10, 3), rtx=(1, 0))
GPU_FREE_WORKER = "work without a GPU"  # any other worker would hold on to GPU memory if it were kept
_OLDEST_GPU = (7, 5)
_LAST_WITH_VOLTA = (10, 4)


@dataclass(frozen=True)
class Installation:
    version: str
    cuda: int | None = None  # the major version that its wheels are for; None for a system package
    problem: str = ""  # why it cannot be imported


@dataclass(frozen=True)
class Obstacle:
    cause: str
    remedy: str = ""

    def __str__(self) -> str:
        return f"{self.cause}: {self.remedy}" if self.remedy else self.cause


def is_installed(backend: Backend) -> bool:
    return importlib.util.find_spec(backend.module) is not None


def package_version(name: str) -> str | None:
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        return None


def installation(backend: Backend) -> Installation | None:
    spec = importlib.util.find_spec(backend.module) if is_installed(backend) else None
    return _installation(backend, spec.origin) if spec else None


@functools.cache
def _installation(backend: Backend, origin: str | None) -> Installation:
    """`origin` is only a key."""
    wheels = {cuda: version for cuda in (12, 13) if (version := package_version(f"{backend.module}_cu{cuda}_libs"))}
    cuda = next(iter(wheels)) if len(wheels) == 1 else None
    if cuda and backend.has(BUILDS_WITHOUT_GPU):
        return Installation(wheels[cuda], cuda)
    # Standard TensorRT also comes from JetPack, Debian packages and archives. Only the module knows them all.
    try:
        return Installation(child.call("trtmend.engine.libraries:imported_version", backend), cuda)
    except (UnavailableError, child.Crashed) as error:
        return Installation("", cuda, str(error))


def with_version(backend: Backend) -> Backend:
    found = installation(backend)
    if found is None or found.problem:
        return backend
    return replace(backend, version=tuple(map(int, found.version.split(".")[:2])))


def choose(asked: str) -> Backend:
    """With nothing installed, models are repaired for TensorRT-RTX, the stricter of the two."""
    return with_version(TENSORRT if asked == "tensorrt" or (asked == "auto" and is_installed(TENSORRT)) else RTX)


def find_driver() -> Driver:
    try:
        return child.call("trtmend.engine.device:probe", kind=GPU_FREE_WORKER)
    except child.Crashed as crash:
        return Driver(problem=f"the driver crashed, and {crash}")


def stand_in(backend: Backend) -> Backend | None:
    """TensorRT-RTX, to try a model in the place of a standard TensorRT that is installed and cannot build."""
    if backend.has(BUILDS_WITHOUT_GPU) or not is_installed(backend) or not build_obstacle(backend):
        return None
    rtx = with_version(RTX)
    return None if build_obstacle(rtx) else rtx


def why_cannot_build(backend: Backend) -> str | None:
    obstacle = build_obstacle(backend)
    return str(obstacle) if obstacle else None


def why_cannot_run(backend: Backend, target_gpus: Sequence[str] = ()) -> str | None:
    obstacle = run_obstacle(backend, target_gpus)
    return f"the engine was not run, because {obstacle}" if obstacle else None


def build_obstacle(backend: Backend) -> Obstacle | None:
    if obstacle := _installation_obstacle(backend):
        return obstacle
    if backend.has(BUILDS_WITHOUT_GPU):
        return None
    driver = find_driver()
    if driver.gpu is None:
        cause = f"standard TensorRT needs a GPU to build, and none was found ({driver.problem})"
        return Obstacle(cause, "--backend rtx builds without one")
    return _gpu_obstacle(backend, driver, driver.gpu)


def run_obstacle(backend: Backend, target_gpus: Sequence[str] = ()) -> Obstacle | None:
    driver = find_driver()
    gpu = driver.gpu
    if gpu is None:
        return Obstacle("that needs a GPU and none was found" + (f" ({driver.problem})" if driver.cuda else ""))
    if obstacle := _installation_obstacle(backend) or _gpu_obstacle(backend, driver, gpu):
        return obstacle
    named = targets.named(target_gpus, gpu) if backend.has(BUILDS_WITHOUT_GPU) else ()
    if named and gpu.target not in named:
        return Obstacle(f"it is for {', '.join(named)} and not for this GPU ({gpu})", f"add --target-gpu {gpu.target}")
    return None


def _installation_obstacle(backend: Backend) -> Obstacle | None:
    found = installation(backend)
    if found is None:
        return Obstacle(f"{backend.title} is not installed", _how_to_install(backend))
    if found.problem:
        return Obstacle(found.problem, _how_to_install(backend))
    if not backend.has(SUPPORTED):
        oldest = spelt(getattr(SUPPORTED, backend.name))
        return Obstacle(f"{backend.title} {found.version} is older than {oldest}", _how_to_install(backend))
    return None


def _gpu_obstacle(backend: Backend, driver: Driver, gpu: Gpu) -> Obstacle | None:
    is_rtx, unsupported = backend.has(BUILDS_WITHOUT_GPU), f"{backend.title} does not support this GPU ({gpu})"
    if gpu.capability < _OLDEST_GPU and (is_rtx or backend.version > _LAST_WITH_VOLTA):
        return Obstacle(unsupported, "use one of compute capability 7.5 or more")
    if is_rtx and gpu.target not in targets.SUPPORTED:
        return Obstacle(unsupported, how_to_get_standard())
    found = installation(backend)
    if found and found.cuda and found.cuda > driver.cuda[0]:
        cause = f"this {backend.title} is for CUDA {found.cuda}, and the driver is for CUDA {spelt(driver.cuda)}"
        return Obstacle(cause, f"update the driver, or {how_to_get_standard()}")
    return None


def _how_to_install(backend: Backend) -> str:
    gpu = find_driver().gpu
    if backend.has(BUILDS_WITHOUT_GPU) and (gpu is None or gpu.target in targets.SUPPORTED):
        return "pip install tensorrt-rtx"
    return how_to_get_standard()


def how_to_get_standard() -> str:
    standard, driver = with_version(TENSORRT), find_driver()
    found = installation(standard)
    wheels_cuda = found.cuda if found else None
    if found and not found.problem and standard.has(SUPPORTED) and (wheels_cuda or 0,) <= driver.cuda:
        return "use --backend tensorrt"
    if driver.gpu and driver.gpu.is_jetson:
        return "sudo apt install python3-libnvinfer (JetPack 6.1 or later), and use a venv with --system-site-packages"
    extra = "cuda12" if driver.cuda and driver.cuda < (13,) else "tensorrt"
    install = f"pip install 'trtmend[{extra}]'"
    if wheels_cuda is None:
        return install
    # The wheels for CUDA 12 and 13 write the same files.
    wheels = " ".join(f"tensorrt-cu{wheels_cuda}{part}" for part in ("", "-bindings", "-libs"))
    return f"pip uninstall -y tensorrt {wheels} && {install}"


def spelt(version: Version) -> str:
    return ".".join(map(str, version))
