"""Holds a sample's rewritten model against the original, with trtmend's own verification off."""

from __future__ import annotations

import functools
import re
import tempfile
import threading
import traceback
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper
from onnx.reference import ReferenceEvaluator

import trtmend
from trtmend.engine.network.evaluation import Program
from trtmend.engine.network.failures import NotComputable, NotParsed
from trtmend.engine.network.reading import parse
from trtmend.legality.problem import IMPOSSIBLE_RANGE
from trtmend.model import toolkits
from trtmend.model.files import Model
from trtmend.model.padding import rows_that_count
from trtmend.model.record import Record
from trtmend.verify.running.pieces import Piecewise
from trtmend_models.cases import Case, Feed
from trtmend_models.fuzzing.writer import Sample
from trtmend_models.matching import assert_outputs_match
from trtmend_models.mending import repaired_for, twin_of, with_exact_kernels
from trtmend_models.stock_build import stock_refusal

SECONDS_TO_RUN = 10
_LOG_PREFIX = re.compile(r"\[[\d/: -]+\] \[TRT\] \[E\]|IBuilder::\w+:|Error Code \d+:|Internal Error:?")
_ONNXRUNTIME_NOISE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ :|Non-zero status code returned while running"
    r"|node\. Name:|Status Message|/onnxruntime_src\S+"
)

EQUAL, UNCHANGED, REFUSED, NEVER_RUNS = "equal", "unchanged", "refused", "the original never runs"
UNFORESEEN = "refused by TensorRT alone"
DIFFERS, NETWORK_DIFFERS, CRASHES = "DIFFERS", "NETWORK DIFFERS", "CRASHES"
NEEDLESSLY_REFUSED = "REFUSED THOUGH STOCK IS RIGHT"
FAULTS = (DIFFERS, NETWORK_DIFFERS, CRASHES, NEEDLESSLY_REFUSED)

Run = Callable[[Feed], list[np.ndarray]]
Reference = list[tuple[Feed, list[np.ndarray]]]


@dataclass(frozen=True)
class Checks:
    backend: str = "rtx"
    network: bool = False
    build: bool = False
    padded: bool = False  # as by --pad-outputs
    cautious: bool = False  # the safer forms that trtmend falls back on when a build fails


@dataclass(frozen=True)
class Verdict:
    kind: str
    cause: str = ""
    feed: Feed | None = None
    rewritten: onnx.ModelProto | None = None


def judge(sample: Sample, checks: Checks) -> Verdict:
    reference = _reference(sample)
    if not reference:
        return Verdict(NEVER_RUNS)
    runs_at_each_point = all(any(feed is ran for ran, _ in reference) for feed in sample.feeds[:3])
    original = Model(_with_declared_outputs(sample.model, reference))
    ranges = {
        f"{point}_shapes": {name: shapes[point] for name, shapes in sample.shapes.items()}
        for point in ("min", "opt", "max")
    }
    options = ranges | sample.options | {"pad_outputs": checks.padded}
    try:
        mended = repaired_for(checks.backend, original.proto, checks.cautious, **options)
    except Exception as error:
        if isinstance(error, trtmend.UsageError) and not runs_at_each_point:
            return Verdict(REFUSED, str(error))
        place = traceback.extract_tb(error.__traceback__)[-1]
        return Verdict(CRASHES, f"{error!r} at {Path(place.filename).name}:{place.lineno}")
    blockers = [finding for finding in mended.findings if finding.status == "blocked"]
    if blocker := next((finding for finding in blockers if finding.code != IMPOSSIBLE_RANGE.name), None):
        # Samples cannot show that float32 is enough for a double.
        if checks.backend == "rtx" and "double" not in blocker.code and _stock_is_right(sample, reference, original):
            is_converted = trtmend.check(original.proto, verify=False, **ranges | sample.options).ok
            return Verdict(UNCHANGED) if is_converted else Verdict(NEEDLESSLY_REFUSED, blocker.code)
        reason = re.match(r"Not repaired, (because .*?)\. ", blocker.action + " ")
        return Verdict(REFUSED, f"{blocker.code} {reason[1] if reason else ''}".strip())
    rewritten = mended.model.with_weights()
    is_changed = rewritten.graph != original.proto.graph
    while is_changed and (fault := _first_difference(sample, reference, lambda: _runner(_as_run(sample, rewritten)))):
        if len(reference) > 1 and _joins_unlike_shapes(original.proto, fault[1]):
            reference = [(feed, outputs) for feed, outputs in reference if feed is not fault[1]]
            continue
        return Verdict(DIFFERS, *fault, rewritten)
    if blockers:  # the rewrite above must be right all the same, and so must the claim
        if runs_at_each_point:
            return Verdict(DIFFERS, f"the original runs at min, opt and max, but: {blockers[0].cause}")
        return Verdict(REFUSED, IMPOSSIBLE_RANGE.name)
    if checks.build and (refusal := stock_refusal(rewritten, sample.shapes)):
        second = None if checks.cautious else judge(sample, replace(checks, cautious=True))
        if second and second.kind not in (REFUSED, UNFORESEEN):
            return second
        return Verdict(UNFORESEEN, _LOG_PREFIX.sub("", refusal), None, rewritten)
    if checks.network and (verdict := _judge_network(sample, reference, rewritten)):
        return verdict
    return Verdict(EQUAL if is_changed else UNCHANGED, rewritten=rewritten)


def _joins_unlike_shapes(model: onnx.ModelProto, feed: Feed) -> bool:
    """The standard forbids that. ONNX Runtime allows it for an empty operand, and leaves its rows unwritten."""
    try:
        ReferenceEvaluator(model).run(None, feed)
    except Exception as error:
        return "concatenation axis must match" in "".join(traceback.format_exception(error))
    return False


def _stock_is_right(sample: Sample, reference: Reference, original: Model) -> bool:
    return not stock_refusal(original.proto, sample.shapes) and not _judge_network(sample, reference, original.proto)


def _as_run(sample: Sample, model: onnx.ModelProto) -> onnx.ModelProto:
    slides = any(attribute.name == "sliding_window_cache" for node in model.graph.node for attribute in node.attribute)
    if slides or any(node.op_type == "QMoE" for node in model.graph.node):
        return with_exact_kernels(model)
    return twin_of(model) if sample.rounds_each_step else model


def _runner(model: onnx.ModelProto) -> Run:
    if any(toolkits.is_known(node.domain, node.op_type) for node in model.graph.node):
        return functools.partial(Piecewise(model, threads=1, is_trusted=True).run, None)
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    settings.log_severity_level = 4
    settings.intra_op_num_threads = 1  # starting a thread pool costs more than these models do
    session = onnxruntime.InferenceSession(model.SerializeToString(), settings, enable_fallback=False)
    dtypes = {info.name: helper.tensor_dtype_to_np_dtype(info.type.tensor_type.elem_type) for info in model.graph.input}

    def run(feed: Feed) -> list[np.ndarray]:
        options = onnxruntime.RunOptions()
        options.log_severity_level = 4
        deadline = threading.Timer(SECONDS_TO_RUN, setattr, (options, "terminate", True))
        deadline.start()
        try:
            outputs = session.run(None, {name: feed[name].astype(dtype) for name, dtype in dtypes.items()}, options)
            return _counted(model, outputs)
        finally:
            deadline.cancel()

    return run


def _counted(model: onnx.ModelProto, outputs: Iterable[np.ndarray]) -> list[np.ndarray]:
    named = dict(zip((info.name for info in model.graph.output), outputs, strict=True))
    return list(rows_that_count(named, Record.read(model).padded).values())


def _reference(sample: Sample) -> Reference:
    """Nothing is promised for a feed on which the original fails."""
    reference = []
    try:
        run = _runner(_as_run(sample, sample.model))
    except Exception:  # ONNX Runtime's errors share no other base class
        return []
    for feed in sample.feeds:
        try:
            outputs = run(feed)
        except Exception:
            continue
        if all(isinstance(output, np.ndarray) for output in outputs):
            reference.append((feed, outputs))
    return reference


def _with_declared_outputs(model: onnx.ModelProto, reference: Reference) -> onnx.ModelProto:
    declared = onnx.ModelProto()
    declared.CopyFrom(model)
    for position, info in enumerate(declared.graph.output):
        [first, *others] = [outputs[position] for _, outputs in reference]
        shape = [None] * first.ndim if all(other.ndim == first.ndim for other in others) else None
        info.type.CopyFrom(helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(first.dtype), shape))
    return declared


def _first_difference(sample: Sample, reference: Reference, load: Callable[[], Run]) -> tuple[str, Feed] | None:
    measure, feed = Case(sample.name, sample.model, [], tolerance=sample.tolerance), reference[0][0]
    try:
        run = load()
        for feed, expected in reference:
            # uint64 comes back as int64 with the same bits.
            pairs = zip(run(feed), expected, strict=True)
            actual = [found.astype(np.uint64) if wanted.dtype == np.uint64 else found for found, wanted in pairs]
            assert_outputs_match(measure, expected, actual)
    except NotComputable:
        raise
    except Exception as error:
        return " ".join(_ONNXRUNTIME_NOISE.sub("", str(error)).split()), feed
    return None


def _judge_network(sample: Sample, reference: Reference, rewritten: onnx.ModelProto) -> Verdict | None:
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(rewritten, path := Path(folder) / "model.onnx")
        try:
            program = Program(parse(path, "rtx"))
            fault = _first_difference(
                sample, reference, lambda: lambda feed: _counted(rewritten, program.run(feed, SECONDS_TO_RUN).values())
            )
        except (NotParsed, NotComputable) as error:
            return Verdict(UNFORESEEN, f"{type(error).__name__}: {error}", None, rewritten)
    return Verdict(NETWORK_DIFFERS, *fault, rewritten) if fault else None
