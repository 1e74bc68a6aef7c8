"""A back end with its version, and the features that tell back ends apart."""

from __future__ import annotations

from dataclasses import dataclass

Version = tuple[int, ...]
ALWAYS: Version = ()


@dataclass(frozen=True)
class Feature:
    """Something that TensorRT can do, with the first version of each back end that can; None if none can."""

    tensorrt: Version | None = None
    rtx: Version | None = None


@dataclass(frozen=True)
class Backend:
    name: str
    title: str
    module: str
    version: Version  # of the installed package; without one, the oldest that trtmend is written for

    def has(self, feature: Feature) -> bool:
        first: Version | None = getattr(feature, self.name)
        return first is not None and self.version >= first


TENSORRT = Backend("tensorrt", "TensorRT", "tensorrt", (10, 7))
RTX = Backend("rtx", "TensorRT-RTX", "tensorrt_rtx", (1, 7))

PLUGINS = Feature(tensorrt=(10, 7))
BUILDS_WITHOUT_GPU = Feature(rtx=ALWAYS)
DATA_SIZED_LAYERS = Feature(tensorrt=ALWAYS)  # NonZero and its kin, and sizes from any computed value
