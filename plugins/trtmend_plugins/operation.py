"""What a plugin computes, stated without TensorRT."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, TypeVar

from trtmend_plugins.launch import Launch, Program

RULED_OUT = ("BOOL", "UINT8")  # TensorRT takes neither for a plugin's inputs and outputs

Dim = TypeVar("Dim")
Shapes = Sequence[Sequence[Dim]]


class Tensor(NamedTuple):
    type: str  # the name of a TensorRT DataType
    itemsize: float  # 0.5 for the 4-bit types
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return math.ceil(self.size * self.itemsize)


@dataclass(frozen=True)
class Operation(ABC):
    """The class's name is the plugin's name, and its fields are the node's attributes."""

    types: ClassVar[tuple[str, ...]]

    def accepts(self, input_types: Sequence[str]) -> bool:
        """Whether the leading inputs, or all of them, may have these types."""
        return input_types[0] in self.types and len(set(input_types)) == 1

    def output_type(self, input_types: Sequence[str]) -> str:
        return input_types[-1]

    @abstractmethod
    def output_shape(
        self, inputs: Shapes[Dim], shape_inputs: Shapes[Dim], broadcast: Callable[[Dim, Dim], Dim]
    ) -> list[Dim]:
        """The symbolic shape, from the shapes of the inputs and the values of the shape inputs."""

    @abstractmethod
    def program(self, inputs: Sequence[Tensor]) -> Program:
        """The code for these input types."""

    @abstractmethod
    def plan(self, inputs: Sequence[Tensor], output: Tensor) -> Launch:
        """The launch for an output that is not empty. Refuses shapes that would take the kernel out of bounds."""

    def require(self, condition: bool, problem: str) -> None:
        if not condition:
            raise ValueError(f"{type(self).__name__}: {problem}")
