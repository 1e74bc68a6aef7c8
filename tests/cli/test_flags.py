import contextlib
import random
import subprocess
import sys

import pytest

from trtmend import UsageError
from trtmend.cli import values
from trtmend.options import byte_size

NAMES = [
    "x",
    "X",
    "input:0",
    "model/layer_1/in:0",
    "past_key_values.0.key",
    "0",
    "図",
    "ввод",
    "my input",
    "a-b",
    "onnx::Conv_7",
    "x1x2",
]


def spelt_shape(rng, shape):
    joined = lambda separator: separator.join(map(str, shape))  # noqa: E731
    return rng.choice(
        [
            joined("x"),
            joined("X"),
            joined(" x "),
            joined("\u00d7"),
            f"[{joined(',')}]",
            f"[ {joined(', ')} ]",
            f"({joined(', ')})",
        ]
    )


@pytest.mark.seeds(5)
def test_shapes_are_read_however_they_are_spelt(seed):
    rng = random.Random(seed)
    for _ in range(200):
        wanted = {
            name: [rng.randint(0, 4096) for _ in range(rng.randint(1, 5))]
            for name in rng.sample(NAMES, rng.randint(1, 4))
        }
        quotes = [rng.choice(["", "'", '"']) for _ in wanted]
        entries = [
            f"{q}{name}{q}{rng.choice([':', ': '])}{spelt_shape(rng, shape)}"
            for q, (name, shape) in zip(quotes, wanted.items(), strict=True)
        ]
        text = rng.choice([",", ", ", " , "]).join(entries)
        assert values.shapes("--shapes", [text]) == wanted, text
        words = values.repeat_flags(["--trt-min-shapes", *entries, "model.onnx"])
        assert words[-1] == "model.onnx" and values.shapes("--shapes", words[1::2]) == wanted, words


@pytest.mark.seeds(5)
def test_dimensions_and_assignments_are_read_however_they_are_spelt(seed):
    rng = random.Random(seed)
    for _ in range(100):
        name, space, quote = rng.choice(NAMES), rng.choice(["", " "]), rng.choice(["", "'", '"'])
        span = sorted(rng.sample(range(999), 3))
        assert values.dimensions([f"{quote}{name}{space}={space}{f'{space}:'.join(map(str, span))}{quote}"]) == {
            name: span
        }
        value = rng.choice(
            [True, False, rng.randint(-(2**63), 2**63 - 1), rng.uniform(-9, 9), 1e-7, [1, 2.5], [[1], [2]]]
        )
        assert values.assignments([f"{quote}{name}{space}={space}{value}{quote}"]) == {name: value}


@pytest.mark.seeds(5)
def test_any_text_is_read_or_refused_plainly(seed):
    rng = random.Random(seed)
    parsers = [lambda texts: values.shapes("-", texts), lambda texts: values.tolerances("-", texts), values.dimensions]
    parsers += [values.shape_values, values.assignments, values.value_ranges]
    for _ in range(500):
        text = "".join(rng.choices("x:=,[]()'\" -.e019é\n", k=rng.randint(0, 12)))
        for parser in parsers:
            with contextlib.suppress(UsageError):
                assert isinstance(parser([text]), dict)


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        (values.shapes("-", ["x:1,3,8,8,y:1,4"]), {"x": [1, 3, 8, 8], "y": [1, 4]}),
        (values.shapes("-", ["'x:1x3 k:scalar'"]), {"x": [1, 3], "k": []}),
        (
            values.repeat_flags(["--shapes", "x:[1,", "3]", "y:[2]", "m.onnx"]),
            ["--shapes", "x:[1, 3]", "--shapes", "y:[2]", "m.onnx"],
        ),
        (values.dimensions(["a=4,b=1:8"]), {"a": [4, 4, 4], "b": [1, 8, 8]}),
        (values.assignments(["a=.5", "b=1x2", "c=TRUE"]), {"a": 0.5, "b": [1, 2], "c": True}),
        (values.tolerances("-", ["1e-3", "out:0:0.5"]), {"": 1e-3, "out:0": 0.5}),
        (values.value_ranges(["[-1, 1]", "in:0:[0,255]"]), {"": (-1, 1), "in:0": (0, 255)}),
        ([byte_size(text, "-") for text in ("64", "2G", "1.5 MiB", "100b")], [64 << 20, 2 << 30, 3 << 19, 100]),
    ],
)
def test_particular_spellings(actual, expected):
    assert actual == expected


def test_help_imports_nothing_heavy():
    run = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "trtmend", "convert", "--help"], capture_output=True, text=True
    )
    assert "--min-shapes" in run.stdout
    assert "numpy" not in run.stderr and "onnx" not in run.stderr
