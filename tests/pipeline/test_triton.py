"""--triton, read back with Triton's own schema."""

from pathlib import Path

import pytest
from google.protobuf import text_format

import trtmend
from support import parse
from trtmend_models.triton_schema import load_schema


@pytest.fixture(scope="module")
def schema():
    pytest.importorskip("tritonclient")
    return load_schema()


@pytest.fixture
def served(schema, tmp_path):
    def convert(model, **options):
        report = trtmend.convert(model, triton=tmp_path / "models", verify=False, **options)
        assert (tmp_path / "models/model/1/model.plan").read_bytes() == report.engine
        return text_format.Parse((tmp_path / "models/model/config.pbtxt").read_text(), schema.ModelConfig())

    return convert


def described(schema, tensors):
    return [(x.name, schema.DataType.Name(x.data_type), list(x.dims), x.HasField("reshape")) for x in tensors]


def test_a_batch_is_left_out_of_the_sizes(schema, served):
    model = parse(
        "(float16[N,M] x) => (bool[N,M] y, int64[N] top) { y = IsNaN(x) top = ArgMax<axis=1, keepdims=0>(x) }"
    )
    model.graph.input[0].name = model.graph.node[0].input[0] = model.graph.node[1].input[0] = name = 'é "x"\\'
    config = served(model, dims={"N": (1, 2, 8), "M": (2, 3, 4)})
    assert (config.platform, config.max_batch_size) == ("tensorrt_plan", 8)
    assert described(schema, config.input) == [(name, "TYPE_FP16", [-1], False)]
    assert described(schema, config.output) == [("y", "TYPE_BOOL", [-1], False), ("top", "TYPE_INT64", [1], True)]


@pytest.mark.parametrize(
    ("graph", "span"),
    [
        ("(float[N,3] x) => (float[N,3] y) { y = Relu(x) }", (2, 2, 4)),
        ("(float[N,3] x) => (float[?,3] y) { y = Concat<axis=0>(x, x) }", (1, 2, 4)),
    ],
)
def test_a_first_axis_that_is_no_batch_stays(served, graph, span):
    config = served(parse(graph), dims={"N": span})
    assert (config.max_batch_size, list(config.input[0].dims), list(config.output[0].dims)) == (0, [-1, 3], [-1, 3])


def test_profiles_and_sizes_are_named(served):
    model = parse("(float[N,1] x, int64[2] size) => (float[?,?] y) { y = Expand(x, size) }")
    profiles = [{"dims": {"N": n}, "shape_values": {"size": ([n, 1], [n, 2], [n, 4])}} for n in (1, 3)]
    config = served(model, profiles=profiles)
    assert [x.is_shape_tensor for x in config.input] == [False, True] and config.max_batch_size == 0
    assert list(config.instance_group[0].profile) == ["0", "1"]


def test_the_command_names_the_model_after_the_engine_and_spares_the_others(cli):
    Path("repository/other").mkdir(parents=True)
    outcome = cli(
        "convert", parse("(float[2] x) => (float[2] y) { y = Relu(x) }"), "-o", "relu.engine", "--triton", "repository"
    )
    assert outcome.code == 0 and "cannot load an engine of TensorRT-RTX" in outcome.out
    assert Path("repository/relu/1/model.plan").read_bytes() == Path("relu.engine").read_bytes()
    assert sorted(path.name for path in Path("repository").iterdir()) == ["other", "relu"]


def test_what_triton_cannot_serve_writes_nothing(cli):
    outcome = cli(
        "convert", parse("(float x) => (float y) { y = Relu(x) }"), "-o", "m.engine", "--triton", "repository"
    )
    assert outcome.code == 2 and "no scalar" in outcome.err
    assert [path.name for path in Path().iterdir()] == ["model.onnx"]
