"""Runs ONNX models: on ONNX Runtime, or on onnx.reference where that has no kernel."""

from __future__ import annotations

import math
import re
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import numpy as np
from polygraphy.backend.base import BaseRunner
from polygraphy.backend.onnxrt import OnnxrtRunner
from polygraphy.logger import G_LOGGER

from trtmend.model import storage, types
from trtmend.model.files import Model, Scratch
from trtmend.model.types import Feed
from trtmend.verify.reference import evaluator
from trtmend.verify.sessions import Deadline, Session

ONNX_RUNTIME, ONNX_REFERENCE = "ONNX Runtime", "onnx.reference"
_LACKS_KERNEL = re.compile(
    r"NOT_IMPLEMENTED|only supports?|[Uu]nsupported|not supported|does not support"
    # Valid forms of Resize, GridSample, Einsum, LRN, ReduceMax and Attention, which it loads and then rejects:
    r"|exclude_outside|anti-aliasing|5-D tensor is supported|only subscript labels allowed|LRN<"
    r"|not defined for empty set|inconsistent total_sequence_length"
)
_FAILING_NODE = re.compile(r"while running (\w+) node\. Name:'(.*?)' Status Message: (.*)", re.DOTALL)
_SOURCE_POSITION = re.compile(r"/\S+\.(?:cc|h):\d+ .*?\)(?: const)?(?: \[with .*?\])? ")
# ScatterND races on repeated indices. DynamicQuantizeLSTM picks a scale for each thread's rows, so each row gets one.
_THREADS = {"ScatterND": 1, "DynamicQuantizeLSTM": 64}


class CannotLoad(Exception):
    """Neither runtime takes the model."""


class RunFailed(Exception):
    """The model fails on one feed. `op` and `node` name the innermost culprit, if ONNX Runtime did."""

    def __init__(self, message: str) -> None:
        self.op = self.node = ""
        self.is_out_of_memory = bool(re.search(r"bad.alloc|(Failed|Unable) to allocate", message))
        while found := _FAILING_NODE.search(message):
            self.op, self.node, message = found.groups()
        super().__init__(" ".join(_SOURCE_POSITION.sub("", message, count=1).split())[:300])


class Endless(RunFailed):
    """The run was ended at its deadline."""


class _Silence:
    """For a setting that all threads share: the first to come mutes it, and the last to go restores it."""

    def __init__(self, mute: Callable[[], AbstractContextManager[object]]) -> None:
        self._mute = mute
        self._lock, self._users, self._muted = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            self._users += 1
            if self._users == 1:
                self._muted.enter_context(self._mute())

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._muted.close()


@contextmanager
def _without_numeric_warnings() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        yield


_NO_LOG = _Silence(lambda: G_LOGGER.verbosity(G_LOGGER.CRITICAL + 1))
_NO_WARNINGS = _Silence(_without_numeric_warnings)


@contextmanager
def quiet() -> Iterator[None]:
    with _NO_LOG, np.errstate(all="ignore"):
        yield


class _ReferenceRunner(BaseRunner):
    def __init__(self, model: Model, trusted: bool) -> None:
        super().__init__(prefix="onnx-reference")
        self.deadline = Deadline()
        self._evaluator = evaluator(model.with_weights(), trusted, lambda: self.deadline.check())

    def infer_impl(self, feed_dict: Feed) -> dict[str, Any]:
        with _NO_WARNINGS:
            return dict(zip(self._evaluator.output_names, self._evaluator.run(None, feed_dict), strict=True))


class Runner:
    """`lenient` tries onnx.reference on any refusal to load; otherwise an invalid model stays refused.

    `trusted` is false for a model that ONNX Runtime is known to miscompute.
    """

    def __init__(self, model: Model, scratch: Scratch, lenient: bool = True, trusted: bool = True) -> None:
        self._model, self._trusted = model, trusted
        self.name = ONNX_RUNTIME
        path, graph = scratch.path_of(model), model.proto.graph
        operators = {node.op_type for node in storage.nodes_in(model.proto)}
        self._can_be_endless = "Loop" in operators
        self._input_types = {info.name: info.type.tensor_type.elem_type for info in graph.input}
        try:
            if not trusted:
                raise TypeError("it is known to miscompute this model")
            if any(info.type.tensor_type.elem_type == types.BFLOAT16 for info in (*graph.input, *graph.output)):
                raise TypeError("bfloat16 inputs and outputs are not supported")
            threads = next((count for op, count in _THREADS.items() if op in operators), 0)
            self._timed: Session | _ReferenceRunner = Session(str(path), threads)
            self._runner: BaseRunner = OnnxrtRunner(self._timed)
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            if not lenient and not _LACKS_KERNEL.search(str(error)):
                raise CannotLoad(str(RunFailed(str(error)))) from error
            self._fall_back(error)

    def _fall_back(self, refusal: Exception) -> None:
        try:
            self._runner = self._timed = _ReferenceRunner(self._model, self._trusted)
        except Exception as error:
            raise CannotLoad(str(RunFailed(str(refusal)))) from error
        self.name = ONNX_REFERENCE

    def run(self, feed: Feed, seconds: float = math.inf) -> Feed:
        """Takes from `feed` the inputs that the model has, in its types. `seconds` limits a model with a Loop."""
        self._timed.deadline = deadline = Deadline(seconds if self._can_be_endless else math.inf)
        try:
            with quiet(), self._runner:
                outputs = self._runner.infer(self._bound(feed), check_inputs=False)
        except Exception as error:
            if deadline.spent > deadline.seconds:
                raise Endless(f"a Loop has not ended after {seconds:.0f} s") from None
            failure = RunFailed(str(error))
            if self.name == ONNX_RUNTIME and _LACKS_KERNEL.search(str(error)):
                try:
                    self._fall_back(error)
                except CannotLoad:
                    raise failure from error
                return self.run(feed, seconds)
            raise failure from error
        return {label: array for name, output in outputs.items() for label, array in _arrays(name, output)}

    def _bound(self, feed: Feed) -> Feed:
        return {
            name: feed[name].astype(types.to_numpy(dtype), copy=False)
            for name, dtype in self._input_types.items()
            if name in feed
        }


def _arrays(name: str, output: Any) -> Iterator[tuple[str, np.ndarray]]:
    """A sequence gives `name[0]` and so on; maps give `name[keys]` and `name[values]`, with a row for each."""
    items = output if isinstance(output, list) else [output]
    if items and all(isinstance(item, dict) for item in items):
        yield f"{name}[keys]", np.array([sorted(item) for item in items])
        yield f"{name}[values]", np.array([[item[key] for key in sorted(item)] for item in items])
    elif isinstance(output, list):
        for position, item in enumerate(output):
            yield from _arrays(f"{name}[{position}]", item)
    else:
        array = np.asarray(output)
        yield name, array.astype(object) if array.dtype.kind in "SU" else array
