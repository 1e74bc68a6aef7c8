"""What an operator of a real size costs on ONNX Runtime, beside its lowering. Needs Linux."""

from __future__ import annotations

import math
import multiprocessing
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnxruntime

from trtmend_models.mending import repaired_for

RUNS = 3


@dataclass(frozen=True)
class Benchmark:
    """`graph` names its sizes as $name. They are written in, or left dynamic with a range up to their value."""

    graph: str
    sizes: Callable[[int], dict[str, int]]  # for 1 and for 10 times the work
    target: int = 5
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
    return Benchmark(graph, _image_sizes, target=3, dynamic=dynamic)


def _attention(attributes: str) -> Benchmark:
    graph = f"""(float[1,8,$S,64] q, float[1,2,$S,64] k, float[1,2,$S,64] v) => (float[] y)
        {{ y = Attention<{attributes}>(q, k, v) }}"""
    return Benchmark(graph, _sides(512), opset=23)


_TOP_K = "(float[$N] x) => (float[] y, int64[] i) <int64[1] k = {$K}> { y, i = TopK(x, k) }"
_SCATTER_ND = """(float[$N,16] x, int64[$E,1] i, float[$E,16] u) => (float[] y)
    { y = ScatterND<reduction="add">(x, i, u) }"""
_SCATTER_ROWS = """(float[$N,16] x, int64[$E,1] i, float[$E,16] u) => (float[] y)
    { s = Shape(u) each = Expand(i, s) y = ScatterElements<reduction="max">(x, each, u) }"""
_SCATTER_ELEMENTS = """(float[$N] x, int64[$E] i, float[$E] u) => (float[] y)
    { y = ScatterElements<reduction="add">(x, i, u) }"""
_DECODING = """(float[1,8,1,64] q, float[1,2,1,64] k, float[1,2,1,64] v, float[1,2,$S,64] pk, float[1,2,$S,64] pv)
    => (float[] y, float[] nk, float[] nv) { y, nk, nv = Attention(q, k, v, , pk, pv) }"""

BENCHMARKS = {
    "TopK, 3% of the elements": Benchmark(_TOP_K, lambda times: {"N": 200_000 * times, "K": 6000 * times}),
    "TopK, a whole sort": Benchmark(_TOP_K, lambda times: {"N": 100_000 * times, "K": 100_000 * times}),
    "ScatterND add, rows of 16": Benchmark(_SCATTER_ND, _graph_sizes, 50, index_limit="N"),
    "ScatterElements max, rows of 16": Benchmark(_SCATTER_ROWS, _graph_sizes, 50, dynamic=("E",), index_limit="N"),
    "ScatterElements add, single elements": Benchmark(_SCATTER_ELEMENTS, _graph_sizes, 50, index_limit="N"),
    "MaxPool, dilated": _pool("MaxPool", "kernel_shape=[3,3], dilations=[2,2], pads=[2,2,2,2]"),
    "MaxPool 2x2, indices": _pool("MaxPool", "kernel_shape=[2,2], strides=[2,2]", "y, i"),
    "MaxPool 3x3, indices": _pool("MaxPool", "kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]", "y, i"),
    "AveragePool, dilated": _pool("AveragePool", "kernel_shape=[3,3], dilations=[2,2], pads=[2,2,2,2]"),
    "LpPool, p = 3": _pool("LpPool", "kernel_shape=[3,3], strides=[2,2], p=3"),
    "AveragePool, whole map": Benchmark(
        "(float[1,16,$S,$S] x) => (float[] y) { y = AveragePool<kernel_shape=[$S,$S]>(x) }", _sides(320)
    ),
    "Attention, causal": _attention("is_causal=1"),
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
    seconds: float
    megabytes: float


def models_of(benchmark: Benchmark, sizes: dict[str, int]) -> tuple[onnx.ModelProto, onnx.ModelProto]:
    graph = re.sub(
        r"\$(\w)", lambda name: name[1] if name[1] in benchmark.dynamic else str(sizes[name[1]]), benchmark.graph
    )
    original = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {benchmark.opset}]> g {graph}')
    dims = {name: (1, sizes[name], sizes[name]) for name in benchmark.dynamic}
    mended = repaired_for("rtx", original, dims=dims)
    assert {finding.status for finding in mended.findings} == {"fixed"}, mended.findings
    return original, mended.model.proto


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


def _kilobytes(field: str) -> int:
    return int(Path("/proc/self/status").read_text().partition(f"{field}:")[2].split()[0])


def measure(model: onnx.ModelProto, feed: dict[str, np.ndarray]) -> tuple[Cost, list[np.ndarray]]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.enable_mem_pattern = False  # it would allocate everything anew in the second run
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = _kilobytes("VmRSS")
    outputs = session.run(None, feed)
    grown, times = _kilobytes("VmHWM") - before, []
    for _ in range(RUNS):
        start = time.process_time()
        session.run(None, feed)
        times.append(time.process_time() - start)
    return Cost(min(times), grown / 1024), outputs


def compare(benchmark: Benchmark, times: int) -> tuple[Cost, Cost]:
    """The operator's cost and the lowering's, once their outputs are seen to agree."""
    sizes = benchmark.sizes(times)
    models = models_of(benchmark, sizes)
    feed = feed_of(models[0], sizes, benchmark.index_limit)
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        (own, expected), (lowered, actual) = (pool.apply(measure, (model, feed)) for model in models)
    for wanted, found in zip(expected, actual, strict=True):
        np.testing.assert_allclose(found.astype(float), wanted, atol=1 if wanted.dtype == np.uint8 else 1e-3)
    return own, lowered
