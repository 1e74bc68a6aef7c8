import json
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import pytest

from support import parse
from trtmend_models.cases import ROOT, load_case
from trtmend_models.planted_faults import FAULTS

HOSTILE = '<script>alert(1)</script>|[bold red]*x*\x1b[2J\n"&'
ALL_REPORTS = ("--report", "r.json", "--junit", "r.xml", "--markdown", "r.md", "--html", "r.html")


def fault(name):
    return next(fault for fault in FAULTS if fault.name == name).models()


def html_tags():
    tags = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(Path("r.html").read_text())
    return tags


def test_json_holds_the_findings_and_the_steps(cli):
    case = load_case("convert/resize-antialias-linear")
    stack = 'File "/lib/torch/nn/module.py", line 9, in call\n'
    stack += '  File "net.py", line 41, in forward\n  File "/lib/torch/nn/up.py", line 2'
    case.model.graph.node[0].metadata_props.add(key="pkg.torch.onnx.stack_trace", value=stack)
    assert cli("check", case.model, *case.arguments, *ALL_REPORTS).code == 0
    report = json.loads(Path("r.json").read_text())
    [finding] = report["findings"]
    assert (report["version"], report["ok"], finding["code"], finding["source"]) == (
        1,
        True,
        "resize-antialias",
        "net.py:41",
    )
    assert [report[step]["status"] for step in ("onnx_comparison", "build", "engine_comparison")] == [
        "passed",
        "passed",
        "not run",
    ]
    assert ElementTree.parse("r.xml").getroot().attrib.items() >= {"failures": "0", "skipped": "1"}.items()


@pytest.mark.parametrize(
    "name", ["a missing output", "a changed type", "a half-pixel shift", "NaN for negative inputs"]
)
def test_every_difference_is_a_junit_failure_and_valid_json(cli, name):
    assert cli("compare", *fault(name), *ALL_REPORTS).code == 1
    assert len(ElementTree.parse("r.xml").findall(".//testcase/failure")) == 1
    assert json.loads(Path("r.json").read_text(), parse_constant=pytest.fail)["exit_code"] == 1


def test_a_run_that_cannot_start_still_reports(cli):
    assert cli("check", "absent.onnx", *ALL_REPORTS).code == 2
    assert "absent.onnx" in ElementTree.parse("r.xml").find(".//error").get("message")


def test_the_page_is_self_contained_and_pictures_the_error(cli):
    assert cli("compare", *fault("a half-pixel shift"), "--html", "r.html").code == 1
    links = [attributes.get("src") or attributes.get("href") for _, attributes in html_tags()]
    assert [link[:22] for link in links if link] == ["data:image/png;base64,"]


def test_names_stay_text_in_every_format(cli):
    model = parse("(uint8[4] x) => (uint8[4] y) { y = Mul(x, x) }")
    model.graph.node[0].name = model.graph.node[0].output[0] = model.graph.output[0].name = HOSTILE
    outcome = cli("check", model, *ALL_REPORTS)
    assert outcome.code == 0 and "\x1b" not in outcome.out and "[bold red]" in outcome.out
    assert json.loads(Path("r.json").read_text())["findings"][0]["node"] == HOSTILE
    assert "<script>" in ElementTree.parse("r.xml").find(".//testcase").get("name")
    assert "script" not in [tag for tag, _ in html_tags()]
    markdown = Path("r.md").read_text()
    assert "<script>" not in markdown and r"\|\[bold red\]\*x\*" in markdown


def test_one_run_lists_every_blocker_by_who_must_act(cli):
    body = " ".join(f"n{i} = com.microsoft.SampleOp(x)" for i in range(30))
    body += f" a = Concat<axis=0>({', '.join(f'n{i}' for i in range(30))}) m = Mul(u, u)"
    body += " s = ReduceSum<keepdims=0>(counts) r = Range(zero, s, one)"
    signature = "(float[2,2] x, uint8[2] u, int64[99] counts) => (float[?,?] a, uint8[2] m, int64[?] r)"
    model = parse(f"{signature} <int64 zero = {{0}}, int64 one = {{1}}> {{ {body} }}", 19, ', "com.microsoft" : 1')
    outcome = cli("check", model)
    assert outcome.code == 3 and len(outcome.out.splitlines()) < 24
    order = ("Fixed", "1 Mul", "standard TensorRT", "1 Range", "you need", "30 SampleOp")
    assert sorted(order, key=outcome.out.index) == list(order)
    assert cli("check", model, "--verbose").out.count("SampleOp 'n") == 30


def test_the_verdict_leads_and_a_node_has_one_entry(cli):
    lines = cli("check", ROOT / "models" / "preprocess.onnxtxt", "--no-verify").out.splitlines()
    assert lines[0].startswith("Done: 2 nodes repaired")
    assert sum("Resize 'resize'" in line for line in lines) == 1


def test_a_failing_rewrite_reports_all_that_it_found(cli, monkeypatch):
    monkeypatch.setattr("trtmend.rules.narrow.wrapped", lambda x, dtype: x + 1)
    model = parse("(uint8[9] x) => (uint8[9] y) { y = Mul(x, x) }")
    outcome = cli("rewrite", model, "-o", "out.onnx", "--junit", "r.xml")
    assert outcome.code == 1 and "Fixed by trtmend" in outcome.out and "ONNX comparison failed" in outcome.out
    assert ElementTree.parse("r.xml").find(".//testcase[@classname='trtmend.ONNX comparison']/failure") is not None


def test_help_is_grouped_by_topic(cli):
    text = cli("convert", "--help").out
    order = [text.index(words) for words in ("Shapes:", "--dim", "Verifying:", "--no-verify", "Reports:", "--junit")]
    assert order == sorted(order)
