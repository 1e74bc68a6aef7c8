from pathlib import Path

import onnx
import pytest

import trtmend
from trtmend_models.cases import case_names, load_case
from trtmend_models.judging import judge
from trtmend_models.matching import assert_same_outputs
from trtmend_models.node_tests import node_cases
from trtmend_models.stock_build import stock_builds


def interface(model):
    return [(info.name, info.type.tensor_type.shape) for info in (*model.graph.input, *model.graph.output)]


def assert_passes(case, cli):
    outcome = cli("rewrite", case.model, "-o", "out.onnx", *case.arguments)
    assert outcome.code == 0, outcome
    rewritten = onnx.load("out.onnx")
    assert_same_outputs(case, rewritten)
    assert stock_builds(rewritten, case.shapes)
    return rewritten


@pytest.mark.parametrize("name", case_names("convert") + case_names("neighbours"))
def test_case_converts(name, cli):
    case = load_case(name)
    rewritten = assert_passes(case, cli)
    onnx.checker.check_model(rewritten, full_check=True)
    assert case.flags or interface(rewritten) == interface(case.model)

    assert (
        cli("rewrite", "out.onnx", "-o", "twice.onnx", "--no-verify", *case.arguments[: 3 * bool(case.shapes)]).code
        == 0
    )
    assert cli("rewrite", "model.onnx", "-o", "again.onnx", "--no-verify", *case.arguments).code == 0
    assert Path("twice.onnx").read_bytes() == Path("out.onnx").read_bytes() == Path("again.onnx").read_bytes()


@pytest.mark.parametrize(
    "name", [name for name in case_names("convert") if load_case(name).shapes and "squeeze-without" not in name]
)
def test_rewrite_without_ranges_holds_for_every_size(name):
    case = load_case(name)
    report = trtmend.rewrite(case.model, verify=False)
    assert not report.relied_on_ranges
    assert_same_outputs(case, report.model)


@pytest.mark.parametrize("case", node_cases(), ids=lambda case: case.name)
def test_onnx_node_test(case, cli):
    assert_passes(case, cli)


@pytest.mark.parametrize("name", case_names("refuse"))
def test_case_is_refused_in_plain_words(name, cli):
    case = load_case(name)
    outcome = cli("convert", case.model, "-o", "out.engine", *case.arguments)
    assert outcome.code == 3
    assert all(word in outcome.err for word in case.names), outcome.err
    assert [path.name for path in Path().iterdir()] == ["model.onnx"]


@pytest.mark.parametrize(
    "name",
    [
        name
        for folder in ("data-sizes", "defaults", "invalid", "odd", "operators", "optimised", "traps", "wild")
        for name in case_names(folder)
        if name != "odd/large-shapes"  # it needs gigabytes: scripts/run_cases.py runs it
    ],
)
def test_case_does_what_its_folder_asks(name):
    judge(load_case(name))
