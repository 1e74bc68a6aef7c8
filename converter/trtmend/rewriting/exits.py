"""The ways in which a rule ends without a result."""

from __future__ import annotations


class Declined(Exception):
    """The rule does not take this node. The message is its reason, and completes "Not repaired, because …"."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)


class NeedsOpset(Exception):
    """The rewrite starts again, with the model raised to this opset."""

    def __init__(self, version: int) -> None:
        super().__init__(f"opset {version} is needed")
        self.version = version


class BadNode(TypeError):
    """The rule made a node that no opset allows, which is a fault of the rule."""
