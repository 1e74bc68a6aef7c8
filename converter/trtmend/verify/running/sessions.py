"""Child process: holds models on ONNX Runtime, or on onnx.reference where that has no kernel, and runs them."""

from __future__ import annotations

import re
from collections import OrderedDict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from polygraphy.backend.onnxrt import OnnxrtRunner

from trtmend.engine.serving import reuse_freed_memory
from trtmend.verify.running.failures import CannotLoad, RunFailed
from trtmend.verify.running.plain import plain_session
from trtmend.verify.running.quiet import quiet
from trtmend.verify.running.requests import ONNX_REFERENCE, ONNX_RUNTIME, PIECEWISE, Loadable

MOST_HELD_BYTES = 512 << 20  # of weights, beyond which only one model is held at a time
_LACKS_KERNEL = re.compile(
    r"NOT_IMPLEMENTED|only supports?|[Uu]nsupported|not supported|does not support"
    # Valid forms of Resize, GridSample, Einsum, LRN, ReduceMax and Attention, which it loads and then rejects:
    r"|exclude_outside|anti-aliasing|5-D tensor is supported|only subscript labels allowed|LRN<"
    r"|not defined for empty set|inconsistent total_sequence_length"
)
Arrays = dict[str, np.ndarray]


class _Held:
    def __init__(self, model: Loadable) -> None:
        self.model, self.name = model, ONNX_RUNTIME
        self._evaluator: Any = None
        if model.has_plugins:
            self._cut_at_plugins()
            return
        try:
            if model.unsuited:
                raise TypeError(model.unsuited)
            self._runner = OnnxrtRunner(plain_session(str(model.path), model.threads, model.packs))
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            if not model.is_lenient and not _LACKS_KERNEL.search(str(error)):
                raise CannotLoad(str(RunFailed(str(error)))) from error
            self._fall_back(error)

    def _cut_at_plugins(self) -> None:
        from trtmend.model import files  # ONNX is slow to import
        from trtmend.model.importer import inline_functions
        from trtmend.verify.running.pieces import Piecewise

        proto = inline_functions(files.load(self.model.path)).with_weights()
        self._evaluator, self.name = Piecewise(proto, self.model.threads, self.model.is_trusted), PIECEWISE

    def _fall_back(self, refusal: Exception) -> None:
        from trtmend.model import files  # ONNX is slow to import
        from trtmend.verify.running.reference import evaluator

        try:
            self._evaluator = evaluator(files.load(self.model.path).with_weights(), self.model.is_trusted)
        except Exception as error:
            raise CannotLoad(str(RunFailed(str(refusal)))) from error
        self.name = ONNX_REFERENCE

    def run(self, feed: Arrays) -> Arrays:
        try:
            outputs = self._outputs(feed)
        except Exception as error:
            if self._evaluator or not _LACKS_KERNEL.search(str(error)):
                raise RunFailed(str(error)) from error
            try:
                self._fall_back(error)
            except CannotLoad:
                raise RunFailed(str(error)) from error
            return self.run(feed)
        return {label: array for name, output in outputs.items() for label, array in _arrays(name, output)}

    def _outputs(self, feed: Arrays) -> dict[str, Any]:
        if self._evaluator:
            return dict(zip(self._evaluator.output_names, self._evaluator.run(None, feed), strict=True))
        with self._runner:
            return dict(self._runner.infer(feed, check_inputs=False))


_held: OrderedDict[Path, _Held] = OrderedDict()


def answer(model: Loadable, feed: Arrays | None) -> tuple[str, Arrays] | Exception:
    """Which runtime has the model, and its outputs. Without a feed, it is only loaded."""
    reuse_freed_memory()
    try:
        with quiet():
            while model.path not in _held:
                if _held and model.size + sum(each.model.size for each in _held.values()) > MOST_HELD_BYTES:
                    _held.popitem(last=False)
                else:
                    _held[model.path] = _Held(model)
            _held.move_to_end(model.path)
            held = _held[model.path]
            outputs = {} if feed is None else held.run(feed)
            return held.name, outputs
    except (CannotLoad, RunFailed) as error:
        return error


def forget(path: Path | None) -> None:
    """That model, or all."""
    for each in [path] if path else list(_held):
        _held.pop(each, None)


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
