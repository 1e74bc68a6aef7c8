"""The native forms: equal to the standard operators on ONNX Runtime, and built by TensorRT-RTX."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import ml_dtypes
import numpy as np
import onnx
import onnx.inliner
import plugin_cases as cases
import pytest
from numpy.typing import DTypeLike
from onnx import TensorProto, helper
from plugin_cases import Case
from plugin_models import build, feeds, model_of, shape_feeds

import trtmend
from support import parse
from trtmend.rules import plugins as forms

each_plugin = pytest.mark.parametrize("nodes", cases.two_of_each(), ids=lambda nodes: nodes[0].name)
static_and_dynamic = pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])


def check_on_onnx_runtime(nodes: Sequence[Case], opset: int = 18, dynamic: bool = False) -> None:
    model = model_of(nodes, opset, dynamic)
    onnx.checker.check_model(model, full_check=True)
    assert len(model.functions) == 1
    outputs = cases.session(model).run(None, feeds(nodes) | (shape_feeds(nodes) if dynamic else {}))
    for case, output in zip(nodes, outputs, strict=True):
        case.check(output)


@each_plugin
@static_and_dynamic
@pytest.mark.parametrize("opset", [12, 13, 18, 23])
def test_one_function_serves_different_nodes(nodes: list[Case], dynamic: bool, opset: int) -> None:
    check_on_onnx_runtime(nodes, opset, dynamic)


@each_plugin
@static_and_dynamic
@pytest.mark.parametrize("opset", [12, 18])
def test_rtx_builds_it(nodes: list[Case], dynamic: bool, opset: int) -> None:
    rtx = pytest.importorskip("tensorrt_rtx")
    engine, layers = build(rtx, model_of(nodes, opset, dynamic), feeds(nodes) | shape_feeds(nodes))
    assert engine is not None
    assert not {"PLUGIN_V3", "RESIZE"} & set(layers)


def one_of_each_type(dtype: DTypeLike) -> list[Case]:
    nodes = [cases.expand((3, 1), (2, 3, 4), dtype), cases.switch(np.array(1), 3, 1, (3, 4), dtype)]
    return [*nodes, cases.mul((3, 1), (4,), dtype)] if dtype in cases.MUL_TYPES else nodes


@pytest.mark.parametrize("dtype", cases.DATA_TYPES)
def test_rtx_builds_every_type(dtype: DTypeLike) -> None:
    nodes = one_of_each_type(dtype)
    assert build(pytest.importorskip("tensorrt_rtx"), model_of(nodes), feeds(nodes))[0] is not None


@pytest.mark.parametrize("dtype", [dtype for dtype in cases.DATA_TYPES if dtype != ml_dtypes.bfloat16])
def test_every_type(dtype: DTypeLike) -> None:
    for case in one_of_each_type(dtype):
        check_on_onnx_runtime([case])


def test_stored_nodes_on_bool_and_uint8_still_have_their_native_form() -> None:
    mask, image = np.array([True, False]), cases.random((1, 1, 6, 6), np.uint8)
    as_int32 = forms.broadcast_expand_attributes(TensorProto.INT32) | {"output_type": TensorProto.BOOL}
    check_on_onnx_runtime([Case("BroadcastExpand", as_int32, [mask], np.array([mask] * 3), (3, 2))])
    resized = cases.antialias(image.astype(np.float32), (2, 3), mode="linear")
    check_on_onnx_runtime([replace(resized, inputs=[image], tolerance=255e-5)])
    check_on_onnx_runtime([cases.switch(np.array([True]), 2, 1, (3,))])


@pytest.mark.parametrize("kind", ["bool", "uint8"])
def test_no_plugin_is_given_bool_or_uint8(kind: str) -> None:
    model = parse(f"""({kind}[2,1] a, {kind}[2,1] b, int64 i, uint8[1,1,8,8] image)
        => ({kind}[2,3] wide, {kind}[2,1] picked, uint8[1,1,3,3] small)
        <int64[2] shape = {{2, 3}}, int64[4] sizes = {{1, 1, 3, 3}}> {{
        wide = Expand(a, shape)
        both = SequenceConstruct(a, b)
        picked = SequenceAt(both, i)
        small = Resize<mode = "linear", antialias = 1>(image, , , sizes)
    }}""")
    graph = onnx.shape_inference.infer_shapes(trtmend.rewrite(model, plugins="all").model).graph
    type_of = {info.name: info.type.tensor_type.elem_type for info in (*graph.input, *graph.value_info, *graph.output)}
    nodes = [node for node in graph.node if node.domain == forms.DOMAIN]
    given = {type_of.get(name, TensorProto.INT64) for node in nodes for name in (*node.input, *node.output)}
    assert len(nodes) == 3 and given == {TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.INT64}


def test_bfloat16() -> None:
    # ONNX Runtime's run() takes no bfloat16 arrays, so the model converts at its edges.
    for case in one_of_each_type(ml_dtypes.bfloat16):
        model = model_of([case])
        node = model.graph.node.pop()
        for i, value in enumerate(model.graph.input):
            if value.type.tensor_type.elem_type == TensorProto.BFLOAT16:
                value.type.tensor_type.elem_type, node.input[i] = TensorProto.FLOAT, f"narrow{i}"
                model.graph.node.append(helper.make_node("Cast", [value.name], [f"narrow{i}"], to=TensorProto.BFLOAT16))
        model.graph.output[0].type.tensor_type.elem_type, node.output[0] = TensorProto.FLOAT, "result"
        model.graph.node.extend([node, helper.make_node("Cast", ["result"], ["y0"], to=TensorProto.FLOAT)])
        wide = {name: x.astype(np.float32) if x.dtype == ml_dtypes.bfloat16 else x for name, x in feeds([case]).items()}
        np.testing.assert_array_equal(cases.session(model).run(None, wide)[0], case.expected.astype(np.float32))


def test_empty_tensors() -> None:
    for case in [
        cases.mul((0, 3), (1, 3)),
        cases.colwise(0, 4),
        cases.expand((1, 3), (0, 1)),
        cases.switch(np.array(0), 2, 0, (2, 0)),
        cases.nearest((1, 2, 9, 11), (0.1, 1.0)),
        cases.antialias((1, 2, 9, 11), (0.1, 0.5), mode="linear"),
    ]:
        assert case.expected.size == 0
        check_on_onnx_runtime([case], dynamic=True)


def test_switch_takes_the_last_branch_for_an_index_out_of_range() -> None:
    # The widest node makes the others repeat their last branch.
    nodes = [cases.switch(np.array(index), 3, 2, (4,)) for index in (-1, -3, 3, 4, 2**40)]
    check_on_onnx_runtime([*nodes, cases.switch(np.array(4), 6, 4, (2,))])


@pytest.mark.parametrize("coordinates", cases.NEAREST_COORDINATES)
def test_nearest_picks_the_pixel_of_onnx_runtime(coordinates: str) -> None:
    targets = [(1.7, 1.7), (0.6, 0.7), (1.0, 2.5), (1.01, 1.001), (1.01, 1.1), (1, 1), (6, 750), (21, 70)]
    nodes = [
        cases.nearest((1, 1, 14, 500), target, coordinate_transformation_mode=coordinates, nearest_mode=rounding)
        for rounding, target in product(cases.ROUNDINGS, targets)
    ]
    check_on_onnx_runtime(nodes)


@pytest.mark.parametrize("coordinates", [*cases.NEAREST_COORDINATES, "half_pixel_symmetric"])
def test_antialias_modes(coordinates: str) -> None:
    targets = [(5, 8), (1, 30), (13, 1), (0.35, 0.7), (1.7, 1.01)]
    nodes = [
        cases.antialias(
            (1, 2, 13, 22), target, mode=mode, exclude_outside=exclude, coordinate_transformation_mode=coordinates
        )
        for mode, exclude, target in product(["linear", "cubic"], (0, 1), targets)
    ]
    check_on_onnx_runtime(nodes)


def test_float16_data_keeps_float32_coordinates() -> None:
    # Float16 cannot tell neighbouring positions above 2048 apart.
    check_on_onnx_runtime([cases.nearest((1, 1, 2, 5000), (2, 7001), np.float16)])
    check_on_onnx_runtime([cases.antialias((1, 1, 2, 5000), (2, 3001), np.float16, mode="linear")])


def test_antialias_keeps_a_nan_to_the_windows_that_hold_it() -> None:
    image = cases.random((1, 1, 40, 40))
    image[0, 0, 9, 22] = np.nan
    check_on_onnx_runtime([cases.antialias(image, (13, 11), mode="linear")])


@pytest.mark.parametrize("target", [(1, 4000), (1.0, 0.2)])
def test_antialias_holds_no_matrix_of_one_side_by_the_other(target: Sequence[float]) -> None:
    case = cases.antialias((1, 1, 1, 20000), target, mode="cubic")
    model = onnx.inliner.inline_local_functions(model_of([case]))
    model.graph.output.extend(onnx.ValueInfoProto(name=node.output[0]) for node in model.graph.node[:-1])
    assert max(tensor.size for tensor in cases.session(model).run(None, feeds([case]))) <= 5 * 20000


def test_attach_reaches_subgraphs_and_can_be_repeated() -> None:
    model = onnx.parser.parse_model("""
        <ir_version: 7, opset_import: ["": 13]>
        g (bool flag, float[3] a) => (float[3] y) {
            y = If(flag) <
                then_branch = then() => (float[3] square) {
                    square = trtmend.BroadcastMul <compute_type = 1, output_type = 1> (a, a)
                },
                else_branch = else() => (float[3] same) { same = Identity(a) }
            >
        }""")
    forms.attach_native_forms(model)
    once = model.SerializeToString()
    forms.attach_native_forms(model)
    assert model.SerializeToString() == once
    (square,) = cases.session(model).run(None, {"flag": np.array(True), "a": np.array([1, 2, 3], np.float32)})
    assert square.tolist() == [1, 4, 9]


def nearest_attributes(**keywords: Any) -> forms.Attributes:
    return forms.resize_nearest_attributes(TensorProto.FLOAT, **keywords)


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (lambda: forms.broadcast_mul_attributes(TensorProto.UINT8), "does not take uint8"),
        (lambda: forms.broadcast_expand_attributes(TensorProto.UINT8), "does not take uint8"),
        (lambda: forms.switch_layer_attributes(TensorProto.BOOL), "does not take bool"),
        (lambda: forms.resize_antialias_attributes(TensorProto.UINT8, mode="linear"), "does not take uint8"),
        (lambda: forms.resize_antialias_attributes(TensorProto.FLOAT, mode="nearest"), "mode nearest"),
        (lambda: nearest_attributes(coordinate_transformation_mode="tf_crop_and_resize"), "tf_crop_and_resize"),
        (lambda: nearest_attributes(coordinate_transformation_mode="half_pixel_symmetric"), "float64"),
        (lambda: nearest_attributes(scales=[1.0, 1.0, 2.0, 2.0]), "two positive scales"),
        (lambda: forms.native_form("BroadcastMul", 11), "opset 12"),
        (lambda: forms.native_form("SwitchLayer", 18, branches=33), "1 to 32 branches"),
    ],
)
def test_a_form_outside_the_contract_is_refused_with_its_reason(call: Callable[[], object], reason: str) -> None:
    with pytest.raises(forms.OutsideContract, match=reason):
        call()
