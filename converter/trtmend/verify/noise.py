"""How far rounding alone moves the original's outputs. Measured only when a comparison would otherwise fail."""

from __future__ import annotations

import contextlib
import functools

import ml_dtypes
import numpy as np

from trtmend.analysis.infer import Inference
from trtmend.model import types
from trtmend.model.files import Scratch
from trtmend.model.types import Feed
from trtmend.rewriting.builder import Builder
from trtmend.rules.resize.samples import saturated
from trtmend.verify.metrics import absolute_error, is_float, magnitude
from trtmend.verify.runners import CannotLoad, RunFailed, Runner, quiet
from trtmend.verify.subject import Subject

SAMPLES = 4
MARGIN = 8  # a few samples underestimate the worst case
MAX_SHARE = 0.01  # of an output's typical size; a larger change is a jump, such as another branch, and not noise


class NoiseMeter:
    def __init__(self, subject: Subject, runner: Runner, scratch: Scratch) -> None:
        self._subject, self._runner, self._scratch = subject, runner, scratch

    def measure(self, feed: Feed, expected: Feed) -> dict[str, np.ndarray]:
        """What to add to the absolute tolerance of each element of each output."""
        rng = np.random.default_rng(0)
        runs = [(self._runner, {name: _nudged(array, rng) for name, array in feed.items()}) for _ in range(SAMPLES)]
        rounding = _deviations([*runs, (self._reordered, feed)], expected)
        pixels = _deviations([(runner, feed) for runner in self._dithered], expected)
        noise = {}
        for name, array in expected.items():
            # Interpolated integers may be off by one, and what is computed from them moves with that. The quantile
            # stands in for moves that the samples missed; the maximum would let one flipped element excuse all.
            typical = np.quantile(pixels[name], 0.9, method="lower") if array.size else 0
            noise[name] = np.maximum(pixels[name], typical) * (2 if is_float(array) else 1)
            if is_float(array) and array.size:
                size = magnitude(array)
                ceiling = max(MAX_SHARE, MARGIN * _epsilon(array)) * np.maximum(size, np.sqrt(np.mean(size**2)))
                deviation = np.where(rounding[name] <= ceiling, rounding[name], 0)
                noise[name] += np.minimum(MARGIN * np.maximum(deviation, np.median(deviation)), ceiling)
        return noise

    @functools.cached_property
    def _reordered(self) -> Runner | None:
        """ONNX Runtime's optimiser fuses operators, and so rounds in other places."""
        with contextlib.suppress(CannotLoad):
            return Runner(self._subject.model, self._scratch, optimised=True, trusted=self._subject.suits_onnxruntime)
        return None

    @functools.cached_property
    def _dithered(self) -> list[Runner | None]:
        """The model with every interpolated integer moved by one: all down, all up, and each way at random."""
        if not any(self._subject.integer_interpolations()):
            return []
        return [self._dither(-1.0, -0.5), self._dither(0.5, 1.0), *[self._dither(-1.0, 1.0)] * SAMPLES]

    def _dither(self, low: float, high: float) -> Runner | None:
        probe = self._subject.copy()
        for graph, node in probe.integer_interpolations():
            b = Builder(Inference(probe.opset), node.origin, "dither")
            [exact] = b.like(node, [b.value(tensor) for tensor in node.inputs])
            level = exact.cast(types.FLOAT)
            sign = b.op("Sign", b.op("RandomUniformLike", level, low=low, high=high, seed=1.0))
            moved = level + sign * b.floor(b.op("Abs", level) * 2.0**-21 + 1)  # float32 holds 24 bits of a large one
            node.outputs[0].replace_with(saturated(moved, exact.dtype).cast(exact.dtype).tensor)
            position = graph.nodes.index(node)
            graph.nodes[position : position + 1] = b.nodes
        with contextlib.suppress(CannotLoad):
            return Runner(probe.export(), self._scratch, trusted=self._subject.suits_onnxruntime)
        return None


def _epsilon(array: np.ndarray) -> float:
    return max(float(ml_dtypes.finfo(array.dtype).eps), 2.0**-23)  # TensorRT computes double in float32


def _nudged(array: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    if not is_float(array):
        return array
    return np.asarray(array.astype(np.float64) * (1 + _epsilon(array) * rng.choice([-1, 1], array.shape))).astype(
        array.dtype
    )


def _deviations(runs: list[tuple[Runner | None, Feed]], expected: Feed) -> dict[str, np.ndarray]:
    worst = {name: np.zeros(array.shape) for name, array in expected.items()}
    for runner, feed in runs:
        with contextlib.suppress(RunFailed), quiet():
            for name, array in (runner.run(feed) if runner else {}).items():
                if name in expected and array.shape == expected[name].shape:
                    error = absolute_error(expected[name], array)
                    worst[name] = np.maximum(worst[name], np.where(np.isfinite(error), error, 0))
    return worst
