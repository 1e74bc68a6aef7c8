"""Narrow types, high ranks and old broadcasting, against NumPy."""

import random

import ml_dtypes
import numpy as np
import onnx
import pytest

import trtmend
from graphs import loop, model
from support import assert_equal_on, floats, mended, ops_of, parse
from trtmend_models.running import run
from trtmend_models.stock_build import stock_builds

NARROW = ["uint8", "int16", "uint16", "uint32", "uint64"]
BOUND = {"uint8": "uint8", "int16": "int32", "uint16": "int32", "uint32": "int64", "uint64": "int64"}


def truncated_quotient(a, b):
    return np.vectorize(lambda x, y: abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1), "O")(a, b)


EXACT = {
    "Mul": np.multiply, "Add": np.add, "Sub": np.subtract, "Div": truncated_quotient, "Mod": np.mod,
    "Min": np.minimum, "Max": np.maximum,
}  # fmt: skip


def extremes(dtype, count, seed):
    limits = np.iinfo(dtype)
    middle = limits.max // 2
    edges = np.array([limits.min or 3, limits.max, limits.max - 1, middle, middle + 1, middle + 2, 1, 2], dtype)
    drawn = np.random.default_rng(seed).integers(limits.min, limits.max, count, dtype, endpoint=True)
    return np.concatenate([edges, np.where(drawn == 0, 1, drawn).astype(dtype)])


def wrap(values, dtype):
    return (values % 2 ** np.iinfo(dtype).bits).astype(np.uint64).astype(dtype)


@pytest.mark.parametrize("op", EXACT)
@pytest.mark.parametrize("dtype", NARROW)
def test_integer_arithmetic_wraps_exactly(dtype, op):
    original = parse(f"({dtype}[24,1] a, {dtype}[24] b) => ({dtype}[24,24] y) {{ p = {op}(a, b) y = Add(p, a) }}")
    report = mended(original)
    a, b = extremes(dtype, 16, 0)[:, None], extremes(dtype, 16, 1)
    [y] = run(report.model, {"a": a, "b": b})
    expected = wrap(EXACT[op](a.astype(object), b.astype(object)) + a.astype(object), dtype)
    np.testing.assert_array_equal(y, expected.astype(BOUND[dtype]), strict=True)
    assert report.changed_types.keys() == (set() if dtype == "uint8" else {"a", "b", "y"})


@pytest.mark.parametrize("target", [*NARROW, "int8", "int32", "int64", "bool", "float"])
@pytest.mark.parametrize("source", [*NARROW, "int64"])
def test_casts_between_integer_types(source, target):
    code = onnx.TensorProto.DataType.Value(target.upper())
    original = parse(
        f"({source}[12] x) => ({target}[12] y) {{ u = Identity(x) v = Cast<to={code}>(u) y = Identity(v) }}"
    )
    x = extremes(source, 4, 0)
    [y] = run(trtmend.rewrite(original, verify=False).model, {"x": x})
    expected = x.astype(target.replace("float", "float32"))
    if target == "float":
        np.testing.assert_allclose(y, expected, rtol=2**-23)
    else:
        np.testing.assert_array_equal(y, expected.astype(y.dtype))


def test_uint64_compares_as_unsigned():
    rewritten = mended(parse("(uint64[2] a, uint64[2] b) => (bool[2] y) { y = Less(a, b) }")).model
    feed = {"a": np.array([1, 2**63], np.uint64), "b": np.array([2**63, 1], np.uint64)}
    assert run(rewritten, feed)[0].tolist() == [True, False]


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "double"])
def test_narrow_types_pass_through_a_loop(dtype):
    original = model(f"{dtype}[4] x", f"{dtype}[4]", loop("next = Mul(h, x)", f"{dtype}[4]"))
    assert mended(original, narrow_doubles=dtype == "double").findings


def test_uint8_passes_through_a_scan_and_a_function():
    original = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 19, "local" : 1]>
        g (uint8[3] start, uint8[5,3] rows) => (uint8[3] y, uint8[5,3] all) {
            y, all = Scan<num_scan_inputs=1, body = b (uint8[3] h, uint8[3] row) => (uint8[3] next, uint8[3] out) {
                next = local.Times(h, row) out = Identity(next) }>(start, rows) }
        <domain: "local", opset_import: ["" : 19]> Times (a, b) => (c) { c = Mul(a, b) }""")
    feed = {"start": extremes("uint8", 0, 0)[:3], "rows": extremes("uint8", 7, 0).reshape(5, 3)}
    assert_equal_on(original, mended(original).model, feed)


@pytest.mark.parametrize("op", ["Expand", "Tile"])
@pytest.mark.parametrize("dtype", ["float", "float16", "bfloat16", "uint8", "int8", "int32", "int64", "bool"])
@pytest.mark.parametrize("rank", [3, 9])
def test_expand_and_tile_of_every_type(op, dtype, rank):
    ones = "1," * (rank - 3)
    constants = (
        f"<int64[{rank}] inner = {{{ones}-1,1,3}}, int64[{rank}] target = {{{ones}1,4,1}}, int64[1] flat = {{-1}}>"
    )
    body = f"r = Reshape(x, inner) e = {op}(r, target) y = Reshape(e, flat)"
    report = mended(parse(f"({dtype}[N,3] x) => ({dtype}[?] y) {constants} {{ {body} }}"), dims={"N": (1, 2, 5)})
    x = np.arange(6).reshape(2, 3).astype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype.replace("float16", "f2"))
    if dtype != "bfloat16":  # which ONNX Runtime cannot be fed; the comparison above used onnx.reference
        np.testing.assert_array_equal(run(report.model, {"x": x})[0], np.repeat(x[:, None], 4, 1).ravel())


@pytest.mark.seeds(15)
def test_random_broadcast_above_rank_eight(seed):
    rng = random.Random(seed)
    rank = rng.randint(9, 12)
    sides = [rng.choice(["ab", "a", "b", "a", "b", ""]) for _ in range(rank)] if seed else ["a", "b"] * 5
    shapes = {name: [2 if name in side else 1 for side in sides] for name in "ab"}
    order = rng.sample(range(len(sides)), len(sides))
    constants = ", ".join(f"int64[{len(s)}] s{n} = {{{str([-1, *s[1:]])[1:-1]}}}" for n, s in shapes.items())
    body = f"p = Reshape(a, sa) q = Reshape(b, sb) m = {rng.choice(['Mul', 'Sub', 'Div'])}(p, q)"
    body += f" t = Transpose<perm={order}>(m) y = Reshape(t, flat)"
    sizes = {name: int(np.prod(shape)) for name, shape in shapes.items()}
    signature = f"(float[{sizes['a']}] a, float[{sizes['b']}] b) => (float[?] y)"
    original = parse(f"{signature} <{constants}, int64[1] flat = {{-1}}> {{ {body} }}")
    rewritten = trtmend.rewrite(original, verify=False).model
    assert_equal_on(original, rewritten, {"a": floats(sizes["a"]), "b": floats(sizes["b"], seed=1)})
    assert stock_builds(rewritten, {})


@pytest.mark.parametrize(
    ("op", "function"), [("Mul", np.multiply), ("Add", np.add), ("Sub", np.subtract), ("Div", np.divide)]
)
@pytest.mark.parametrize(
    ("axis", "shape", "aligned"), [(0, (3,), (3, 1, 1)), (1, (3,), (3, 1)), (0, (3, 3), (3, 3, 1))]
)
def test_opset_6_axis_aligns_the_second_operand(op, function, axis, shape, aligned):
    signature = f"(float[3,3,3] x, float{list(shape)} w) => (float[3,3,3] y)"
    report = trtmend.rewrite(parse(f"{signature} {{ y = {op}<broadcast=1, axis={axis}>(x, w) }}", 6))
    x, w = floats(3, 3, 3), floats(*shape, seed=1)
    np.testing.assert_array_equal(run(report.model, {"x": x, "w": w})[0], function(x, w.reshape(aligned)))
    assert (report.onnx_comparison.status, report.build.status) == ("not run", "passed")


@pytest.mark.parametrize("opset", [17, 20])
@pytest.mark.parametrize("length", ["", ", short", ", long"])
@pytest.mark.parametrize(
    ("parts", "attributes"), [(1, ""), (2, ""), (1, "onesided=1"), (2, "inverse=1"), (2, "inverse=1, onesided=1")]
)
def test_every_kind_of_dft(parts, attributes, length, opset):
    constants = "<int64 short = {6}, int64 long = {15}>"
    body = f"y = DFT{f'<{attributes}>' * bool(attributes)}(x{length})"
    original = parse(f"(float[2,N,{parts}] x) => (float[?,?,?] y) {constants} {{ {body} }}", opset)
    rewritten = trtmend.rewrite(original, verify=False).model
    assert "DFT" not in ops_of(rewritten)
    x = floats(2, 10, parts)
    signal, n = x[..., 0] + 1j * x[..., 1] if parts == 2 else x[..., 0], {"": None, ", short": 6, ", long": 15}[length]
    transform = {"": np.fft.fft, "onesided=1": np.fft.rfft, "inverse=1": np.fft.ifft}.get(attributes, np.fft.irfft)
    spectrum = transform(signal, n)
    expected = np.stack([spectrum.real, spectrum.imag][: 1 + np.iscomplexobj(spectrum)], -1)
    np.testing.assert_allclose(run(rewritten, {"x": x})[0], expected, atol=1e-5)
