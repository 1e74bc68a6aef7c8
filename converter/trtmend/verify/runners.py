"""Runs ONNX models: on ONNX Runtime, or on onnx.reference where that has no kernel."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from polygraphy.backend.base import BaseRunner
from polygraphy.backend.onnxrt import OnnxrtRunner
from polygraphy.logger import G_LOGGER

from trtmend.model import types
from trtmend.model.files import Model, Scratch
from trtmend.model.types import Feed
from trtmend.verify.reference import evaluator
from trtmend.verify.sessions import session

ONNX_RUNTIME, ONNX_REFERENCE = "ONNX Runtime", "onnx.reference"
_LACKS_KERNEL = re.compile(
    r"NOT_IMPLEMENTED|only supports?|[Uu]nsupported|not supported|exclude_outside|anti-aliasing|does not support"
)
_FAILING_NODE = re.compile(r"while running (\w+) node\. Name:'(.*?)' Status Message: (.*)", re.DOTALL)
_SOURCE_POSITION = re.compile(r"/\S+\.(?:cc|h):\d+ .*?\)(?: const)?(?: \[with .*?\])? ")


class CannotLoad(Exception):
    """Neither runtime takes the model."""


class RunFailed(Exception):
    """The model fails on one feed. `op` and `node` name the innermost culprit, if ONNX Runtime did."""

    def __init__(self, message: str) -> None:
        self.op = self.node = ""
        self.is_out_of_memory = bool(re.search(r"bad.alloc|Failed to allocate", message))
        while found := _FAILING_NODE.search(message):
            self.op, self.node, message = found.groups()
        super().__init__(" ".join(_SOURCE_POSITION.sub("", message, count=1).split())[:300])


@contextmanager
def quiet() -> Iterator[None]:
    with G_LOGGER.verbosity(G_LOGGER.CRITICAL + 1), warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        yield


class _ReferenceRunner(BaseRunner):
    def __init__(self, model: Model, trusted: bool) -> None:
        super().__init__(prefix="onnx-reference")
        self._evaluator = evaluator(model.with_weights(), trusted)

    def infer_impl(self, feed_dict: Feed) -> dict[str, Any]:
        return dict(zip(self._evaluator.output_names, self._evaluator.run(None, feed_dict), strict=True))


class Runner:
    """`lenient` tries onnx.reference on any refusal to load; otherwise an invalid model stays refused.

    `trusted` is false for a model that ONNX Runtime is known to miscompute.
    """

    def __init__(
        self, model: Model, scratch: Scratch, lenient: bool = True, optimised: bool = False, trusted: bool = True
    ) -> None:
        self._model, self._trusted = model, trusted
        self.name = ONNX_RUNTIME
        path, graph = scratch.path_of(model), model.proto.graph
        try:
            if not trusted:
                raise TypeError("this form of Resize is not supported")
            if any(info.type.tensor_type.elem_type == types.BFLOAT16 for info in (*graph.input, *graph.output)):
                raise TypeError("bfloat16 inputs and outputs are not supported")
            self._runner: BaseRunner = OnnxrtRunner(session(str(path), optimised))
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            if not lenient and not _LACKS_KERNEL.search(str(error)):
                raise CannotLoad(str(RunFailed(str(error)))) from error
            self._fall_back(error)

    def _fall_back(self, refusal: Exception) -> None:
        try:
            self._runner = _ReferenceRunner(self._model, self._trusted)
        except Exception as error:
            raise CannotLoad(str(RunFailed(str(refusal)))) from error
        self.name = ONNX_REFERENCE

    def run(self, feed: Feed) -> Feed:
        try:
            with quiet(), self._runner:
                outputs = self._runner.infer(feed, check_inputs=False)
        except Exception as error:
            failure = RunFailed(str(error))
            if self.name == ONNX_RUNTIME and _LACKS_KERNEL.search(str(error)):
                try:
                    self._fall_back(error)
                except CannotLoad:
                    raise failure from error
                return self.run(feed)
            raise failure from error
        return {label: array for name, output in outputs.items() for label, array in _arrays(name, output)}


def _arrays(name: str, output: Any) -> Iterator[tuple[str, np.ndarray]]:
    if isinstance(output, list):
        for position, item in enumerate(output):
            yield from _arrays(f"{name}[{position}]", item)
    else:
        yield name, np.asarray(output)
