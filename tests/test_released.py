"""What each release promised. It wrote the files in the folder of its commit in `released/`; never write them again.

The `.onnxtxt` files there are what it was given. tests/machines/test_load.py has what needs a GPU.
"""

import dataclasses
import inspect
import json
import pkgutil
import shlex
import shutil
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

RELEASES = Path(__file__).parent / "released"
FIRST, SECOND = RELEASES / "e6764ab", RELEASES / "4dc12a0"
ORIGINAL = FIRST / "original.onnxtxt"
DIMS = ["--dim", "N=1:1:2", "--dim", "H=4:8:12"]


def read(path):
    return json.loads(Path(path).read_text(encoding="utf-8"))


SURFACES = {folder.name: read(folder / "surface.json") for folder in sorted(RELEASES.iterdir())}
SECOND_SURFACE = SURFACES[SECOND.name]
every_release = pytest.mark.parametrize("surface", SURFACES.values(), ids=SURFACES)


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


def parameters_of(command):
    return typer.main.get_command(app).commands[command].params


@every_release
def test_flags_stay(surface):
    for command, flags in surface["flags"].items():
        now = {flag for parameter in parameters_of(command) for flag in parameter.opts}
        assert set(flags.split()) <= now, command


@every_release
def test_the_verbs_keep_their_arguments(surface):
    for verb, names in surface["verbs"].items():
        positional = names.split()[:-1]
        assert list(inspect.signature(getattr(trtmend, verb)).parameters)[: len(positional)] == positional


@every_release
def test_names_and_options_stay(surface):
    assert all(getattr(trtmend, name) for name in surface["names"].split())
    assert set(surface["options"].split()) <= {field.name for field in dataclasses.fields(Options)}


@every_release
def test_a_rule_can_name_each_code(surface):
    codes = surface["codes"].split()
    assert len(trtmend.rule("Relu", fixes=codes)(lambda site: None).fixes) == len(codes)


# e6764ab


def test_the_report_keeps_its_fields_and_codes(cli):
    words = ["rewrite", ORIGINAL, "-o", "out.onnx", *DIMS, "--plugins", "all", "--set", "flip=true"]
    assert cli(*words, "--report", "report.json").code == 0
    now, then = read("report.json"), read(FIRST / "report.json")
    assert_holds(now, then)
    assert all(now[key] == then[key] for key in ("version", "changed_types", "fixed_inputs", "relied_on_ranges"))
    assert {(f["node"], f["code"]) for f in then["findings"]} <= {(f["node"], f["code"]) for f in now["findings"]}


def test_the_split_manifest_keeps_its_form(cli):
    assert cli("rewrite", ORIGINAL, "-o", "split.onnx", *DIMS, "--split-on", "flip", "--no-verify").code == 0
    assert read(FIRST / "split.manifest.json").items() <= read("split.manifest.json").items()


def test_a_stored_model_opens_with_its_metadata_and_plugin_nodes():
    stored = FIRST / "rewritten.onnx"
    assert {"BroadcastMul", "SwitchLayer", "ResizeNearest", "ResizeAntialias"} <= set(ops_of(onnx.load(stored)))
    comparison = trtmend.compare(ORIGINAL, stored)
    assert comparison.onnx_comparison.status == "passed"
    assert (comparison.fixed_inputs, comparison.changed_types["counts"]["to"]) == ({"flip": True}, "int32")
    assert trtmend.convert(stored).build.status == "passed"  # with the ranges that it records
    with pytest.raises(trtmend.ConversionError, match="wider range"):
        trtmend.convert(stored, dims={"H": (1, 8, 12)})


def test_a_stored_feed_replays_its_fault():
    wrong = onnx.parser.parse_model(ORIGINAL.read_text().replace("a = Relu", "a = Abs"))
    report = trtmend.compare(ORIGINAL, wrong, inputs=FIRST / "failing.npz")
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


# 4dc12a0


def repeat(cli, name):
    """Runs again, in the test's own folder, a command with which the release wrote its files."""
    for source in SECOND.glob("*.onnxtxt"):
        shutil.copy(source, source.name)
    return cli(*shlex.split(SECOND_SURFACE["commands"][name]))


def assert_has_attributes(result, fields):
    """Of a JSON report, each field is an attribute of the library's. Mappings by name stay mappings."""
    if isinstance(fields, list):
        for item, its_fields in zip(result, fields, strict=False):
            assert_has_attributes(item, its_fields)
    elif isinstance(fields, dict) and not isinstance(result, dict):
        for name in fields.keys() - {"format", "version"}:
            assert_has_attributes(getattr(result, name), fields[name])


def test_commands_take_the_same_arguments(cli):
    for command, count in SECOND_SURFACE["arguments"].items():
        arguments = [parameter for parameter in parameters_of(command) if parameter.param_type_name == "argument"]
        assert sum(argument.required for argument in arguments) <= count <= len(arguments), command
    assert cli("--version").out.startswith("trtmend ")


@pytest.mark.parametrize(("name", "then"), SECOND_SURFACE["signatures"].items(), ids=SECOND_SURFACE["signatures"])
def test_a_function_keeps_its_parameters_and_defaults(name, then):
    parameters = inspect.signature(pkgutil.resolve_name(name)).parameters.values()
    now = [str(parameter.replace(annotation=parameter.empty)) for parameter in parameters]
    assert now[: len(then.split())] == then.split()
    assert all("=" in added or added.startswith("*") for added in now[len(then.split()) :])


def test_errors_keep_their_exit_codes():
    errors = {name: getattr(trtmend, name) for name in SECOND_SURFACE["exit_codes"]}
    assert {name: error.exit_code for name, error in errors.items()} == SECOND_SURFACE["exit_codes"]
    assert all(issubclass(error, trtmend.TrtmendError) for error in errors.values())


@pytest.mark.parametrize("name", ["half", "split", "failing"])
def test_a_command_reports_the_same_fields_and_verdicts(name, cli):
    then = read(SECOND / f"{name}.report.json")
    assert repeat(cli, name).code == then["exit_code"]
    now = read(f"{name}.report.json")
    assert_holds(now, then)
    assert all(now[key] == then[key] for key in ("format", "version", "ok"))
    for new, old in zip([now, *now["variants"]], [then, *then["variants"]], strict=True):
        same = ("exit_code", "command", "changed_types", "fixed_inputs", "relied_on_ranges", "files")
        assert {key: new[key] for key in same} == {key: old[key] for key in same}
        assert new["onnx_comparison"]["status"] == old["onnx_comparison"]["status"]
        assert {(f["node"], f["code"]) for f in old["findings"]} <= {(f["node"], f["code"]) for f in new["findings"]}


@pytest.mark.parametrize("name", ["split", "engines"])
def test_a_command_writes_the_same_manifest(name, cli):
    assert repeat(cli, name).code == 0
    then = read(SECOND / f"{name}.manifest.json")
    assert then.items() <= read(f"{name}.manifest.json").items()
    assert all(Path(variant["file"]).exists() for variant in then["variants"])


def test_the_library_takes_the_same_keywords_and_gives_the_same_fields(tmp_path):
    formats = {name: tmp_path / name for name in ("report", "junit", "markdown", "html")}
    lowering = {"precision": "float16", "half_io": True, "keep_fp32": ["second"]}
    report = trtmend.convert(
        SECOND / "half.onnxtxt", dims={"N": (1, 2, 4)}, fixed={"flip": True}, **lowering, **formats
    )
    then = read(SECOND / "half.report.json")
    assert_has_attributes(report, then)
    assert_holds(json.loads(json.dumps(report.to_dict())), then)
    assert report and report.blockers == [] and all(path.stat().st_size for path in formats.values())
    assert isinstance(report.engine, bytes) and isinstance(report.model, onnx.ModelProto)
    assert isinstance(report.findings[0], trtmend.Finding) and isinstance(report, trtmend.Report)


@pytest.mark.parametrize(
    ("name", "dims"),
    [
        ("bounded", {"N": (1, 2, 4)}),
        ("nonempty", {"N": (1, 2, 4)}),
        ("half", {}),  # it records its ranges
        ("plugins", {"N": (3, 4, 6)}),
        ("split.8000", {}),
        ("split.16000", {}),
    ],
)
def test_a_stored_model_equals_its_original_and_converts_with_its_record(name, dims):
    path = SECOND / f"{name}.onnx"
    stored = onnx.load(path)
    onnx.checker.check_model(stored, full_check=True)
    original = SECOND / f"{name.partition('.')[0]}.onnxtxt"
    assert trtmend.compare(original, path, dims=dims).onnx_comparison.status == "passed"
    report = trtmend.convert(path, dims=dims)
    assert (report.build.status, report.network_comparison.status) == ("passed", "passed")
    assert record_of(stored).items() <= record_of(report.model).items()


def record_of(model):
    entries = [json.loads(entry.value) for entry in model.metadata_props if entry.key == "trtmend"]
    return {key: value for entry in entries for key, value in entry.items() if key != "version"}


def test_a_stored_bound_needs_no_flag_and_is_reported():
    assert trtmend.convert(SECOND / "bounded.onnx", dims={"N": (1, 2, 4)}).max_lengths == {"frames": 9}


def test_a_stored_model_refuses_the_sizes_that_its_proofs_left_out():
    with pytest.raises(trtmend.ConversionError, match="above 0"):
        trtmend.convert(SECOND / "nonempty.onnx", dims={"N": (0, 2, 4)})
    with pytest.raises(trtmend.ConversionError, match="wider range"):
        trtmend.convert(SECOND / "half.onnx", dims={"N": (1, 2, 9)})


def test_a_stored_float16_model_keeps_its_interface():
    report, then = trtmend.convert(SECOND / "half.onnx").to_dict(), read(SECOND / "half.report.json")
    assert all(report[key] == then[key] for key in ("changed_types", "fixed_inputs", "relied_on_ranges"))
    for side in ("inputs", "outputs"):
        for new, old in zip(report["bindings"][side], then["bindings"][side], strict=True):
            assert old.items() <= json.loads(json.dumps(new)).items()


def test_a_stored_model_keeps_a_node_of_each_plugin():
    model = trtmend.rewrite(SECOND / "plugins.onnx", dims={"N": (3, 4, 6)}, verify=False).model
    plugins = {"BroadcastMul", "ColwiseMul", "BroadcastExpand", "ResizeNearest", "ResizeAntialias", "SwitchLayer"}
    assert {node.op_type for node in model.graph.node if node.domain == "trtmend"} == plugins


def test_a_stored_report_replays_its_saved_feed(cli):
    shutil.copytree(SECOND, Path(), dirs_exist_ok=True)
    then = read("failing.report.json")["onnx_comparison"]
    assert cli(*shlex.split(then["replay"])[1:]).code == 1
    now = read("failing.report.json")["onnx_comparison"]
    assert (now["feeds"], now["outputs"][0]["max_abs_error"]) == (1, then["outputs"][0]["max_abs_error"])


def test_a_rule_for_another_domain_works_in_a_subgraph_and_raises_the_opset():
    @trtmend.rule("com.microsoft::BiasGelu", action="spelt with Gelu")
    def with_gelu(site: trtmend.Site):
        assert (site.node.op, site.node.name) == ("BiasGelu", "fused")
        x, bias = site.inputs
        return [site.b.op("Gelu", x + bias, approximate="none")]

    text = """(float[N,2] x, bool c) => (float[N,2] y) <float[2] bias = {1, -2}> {
        y = If(c) <then_branch = t () => (float[N,2] a) { [fused] a = com.microsoft.BiasGelu(x, bias) },
                   else_branch = e () => (float[N,2] b) { b = Neg(x) }>
    }"""
    original = parse(text, extra_imports=', "com.microsoft" : 1')
    report = trtmend.rewrite(original, rules=[with_gelu], dims={"N": (1, 2, 4)})
    assert ("fused", "with_gelu", "spelt with Gelu") in [(f.node, f.rule, f.action) for f in report.findings]
    assert {opset.domain: opset.version for opset in report.model.opset_import}[""] >= 20
    feed = {"x": floats(3, 2), "c": np.array(True)}
    np.testing.assert_allclose(run(report.model, feed), run(original, feed), atol=1e-6)
