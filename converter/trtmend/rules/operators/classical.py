"""The operators of `ai.onnx.ml` that scikit-learn's scalers, linear models and networks are exported with."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from trtmend.model import types
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.lowering import lowering


def _floats(numbers: Sequence[float]) -> np.ndarray:
    return np.array(numbers, np.float32)


@lowering("ai.onnx.ml::Scaler")
def scaler(b: Builder, x: Value, *, offset: Sequence[float], scale: Sequence[float]) -> Value:
    """Scaler(x) = (x - offset) · scale"""
    if x.dtype == types.DOUBLE:
        return ((x - _floats(offset).astype(float)) * _floats(scale).astype(float)).cast(types.FLOAT)
    return (x.cast(types.FLOAT) - _floats(offset)) * _floats(scale)


@lowering("ai.onnx.ml::Normalizer")
def normalizer(b: Builder, x: Value, *, norm: str = "MAX") -> Value:
    """Normalizer(x) = each row over its maximum, or its L1 or L2 norm, unless that is 0"""
    if norm not in ("MAX", "L1", "L2"):
        raise Declined(f"no form is known for its norm '{norm}'")
    x = x.cast(types.FLOAT)
    size = b.along(f"Reduce{norm.capitalize()}", x, [-1])
    return x / b.where(b.equal(size, 0), 1.0, size)


@lowering("ai.onnx.ml::Binarizer")
def binarizer(b: Builder, x: Value, *, threshold: float = 0.0) -> Value:
    """Binarizer(x) = 1 where x is above the threshold, else 0"""
    return (x > (threshold if x.dtype in types.FLOATS else math.floor(threshold))).cast(x.dtype)


@lowering("ai.onnx.ml::Imputer")
def imputer(
    b: Builder,
    x: Value,
    *,
    imputed_value_floats: Sequence[float] = (),
    imputed_value_int64s: Sequence[int] = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Value:
    """Imputer(x) = its feature's given value where x is the missing one, else x"""
    missing = replaced_value_float if imputed_value_floats else replaced_value_int64
    is_missing = b.op("IsNaN", x) if math.isnan(missing) else b.equal(x, missing)
    return b.where(is_missing, b.constant(imputed_value_floats or imputed_value_int64s, x.dtype), x)


@lowering("ai.onnx.ml::ArrayFeatureExtractor")
def extract_features(b: Builder, x: Value, indices: Value) -> Value:
    """ArrayFeatureExtractor(x, i) = x[…, i], of at least two axes"""
    rows = _as_rows(b, x)
    return b.gather(rows, b.reshape(indices, [b.product(b.dims(indices))]), rows.rank - 1)


@lowering("ai.onnx.ml::LinearRegressor")
def linear_regressor(
    b: Builder,
    x: Value,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    targets: int = 1,
    post_transform: str = "NONE",
) -> Value:
    """LinearRegressor(x) = x · coefficientsᵀ + intercepts"""
    if post_transform != "NONE":
        raise Declined(f"no form is known for its post_transform {post_transform}")
    return _scores(b, x, coefficients, intercepts, targets)


@lowering("ai.onnx.ml::LinearClassifier")
def linear_classifier(
    b: Builder,
    x: Value,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float],
    classlabels_ints: Sequence[int],
    post_transform: str = "NONE",
    multi_class: int = 0,
) -> list[Value]:
    """LinearClassifier(x) = the label of the best of the LinearRegressor's scores, and those after post_transform"""
    if len(intercepts) < 2 or post_transform not in ("NONE", "LOGISTIC", "SOFTMAX"):
        raise Declined("no form is known for a single score, or for its post_transform")
    scores = _scores(b, x, coefficients, intercepts, len(intercepts))
    labels = b.gather(b.constant(classlabels_ints, types.INT64), b.op("ArgMax", scores, axis=1, keepdims=0))
    if post_transform == "SOFTMAX":
        return [labels, b.op("Softmax", scores, axis=1)]
    return [labels, b.op("Sigmoid", scores) if post_transform == "LOGISTIC" else scores]


def _as_rows(b: Builder, x: Value) -> Value:
    return b.unsqueeze(x, 0) if x.rank == 1 else x


def _scores(b: Builder, x: Value, coefficients: Sequence[float], intercepts: Sequence[float], count: int) -> Value:
    scores = _as_rows(b, x.cast(types.FLOAT)) @ _floats(coefficients).reshape(count, -1).T
    return scores + _floats(intercepts) if len(intercepts) == count else scores
