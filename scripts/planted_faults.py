"""Plants faults in otherwise equal models, and counts how many `trtmend compare` and Polygraphy's defaults catch."""
# ruff: noqa: E501  (one row for each fault)

from __future__ import annotations

import sys
from dataclasses import dataclass

import onnx
import onnx.parser
from polygraphy.backend.onnx import BytesFromOnnx
from polygraphy.backend.onnxrt import OnnxrtRunner, SessionFromOnnx
from polygraphy.comparator import Comparator
from polygraphy.exception import PolygraphyException
from polygraphy.logger import G_LOGGER

import trtmend
from cases import case_names, load_case

RANGES = {"N": (1, 4, 8), "H": (4, 16, 40), "W": (4, 16, 40)}
CONSTANTS = """<float zero = {0}, float six = {6}, float huge = {1e30}, float almost = {1.005},
    float one = {1}, int64 rare = {4711}, int64 seven = {7},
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

    def models(self) -> list[onnx.ModelProto]:
        graphs = (self.graph.replace("@", word).replace("{", f"{CONSTANTS} {{", 1) for word in (self.right, self.wrong))
        return [onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 19]> g {graph}') for graph in graphs]


def _if(condition: str, then: str, result: str = "y", tag: str = "") -> str:
    otherwise = f"else_branch = e () => (b{tag}) {{ b{tag} = Relu(x) }}"
    return f"{result} = If({condition}) <then_branch = t () => (a{tag}) {{ {then} }}, {otherwise}>"


_NESTED = _if("c", "d = Equal(j, seven) " + _if("d", "a2 = @(x)", "a", "2"))
FAULTS = [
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
]  # fmt: skip


def trtmend_catches(original: onnx.ModelProto, candidate: onnx.ModelProto) -> bool:
    named = {dim.dim_param for info in original.graph.input for dim in info.type.tensor_type.shape.dim}
    return not trtmend.compare(original, candidate, dims={name: RANGES[name] for name in RANGES if name in named})


def polygraphy_catches(original: onnx.ModelProto, candidate: onnx.ModelProto) -> bool | None:
    """None if its default feed cannot be run at all."""
    runners = [OnnxrtRunner(SessionFromOnnx(BytesFromOnnx(model))) for model in (original, candidate)]
    with G_LOGGER.verbosity(G_LOGGER.CRITICAL + 1):
        try:
            results = Comparator.run(runners)
        except Exception:
            return None
        try:
            return not Comparator.compare_accuracy(results)
        except PolygraphyException:
            return True


def false_alarms() -> list[str]:
    alarms = []
    for name in case_names("convert"):
        case = load_case(name)
        options = {
            f"{point}_shapes": {key: span[point] for key, span in case.shapes.items()}
            for point in ("min", "opt", "max")
        }
        fixed = {key: float(value) for key, _, value in (flag.partition("=") for flag in case.flags[1::2])}
        if not trtmend.compare(
            case.model, trtmend.rewrite(case.model, verify=False, fixed=fixed, **options).model, **options
        ):
            alarms.append(name)
    return alarms


def main() -> int:
    words = {True: "caught", False: "missed", None: "cannot run"}
    rows = [(fault.name, trtmend_catches(*fault.models()), polygraphy_catches(*fault.models())) for fault in FAULTS]
    print("| Fault | trtmend compare | Polygraphy's defaults |\n|---|---|---|")
    for name, ours, theirs in rows:
        print(f"| {name} | {words[ours]} | {words[theirs]} |")
    ours_total, theirs_total = (sum(bool(row[column]) for row in rows) for column in (1, 2))
    print(f"| **Caught, of {len(rows)}** | **{ours_total}** | **{theirs_total}** |")
    alarms = false_alarms()
    print(f"\nFalse alarms on the {len(case_names('convert'))} cases: {len(alarms)}", *alarms)
    return int(ours_total < len(rows) or bool(alarms))


if __name__ == "__main__":
    sys.exit(main())
