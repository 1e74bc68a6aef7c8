"""Why a back end would refuse or miscompute a node."""

from __future__ import annotations

from dataclasses import dataclass

from trtmend.analysis.ranges import Ranges
from trtmend.model.graph import Node


@dataclass(frozen=True)
class Problem:
    code: str
    cause: str
    advice: str = ""  # what the user can do, if no rule helps
    miscomputes: bool = False  # it builds, so that a successful build does not clear it
    standard_accepts: bool = False  # by its documentation, standard TensorRT has no such limit


@dataclass(frozen=True)
class Context:
    backend: str  # "tensorrt" or "rtx"
    ranges: Ranges
    source_opset: int  # of the user's model
    opset: int  # of the result
    is_quantised: bool = False
    cautious: bool = False  # a build failed for an unforeseen reason, so every native If and Resize is suspect
    enclosing: tuple[Node, ...] = ()

    @property
    def is_rtx(self) -> bool:
        return self.backend == "rtx"

    @property
    def in_branch(self) -> bool:
        return any(node.kind == "If" for node in self.enclosing)
