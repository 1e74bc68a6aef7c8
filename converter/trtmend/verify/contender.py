"""What the gate holds against the original."""

from __future__ import annotations

from collections.abc import Collection
from typing import Protocol

from trtmend.model.types import Feed


class Contender(Protocol):
    """Takes feeds in the original's types. Both methods raise RunFailed where it fails, which is a difference."""

    def run(self, feed: Feed) -> Feed: ...

    def trace(self, feed: Feed, names: Collection[str]) -> Feed:
        """Those of the named inner tensors that it has."""
