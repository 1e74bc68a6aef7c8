"""Layers that compute element by element, and products of matrices."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from trtmend.engine.network.formulas.kernels import kernel
from trtmend.engine.network.formulas.registry import Array, along, formula, widened


def divide(a: Array, b: Array) -> Array:
    """Integers are divided towards zero."""
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _floor_divide(a: Array, b: Array) -> Array:
    return np.floor(a / b) if a.dtype.kind == "f" else a // b


def _power(a: Array, b: Array) -> Array:
    """What an integer power overflows to is open, so it is ONNX Runtime's: only a square or a cube wraps around."""
    is_multiplied_out = b.size == 1 and b.item() in (2, 3)
    return np.power(a if a.dtype.kind == "f" or is_multiplied_out else a.astype(np.float64), b)


def _erf(x: Array) -> Array:
    return kernel("Erf", x)


_BINARY: dict[str, Callable[[Array, Array], Array]] = {
    "SUM": np.add,
    "PROD": np.multiply,
    "MAX": np.maximum,
    "MIN": np.minimum,
    "SUB": np.subtract,
    "DIV": divide,
    "POW": _power,
    "FLOOR_DIV": _floor_divide,
    "AND": np.logical_and,
    "OR": np.logical_or,
    "XOR": np.logical_xor,
    "EQUAL": np.equal,
    "GREATER": np.greater,
    "LESS": np.less,
}
_UNARY: dict[str, Callable[[Array], Array]] = {
    "EXP": np.exp,
    "LOG": np.log,
    "SQRT": np.sqrt,
    "RECIP": np.reciprocal,
    "ABS": np.abs,
    "NEG": np.negative,
    "SIN": np.sin,
    "COS": np.cos,
    "TAN": np.tan,
    "SINH": np.sinh,
    "COSH": np.cosh,
    "ASIN": np.arcsin,
    "ACOS": np.arccos,
    "ATAN": np.arctan,
    "ASINH": np.arcsinh,
    "ACOSH": np.arccosh,
    "ATANH": np.arctanh,
    "CEIL": np.ceil,
    "FLOOR": np.floor,
    "ERF": _erf,
    "NOT": np.logical_not,
    "SIGN": np.sign,
    "ROUND": np.rint,
    "ISINF": np.isinf,
    "ISNAN": np.isnan,
}
_ACTIVATIONS: dict[str, Callable[[Array, float, float], Array]] = {
    "RELU": lambda x, alpha, beta: np.maximum(x, 0),
    "SIGMOID": lambda x, alpha, beta: 1 / (1 + np.exp(-x)),
    "TANH": lambda x, alpha, beta: np.tanh(x),
    "LEAKY_RELU": lambda x, alpha, beta: np.where(x >= 0, x, alpha * x),
    "ELU": lambda x, alpha, beta: np.where(x >= 0, x, alpha * np.expm1(x)),
    "SELU": lambda x, alpha, beta: beta * np.where(x > 0, x, alpha * np.expm1(x)),
    "SOFTSIGN": lambda x, alpha, beta: x / (1 + np.abs(x)),
    "SOFTPLUS": lambda x, alpha, beta: alpha * np.logaddexp(beta * x, 0),
    "CLIP": lambda x, alpha, beta: np.maximum(alpha, np.minimum(beta, x)),
    "HARD_SIGMOID": lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1),
    "SCALED_TANH": lambda x, alpha, beta: alpha * np.tanh(beta * x),
    "THRESHOLDED_RELU": lambda x, alpha, beta: np.where(x > alpha, x, 0),
    "GELU_ERF": lambda x, alpha, beta: 0.5 * x * (1 + _erf(math.sqrt(0.5) * x)),
    "GELU_TANH": lambda x, alpha, beta: 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (0.044715 * x * x * x + x))),
}


@formula("ELEMENTWISE")
def elementwise(a: Array, b: Array, *, op: str) -> Array:
    return _BINARY[op](a, b)


@formula("UNARY")
def unary(x: Array, *, op: str) -> Array:
    return _UNARY[op](x)


@formula("ACTIVATION")
def activation(x: Array, *, type: str, alpha: float, beta: float) -> Array:
    return _ACTIVATIONS[type](x, alpha, beta)


@formula("PARAMETRIC_RELU")
def parametric_relu(x: Array, slope: Array) -> Array:
    return np.where(x >= 0, x, slope * x)


@formula("SCALE")
def scaled(x: Array, *, mode: str, scale: Array, shift: Array, power: Array, channel_axis: int) -> Array:
    """(x * scale + shift) ** power; empty weights leave their step out."""
    for step, weights in ((np.multiply, scale), (np.add, shift), (np.power, power)):
        if weights is not None and weights.size:
            if mode == "ELEMENTWISE":
                x = step(x, widened(weights).reshape(x.shape[channel_axis:]))
            else:
                x = step(x, along(widened(weights), channel_axis, x.ndim))
    return x


@formula("MATRIX_MULTIPLY")
def matrix_multiply(a: Array, b: Array, *, op0: str, op1: str) -> Array:
    if op0 != "NONE":
        a = a[..., None, :] if op0 == "VECTOR" else a.swapaxes(-1, -2)
    if op1 != "NONE":
        b = b[..., None] if op1 == "VECTOR" else b.swapaxes(-1, -2)
    added = tuple(axis for axis, op in ((-2, op0), (-1, op1)) if op == "VECTOR")
    return np.matmul(_for_blas(a), _for_blas(b)).squeeze(added)


def _for_blas(matrices: Array) -> Array:
    """NumPy multiplies with a slow loop of its own unless the rows or the columns are dense."""
    strides = matrices.strides[-2:]
    return matrices if min(strides) == matrices.itemsize else np.ascontiguousarray(matrices)


@formula("EINSUM")
def einsum(*operands: Array, equation: str) -> Array:
    return np.einsum(equation, *operands, optimize=True)
