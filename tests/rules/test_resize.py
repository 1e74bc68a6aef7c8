from itertools import product

import numpy as np
import onnx
import pytest

import trtmend
from support import assert_equal_on, floats, mended, ops_of, parse, ranges
from trtmend_models.running import run


def resize(attributes, operand, data="float[1,1,H,W]", opset=19):
    dtype = data.partition("[")[0]
    inputs = "x, , s" if operand.startswith("float") else "x, , , s"
    return parse(f"({data} x) => ({dtype}[?,?,?,?] y) <{operand}> {{ y = Resize<{attributes}>({inputs}) }}", opset)


@pytest.mark.parametrize("rounding", ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"])
@pytest.mark.parametrize("mapping", ["asymmetric", "half_pixel", "half_pixel_symmetric"])
@pytest.mark.parametrize("scale", [1.7, 0.3, 2.3])
def test_nearest_picks_the_pixel_of_onnxruntime_at_every_length(scale, mapping, rounding):
    attributes = f'coordinate_transformation_mode="{mapping}", nearest_mode="{rounding}"'
    original = resize(attributes, f"float[4] s = {{1, 1, 1, {scale}}}", "int32[1,1,1,W]")
    rewritten = trtmend.rewrite(original, verify=False).model
    for length in (*range(4, 24), 500, 3840):
        assert_equal_on(original, rewritten, {"x": np.arange(2**24, 2**24 + length).reshape(1, 1, 1, -1)})


@pytest.mark.parametrize(
    ("dtype", "mode"),
    [("bool", "nearest"), *product(["int64", "int16", "uint32", "double", "bfloat16", "int8"], ["nearest", "linear"])],
)
def test_types_that_onnxruntime_cannot_resize(dtype, mode):
    original = resize(f'mode="{mode}"', "float[4] s = {1, 1, 1.7, 0.6}", f"{dtype}[1,1,H,W]")
    stated = {"x": (-2, 2)} if dtype == "double" else {}
    assert mended(original, dims={"H": (2, 10, 20), "W": (2, 7, 20)}, value_ranges=stated).findings


def test_a_bool_mask_is_not_interpolated():
    original = resize('mode="linear"', "float[4] s = {1, 1, 1.7, 0.6}", "bool[1,1,4,5]")
    with pytest.raises(trtmend.ConversionError, match="between true and false"):
        trtmend.rewrite(original, verify=False)


@pytest.mark.parametrize("attribute", ["mode", "nearest_mode", "coordinate_transformation_mode"])
def test_an_unknown_choice_is_refused_by_name(attribute, cli):
    outcome = cli("check", resize(f'{attribute}="area"', "float[4] s = {1, 1, 0.5, 0.5}", "float[1,1,4,4]"))
    assert outcome.code == 3 and f"has no {attribute} 'area'" in outcome.out + outcome.err


@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("exclude_outside", [0, 1])
def test_antialias_at_every_size_from_enlarging_to_shrinking(mode, exclude_outside):
    original = resize(f'mode="{mode}", antialias=1, exclude_outside={exclude_outside}', "int64[4] s = {1, 1, 7, 24}")
    rewritten = mended(original, dims={"H": (1, 30, 100), "W": (1, 30, 4000)}).model
    assert ops_of(rewritten).count("MatMul") == 2
    for height, width in [*zip(range(1, 100), range(99, 0, -1), strict=True), (7, 24), (7, 25), (8, 3999)]:
        assert_equal_on(original, rewritten, {"x": floats(1, 1, height, width)}, atol=1e-4)


def test_int8_antialias_is_held_against_the_standard():
    report = mended(resize('mode="cubic", antialias=1', "int64[4] s = {1, 1, 4, 4}", "int8[1,1,9,9]"))
    assert report.onnx_comparison.reference == "onnx.reference"


def test_scales_are_left_alone_where_the_ranges_make_the_product_whole():
    original = resize('mode="linear"', "float[4] s = {1, 1, 0.5, 1.5}")
    kept = trtmend.rewrite(original, shapes={"x": [1, 1, 8, 6]})
    assert kept.model.graph == original.graph and kept.relied_on_ranges["x"]["max"] == [1, 1, 8, 6]
    with pytest.raises(trtmend.ConversionError, match="wider range"):
        trtmend.convert(kept.model, shapes={"x": [1, 1, 9, 6]})
    assert "Resize" not in ops_of(mended(original, **ranges(x=([1, 1, 8, 6], [1, 1, 8, 6], [1, 1, 9, 6]))).model)


def test_antialiased_enlarging_stays_a_native_resize():
    rewritten = mended(resize('mode="cubic", antialias=1', "int64[4] s = {1, 1, 9, 9}", "float[1,1,4,4]")).model
    assert ops_of(rewritten) == ["Resize"]


def test_no_tensor_outgrows_a_4k_image():
    original = resize('mode="cubic", antialias=1', "float[4] s = {1, 1, 0.9, 0.9}", "float[1,1,2160,3840]")
    rewritten = onnx.shape_inference.infer_shapes(trtmend.rewrite(original, verify=False).model)
    shapes = [[dim.dim_value for dim in info.type.tensor_type.shape.dim] for info in rewritten.graph.value_info]
    assert 2160 * 3840 < max(map(np.prod, shapes)) < 5 * 2160 * 3840
    assert rewritten.ByteSize() < 1 << 20


def test_half_precision_data_gets_float32_coordinates():
    original = resize('mode="linear"', "float[4] s = {1, 1, 1, 1.7}", "float16[1,1,1,W]")
    assert_equal_on(original, trtmend.rewrite(original, verify=False).model, {"x": floats(1, 1, 1, 4000)}, atol=2e-3)


def test_a_nan_stays_near_its_pixel():
    original = resize('mode="linear", antialias=1', "int64[4] s = {1, 1, 16, 16}")
    x = floats(1, 1, 64, 64)
    x[0, 0, 30, 30] = np.nan
    assert_equal_on(original, trtmend.rewrite(original, verify=False).model, {"x": x}, atol=1e-5)


def test_sizes_from_an_input_need_a_range_of_values(cli):
    original = parse("""(float[1,1,8,8] x, int64[2] size) => (float[1,1,?,?] y) {
        y = Resize<mode="linear", antialias=1, axes=[2,3]>(x, , , size) }""")
    outcome = cli("convert", original, "-o", "out.engine")
    assert outcome.code == 2 and "--shape-values size=" in outcome.err
    assert cli("convert", original, "-o", "out.engine", "--shape-values", "size=2x2:4x6:12x12").code == 0
    assert cli("convert", original, "-o", "out.engine", "--minShapes=size:2x2", "--maxShapes=size:12x12").code == 0


def test_a_uint8_image_is_within_one_of_onnxruntime():
    original = resize('mode="cubic", antialias=1', "int64[4] s = {1, 1, 24, 40}", "uint8[1,1,H,W]")
    x = np.random.default_rng(0).choice([0, 255], (1, 1, 57, 33)).astype(np.uint8)
    [expected], [actual] = run(original, {"x": x}), run(trtmend.rewrite(original, verify=False).model, {"x": x})
    assert np.abs(expected.astype(int) - actual).max() <= 1


def test_cubic_over_three_dynamic_axes_is_lowered():
    signature = "(float[1,1,D,H,W] x, float[1,1,P,Q,R] like) => (float[?,?,?,?,?] y)"
    original = parse(signature + ' { s = Shape(like) y = Resize<mode="cubic">(x, , , s) }')
    assert "Resize" not in ops_of(mended(original, dims=dict.fromkeys("DHWPQR", (2, 4, 6))).model)
