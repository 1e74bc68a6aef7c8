"""A small CNN and a small transformer, quantised with each setting of ONNX Runtime's quantisers."""

from __future__ import annotations

import contextlib
import io
import itertools
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
from onnx import numpy_helper
from onnxruntime.quantization import (
    CalibrationDataReader,
    CalibrationMethod,
    QuantFormat,
    QuantType,
    quantize_dynamic,
    quantize_static,
)
from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer
from onnxruntime.quantization.matmul_nbits_quantizer import DefaultWeightOnlyQuantConfig, MatMulNBitsQuantizer

import trtmend
from trtmend_models.cases import Case, Feed
from trtmend_models.matching import assert_same_outputs
from trtmend_models.mending import with_exact_kernels
from trtmend_models.stock_build import stock_refusal

Quantiser = Callable[[Path, Path, list[Feed]], None]

CNN = """cnn (float[N,3,12,12] x) => (float[N,10] y, float[N,4,12,12] map) {
    c1 = Conv <pads = [1,1,1,1]> (x, w_16_3_3_3, b_16)
    r1 = Relu (c1)
    p1 = MaxPool <kernel_shape = [2,2], strides = [2,2]> (r1)
    c2 = Conv <pads = [1,1,1,1], group = 16> (p1, w_16_1_3_3, bb_16)
    r2 = LeakyRelu <alpha = 0.1> (c2)
    c3 = Conv (r2, w_16_16_1_1)
    sum = Add (c3, p1)
    gate = Sigmoid (sum)
    gated = Mul (sum, gate)
    both = Concat <axis = 1> (gated, p1)
    map = ConvTranspose <strides = [2,2]> (both, w_32_4_2_2)
    p2 = AveragePool <kernel_shape = [3,3], strides = [3,3]> (both)
    mean = GlobalAveragePool (p2)
    flat = Flatten (mean)
    y = Gemm <transB = 1> (flat, w_10_32, b_10)
}"""
TRANSFORMER = """transformer (int64[N,8] ids) => (float[N,8,48] y)
    <int64[4] heads = {0,0,2,16}, int64[3] whole = {0,0,32}, float quarter = {0.25}> {
    e = Gather (table_50_32, ids)
    n = LayerNormalization (e, gain_32, b_32)
    q0 = MatMul (n, wq_32_32)
    k0 = MatMul (n, wk_32_32)
    v0 = MatMul (n, wv_32_32)
    q1 = Reshape (q0, heads)
    k1 = Reshape (k0, heads)
    v1 = Reshape (v0, heads)
    q = Transpose <perm = [0,2,1,3]> (q1)
    k = Transpose <perm = [0,2,3,1]> (k1)
    v = Transpose <perm = [0,2,1,3]> (v1)
    scores = MatMul (q, k)
    scaled = Mul (scores, quarter)
    p = Softmax <axis = -1> (scaled)
    mixed = MatMul (p, v)
    turned = Transpose <perm = [0,2,1,3]> (mixed)
    joined = Reshape (turned, whole)
    sum = Add (joined, e)
    up = MatMul (sum, w_32_80)
    biased = Add (up, b_80)
    active = Relu (biased)
    y = MatMul (active, w_80_48)
}"""
BATCH = (1, 2, 4)
MODELS = {"cnn": CNN, "transformer": TRANSFORMER}
INTEGER_TYPES = [QuantType[f"Q{sign}Int{bits}"] for bits in (8, 16, 4) for sign in ("", "U")]


def float_model(name: str) -> onnx.ModelProto:
    """Each weight has its shape in its name."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> {MODELS[name]}')
    rng = np.random.default_rng(0)
    for node in model.graph.node:
        node.name = f"{node.op_type}_{node.output[0]}"
        for weight in (weight for weight in node.input if "_" in weight):
            shape = [int(size) for size in weight.split("_")[1:]]
            spread = 2 / np.sqrt(np.prod(shape[1:]) if len(shape) == 4 else max(shape))
            values = rng.normal(1 if weight.startswith("gain") else 0.02, spread, shape).astype(np.float32)
            model.graph.initializer.append(numpy_helper.from_array(values, weight))
    return model


def feeds_of(name: str) -> list[Feed]:
    rng = np.random.default_rng(1)
    if name == "cnn":
        return [{"x": rng.uniform(-0.4, 1, (2, 3, 12, 12)).astype(np.float32)} for _ in range(4)]
    return [{"ids": rng.integers(0, 50, (2, 8))} for _ in range(4)]


class Calibration(CalibrationDataReader):
    def __init__(self, feeds: list[Feed]) -> None:
        self._feeds = iter(feeds)

    def get_next(self) -> Feed | None:
        return next(self._feeds, None)


def statically(source: Path, target: Path, feeds: list[Feed], **options: Any) -> None:
    quantize_static(source, target, Calibration(feeds), **options)


def dynamically(source: Path, target: Path, feeds: list[Feed], **options: Any) -> None:
    quantize_dynamic(source, target, **options)


def in_blocks(source: Path, target: Path, feeds: list[Feed], **options: Any) -> None:
    operators = ("MatMul", "Gather") if options["bits"] == 4 else ("MatMul",)
    config = DefaultWeightOnlyQuantConfig(op_types_to_quantize=operators, **options)
    quantiser = MatMulNBitsQuantizer(onnx.load(source), algo_config=config, bits=options["bits"])
    quantiser.process()
    onnx.save(quantiser.model.model, target)


def by_codebook(source: Path, target: Path, feeds: list[Feed], quant_type: int) -> None:
    quantiser = MatMulBnb4Quantizer(onnx.load(source), quant_type, block_size=64)
    quantiser.process()
    onnx.save(quantiser.model.model, target)


def settings(model: str) -> Iterator[tuple[str, Quantiser]]:
    """QOperator and dynamic quantisation have 8 bits only. Weights of few bits are for MatMul and Gather."""
    sides = {"asymmetric": False, "symmetric": True}
    scopes = {"per-tensor": False, "per-channel": True}
    for form, kinds in ((QuantFormat.QDQ, INTEGER_TYPES), (QuantFormat.QOperator, INTEGER_TYPES[:2])):
        for x, w, x_side, w_side, scope in itertools.product(kinds[:4], kinds, sides, sides, scopes):
            extra = {"ActivationSymmetric": sides[x_side], "WeightSymmetric": sides[w_side]}
            options = {"activation_type": x, "weight_type": w, "per_channel": scopes[scope], "extra_options": extra}
            yield f"{form}/{x}-{x_side}/{w}-{w_side}/{scope}", partial(statically, quant_format=form, **options)
        for scope in scopes:
            eight = QuantType.QFLOAT8E4M3FN
            options = {"activation_type": eight, "weight_type": eight, "per_channel": scopes[scope]}
            calibration = CalibrationMethod.Distribution
            yield (
                f"{form}/{eight}/{scope}",
                partial(statically, quant_format=form, calibrate_method=calibration, **options),
            )
    for w, side, scope in itertools.product(INTEGER_TYPES[:2], sides, scopes):
        options = {"weight_type": w, "per_channel": scopes[scope], "extra_options": {"WeightSymmetric": sides[side]}}
        yield f"dynamic/{w}-{side}/{scope}", partial(dynamically, **options)
    if model == "transformer":
        for form, bits, side, block in itertools.product(QuantFormat, (2, 4, 8), sides, (16, 32, 128)):
            options = {"quant_format": form, "bits": bits, "is_symmetric": sides[side], "block_size": block}
            yield f"blocks/{form}/{bits}-bits-{side}/{block}", partial(in_blocks, **options)
        for number, codebook in enumerate(("fp4", "nf4")):
            yield f"bnb4/{codebook}", partial(by_codebook, quant_type=number)


def quantised(model: str, quantiser: Quantiser) -> onnx.ModelProto:
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        source, target = Path(folder) / "float.onnx", Path(folder) / "quantised.onnx"
        onnx.save(float_model(model), source)
        quantiser(source, target, feeds_of(model))
        return onnx.load(target)


def converted(model: str, original: onnx.ModelProto, verify: bool = True) -> trtmend.Report:
    """Raises unless stock TensorRT-RTX builds the result, and it gives the original's outputs."""
    report, feeds = trtmend.rewrite(original, dims={"N": BATCH}, verify=verify), feeds_of(model)
    assert report.model is not None
    assert_same_outputs(Case(model, with_exact_kernels(original), feeds, cosine=0.9999), report.model)
    shapes = {
        name: {point: [size, *array.shape[1:]] for point, size in zip(("min", "opt", "max"), BATCH, strict=True)}
        for name, array in feeds[0].items()
    }
    refusal = stock_refusal(report.model, shapes)
    assert refusal is None, refusal
    return report
