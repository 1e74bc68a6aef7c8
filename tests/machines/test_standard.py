"""The stand-in for standard TensorRT on unrepaired models: what it refuses, and the numbers that it gives."""

import importlib
import sys

import numpy as np
import onnx
import pretend
import pytest

from support import floats, parse
from trtmend.engine import libraries
from trtmend.engine.network import NetworkFault, NotComputable
from trtmend.engine.network.evaluation import Program
from trtmend.engine.network.reading import read
from trtmend_models.running import run

pytest.importorskip("tensorrt_rtx")
pretend_tensorrt = importlib.import_module("pretend_tensorrt")  # which imports TensorRT-RTX
pytestmark = pytest.mark.filterwarnings("ignore:Use del obj instead")  # the bindings say so of a subclass of Builder


class Parsed:
    """A model on the stand-in, in this process."""

    def __init__(self, trt, model, path, native_norm):
        onnx.save(model, path)
        self.trt, self.path, self.builder = trt, path, libraries.new_builder(trt)
        self.definition = libraries.new_network(trt, self.builder)
        self.parser = trt.OnnxParser(self.definition, libraries.logger(trt))
        if not native_norm:
            self.parser.clear_flag(trt.OnnxParserFlag.NATIVE_INSTANCENORM)
        self.parser.parse_from_file(str(path))
        self.errors = [self.parser.get_error(index) for index in range(self.parser.num_errors)]

    def network(self, **feed):
        assert [error.desc() for error in self.errors] == []
        [output] = Program(read(self.trt, self.definition, self.path)).run(feed).values()
        return output

    def engine(self, **feed):
        content = self.builder.build_serialized_network(self.definition, self.builder.create_builder_config())
        engine = self.trt.Runtime(None).deserialize_cuda_engine(content)
        [output] = engine.create_execution_context()._compute(feed)
        return output


@pytest.fixture
def parsed(monkeypatch, tmp_path):
    def on(version, model, native_norm=True):
        monkeypatch.setattr(pretend_tensorrt.state, "machine", pretend.Machine(str(tmp_path), standard=version))
        sys.modules.pop("pretend_standard", None)
        return Parsed(importlib.import_module("pretend_standard"), model, tmp_path / "model.onnx", native_norm)

    yield on
    sys.modules.pop("pretend_standard", None)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4, strict=False)
    assert actual.shape == np.shape(expected)


@pytest.mark.parametrize(
    ("last", "next_", "opset", "graph"),
    [
        ("10.3.0", "10.4.0", 17, "() => (float[8] y) <int64 n = {8}> { [at] y = HannWindow(n) }"),
        ("10.7.0", "10.8.0", 15, "(float[3] x, int64[3] n) => (float[3] y) { [at] y = Pow(x, n) }"),
        (
            "10.8.0",
            "10.9.0",
            18,
            '(float[3] x, int64[1,1] i, float[1] u) => (float[3] y) { [at] y = ScatterND<reduction="none">(x, i, u) }',
        ),
    ],
    ids=["window", "Pow", "ScatterND"],
)
def test_a_refusal_names_the_node_and_ends_with_its_version(parsed, last, next_, opset, graph):
    model = parse(graph, opset)
    [error] = parsed(last, model).errors
    assert (error.node_name(), error.node_operator()) == ("at", model.graph.node[0].op_type)
    assert parsed(next_, model).errors == []


def test_a_refused_node_without_a_name_in_a_branch_is_called_as_the_parser_calls_it(parsed):
    model = parse("""(bool c, int32[3] x) => (int32[3] y) { y = If(c) <
        then_branch = a () => (int32[3] p) { p = Pow(x, x) }, else_branch = b () => (int32[3] q) { q = Neg(x) }> }""")
    assert {error.node_name() for error in parsed("10.11.0", model).errors} == {"node_of_p"}


def sampler(mode, opset=20):
    signature = "(float[1,1,4,4] x, float[1,3,3,2] grid) => (float[1,1,3,3] y)"
    return parse(f'{signature} {{ y = GridSample<mode="{mode}">(x, grid) }}', opset)


@pytest.mark.parametrize(
    ("model", "read_as"),
    [(sampler("linear"), "nearest"), (sampler("cubic"), "nearest"), (sampler("bilinear", 16), "linear")],
    ids=["linear", "cubic", "bilinear"],
)
def test_the_modes_of_opset_20_are_read_as_nearest(parsed, model, read_as):
    feed = {"x": floats(1, 1, 4, 4), "grid": floats(1, 3, 3, 2, seed=1) / 3}
    [expected], stand_in = run(sampler(read_as), feed), parsed("11.1.0", model)
    assert_close(stand_in.network(**feed), expected)
    assert_close(stand_in.engine(**feed), expected)


def test_log_sum_exp_loses_its_axes(parsed):
    model = parse("(float[2,3] x) => (float[?,1] y) <int64[1] axes = {1}> { y = ReduceLogSumExp(x, axes) }")
    x, stand_in = floats(2, 3), parsed("11.1.0", model)
    assert_close(stand_in.network(x=x), [[np.log(np.exp(x).sum())]])
    assert_close(stand_in.engine(x=x), [[np.log(np.exp(x).sum())]])


def test_a_function_takes_its_input_from_outside_up_to_10_7(parsed):
    model = parse(
        """(float[2] a, float[2] b) => (float[2] y) { y = own.Negated(b) }
        <domain: "own", opset_import: ["" : 19]> Negated (a) => (c) { c = Neg(a) }""",
        extra_imports=', "own" : 1',
    )
    a, b = floats(2), floats(2, seed=1)
    assert_close(parsed("10.7.0", model).network(a=a, b=b), -a)
    assert_close(parsed("10.8.0", model).network(a=a, b=b), -b)


def scatter(data, updates, axis, reduction="add", indices="int64"):
    signature = f"(float{data} x, {indices}{updates} i, float{updates} u) => (float{data} y)"
    return parse(f'{signature} {{ [at] y = ScatterElements<axis={axis}, reduction="{reduction}">(x, i, u) }}')


@pytest.mark.parametrize("version", ["10.3.0", "11.1.0"])
@pytest.mark.parametrize(("axis", "reduction"), [(0, "add"), (1, "mul"), (-1, "max"), (-2, "min")])
def test_the_scatter_plugin_is_right_within_its_contract(parsed, version, axis, reduction):
    sizes = [3, 4, 5]
    sizes[axis] = 7
    model = scatter([3, 4, 5], sizes, axis, reduction)
    feed = {"x": floats(3, 4, 5), "i": np.random.default_rng(0).integers(0, 3, sizes), "u": floats(*sizes, seed=1)}
    [expected], stand_in = run(model, feed), parsed(version, model)
    assert_close(stand_in.network(**feed), expected)
    assert_close(stand_in.engine(**feed), expected)


@pytest.mark.parametrize(
    ("axis", "indices", "expected"),
    [(1, [[0], [-1]], [[1, 0, 1], [0, 0, 0]]), (0, [[1, 1]], [[0, 0, 1], [1, 0, 0]])],
    ids=["a negative index", "narrow updates"],
)
def test_the_scatter_plugin_writes_to_the_wrong_place(parsed, axis, indices, expected):
    feed = {"x": np.zeros((2, 3), "f"), "i": np.array(indices), "u": np.ones(np.shape(indices), "f")}
    model = scatter([2, 3], list(np.shape(indices)), axis)
    stand_in = parsed("11.1.0", model)
    assert stand_in.network(**feed).tolist() == stand_in.engine(**feed).tolist() == expected
    assert run(model, feed)[0].tolist() != expected


def test_a_write_before_the_output_is_a_fault_of_the_network_and_lost_in_the_engine(parsed):
    stand_in = parsed("11.1.0", scatter([3], [1], 0))
    feed = {"x": np.zeros(3, "f"), "i": np.array([-1]), "u": np.ones(1, "f")}
    with pytest.raises(NetworkFault, match="plugin layer of 'at' fails: the index -1 makes it write outside"):
        stand_in.network(**feed)
    assert not stand_in.engine(**feed).any()


def test_the_scatter_plugin_refuses_int32_indices(parsed):
    [error] = parsed("11.1.0", scatter([3], [1], 0, indices="int32")).errors
    assert error.node_name() == "at" and "int64" in error.desc()


def roi_align(attributes, opset=16):
    signature = "(float[2,3,9,8] x, float[4,4] boxes, int64[4] images) => (float[4,3,2,3] y)"
    return parse(
        f"{signature} {{ y = RoiAlign<output_height=2, output_width=3{attributes}>(x, boxes, images) }}", opset
    )


ROI_FEED = {
    "x": floats(2, 3, 9, 8),
    "boxes": np.float32([[0, 0, 7, 8], [1.2, 2.1, 3.3, 7.7], [-3, -3, 12, 5], [5, 5, 5.5, 6]]),
    "images": np.array([0, 1, 1, 0]),
}
DEFORM_FEED = {"x": floats(1, 2, 5, 5), "w": floats(3, 2, 2, 2, seed=1), "offsets": floats(1, 8, 4, 4, seed=2)}
DEFORM = "(float[1,2,5,5] x, float[3,2,2,2] w, float[1,8,4,4] offsets) => (float[1,3,4,4] y)"
SUPPRESSION = """(float[1,6,4] boxes, float[1,1,6] scores) => (int64[?,3] y)
    <int64[1] most = {4}, float[1] overlap = {0.1}, float[1] least = {-1}>
    { y = NonMaxSuppression(boxes, scores, most, overlap, least) }"""


@pytest.mark.parametrize(
    ("model", "feed"),
    [
        (roi_align(", sampling_ratio=0, spatial_scale=0.8"), ROI_FEED),
        (roi_align(", sampling_ratio=2", 10), ROI_FEED),
        (parse(f"{DEFORM} {{ y = DeformConv(x, w, offsets) }}"), DEFORM_FEED),
        (parse("(float[2,3] x) => (int64[2,?] y) { y = NonZero(x) }"), {"x": np.float32([[0, 1, 2], [3, 0, 0]])}),
        (parse(SUPPRESSION, 11), {"boxes": floats(1, 6, 4), "scores": floats(1, 1, 6, seed=1)}),
    ],
    ids=["RoiAlign", "RoiAlign of opset 10", "DeformConv", "NonZero", "NonMaxSuppression"],
)
def test_it_takes_what_tensorrt_rtx_lacks(parsed, model, feed):
    [expected], stand_in = run(model, feed), parsed("10.7.0", model)
    assert_close(stand_in.network(**feed), expected)
    assert_close(stand_in.engine(**feed), expected)


def test_roi_align_takes_one_sample_by_default(parsed):
    [expected], stand_in = run(roi_align(", sampling_ratio=1"), ROI_FEED), parsed("11.1.0", roi_align(""))
    assert_close(stand_in.network(**ROI_FEED), expected)
    assert_close(stand_in.engine(**ROI_FEED), expected)


def test_deform_conv_swaps_the_axes_of_its_attributes(parsed):
    def model(dilations, pads):
        signature = "(float[1,2,5,5] x, float[3,2,3,3] w, float[1,18,5,5] offsets) => (float[1,3,5,5] y)"
        return parse(f"{signature} {{ y = DeformConv<dilations={dilations}, pads={pads}>(x, w, offsets) }}")

    feed = {"x": floats(1, 2, 5, 5), "w": floats(3, 2, 3, 3, seed=1), "offsets": floats(1, 18, 5, 5, seed=2)}
    [expected], stand_in = run(model([2, 1], [2, 1, 2, 1]), feed), parsed("11.1.0", model([1, 2], [1, 2, 1, 2]))
    assert_close(stand_in.network(**feed), expected)
    assert_close(stand_in.engine(**feed), expected)


def test_deform_conv_of_one_axis_reads_past_its_offsets(parsed):
    model = parse("(float[1,1,5] x, float[1,1,2] w, float[1,2,4] o) => (float[1,1,4] y) { y = DeformConv(x, w, o) }")
    with pytest.raises(NetworkFault, match="reads 16 values of its offsets, which has 8"):
        parsed("11.1.0", model).network(x=floats(1, 1, 5), w=floats(1, 1, 2), o=floats(1, 2, 4))


def test_instance_normalization_is_a_plugin_if_the_parser_is_told_so(parsed):
    model = parse("""(float[2,2,3,4] x) => (float[2,2,3,4] y) <float[2] scale = {2, 3}> {
        bias = Constant<value=float[2] {1, -1}>() y = InstanceNormalization<epsilon=0.1>(x, scale, bias) }""")
    x, stand_in = floats(2, 2, 3, 4), parsed("10.7.0", model, native_norm=False)
    kinds = [layer.kind for layer in read(stand_in.trt, stand_in.definition, stand_in.path).layers]
    assert "INSTANCE_NORMALIZATION_PLUGIN" in kinds
    assert_close(stand_in.network(x=x), run(model, {"x": x})[0])


def test_a_plugin_in_a_loop_is_computed(parsed):
    model = parse("""(float[3] x, int64[2] i, float[2] u) => (float[3] y) <int64 trips = {3}, bool go = {1}> {
        y = Loop(trips, go, x) <body = b (int64 n, bool c, float[3] old) => (bool d, float[3] new) {
            d = Identity(c) new = ScatterElements<reduction="add">(old, i, u) }> }""")
    feed = {"x": np.zeros(3, "f"), "i": np.array([2, 0]), "u": np.float32([1, 2])}
    assert parsed("10.7.0", model).network(**feed).tolist() == [6, 0, 3]


@pytest.mark.parametrize("change", ["another plugin", "another operator", "two nodes of the name"])
def test_a_plugin_that_is_not_surely_nvidias_is_not_computed(parsed, change):
    stand_in, other = parsed("11.1.0", scatter([3], [1], 0)), scatter([3], [1], 0)
    if change == "another plugin":
        other.graph.node[0].op_type = "RoiAlign"
    elif change == "another operator":
        other.graph.node[0].op_type = "Theirs"
    else:
        other.graph.node.extend(scatter([3], [1], 0, "max").graph.node)
    onnx.save(other, stand_in.path)
    with pytest.raises(NotComputable, match="the plugin v3 layer of 'at' cannot be computed"):
        stand_in.network()


def test_the_network_step_passes_a_plugin_and_catches_its_fault(cli, monkeypatch, tmp_path_factory):
    pretend.Machine(str(tmp_path_factory.mktemp("machine")), standard="10.7.0").enter(monkeypatch)

    def compared(indices):
        model = parse(f"""(float[2,3] x, float[2,1] u) => (float[2,3] y) <int64[2,1] i = {{{indices}}}> {{
            [at] y = ScatterElements<axis=1, reduction="add">(x, i, u) }}""")
        return cli("compare", model, model, "--network")

    right, wrong = compared("0, 2"), compared("0, -1")
    assert (right.code, wrong.code) == (0, 1) and "'at'" in wrong.out + wrong.err
