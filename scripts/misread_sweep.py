"""Looks for models that TensorRT's parser misreads, among variants of the standard's node tests. Nothing is built.

Each variant is repaired with no verification, parsed, computed on the CPU and held against ONNX Runtime.
"""

from __future__ import annotations

import argparse
import re
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import onnx
from onnx import helper
from onnx.reference import ReferenceEvaluator

from cases import Case, Feed, onnxruntime_session
from misread_variants import Variant, variants
from node_tests import operator_of, standard_cases
from trtmend.engine import child
from trtmend.engine.network import NetworkFault, NotComputable, NotParsed
from trtmend.engine.network.evaluation import Program
from trtmend.engine.network.reading import parse
from trtmend.errors import TrtmendError
from trtmend.legality.backend import RTX
from trtmend.model.files import Model
from trtmend.model.importer import import_graph
from trtmend.options import Options
from trtmend.pipeline.mend import mend
from trtmend.verify.network import own_scatters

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
        mended = mend(Model(model, None), Options(), RTX)
    except TrtmendError:
        return None
    return None if any(finding.status == "blocked" for finding in mended.findings) else mended.model.proto


def parsed(model: onnx.ModelProto, may_collide: tuple[str, ...] = ()) -> Program:
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, Path(folder) / "model.onnx")
        return Program(parse(Path(folder) / "model.onnx", RTX.name), may_collide)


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


def judged_apart(function: str, *arguments: object) -> tuple[str, str]:
    """In a child process, since ONNX Runtime and the parser both crash on some variants."""
    try:
        return child.call(f"misread_sweep:{function}", *arguments, kind="sweep")
    except child.Crashed as crash:
        return CRASHED, str(crash)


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


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("operators", nargs="*", help="all, if none is named")
    parser.add_argument("--stock", action="store_true", help="parse each model as it is")
    parser.add_argument("--bases", type=int, default=3, help="tests to vary for each operator")
    parser.add_argument("--mixtures", type=int, default=8, help="combinations of changes for each of those")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    by_operator = defaultdict(list)
    for case in standard_cases(arguments.operators or None):
        by_operator[operator_of(case.model)].append(case)

    counts: dict[str, Counter[str]] = {"node tests": Counter(), "variants": Counter()}

    def record(group: str, label: str, verdict: str, reason: str) -> None:
        counts[group][verdict] += 1
        if verdict in (MISREAD, CRASHED):
            print(f"{label}: {reason}", flush=True)

    for cases in by_operator.values():
        rng, bases = np.random.default_rng(arguments.seed), []
        for case in cases:
            verdict, reason = judged_apart(
                "judge", case.model, case.feeds[0], (case.expected or [])[0], arguments.stock
            )
            record("node tests", case.name, verdict, reason)
            if verdict != REFUSED and is_varied(case):
                bases.append(case)
        for index in rng.permutation(len(bases))[: arguments.bases]:
            for variant in variants(base_variant(bases[index]), arguments.mixtures, rng):
                record("variants", variant.label, *judged_apart("judge_variant", variant, arguments.stock))
    for group, count in counts.items():
        print(f"{group}: " + ", ".join(f"{count[verdict]} {verdict}" for verdict in VERDICTS))
    return int(any(count[MISREAD] for count in counts.values()))


if __name__ == "__main__":
    sys.exit(main())
