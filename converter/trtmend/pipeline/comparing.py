"""The comparisons: the original against the rewritten model, the parsed network and the engine."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from trtmend.analysis.analysed import Analysed
from trtmend.engine import backends, child, running
from trtmend.engine.loading import EngineFiles
from trtmend.errors import MismatchError, UnavailableError, UsageError
from trtmend.legality import invalid
from trtmend.model import files
from trtmend.model.files import Model
from trtmend.model.record import Record
from trtmend.model.source import Source
from trtmend.options import Options
from trtmend.pipeline.batching import declared_request, widened
from trtmend.pipeline.draft import Draft
from trtmend.pipeline.job import Job
from trtmend.pipeline.mend import impossible_range
from trtmend.pipeline.outcome import Outcome
from trtmend.results import FAILED, NOT_RUN, NOTHING_REWRITTEN, PASSED, REWRITTEN_MODEL, Comparison, Finding
from trtmend.rules.precision import simulated
from trtmend.targets import Target
from trtmend.verify.gate import Gate
from trtmend.verify.network import compare_network, whose_fault

_MODEL_SUFFIXES = (".onnx", *files.TEXT_SUFFIXES)


def compare_result(draft: Draft, why_not_run: str | None) -> Iterator[Outcome]:
    """`why_not_run` says why the engine is not run, if it is not."""
    job, outcome = draft.job, Outcome.of(draft)
    job.options.progress("Loading the original")
    is_same = _is_same_graph(job.original, draft.model)
    gate = draft.gate or Gate(job.source, None if is_same else draft.content, draft.record, job.options, job.scratch)
    if gate.trials.impossible and not any(found.code in invalid.CODES for found in draft.findings):
        yield Outcome.of(draft.finding([_impossible_range(gate, draft)]))
        return

    comparison = Comparison(message=NOTHING_REWRITTEN)
    if not is_same:
        gate, comparison = _compare_accepting_losses(gate, draft)
    if comparison.status == FAILED:
        skipped = Comparison(message="the rewritten model already differs")
        outcome = replace(outcome, network_comparison=skipped, engine_comparison=replace(skipped))
    yield (outcome := replace(outcome, onnx_comparison=comparison))
    if comparison.status == FAILED:
        gate.save_results()
    _raise_on_a_difference(outcome)

    yield (outcome := replace(outcome, network_comparison=_compare_own_network(gate, draft)))
    flags = gate.found_ranges(draft.size_inputs).flags if draft.profile.missing or draft.size_inputs else []
    draft = replace(draft, trips=gate.trips, suggested_flags=flags)
    comparison = Comparison(message=why_not_run) if why_not_run else _compare_own_engine(job, gate)
    gate.save_results()
    draft = draft.noting(*filter(None, [whose_fault(outcome.network_comparison, comparison)]))
    yield (outcome := replace(outcome, draft=draft, engine_comparison=comparison))
    _settle(outcome, job.options)


def compare_candidate(job: Job, candidate: Any) -> Iterator[Outcome]:
    """A model or an engine that was made elsewhere."""
    options = job.options
    if options.split_on or options.plugin_names or options.budget:
        raise UsageError("--split-on, --plugins and --budget apply when compare converts the model itself")
    if request := declared_request(job):
        job = replace(job, source=widened(job, request).reference or job.source)
    is_engine = isinstance(candidate, (str, os.PathLike)) and Path(candidate).suffix.lower() not in _MODEL_SUFFIXES
    yield (
        outcome := _engine_outcome(job, Path(candidate)) if is_engine else _model_outcome(job, files.load(candidate))
    )
    _settle(outcome, options)
    if options.network and not is_engine and outcome.network_comparison.status == NOT_RUN:
        raise UsageError(f"--network: {outcome.network_comparison.message}")


def _engine_outcome(job: Job, engine: Path) -> Outcome:
    backend = EngineFiles.of(engine).runtime(job.options.backend)
    gate = Gate(job.source, None, Record(precision=job.options.precision), job.options, job.scratch)
    message, comparison = "the candidate is an engine", _compare_engine(gate, backend, engine)
    gate.save_results()
    return Outcome(
        backend=backend,
        why_not_built=message,
        onnx_comparison=Comparison(message=message),
        network_comparison=Comparison(message=message),
        engine_comparison=comparison,
    )


def _model_outcome(job: Job, candidate: Model) -> Outcome:
    record = Record.read(candidate.proto)
    record.precision = job.options.precision or record.precision
    message = "the candidate is an ONNX model"
    draft = Draft(job, Analysed.of(Source(candidate, is_shared=False)), record).not_built(message)
    gate = Gate(job.source, draft.content, record, job.options, job.scratch)
    network = Comparison(message="--network compares what TensorRT's parser makes of the candidate")
    if job.options.network:
        network = _compare_network(job, gate, draft.content)
    if record.precision:
        draft.content.analyse()
    gate, comparison = _compare_accepting_losses(gate, draft)
    gate.save_results()
    if _is_same_graph(job.original, candidate):
        comparison.notes.append("The candidate has the very graph of the original, so their agreement shows no more.")
    return replace(
        Outcome.of(draft),
        onnx_comparison=comparison,
        network_comparison=network,
        engine_comparison=Comparison(message=message),
    )


def _is_same_graph(original: Model, other: Model) -> bool:
    parts = ("opset_import", "functions", "graph")
    return other is original or (
        other.files() - {other.path} == original.files() - {original.path}
        and all(getattr(other.proto, part) == getattr(original.proto, part) for part in parts)
    )


def _compare_accepting_losses(gate: Gate, draft: Draft) -> tuple[Gate, Comparison]:
    """With --narrow-doubles, the original in float32 is a reference too. Gives the gate that had the last word."""
    comparison = _compare_models(gate, draft)
    if comparison.status == PASSED or not draft.job.options.narrow_doubles:
        return gate, comparison
    narrowed = gate.in_float32(draft.content)
    if narrowed is None:
        return gate, comparison
    second = _compare_models(narrowed, draft)
    second.notes.append(
        f"The reference rounds its doubles, as --narrow-doubles allows. Unrounded: {_differences(comparison)}"
    )
    return narrowed, second


def _impossible_range(gate: Gate, draft: Draft) -> Finding:
    assert gate.trials.impossible
    point, failure = gate.trials.impossible
    graph = gate.subject.graph
    nodes = [node for node in graph.walk() if node.op == failure.op]
    node = next((node for node in nodes if node.name == failure.node), next(iter(nodes or graph.nodes)))
    return impossible_range(node, point, list(draft.profile.shapes), str(failure))


def _compare_models(gate: Gate, draft: Draft) -> Comparison:
    if not draft.record.precision:
        return gate.compare_model(draft.content)
    return gate.compare_model(draft.content, draft.twin or simulated(draft.content.copy(), draft.record))


def _compare_network(job: Job, gate: Gate, candidate: Analysed) -> Comparison:
    stand_in = backends.stand_in(job.backend)
    if reason := backends.why_cannot_build(stand_in or job.backend):
        return Comparison(message=reason)
    comparison = gate.not_run() or compare_network(gate, candidate, stand_in or job.backend, job.scratch)
    if stand_in:
        comparison.notes.append(f"The parser was that of {stand_in}, in the place of {job.backend}.")
    return comparison


def _compare_own_network(gate: Gate, draft: Draft) -> Comparison:
    """Where nothing runs the original, the parser can still be held to what it was given."""
    job = draft.job
    if gate.trials.reference or _is_same_graph(job.original, draft.model):
        return _compare_network(job, gate, draft.content)
    own = Gate(
        draft.content, None, replace(draft.record, types={}, padded={}), replace(job.options, fixed={}), job.scratch
    )
    comparison = _compare_network(job, own, draft.content)
    gate.trips = own.trips
    if not comparison.feeds:
        return gate.not_run() or comparison
    return replace(comparison, reference=REWRITTEN_MODEL)


def _compare_own_engine(job: Job, gate: Gate) -> Comparison:
    assert job.engine
    try:
        return _compare_engine(gate, job.backend, job.engine)
    except running.CannotLoad as error:
        return Comparison(message=f"the engine was not run, because {error}")


def _compare_engine(gate: Gate, backend: Target, engine: Path) -> Comparison:
    try:
        return gate.compare_engine(lambda feeds: running.run_feeds(backend, engine, feeds))
    except child.Crashed as crash:
        return Comparison(status=FAILED, message=f"the engine crashed: {crash}")


def _raise_on_a_difference(outcome: Outcome) -> None:
    for comparison in outcome.comparisons:
        if comparison.status == FAILED:
            raise MismatchError(_differences(comparison))


def _differences(comparison: Comparison) -> str:
    details = [f"'{output.name}': {output.message}" for output in comparison.outputs if not output]
    return "; ".join([comparison.message, *details[:3]])


def _settle(outcome: Outcome, options: Options) -> None:
    """Raise if a comparison failed, or if the engine had to be run and was not."""
    _raise_on_a_difference(outcome)
    if options.require_gpu and outcome.engine_comparison.status == NOT_RUN:
        raise UnavailableError(f"--require-gpu: {outcome.engine_comparison.message}")


def require_evidence(outcome: Outcome) -> None:
    """`compare` is a gate, and must not pass on nothing: some step must have checked every output."""
    for part in [part for _, part in outcome.variants] or [outcome]:
        if not any(comparison.vouches_for_the_result for comparison in part.comparisons):
            tried = [each for each in part.comparisons if each.message != NOTHING_REWRITTEN and each.status != PASSED]
            nearest = max(tried, key=lambda each: (each.feeds, each.dropped_feeds))
            raise UsageError(f"nothing is shown to be equal: {nearest.message}")
