"""How a run can fail."""

from __future__ import annotations

import re

_FAILING_NODE = re.compile(r"while running (\w+) node\. Name:'(.*?)' Status Message: (.*)", re.DOTALL)
_SOURCE_POSITION = re.compile(r"/\S+\.(?:cc|h):\d+ .*?\)(?: const)?(?: \[with .*?\])? ")


class CannotLoad(Exception):
    """Neither runtime takes the model."""


class OutOfTime(Exception):
    """A faster machine might have finished, so this is no verdict."""


class RunFailed(Exception):
    """The model fails on one feed. `op` and `node` name the innermost culprit, if ONNX Runtime did."""

    def __init__(self, message: str) -> None:
        self.op = self.node = ""
        self.is_out_of_memory = bool(re.search(r"bad.alloc|(Failed|Unable) to allocate", message))
        while found := _FAILING_NODE.search(message):
            self.op, self.node, message = found.groups()
        super().__init__(" ".join(_SOURCE_POSITION.sub("", message, count=1).split())[:300])


class Endless(RunFailed):
    """A Loop went past the cap on its trips."""


class RuntimeCrashed(RunFailed):
    """It is the runtime's fault, and says nothing of the model."""
