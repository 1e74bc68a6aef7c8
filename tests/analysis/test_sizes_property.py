"""Every proof rests on the symbolic sizes, so they are held against plain integers and against ONNX Runtime."""

import operator
import random

import numpy as np
import onnx
import pytest

from support import analysed, parse
from trtmend.analysis.ranges import Ranges, value_at
from trtmend.model import dims
from trtmend.verify.subject import Subject
from trtmend_models.running import onnxruntime_session

OPERATIONS = [
    (operator.add, operator.add),
    (operator.sub, operator.sub),
    (operator.mul, operator.mul),
    (dims.floordiv, operator.floordiv),
    (dims.truncdiv, lambda a, b: int(a / b)),
    (dims.mod, operator.mod),
    (dims.minimum, min),
    (dims.maximum, max),
    (dims.equal, lambda a, b: int(a == b)),
    (dims.less, lambda a, b: int(a < b)),
]


@pytest.mark.seeds(10)
def test_formulas_and_bounds_agree_with_integers(seed):
    rng = random.Random(seed)
    settled = []
    for _ in range(200):
        symbols = [dims.unknown("input", name) for name in "ab"]
        sizes = {next(iter(dims.atoms(symbol))): rng.randint(0, 12) for symbol in symbols}
        known = Ranges({atom: (size // 2, size, size + 3) for atom, size in sizes.items()})
        pool = [*zip(symbols, sizes.values(), strict=True), *((n, n) for n in (-3, 1, 2, 4, 6))]
        for _ in range(7):
            (a, x), (b, y), (symbolic, plain) = rng.choice(pool), rng.choice(pool), rng.choice(OPERATIONS)
            if y == 0 and symbolic in (dims.floordiv, dims.truncdiv, dims.mod):
                continue
            result, value = symbolic(a, b), plain(x, y)
            pool.append((result, value))
            assert value_at(result, sizes) in (value, None), result
            for low, high in (dims.bounds(result), known.bounds(result)):
                assert low <= value <= high, result
            settled.append(value_at(result, sizes) is not None)
    assert np.mean(settled) > 0.9  # an unknown is never wrong, and never of use


def random_step(rng, x, y):
    window = f"kernel_shape=[{rng.randint(1, 4)}], strides=[{rng.randint(1, 3)}]"
    padding = rng.choice(["pads=[0,0]", "pads=[1,0]", "pads=[1,1]", 'auto_pad="SAME_UPPER"', 'auto_pad="VALID"'])
    bound = lambda: rng.choice([-99, -5, -2, -1, 0, 1, 3, 9, 2**63 - 1, -(2**63)])  # noqa: E731
    ints = lambda name, *items: f"{y}{name} = Constant<value_ints=[{','.join(map(str, items))}]>()"  # noqa: E731
    return rng.choice([
        f"{y} = MaxPool<{window}, {padding}, ceil_mode={rng.randint(0, 1)}>({x})",
        f"{y} = AveragePool<{window}, {padding}, ceil_mode={rng.randint(0, 1)}>({x})",
        f"{y} = Conv<strides=[{rng.randint(1, 3)}], {padding}>({x}, w)",
        f"{y} = ConvTranspose<strides=[{rng.randint(1, 3)}], pads=[1,0]>({x}, w)",
        f"{ints('a', bound())} {ints('b', bound())} {ints('c', rng.choice([1, 1, 2, -1, -2]))}"
        f" {y} = Slice({x}, {y}a, {y}b, last, {y}c)",
        f"{ints('p', 0, 0, rng.randint(-1, 3), 0, 0, rng.randint(0, 3))} {y} = Pad({x}, {y}p)",
        f"{ints('s', rng.choice([-1, 0]), 1, rng.choice([2, 3]))} {y} = Reshape({x}, {y}s)",
        f"{y}s = Constant<value_floats=[1.0,1.0,{rng.choice([0.5, 0.7, 1.5, 1.7, 2.0])}]>() {y} = Resize({x}, , {y}s)",
        f"{y}, {y}rest = Split<axis=2, num_outputs=2>({x})",
        f"{y} = Concat<axis=2>({x}, {x})",
    ])  # fmt: skip


@pytest.mark.seeds(10)
def test_inferred_shapes_are_those_of_onnxruntime(seed):
    rng = random.Random(seed)
    settled = []
    for _ in range(30):
        steps = " ".join(random_step(rng, x, y) for x, y in zip("xuv", "uvy", strict=True))
        model = parse(f"(float[N,1,T] x) => (y) <float[1,1,3] w = {{1,2,3}}, int64[1] last = {{2}}> {{ {steps} }}")
        model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None))
        graph = analysed(model, Subject).graph
        for length in (1, 2, 3, 5, 10, 17, 30):
            try:
                [y] = onnxruntime_session(model).run(None, {"x": np.zeros((2, 1, length), np.float32)})
            except Exception:
                continue  # nothing is claimed about a run that fails
            sizes = {
                next(iter(dims.atoms(dim))): size
                for dim, size in zip(graph.inputs[0].shape[::2], (2, length), strict=True)
            }
            for dim, size in zip(graph.outputs[0].shape, y.shape, strict=True):
                assert value_at(dim, sizes) in (size, None), (steps, length)
                settled.append(value_at(dim, sizes) is not None)
    assert np.mean(settled) > 0.9
