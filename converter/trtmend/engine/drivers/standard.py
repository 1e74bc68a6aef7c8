"""Standard TensorRT, which builds on the GPU that is present, and for it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import Any

from trtmend.engine import child
from trtmend.engine.device import Gpu, find_driver
from trtmend.engine.drivers.base import Ability, Obstacle, ProductDriver
from trtmend.errors import UnavailableError, UsageError
from trtmend.targets import machines
from trtmend.targets.products import TENSORRT


class StandardDriver(ProductDriver):
    """It also comes from JetPack, Debian packages and archives, so only its module knows its version."""

    product = TENSORRT
    module = "tensorrt"
    engine_mark = b"ftrt"
    polygraphy_switch = False

    def build_obstacle(self) -> Obstacle | None:
        if obstacle := self.installation_obstacle():
            return obstacle
        driver = find_driver()
        if driver.gpu is None:
            cause = f"standard TensorRT needs a GPU to build, and none was found ({driver.problem})"
            return Obstacle(cause, "--backend rtx builds without one")
        return self.gpu_obstacle(driver.gpu)

    def gpu_obstacle(self, gpu: Gpu) -> Obstacle | None:
        if gpu.capability < machines.OLDEST_GPU and self.target.version > machines.LAST_WITH_VOLTA:
            return self.unsupported(gpu)
        return self.cuda_obstacle(self.how_to_install())

    def how_to_install(self) -> str:
        found, driver = self.installation(), find_driver()
        wheels_cuda = found.cuda if found else None
        is_usable = found is not None and not found.problem and found.release >= self.product.oldest
        if is_usable and (wheels_cuda or 0,) <= driver.cuda:
            return "use --backend tensorrt"
        if driver.gpu and driver.gpu.is_jetson:
            return (
                "sudo apt install python3-libnvinfer (JetPack 6.1 or later), and use a venv with --system-site-packages"
            )
        extra = "cuda12" if driver.cuda and driver.cuda < (13,) else "tensorrt"
        install = f"pip install 'trtmend[{extra}]'"
        if wheels_cuda is None:
            return install
        # The wheels for CUDA 12 and 13 write the same files.
        wheels = " ".join(f"tensorrt-cu{wheels_cuda}{part}" for part in ("", "-bindings", "-libs"))
        return f"pip uninstall -y tensorrt {wheels} && {install}"

    def abilities(self) -> Iterator[Ability]:
        obstacle = self.build_obstacle() or self._failure("start_builder", "update the driver")
        yield Ability(f"Build and run with {self.target.title}", obstacle)
        if obstacle:
            obstacle = Obstacle("they need standard TensorRT and a GPU")
        elif not self.target.has(machines.PLUGIN_KERNELS):
            cause = f"{self.target.lacking(machines.PLUGIN_KERNELS)} does not take them"
            obstacle = Obstacle(cause, "engines hold their native forms until you upgrade")
        yield Ability("Run the plugin kernels", obstacle or self._failure("register_plugins"))

    def _failure(self, function: str, remedy: str = "") -> Obstacle | None:
        try:
            child.call(f"trtmend.engine.libraries:{function}", self.target)
        except (UnavailableError, child.Crashed) as error:
            return Obstacle(str(error), remedy)
        return None

    def named_gpus(self, asked: Sequence[str]) -> tuple[str, ...]:
        if asked:
            raise UsageError("--target-gpu is for TensorRT-RTX; standard TensorRT builds for the GPU that is present")
        return ()

    def default_gpus(self) -> tuple[str, ...]:
        gpu = find_driver().gpu
        return (gpu.target,) if gpu else ()

    def start(self, trt: ModuleType, logger: Any) -> None:
        trt.init_libnvinfer_plugins(logger, "")
