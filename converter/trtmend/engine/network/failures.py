"""The ways in which computing a network ends without outputs."""

from __future__ import annotations


class NetworkError(Exception):
    """`node` is the ONNX node that the layer was made from, by its name or else by its first output."""

    def __init__(self, message: str, node: str = "") -> None:
        super().__init__(message)
        self.node = node


class NotParsed(NetworkError):
    """The parser refuses the model."""


class NotComputable(NetworkError):
    """Nothing is known of the outputs: TensorRT is missing, or a layer has no formula."""


class NetworkFault(NetworkError):
    """The network fails on this feed: it reads out of range, exceeds a limit or fails an assertion."""
