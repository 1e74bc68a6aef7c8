"""What the release at e6764ab promised. That release wrote the files in `released/`; never write them again."""

import dataclasses
import inspect
import json
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest
import typer

import trtmend
from support import floats, ops_of, parse
from trtmend.cli import app
from trtmend.options import Options
from trtmend_models.running import run

FOLDER = Path(__file__).parent / "released"
SURFACE = json.loads((FOLDER / "surface.json").read_text())
ORIGINAL = FOLDER / "original.onnxtxt"
DIMS = ["--dim", "N=1:1:2", "--dim", "H=4:8:12"]


def assert_holds(now, then, place="report"):
    """Every key of `then` is in `now`, with a value of the same type."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert key in now, f"{place}.{key}"
            assert_holds(now[key], value, f"{place}.{key}")
    elif isinstance(then, list) and then and now:
        assert_holds(now[0], then[0], f"{place}[0]")
    elif None not in (now, then):
        assert isinstance(now, (int, float) if isinstance(then, float) else type(then)), place


@pytest.mark.parametrize("command", SURFACE["flags"])
def test_flags_and_arguments_stay(command):
    parameters = typer.main.get_command(app).commands[command].params
    assert set(SURFACE["flags"][command].split()) <= {flag for parameter in parameters for flag in parameter.opts}
    positional = SURFACE["verbs"][command].split()[:-1]
    assert list(inspect.signature(getattr(trtmend, command)).parameters)[: len(positional)] == positional


def test_names_and_options_stay():
    assert all(getattr(trtmend, name) for name in SURFACE["names"].split())
    assert set(SURFACE["options"].split()) <= {field.name for field in dataclasses.fields(Options)}


def test_the_report_keeps_its_fields_and_codes(cli):
    words = ["rewrite", ORIGINAL, "-o", "out.onnx", *DIMS, "--plugins", "all", "--set", "flip=true"]
    assert cli(*words, "--report", "report.json").code == 0
    now, then = (json.loads((folder / "report.json").read_text()) for folder in (Path(), FOLDER))
    assert_holds(now, then)
    assert all(now[key] == then[key] for key in ("version", "changed_types", "fixed_inputs", "relied_on_ranges"))
    assert {(f["node"], f["code"]) for f in then["findings"]} <= {(f["node"], f["code"]) for f in now["findings"]}


def test_the_split_manifest_keeps_its_form(cli):
    assert cli("rewrite", ORIGINAL, "-o", "split.onnx", *DIMS, "--split-on", "flip", "--no-verify").code == 0
    now, then = (json.loads((folder / "split.manifest.json").read_text()) for folder in (Path(), FOLDER))
    assert then.items() <= now.items()


def test_a_stored_model_opens_with_its_metadata_and_plugin_nodes():
    stored = FOLDER / "rewritten.onnx"
    assert {"BroadcastMul", "SwitchLayer", "ResizeNearest", "ResizeAntialias"} <= set(ops_of(onnx.load(stored)))
    comparison = trtmend.compare(ORIGINAL, stored)
    assert comparison.onnx_comparison.status == "passed"
    assert (comparison.fixed_inputs, comparison.changed_types["counts"]["to"]) == ({"flip": True}, "int32")
    assert trtmend.convert(stored).build.status == "passed"  # with the ranges that it records
    with pytest.raises(trtmend.ConversionError, match="wider range"):
        trtmend.convert(stored, dims={"H": (1, 8, 12)})


def test_a_stored_feed_replays_its_fault():
    wrong = onnx.parser.parse_model(ORIGINAL.read_text().replace("a = Relu", "a = Abs"))
    report = trtmend.compare(ORIGINAL, wrong, inputs=FOLDER / "failing.npz")
    assert (report.exit_code, report.onnx_comparison.feeds) == (1, 1)


def test_a_rule_that_uses_all_that_the_manual_offered_still_works():
    @trtmend.rule("Softsign", action="spelt out")
    def spelt_out(site: trtmend.Site):
        b, [x] = site.b, site.inputs
        assert (site.node.op, site.node.attrs, x.rank, x.shape[1], x.constant) == ("Softsign", {}, 2, 4, None)
        size = b.where((x < 0) | ~(x > 0) & (x < 1), 0 - x, b.maximum(x, b.minimum(x, 0.0)))
        one = b.op("Neg", b.constant(-1, x.dtype))
        assert one.constant == 1
        order = b.arange(b.dim(x, 0)) % 1000
        rows = b.gather(b.concat([x, x * 2.0]), order.cast(onnx.TensorProto.INT32))
        return b.reshape(rows / (size + one), [b.dim(x, 0), 4])

    @trtmend.rule("Relu")
    def says_nothing(site):
        return None

    @trtmend.rule("Relu", fixes=["missing-operator"])
    def gives_a_reason(site):
        return "it has a reason"

    original = parse("(float[N,4] x) => (float[N,4] y) { s = Softsign(x) y = Relu(s) }")
    report = trtmend.rewrite(original, rules=[spelt_out, says_nothing, gives_a_reason])
    assert [(finding.rule, finding.action) for finding in report.findings] == [("spelt_out", "spelt out")]
    feed = {"x": floats(3, 4)}
    np.testing.assert_allclose(run(report.model, feed), run(original, feed), rtol=1e-6)
