"""A network as plain values, with nothing of TensorRT left in it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass(eq=False, slots=True)
class Tensor:
    name: str
    dtype: np.dtype
    shape: tuple[int, ...] | None  # as TensorRT infers it, with -1 for a size that is known only at run time
    producer: Layer | None = field(default=None, repr=False)

    def admits(self, shape: tuple[int, ...]) -> bool:
        if self.shape is None or self.shape == shape:
            return True
        return len(shape) == len(self.shape) and all(a in (b, -1) for a, b in zip(self.shape, shape, strict=True))


@dataclass(eq=False, slots=True)
class Layer:
    kind: str  # the name of its LayerType
    position: int
    node: str
    inputs: list[Tensor | None]
    outputs: list[Tensor]
    settings: dict[str, Any]
    construct: Construct | None = None  # for a boundary layer

    @property
    def reads(self) -> list[Tensor]:
        return [tensor for tensor in self.inputs if tensor]

    @property
    def title(self) -> str:
        kind = self.kind.lower().replace("_", " ")
        return f"the {kind} layer of '{self.node}'" if self.node else f"{kind} layer {self.position}"


@dataclass(eq=False)
class Construct:
    """A loop or a conditional, which is nothing but its boundary layers."""

    boundary: list[Layer] = field(default_factory=list, repr=False)

    def layers(self, *kinds: str) -> list[Layer]:
        return [layer for layer in self.boundary if layer.kind in kinds]

    @property
    def exits(self) -> list[Layer]:
        return self.layers("LOOP_OUTPUT", "CONDITIONAL_OUTPUT")

    @property
    def entries(self) -> list[Layer]:
        return self.layers("RECURRENCE", "ITERATOR", "CONDITIONAL_INPUT")


@dataclass
class Network:
    inputs: list[Tensor]
    outputs: list[Tensor]
    layers: list[Layer]
    constructs: list[Construct]
    owner: object = None  # whatever owns the memory that the weights are views of
