"""Random nests of If over shape and value conditions."""

import itertools
import random

import numpy as np
import pytest

import trtmend
from support import floats, parse, ranges
from trtmend_models.running import onnxruntime_session
from trtmend_models.stock_build import stock_builds

SPAN = ([1, 1], [2, 4], [4, 7])
CONSTANTS = """<int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[1] three = {3}, int64[1] nine = {9},
    int64[2] pairs = {-1, 2}, float half = {0.5}, float[3] triple = {1, 2, 3}, float[1,4,1] w = {0.5, -1, 2, 0.3}>"""


class Nest:
    """Writes nodes that turn a matrix into a matrix."""

    def __init__(self, rng):
        self.rng, self.numbers = rng, itertools.count()
        # TensorRT-RTX cannot build a recurrent layer into an engine in which a value decides a size.
        self.extras = rng.choice([["lstm"], ["wider", "cut", "pairs"]])

    def node(self, lines, text):
        name = f"t{next(self.numbers)}"
        lines.append(f"{name} = {text}")
        return name

    def choice(self, lines, condition, then, otherwise):
        def branch(write):
            inner = []
            result = self.node(inner, f"Identity({write(inner)})")
            return f"b{next(self.numbers)} () => ({result}) {{ {' '.join(inner)} }}"

        return self.node(lines, f"If({condition}) <then_branch = {branch(then)}, else_branch = {branch(otherwise)}>")

    def size(self, lines, x, axis):
        return self.node(lines, f"Shape<start={axis}, end={axis + 1}>({x})")

    def condition(self, lines, x):
        kind = self.rng.choice(["flag", "integer", "value", "size", "size"])
        if kind == "flag":
            return self.rng.choice(["p", "q"])
        if kind == "integer":
            return self.node(lines, f"Equal(k, {self.rng.choice(['zero', 'two'])})")
        if kind == "value":
            return self.node(lines, f"Greater({self.node(lines, f'ReduceMax<keepdims=0>({x})')}, half)")
        size = self.size(lines, self.rng.choice([x, "x"]), self.rng.randint(0, 1))
        return self.node(
            lines,
            f"{self.rng.choice(['Equal', 'Less', 'Greater'])}({size}, {self.rng.choice(['one', 'three', 'nine'])})",
        )

    def step(self, lines, x, depth):
        kinds = ["Tanh", "Neg", "Log", *self.extras] + (["if"] * 6 + ["squeeze", "guard"]) * (depth > 0)
        kind = self.rng.choice(kinds)
        if kind == "if":
            arm = lambda inner: self.steps(inner, x, depth - 1)  # noqa: E731
            return self.choice(lines, self.condition(lines, x), arm, arm)
        if kind == "squeeze":
            is_one = self.node(lines, f"Equal({self.size(lines, x, 0)}, one)")
            y = self.choice(lines, is_one, lambda inner: self.node(inner, f"Squeeze({x}, zero)"), lambda inner: x)
            return self.node(lines, f"Reshape({self.node(lines, f'Sin({y})')}, {self.node(lines, f'Shape({x})')})")
        if kind in ("guard", "pairs"):
            width, text = ("three", f"Mul({x}, triple)") if kind == "guard" else ("two", f"Reshape({x}, pairs)")
            fits = self.node(lines, f"Equal({self.size(lines, x, 1)}, {width})")
            return self.choice(lines, fits, lambda inner: self.node(inner, text), lambda inner: x)
        if kind == "lstm":
            steps = self.node(lines, f"LSTM<hidden_size=1>({self.node(lines, f'Unsqueeze({x}, two)')}, w, w)")
            return self.node(lines, f"Reshape({steps}, {self.node(lines, f'Shape({x})')})")
        return self.node(
            lines,
            {"wider": f"Concat<axis=1>({x}, {x})", "cut": f"Slice({x}, zero, two, one)"}.get(kind, f"{kind}({x})"),
        )

    def steps(self, lines, x, depth):
        for _ in range(self.rng.randint(1, 2)):
            x = self.step(lines, x, depth)
        return x


def random_nest(seed):
    lines = []
    result = Nest(random.Random(seed)).steps(lines, "x", 3)
    body = f"{' '.join(lines)} y = Identity({result})"
    return parse(f"(float[N,T] x, bool p, bool q, int64 k) => (float[?,?] y) {CONSTANTS} {{ {body} }}")


@pytest.mark.seeds(40)
def test_random_nest_keeps_its_outputs_and_builds(seed):
    model = random_nest(seed)
    rewritten = trtmend.rewrite(model, **ranges(x=SPAN), inputs={"x": floats(2, 4), "p": True, "q": True, "k": 0}).model
    sessions = [onnxruntime_session(each) for each in (model, rewritten)]
    for rows, columns, p, q, k, top in itertools.product(
        (1, 2, 3, 4), (1, 2, 3, 4, 7), *[(False, True)] * 2, (0, 1, 2), (0.4, 2)
    ):
        feed = {
            "x": np.minimum(floats(rows, columns), np.float32(top)),
            "p": np.array(p),
            "q": np.array(q),
            "k": np.array(k),
        }
        expected, actual = (session.run(None, feed)[0] for session in sessions)
        np.testing.assert_array_equal(actual, expected, strict=True)
    assert stock_builds(rewritten, {"x": dict(zip(("min", "opt", "max"), SPAN, strict=True))})
