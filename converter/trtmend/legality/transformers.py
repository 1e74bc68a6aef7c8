"""Attention, and the other fused operators of transformers."""

from __future__ import annotations

from collections.abc import Iterator

from trtmend.legality.problem import Context, Problem
from trtmend.model.graph import Node


def problems(node: Node, context: Context) -> Iterator[Problem]:
    yield from ()
