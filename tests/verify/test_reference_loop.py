import numpy as np
import pytest

from support import floats, parse
from trtmend.verify.running.reference import evaluator
from trtmend_models.running import run


@pytest.mark.parametrize("shape", [(), (3,), (2, 3)])
@pytest.mark.parametrize(("operands", "last"), [("n, yes", 9), ("n, yes", 1), ('"", yes', 2), ('n, ""', 9)])
def test_the_reference_loops_as_onnxruntime_does(shape, operands, last):
    typed = f"float{list(shape) or ''}"
    model = parse(f"""({typed} x) => (y, rows) <int64 n = {{4}}, bool yes = {{1}}, int64 last = {{{last}}}> {{
        y, rows = Loop({operands}, x)
        <body = l (int64 i, bool go, {typed} h) => (bool on, {typed} next, {typed} row) {{
            on = Less(i, last) next = Add(h, x) row = Neg(h) }}> }}""")
    feed = {"x": np.asarray(floats(*shape), np.float32)}
    for found, wanted in zip(evaluator(model).run(None, feed), run(model, feed), strict=True):
        np.testing.assert_array_equal(found, wanted, strict=True)
