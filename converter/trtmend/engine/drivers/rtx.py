"""TensorRT-RTX, which builds with no GPU, for the GPUs that it is told."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import Any

from trtmend.engine.device import GPU_FREE_WORKER, Gpu, find_driver
from trtmend.engine.drivers.base import Ability, Installation, Obstacle, ProductDriver
from trtmend.engine.drivers.standard import StandardDriver
from trtmend.errors import UnavailableError, UsageError
from trtmend.targets.machines import OLDEST_GPU, PORTABLE, RTX_GPUS, TURING
from trtmend.targets.products import RTX

CURRENT = "current"


class RtxDriver(ProductDriver):
    product = RTX
    module = "tensorrt_rtx"
    engine_mark = b"vtrt"
    worker_kind = GPU_FREE_WORKER
    harmless_errors = ("CUDA driver version is insufficient", "no CUDA-capable device")  # logged with no GPU
    polygraphy_switch = True
    replays_by_itself = True  # and knows when its specialised kernels are ready
    stands_in_for_others = True  # its parser is the newer

    @classmethod
    def read_installation(cls, wheel: Installation | None) -> Installation:
        return wheel or super().read_installation(wheel)

    def run_obstacle(self, asked_gpus: Sequence[str] = ()) -> Obstacle | None:
        if obstacle := super().run_obstacle():
            return obstacle
        gpu, named = find_driver().gpu, self.named_gpus(asked_gpus)
        if gpu and named and gpu.target not in named:
            cause = f"it is for {', '.join(named)} and not for this GPU ({gpu})"
            return Obstacle(cause, f"add --target-gpu {gpu.target}")
        return None

    def gpu_obstacle(self, gpu: Gpu) -> Obstacle | None:
        if gpu.capability < OLDEST_GPU:
            return self.unsupported(gpu)
        if gpu.target not in RTX_GPUS:
            return self.unsupported(gpu, _how_to_get_standard())
        return self.cuda_obstacle(_how_to_get_standard())

    def how_to_install(self) -> str:
        gpu = find_driver().gpu
        return "pip install tensorrt-rtx" if gpu is None or gpu.target in RTX_GPUS else _how_to_get_standard()

    def abilities(self) -> Iterator[Ability]:
        gpu = find_driver().gpu
        remark = "this GPU needs --fp16 for matrix products and convolutions" if gpu and gpu.target == TURING else ""
        yield Ability(f"Build with {self.target.title}", self.build_obstacle())
        yield Ability(f"Run with {self.target.title}", self.run_obstacle(), remark)

    def named_gpus(self, asked: Sequence[str]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(map(_named_gpu, asked)))

    def default_gpus(self) -> tuple[str, ...]:
        return PORTABLE

    def gpu_left_out(self) -> Gpu | None:
        gpu = find_driver().gpu
        return gpu if gpu and gpu.target in RTX_GPUS and gpu.target not in PORTABLE else None

    def advice_for_gpu_left_out(self) -> str:
        """Turing lacks float32 matrix products, among others."""
        return f"Try --fp16, or standard TensorRT: {_how_to_get_standard()}"

    def context_settings(self, trt: ModuleType, engine: Any, specialised: bool, replays: bool) -> list[Any]:
        """`specialised` waits for the kernels of each shape, where it would run slower ones meanwhile."""
        config = engine.create_runtime_config()
        if specialised:
            config.dynamic_shapes_kernel_specialization_strategy = trt.DynamicShapesKernelSpecializationStrategy.EAGER
        if replays:
            config.cuda_graph_strategy = trt.CudaGraphStrategy.WHOLE_GRAPH_CAPTURE
        return [config]


def _how_to_get_standard() -> str:
    return StandardDriver.installed().how_to_install()


def _named_gpu(word: str) -> str:
    if word.lower() == CURRENT:
        gpu = find_driver().gpu
        if gpu is None or gpu.target not in RTX_GPUS:
            raise UnavailableError(
                f"--target-gpu current needs a GPU that TensorRT-RTX supports, and has {gpu or 'none'}"
            )
        return gpu.target
    target = "sm" + word.lower().removeprefix("sm").replace("_", "").replace(".", "")
    if target not in RTX_GPUS:
        raise UsageError(f"unknown target GPU '{word}'; choose from {', '.join([CURRENT, *RTX_GPUS])}")
    return target
