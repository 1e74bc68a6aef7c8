"""Repairs a model with no verification, parses it, and holds the network against ONNX Runtime. Nothing is built."""

from __future__ import annotations

import re
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import helper
from onnx.reference import ReferenceEvaluator

from trtmend.engine.network import NetworkFault, NotComputable, NotParsed
from trtmend.engine.network.evaluation import Program
from trtmend.engine.network.reading import parse
from trtmend.errors import TrtmendError
from trtmend.model.files import Model
from trtmend.model.importer import import_graph
from trtmend.verify.network import own_scatters
from trtmend_models.cases import Case, Feed
from trtmend_models.mending import repaired_for
from trtmend_models.misread_variants import Variant
from trtmend_models.running import onnxruntime_session

EQUAL, MISREAD, REFUSED, INVALID, CRASHED = VERDICTS = "equal", "misread", "refused", "invalid", "crashed"
MAX_BYTES = 50_000  # larger tests are run, but not varied
# Variants that ONNX Runtime runs, though the standard gives them no result or leaves their rounding open.
_UNDEFINED = re.compile(
    r"celu.*alpha=0.0|pool.* p=0|(quantize|qlinear).*(zeros|int32 for float32)|roialign.*(negative|inverted) integers"
    r"|attention.*(scale=-|softmax_precision)|scatter.*mean.*opset"
)
_BEYOND_ONNXRUNTIME = ("NOT_IMPLEMENTED", "pset", "IR version", "MLDataType")


def repaired(model: onnx.ModelProto) -> onnx.ModelProto | None:
    try:
        mended = repaired_for("rtx", model)
    except TrtmendError:
        return None
    return None if any(finding.status == "blocked" for finding in mended.findings) else mended.model.proto


def parsed(model: onnx.ModelProto, may_collide: tuple[str, ...] = ()) -> Program:
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, Path(folder) / "model.onnx")
        return Program(parse(Path(folder) / "model.onnx", "rtx"), may_collide)


def reference(model: onnx.ModelProto, feed: Feed) -> list[np.ndarray] | None:
    """None for a model that is not valid, which many variants are not."""
    try:
        try:
            return onnxruntime_session(model).run(None, feed)
        except Exception as error:  # its errors share no other base class
            if not any(sign in str(error) for sign in _BEYOND_ONNXRUNTIME):
                raise
            return [np.asarray(output) for output in ReferenceEvaluator(model).run(None, feed)]
    except Exception:
        return None


def difference(expected: list[np.ndarray], actual: list[np.ndarray]) -> str | None:
    for wanted, found in zip(expected, actual, strict=True):
        if wanted.shape != found.shape:
            return f"the shape is {list(found.shape)}, not {list(wanted.shape)}"
        agrees = found == wanted
        if "float" in wanted.dtype.name:
            tolerance = 2e-2 if wanted.itemsize == 2 else 1e-3
            wanted, found = wanted.astype(float), found.astype(float)
            largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
            agrees = np.isclose(found, wanted, tolerance, tolerance * largest / 10, equal_nan=True)
        if not np.all(agrees):
            return f"it gives {found[~agrees][0]:.6g}, not {wanted[~agrees][0]:.6g}"
    return None


def judge(model: onnx.ModelProto, feed: Feed, expected: list[np.ndarray] | None, stock: bool) -> tuple[str, str]:
    if expected is None:
        return INVALID, ""
    candidate = model if stock else repaired(model)
    if candidate is None:
        return REFUSED, ""
    may_collide = own_scatters(import_graph(Model(model, None)))
    try:
        found = difference(expected, list(parsed(candidate, may_collide).run(feed, seconds=5).values()))
    except (NotParsed, NotComputable):
        return REFUSED, ""
    except NetworkFault as fault:
        found = str(fault)
    return (MISREAD, found) if found else (EQUAL, "")


def judge_variant(variant: Variant, stock: bool) -> tuple[str, str]:
    if _UNDEFINED.search(variant.label):
        return INVALID, ""
    for output in variant.model.graph.output:
        output.ClearField("type")
    try:
        model = onnx.shape_inference.infer_shapes(variant.model, check_type=True, strict_mode=True)
        context = onnx.checker.C.CheckerContext()
        context.ir_version, context.opset_imports = model.ir_version, {"": model.opset_import[0].version}
        onnx.checker.check_node(variant.node, context)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        return INVALID, ""
    expected = reference(model, variant.feed)
    if model.graph.node[0].op_type == "MeanVarianceNormalization" and expected and np.isnan(expected[0]).any():
        return INVALID, ""  # ONNX Runtime leaves out the standard's epsilon
    return judge(model, variant.feed, expected, stock)


def base_variant(case: Case) -> Variant:
    """In the oldest opset that has this version of the operator, so that ONNX Runtime runs as many as it can."""
    base = Variant(case.name, case.model, case.feeds[0]).changed("")
    base.label, opset = case.name, base.model.opset_import[0]
    opset.version = max(base.schema.since_version, min(opset.version, 7))
    base.model.ir_version = max(helper.find_min_ir_version_for([opset]), 4)
    return base


def is_varied(case: Case) -> bool:
    size = case.model.ByteSize() + sum(array.nbytes for array in case.feeds[0].values())
    return len(case.model.graph.node) == 1 and size <= MAX_BYTES
