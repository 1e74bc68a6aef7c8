import numpy as np
import pytest

import trtmend
from support import analysed, floats, parse
from trtmend.analysis.uniform import is_uniform
from trtmend_models.running import run

CONSTANTS = "<int64[1] first = {0}, float[3] ramp = {1, 2, 3}, float[3] flat = {2, 2, 2}, int64[2] turned = {3, -1}>"
ONES = "s = Shape(x) ones = ConstantOfShape<value = float[1] {1}>(s)"
ROWS = "s = Shape(x) rows = Expand(column, s)"


@pytest.mark.parametrize(
    ("body", "along"),
    [
        ("y = Relu(x)", [False, False]),
        (f"{ONES} y = Mul(ones, flat)", [True, True]),
        (f"{ONES} y = Mul(ones, ramp)", [True, False]),
        (f"{ONES} y = Add(ones, column)", [False, True]),
        (f"{ONES} c = Cast<to=9>(ones) y = Unsqueeze(c, first)", [True, True, True]),
        (f"{ONES} y = Reshape(ones, turned)", [True, True]),
        (f"{ONES} y = CumSum(ones, first)", [False, False]),
        (f"{ONES} y = RandomUniformLike(ones)", [False, False]),
        (f"{ROWS} y = Neg(rows)", [False, True]),
        (f"{ROWS} y = Reshape(rows, turned)", [False, False]),
        (f"{ROWS} y = Transpose(rows)", [False, False]),
    ],
)
def test_what_is_called_uniform_is_so_on_onnxruntime(body, along):
    model = parse(f"(float[N,3] x, float[N,1] column) => (y) {CONSTANTS} {{ {body} }}")
    [result] = analysed(model).graph.outputs
    assert [is_uniform(result, axis) for axis in range(-len(along), 0)] == along
    [y] = run(model, {"x": floats(4, 3), "column": floats(4, 1)})
    assert all(np.all(y == y.take([0], axis)) for axis in np.flatnonzero(along))


@pytest.mark.parametrize(("source", "is_repaired"), [("ones", False), ("x", True)])
def test_a_nearest_resize_of_equal_pixels_needs_no_repair(source, is_repaired):
    model = parse(f"""(float[1,1,H,4] x) => (float[1,1,224,4] y) <int64[4] sizes = {{1, 1, 224, 4}}> {{ {ONES}
        y = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">({source}, , , sizes) }}""")
    report = trtmend.check(model, dims={"H": (300, 360, 400)}, verify=False)
    assert [finding.code for finding in report.findings] == ["resize-ties"] * is_repaired
