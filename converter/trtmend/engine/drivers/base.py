"""What the two products have in common: an installation, and obstacles to building and running."""

from __future__ import annotations

import abc
import functools
import importlib.metadata
import importlib.util
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any, ClassVar, TypeVar

from trtmend.engine import child
from trtmend.engine.device import Gpu, find_driver
from trtmend.errors import UnavailableError
from trtmend.targets import Target, Version, spelt
from trtmend.targets.products import Product

Self = TypeVar("Self", bound="ProductDriver")


@dataclass(frozen=True)
class Installation:
    version: str
    cuda: int | None = None  # the major version that its wheels are for; None for a system package
    problem: str = ""  # why it cannot be imported

    @property
    def release(self) -> Version:
        return tuple(map(int, self.version.split(".")[:2]))


@dataclass(frozen=True)
class Obstacle:
    cause: str
    remedy: str = ""

    def __str__(self) -> str:
        return f"{self.cause}: {self.remedy}" if self.remedy else self.cause


@dataclass(frozen=True)
class Ability:
    name: str
    obstacle: Obstacle | None
    remark: str = ""


def package_version(name: str) -> str | None:
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        return None


class ProductDriver(abc.ABC):
    """One target on this machine, which may have another version of it, or none."""

    product: ClassVar[Product]
    module: ClassVar[str]
    engine_mark: ClassVar[bytes]  # what its engine files start with
    worker_kind: ClassVar[str | None] = None  # of a child process that may be kept for its next call
    harmless_errors: ClassVar[tuple[str, ...]] = ()
    polygraphy_switch: ClassVar[bool]  # the value of Polygraphy's USE_TENSORRT_RTX
    stands_in_for_others: ClassVar[bool] = False
    replays_by_itself: ClassVar[bool] = False  # its runtime captures CUDA graphs, if its settings ask

    def __init__(self, target: Target) -> None:
        self.target = target

    @classmethod
    def installed(cls: type[Self]) -> Self:
        """For the version that is installed, or else the assumed one."""
        found = cls.installation()
        return cls(Target(cls.product, found.release if found and not found.problem else cls.product.assumed))

    @classmethod
    def installation(cls) -> Installation | None:
        spec = importlib.util.find_spec(cls.module)
        return _installation(cls, spec.origin) if spec else None

    @classmethod
    def read_installation(cls, wheel: Installation | None) -> Installation:
        """`wheel` is what the package's metadata says, if it came as wheels for one CUDA."""
        cuda = wheel.cuda if wheel else None
        try:
            return Installation(child.call("trtmend.engine.libraries:imported_version", cls.product.name), cuda)
        except (UnavailableError, child.Crashed) as error:
            return Installation("", cuda, str(error))

    def installation_obstacle(self) -> Obstacle | None:
        found, target = self.installation(), self.target
        if found is None:
            return Obstacle(f"{target.title} is not installed", self.how_to_install())
        if found.problem:
            return Obstacle(found.problem, self.how_to_install())
        if found.release < self.product.oldest:
            cause = f"{target.title} {found.version} is older than {spelt(self.product.oldest)}"
            return Obstacle(cause, self.how_to_install())
        if found.release != target.version:
            remedy = f"use `trtmend rewrite` here and build where it is, or --backend {target.name}"
            return Obstacle(f"{target} is not installed, but {found.version} is", remedy)
        return None

    def build_obstacle(self) -> Obstacle | None:
        return self.installation_obstacle()

    def run_obstacle(self, asked_gpus: Sequence[str] = ()) -> Obstacle | None:
        driver = find_driver()
        if driver.gpu is None:
            return Obstacle("that needs a GPU and none was found" + (f" ({driver.problem})" if driver.cuda else ""))
        return self.installation_obstacle() or self.gpu_obstacle(driver.gpu)

    def cuda_obstacle(self, other_way: str) -> Obstacle | None:
        found, cuda = self.installation(), find_driver().cuda
        if found and found.cuda and found.cuda > cuda[0]:
            cause = f"this {self.target.title} is for CUDA {found.cuda}, and the driver is for CUDA {spelt(cuda)}"
            return Obstacle(cause, f"update the driver, or {other_way}")
        return None

    def unsupported(self, gpu: Gpu, remedy: str = "use one of compute capability 7.5 or more") -> Obstacle:
        return Obstacle(f"{self.target.title} does not support this GPU ({gpu})", remedy)

    @abc.abstractmethod
    def gpu_obstacle(self, gpu: Gpu) -> Obstacle | None: ...

    @abc.abstractmethod
    def how_to_install(self) -> str: ...

    @abc.abstractmethod
    def abilities(self) -> Iterator[Ability]:
        """Its lines in `trtmend doctor`."""

    @abc.abstractmethod
    def named_gpus(self, asked: Sequence[str]) -> tuple[str, ...]:
        """Those that the builder is told, for the words of --target-gpu."""

    @abc.abstractmethod
    def default_gpus(self) -> tuple[str, ...]:
        """Those that an engine runs on when the builder is told none."""

    def gpu_left_out(self) -> Gpu | None:
        """This machine's GPU, if an engine runs on it only when the builder is told."""
        return None

    def advice_for_gpu_left_out(self) -> str:
        return ""

    def start(self, trt: ModuleType, logger: Any) -> None:  # noqa: B027
        """Child process: what follows the import."""

    def context_settings(self, trt: ModuleType, engine: Any, specialised: bool, replays: bool) -> list[Any]:
        """Child process: the arguments of `create_execution_context`."""
        return []


@functools.cache
def _installation(driver: type[ProductDriver], origin: str | None) -> Installation:
    """`origin` is only a key."""
    versions = {cuda: package_version(f"{driver.module}_cu{cuda}_libs") for cuda in (12, 13)}
    wheels = [Installation(version, cuda) for cuda, version in versions.items() if version]
    return driver.read_installation(wheels[0] if len(wheels) == 1 else None)
