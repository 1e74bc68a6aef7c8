"""Holds a rewritten model against its case, without any of trtmend's own code."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx

from trtmend_models.cases import Case
from trtmend_models.running import expected_outputs, outputs_of, with_tensorrt_resize


def assert_same_outputs(case: Case, rewritten: onnx.ModelProto) -> None:
    expected, models = expected_outputs(case), [rewritten]
    if any(node.op_type == "Resize" for graph in _graphs(rewritten.graph) for node in graph.node):
        models.append(with_tensorrt_resize(rewritten))
    for model in models:
        for wanted, actual in zip(expected, outputs_of(case, model), strict=True):
            assert_outputs_match(case, wanted, actual)


def assert_outputs_match(case: Case, expected: list[Any], actual: list[np.ndarray]) -> None:
    """Holds the outputs for one feed to the case's measure."""
    assert len(actual) == len(expected), f"{len(actual)} outputs in place of {len(expected)}"
    for index, (wanted, found) in enumerate(zip(map(np.asarray, expected), map(np.asarray, actual), strict=True)):
        label = f"output {index}"
        assert found.shape == wanted.shape, f"{label} has shape {found.shape} in place of {wanted.shape}"
        if "float" in found.dtype.name:
            _assert_floats_match(case, wanted.astype(np.float64), found.astype(np.float64), label)
        else:
            _assert_integers_match(case, wanted, found, label)


def _assert_floats_match(case: Case, wanted: np.ndarray, found: np.ndarray, label: str) -> None:
    if case.cosine is None:
        np.testing.assert_allclose(found, wanted, atol=case.tolerance, rtol=10 * case.tolerance, err_msg=label)
    elif not np.array_equal(wanted, found, equal_nan=True):
        if case.by_spectrum:
            wanted, found = _spectra(wanted), _spectra(found)
        cosine = np.vdot(wanted, found) / (np.linalg.norm(wanted) * np.linalg.norm(found))
        assert cosine >= case.cosine, f"{label} has cosine {cosine:.6f}, below {case.cosine}"


def _spectra(signal: np.ndarray, window: int = 512) -> np.ndarray:
    padded = np.pad(signal.ravel(), window // 2)
    frames = np.lib.stride_tricks.sliding_window_view(padded, window)[:: window // 4]
    return np.abs(np.fft.rfft(frames * np.hanning(window)))


def _assert_integers_match(case: Case, wanted: np.ndarray, found: np.ndarray, label: str) -> None:
    agree = found == wanted
    if case.off_by_one:
        agree = np.abs(found.astype(object) - wanted.astype(object)) <= 1  # Python's integers do not wrap
    equal = np.count_nonzero(agree)
    assert equal >= (case.cosine or 1) * found.size, f"{label} differs in {found.size - equal} of {found.size} values"


def assert_weights_as_asked(case: Case, rewritten: onnx.ModelProto) -> None:
    if case.max_growth:
        growth = rewritten.ByteSize() / case.model.ByteSize()
        assert growth <= case.max_growth, f"the file grew {growth:.2f} times, more than {case.max_growth}"
    if case.half_share:
        share = 1 - _float32_weights(rewritten) / _float32_weights(case.model)
        assert share >= case.half_share, f"{share:.0%} of the weights left float32, less than {case.half_share:.0%}"


def _float32_weights(model: onnx.ModelProto) -> int:
    tensors = []
    for graph in _graphs(model.graph):
        tensors += [*graph.initializer, *(attribute.t for node in graph.node for attribute in node.attribute)]
    return sum(math.prod(tensor.dims) for tensor in tensors if tensor.data_type == onnx.TensorProto.FLOAT)


def _graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _graphs(attribute.g)
