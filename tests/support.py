import subprocess
import sys

import numpy as np
import onnx
import onnx.parser

import trtmend
from trtmend.analysis.analysed import Analysed
from trtmend.model import storage
from trtmend.model.files import Model
from trtmend.model.source import Source
from trtmend.results import NOTHING_REWRITTEN
from trtmend_models.cases import ROOT
from trtmend_models.running import run


def run_script(name, *words):
    """Runs a command of `scripts/` as a person does."""
    return subprocess.run([sys.executable, ROOT / "scripts" / f"{name}.py", *words], capture_output=True, text=True)


def parse(graph, opset=19, extra_imports=""):
    """A model from the text of its graph, without the name."""
    ir_version = 3 if opset < 7 else 10
    return onnx.parser.parse_model(f'<ir_version: {ir_version}, opset_import: ["" : {opset}{extra_imports}]> g {graph}')


def analysed(model, kind=Analysed):
    return kind.of(Source(Model(model))).analyse()


def ranges(**spans):
    """Options from name=(min, opt, max) shapes."""
    return {
        f"{point}_shapes": {name: span[index] for name, span in spans.items()}
        for index, point in enumerate(("min", "opt", "max"))
    }


def rules_of(report):
    return {finding.rule for finding in report.findings if finding.rule}


def ops_of(model):
    return [node.op_type for graph in storage.graphs_in(model.graph) for node in graph.node]


def floats(*shape, seed=0):
    return np.random.default_rng(seed).uniform(-2, 2, shape).astype(np.float32)


def mended(model, **options):
    """Rewrites, and insists that the result is valid, built and was compared."""
    report = trtmend.rewrite(model, **options)
    onnx.checker.check_model(report.model)
    is_equal = report.onnx_comparison.status == "passed" or report.onnx_comparison.message == NOTHING_REWRITTEN
    assert is_equal and report.build.status == "passed", report.steps
    assert not any("first build" in note for note in report.notes), report.notes
    return report


def assert_equal_on(original, rewritten, feed, atol=0.0):
    for expected, actual in zip(run(original, feed), run(rewritten, feed), strict=True):
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        if atol:
            np.testing.assert_allclose(actual.astype(np.float64), expected.astype(np.float64), atol=atol, rtol=0)
        else:
            np.testing.assert_array_equal(actual, expected)
