"""Pairs of models that are equal but for one fault, which is chosen to be easy to miss."""
# ruff: noqa: E501  (one row for each fault)

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnx.parser

import trtmend

RANGES = {"N": (1, 4, 8), "H": (4, 16, 40), "W": (4, 16, 40)}
CONSTANTS = """<float zero = {0}, float six = {6}, float huge = {1e30}, float almost = {1.005},
    float one = {1}, float offset = {4000}, int64 rare = {4711}, int64 seven = {7},
    int64 large = {3000000000}, int64 larger = {3000000001}, int64[1] first = {0}, int64[1] second = {1},
    int64[1] five = {5}, int64[1] far = {36}, int64[1] end = {999}, int64[1] last = {3},
    int64[4] sizes = {1, 1, 12, 12}, float[4] scales = {1, 1, 1.7, 1.7},
    float[6] table = {1, 2, 3, 4, 5, 6}, float[6] damaged = {1, 2, 3, 4, 5, 9}>"""
ROWS = "(float[N,4] x) => (float[?,?] y)"
IMAGE = "(float[1,1,H,W] x) => (float[?,?,?,?] y)"
KEYED = "(float[N,4] x, int64 k) => (float[?,?] y)"
INTEGERS = "(int64[N] x) => (int64[?] y)"


@dataclass(frozen=True)
class Fault:
    """`@` in the graph stands for `right` in the original and for `wrong` in the candidate."""

    name: str
    graph: str
    right: str
    wrong: str
    constants: str = CONSTANTS

    def models(self) -> list[onnx.ModelProto]:
        imports = '"" : 19, "com.microsoft" : 1' if "com.microsoft" in self.graph else '"" : 19'
        graphs = (
            self.graph.replace("@", word).replace("{", f"{self.constants} {{", 1) for word in (self.right, self.wrong)
        )
        return [onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]> g {graph}") for graph in graphs]


def _quantised_constants() -> str:
    def listed(array: np.ndarray) -> str:
        return "{" + ", ".join(map(str, array.ravel().tolist())) + "}"

    rng = np.random.default_rng(0)
    packed = rng.integers(0, 256, 512)
    return f"""<float step = {{0.02}}, uint8 middle = {{128}}, uint8 beside = {{129}},
        int8[32,32] w = {listed(rng.integers(-127, 128, 1024))}, float[32] steps = {listed(rng.uniform(0.0018, 0.0022, 32).round(6))},
        uint8[32,1,16] packed = {listed(packed)}, uint8[32,1,16] swapped = {listed(packed // 16 + packed % 16 * 16)}>"""


def _quantised_layers(zero_point: str = "middle", axis: str = "1") -> str:
    return f"""(float[N,32] x) => (float[?,?] y) {{
        weights = DequantizeLinear<axis={axis}>(w, steps)
        q0 = QuantizeLinear(x, step, middle) d0 = DequantizeLinear(q0, step, middle) m0 = MatMul(d0, weights)
        q1 = QuantizeLinear(m0, step, middle) d1 = DequantizeLinear(q1, step, {zero_point}) m1 = MatMul(d1, weights)
        q2 = QuantizeLinear(m1, step, middle) y = DequantizeLinear(q2, step, middle) }}"""


def _if(condition: str, then: str, result: str = "y", tag: str = "") -> str:
    otherwise = f"else_branch = e () => (b{tag}) {{ b{tag} = Relu(x) }}"
    return f"{result} = If({condition}) <then_branch = t () => (a{tag}) {{ {then} }}, {otherwise}>"


_NESTED = _if("c", "d = Equal(j, seven) " + _if("d", "a2 = @(x)", "a", "2"))
_QUANTISED = _quantised_constants()
FAULTS: list[Fault] = [
    Fault("a branch taken when k = 4711", f"{KEYED} {{ c = Equal(k, rare) {_if('c', 'a = @(x)')} }}", "Neg", "Abs"),
    Fault("a branch taken when k - 7 = 4711", f"{KEYED} {{ j = Sub(k, seven) c = Equal(j, rare) {_if('c', 'a = @(x)')} }}", "Neg", "Abs"),
    Fault("a branch inside a rare branch", f"(float[N,4] x, int64 k, int64 j) => (float[?,?] y) {{ c = Equal(k, rare) {_NESTED} }}", "Neg", "Abs"),
    Fault("a branch taken for large values", f"{ROWS} {{ m = ReduceMean<keepdims=0>(x) c = Greater(m, six) {_if('c', 'a = @(x)')} }}", "Neg", "Abs"),
    Fault("a branch taken at batch 5", f"{ROWS} {{ n = Shape<end=1>(x) c = Equal(n, five) {_if('c', 'a = @(x)')} }}", "Neg", "Abs"),
    Fault("a special case in the candidate alone", f"{KEYED} {{ @ }}", "y = Relu(x)", "r = Relu(x) c = Equal(k, rare) y = Where(c, zero, r)"),
    Fault("negative inputs only", f"{ROWS} {{ y = @(x) }}", "Relu", "Abs"),
    Fault("the slope of LeakyRelu", f"{ROWS} {{ y = LeakyRelu<alpha=@>(x) }}", "0.1", "0.2"),
    Fault("inputs above 6 only", f"{ROWS} {{ y = Clip(x, zero, @) }}", "six", "huge"),
    Fault("an input of exactly zero", "(float[N,4] x) => (bool[?,?] y) { y = @(x, zero) }", "Greater", "GreaterOrEqual"),
    Fault("a mean over the batch, hidden at batch 1", f"{ROWS} {{ m = ReduceMean(x@) y = Sub(x, m) }}", ", second", ""),
    Fault("the first row for all, hidden at batch 1", f"{ROWS} {{ r = Slice(x, first, @) y = Add(x, r) }}", "end", "second"),
    Fault("columns lost near the max shape", f"{IMAGE} {{ y = Slice(x, first, @, last) }}", "end", "far"),
    Fault("odd sizes only", f"{IMAGE} {{ y = MaxPool<kernel_shape=[2,2], strides=[2,2], ceil_mode=@>(x) }}", "0", "1"),
    Fault("height and width swapped", f"{IMAGE} {{ y = @(x) }}", "Identity", "Transpose<perm=[0,1,3,2]>"),
    Fault("a half-pixel shift", f'{IMAGE} {{ y = Resize<mode="linear", coordinate_transformation_mode="@">(x, , , sizes) }}', "half_pixel", "asymmetric"),
    Fault("a half-pixel shift in a uint8 image", '(uint8[1,1,H,W] x) => (uint8[?,?,?,?] y) { y = Resize<mode="linear", coordinate_transformation_mode="@">(x, , , sizes) }', "half_pixel", "asymmetric"),
    Fault("antialiasing dropped", f'{IMAGE} {{ y = Resize<mode="linear", antialias=@>(x, , , sizes) }}', "1", "0"),
    Fault("scales taken as a ratio of sizes", f'{IMAGE} {{ r = Resize<mode="linear">(x, , scales) s = Shape(r) y = @ }}', "Identity(r)", 'Resize<mode="linear">(x, , , s)'),
    Fault("a large integer off by one", f"{INTEGERS} {{ y = Add(x, @) }}", "large", "larger"),
    Fault("integers passed through float", f"{INTEGERS} {{ f = Cast<to=@>(x) y = Cast<to=7>(f) }}", "7", "1"),
    Fault("the sign of a remainder", f"{INTEGERS} {{ y = Mod<fmod=@>(x, seven) }}", "0", "1"),
    Fault("the last row of a table", "(int64[N] x) => (float[?] y) { y = Gather(@, x) }", "table", "damaged"),
    Fault("a missing output", "(float[N,4] x) => (float[?,?] y@) { y = Relu(x) z = Neg(x) }", ", float[?,?] z", ""),
    Fault("a changed type", "(float[N,4] x) => @", "(int64[2] y) { y = Shape(x) }", "(int32[2] y) { s = Shape(x) y = Cast<to=6>(s) }"),
    Fault("an axis too many", "(float[N,4] x) => @", "(float[?,?] y) { y = Identity(x) }", "(float[?,?,?] y) { y = Unsqueeze(x, first) }"),
    Fault("an error of half a percent", f"{ROWS} {{ y = Mul(x, @) }}", "one", "almost"),
    Fault("NaN for negative inputs", f"{ROWS} {{ r = @(x) y = Sqrt(r) }}", "Relu", "Identity"),
    Fault("a signal on a large offset", f"{ROWS} {{ s = @(x) y = Add(s, offset) }}", "Identity", "Neg"),
    Fault("a score beside large boxes", "(float[4] x, float[2] s) => (float[6] y) { b = Mul(x, offset) p = @(s) y = Concat<axis=0>(b, p) }", "Sigmoid", "Tanh"),
    Fault("the scale of the noise", f"{ROWS} {{ r = RandomNormalLike<scale=@>(x) y = Add(x, r) }}", "0.1", "0.2"),
    Fault("the last of tied scores, not the first", "(float[N,4] x) => (int64[?,?] y) { y = ArgMax<axis=1, select_last_index=@>(x) }", "0", "1"),
    Fault("a zero point off by one", _quantised_layers(zero_point="@"), "middle", "beside", _QUANTISED),
    Fault("scales along the wrong axis", _quantised_layers(axis="@"), "1", "0", _QUANTISED),
    Fault("swapped nibbles", "(float[N,32] x) => (float[?,?] y) { y = com.microsoft.MatMulNBits<K=32, N=32, bits=4, block_size=32>(x, @, steps) }", "packed", "swapped", _QUANTISED),
]  # fmt: skip


def _dims(model: onnx.ModelProto) -> dict[str, Any]:
    named = {dim.dim_param for info in model.graph.input for dim in info.type.tensor_type.shape.dim}
    return {name: RANGES[name] for name in RANGES if name in named}


def trtmend_catches(original: onnx.ModelProto, candidate: onnx.ModelProto, **options: Any) -> bool:
    return not trtmend.compare(original, candidate, dims=_dims(original), **options)


def trtmend_catches_in_float16(original: onnx.ModelProto, candidate: onnx.ModelProto) -> bool:
    """The faulty model is lowered too, so that the fault must show through float16's rounding and tolerances."""
    lowered = trtmend.rewrite(candidate, precision="float16", verify=False, dims=_dims(candidate)).model
    assert lowered
    return trtmend_catches(original, lowered, precision="float16")
