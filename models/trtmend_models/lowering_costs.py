"""What the lowering of an operator costs at a real size: in the engine's plan, and on ONNX Runtime."""

from __future__ import annotations

import math
import re
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import onnx
import onnx.parser

import trtmend
from trtmend_models.running import onnxruntime_session

RUNS = 2


@dataclass(frozen=True)
class Benchmark:
    """`graph` names its sizes as $name. They are written in, or left dynamic with a range up to their value."""

    graph: str
    sizes: Callable[[int], dict[str, int]]  # for 1 and for 10 times the work
    opset: int = 19
    dynamic: tuple[str, ...] = ()
    index_limit: str = ""  # the size that integer inputs stay below


def _sides(side: int) -> Callable[[int], dict[str, int]]:
    return lambda times: {"S": round(side * math.sqrt(times))}


def _graph_sizes(times: int) -> dict[str, int]:
    return {"N": 10_000 * times, "E": 100_000 * times}


def _image_sizes(times: int) -> dict[str, int]:
    """The larger is a 4K image."""
    return {"H": round(2160 * math.sqrt(times / 10)), "W": round(3840 * math.sqrt(times / 10))}


def _pool(op: str, attributes: str, results: str = "y") -> Benchmark:
    outputs = "float[] y, int64[] i" if results != "y" else "float[] y"
    return Benchmark(f"(float[1,64,$S,$S] x) => ({outputs}) {{ {results} = {op}<{attributes}>(x) }}", _sides(112))


def _resize(mode: str, dynamic: tuple[str, ...] = (), dtype: str = "float") -> Benchmark:
    graph = f"""({dtype}[1,3,$H,$W] x) => ({dtype}[] y) <int64[4] sizes = {{1, 3, 224, 224}}>
        {{ y = Resize<mode="{mode}", antialias=1>(x, , , sizes) }}"""
    return Benchmark(graph, _image_sizes, dynamic=dynamic)


def _attention(attributes: str, tokens: int = 512) -> Benchmark:
    graph = f"""(float[1,8,$S,64] q, float[1,2,$S,64] k, float[1,2,$S,64] v) => (float[] y)
        {{ y = Attention<{attributes}>(q, k, v) }}"""
    return Benchmark(graph, _sides(tokens), opset=23)


_TOP_K = "(float[$N] x) => (float[] y, int64[] i) <int64[1] k = {$K}> { y, i = TopK(x, k) }"
_SCATTER_ND = """(float[$N,16] x, int64[$E,1] i, float[$E,16] u) => (float[] y)
    { y = ScatterND<reduction="add">(x, i, u) }"""
_SCATTER_ROWS = """(float[$N,16] x, int64[$E,1] i, float[$E,16] u) => (float[] y)
    { s = Shape(u) each = Expand(i, s) y = ScatterElements<reduction="max">(x, each, u) }"""
_SCATTER_ELEMENTS = """(float[$N] x, int64[$E] i, float[$E] u) => (float[] y)
    { y = ScatterElements<reduction="add">(x, i, u) }"""
_DECODING = """(float[1,8,1,64] q, float[1,2,1,64] k, float[1,2,1,64] v, float[1,2,$S,64] pk, float[1,2,$S,64] pv)
    => (float[] y, float[] nk, float[] nv) { y, nk, nv = Attention(q, k, v, , pk, pv) }"""

_SUPPRESSION = """(float[1,$N,2] place, float[1,$N,2] size, float[1,$C,$N] scores) => (int64[?,3] y)
    <float side = {640}, float reach = {60}, int64[1] most = {$K}, float[1] iou = {0.45}, float[1] least = {@}>
    { c = Mul(place, side) h = Mul(size, reach) low = Sub(c, h) high = Add(c, h) boxes = Concat<axis=2>(low, high)
      y = NonMaxSuppression(boxes, scores, most, iou, least) }"""
_REGIONS = """(float[1,64,100,152] x, float[$R,2] a, float[$R,2] b) => (float[?,?,?,?] y)
    <float reach = {48}, int64[1] n = {$R}>
    { low = Mul(a, reach) size = Mul(b, reach) high = Add(low, size) rois = Concat<axis=1>(low, high)
      image = ConstantOfShape<value = int64[1] {0}>(n)
      y = RoiAlign<output_height=7, output_width=7, sampling_ratio=@>(x, rois, image) }"""
_DEFORMED = """(float[1,32,$S,$S] x, float[32,32,3,3] w, float[1,18,$S,$S] o) => (float[] y)
    { y = DeformConv<pads=[1,1,1,1]>(x, w, o) }"""
_FOLD = """(float[1,576,$N] x) => (float[] y) <int64[2] image = {$H,64}, int64[2] block = {3,3}>
    { y = Col2Im<pads=[1,1,1,1]>(x, image, block) }"""


def _count(number: int, **others: int) -> Callable[[int], dict[str, int]]:
    return lambda times: {"N": number * times, **others}


def _plain(graph: str, number: int, opset: int = 19) -> Benchmark:
    return Benchmark(graph, _count(number), opset)


BENCHMARKS = {
    "NMS, one class": Benchmark(_SUPPRESSION.replace("@", "0.25"), _count(8400, C=1, K=300)),
    "NMS, 80 classes": Benchmark(_SUPPRESSION.replace("@", "0.997"), _count(8400, C=80, K=100)),
    "RoiAlign, adaptive": Benchmark(_REGIONS.replace("@", "0"), lambda times: {"R": 1000 * times}),
    "RoiAlign, 2 samples": Benchmark(_REGIONS.replace("@", "2"), lambda times: {"R": 1000 * times}),
    "DeformConv": Benchmark(_DEFORMED, _sides(64)),
    "NonZero": _plain("(float[$N] x) => (int64[1,?] y) { y = NonZero(x) }", 1_000_000),
    "Unique": Benchmark(
        "(int64[$N] x) => (int64[?] y, int64[?] z) { y, , z = Unique(x) }", _count(100_000), index_limit="N"
    ),
    "ScatterElements add, 10 bins": Benchmark(
        _SCATTER_ELEMENTS, lambda times: {"N": 10, "E": 100_000 * times}, index_limit="N"
    ),
    "DFT of 4,096 points": _plain("(float[$N,4096,1] x) => (float[] y) { y = DFT<axis=1, onesided=1>(x) }", 256),
    "CumProd": _plain("(float[64,$N] x) => (float[] y) <int64 a = {1}> { y = CumProd(x, a) }", 1000, 26),
    "Mod of floats": _plain("(float[$N] x) => (float[] y) <float p = {0.1}> { y = Mod<fmod=1>(x, p) }", 1_000_000),
    "BitwiseXor": _plain("(int32[$N] x, int32[$N] z) => (int32[] y) { y = BitwiseXor(x, z) }", 1_000_000),
    "Det of 4 x 4": _plain("(float[$N,4,4] x) => (float[] y) { y = Det(x) }", 10_000),
    "Col2Im": Benchmark(_FOLD, lambda times: {"H": 64 * times, "N": 4096 * times}),
    "TopK, 3% of the elements": Benchmark(_TOP_K, lambda times: {"N": 200_000 * times, "K": 6000 * times}),
    "TopK, a whole sort": Benchmark(_TOP_K, lambda times: {"N": 100_000 * times, "K": 100_000 * times}),
    "ScatterND add, rows of 16": Benchmark(_SCATTER_ND, _graph_sizes, index_limit="N"),
    "ScatterElements max, rows of 16": Benchmark(_SCATTER_ROWS, _graph_sizes, dynamic=("E",), index_limit="N"),
    "ScatterElements add, single elements": Benchmark(_SCATTER_ELEMENTS, _graph_sizes, index_limit="N"),
    "MaxPool, dilated": _pool("MaxPool", "kernel_shape=[3,3], dilations=[2,2], pads=[2,2,2,2]"),
    "MaxPool 2x2, indices": _pool("MaxPool", "kernel_shape=[2,2], strides=[2,2]", "y, i"),
    "MaxPool 3x3, indices": _pool("MaxPool", "kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]", "y, i"),
    "AveragePool, dilated": _pool("AveragePool", "kernel_shape=[3,3], dilations=[2,2], pads=[2,2,2,2]"),
    "LpPool, p = 3": _pool("LpPool", "kernel_shape=[3,3], strides=[2,2], p=3"),
    "AveragePool, whole map": Benchmark(
        "(float[1,16,$S,$S] x) => (float[] y) { y = AveragePool<kernel_shape=[$S,$S]>(x) }", _sides(320)
    ),
    "Attention, causal": _attention("is_causal=1", 4096),
    "Attention, softcap": _attention("softcap=30.0"),
    "Attention, one token with past": Benchmark(_DECODING, lambda times: {"S": 4096 * times}, opset=23),
    "Resize linear": _resize("linear"),
    "Resize linear, dynamic": _resize("linear", ("H", "W")),
    "Resize cubic": _resize("cubic"),
    "Resize cubic, dynamic": _resize("cubic", ("H", "W")),
    "Resize linear, uint8": _resize("linear", dtype="uint8"),
}


@dataclass(frozen=True)
class Cost:
    launches: int
    waits: int
    activation_bytes: int
    moved_bytes: int  # read and written by the steps
    own_seconds: float  # of the operator on ONNX Runtime
    lowered_seconds: float


def model_of(benchmark: Benchmark, sizes: dict[str, int]) -> onnx.ModelProto:
    graph = re.sub(
        r"\$(\w)", lambda name: name[1] if name[1] in benchmark.dynamic else str(sizes[name[1]]), benchmark.graph
    )
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {benchmark.opset}]> g {graph}')


def feed_of(model: onnx.ModelProto, sizes: dict[str, int], index_limit: str) -> dict[str, np.ndarray]:
    rng, feed = np.random.default_rng(0), {}
    for info in model.graph.input:
        dtype = onnx.helper.tensor_dtype_to_np_dtype(info.type.tensor_type.elem_type)
        shape = [sizes.get(dim.dim_param, dim.dim_value) for dim in info.type.tensor_type.shape.dim]
        is_float = dtype.kind == "f"
        feed[info.name] = (
            rng.random(shape, dtype) if is_float else rng.integers(sizes.get(index_limit, 256), size=shape, dtype=dtype)
        )
    return feed


def timed(model: onnx.ModelProto, feed: dict[str, np.ndarray]) -> tuple[float, list[np.ndarray]]:
    session, times = onnxruntime_session(model), []
    for _ in range(RUNS):
        start = time.process_time()
        outputs = session.run(None, feed)
        times.append(time.process_time() - start)
    return min(times), outputs


def cost_of(benchmark: Benchmark, times: int) -> Cost:
    """Of one run, once the outputs are seen to agree."""
    sizes = benchmark.sizes(times)
    original = model_of(benchmark, sizes)
    feed, dims = (
        feed_of(original, sizes, benchmark.index_limit),
        {n: (1, sizes[n], sizes[n]) for n in benchmark.dynamic},
    )
    report = trtmend.explain(original, dims=dims, inputs=feed)
    cost, explanation = report.cost, report.explanation
    assert explanation and report.model and {finding.status for finding in report.findings} == {"fixed"}
    (own, expected), (lowered, actual) = timed(original, feed), timed(report.model, feed)
    for wanted, found in zip(expected, actual, strict=True):
        np.testing.assert_allclose(found.astype(float), wanted, rtol=1e-3, atol=1 if wanted.dtype == np.uint8 else 2e-3)
    trips = [1 if step.loop is None else cost.loops[step.loop].trips or 1 for step in explanation.steps]
    moved = sum(
        (step.read_bytes + step.written_bytes) * count for step, count in zip(explanation.steps, trips, strict=True)
    )
    return Cost(cost.run_launches or 0, cost.run_waits or 0, cost.activation_bytes or 0, moved, own, lowered)
