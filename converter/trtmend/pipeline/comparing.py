"""The comparisons: the original against the rewritten model, the parsed network and the engine."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from trtmend.engine import backends
from trtmend.errors import MismatchError, UnavailableError, UsageError
from trtmend.model import files
from trtmend.model.files import Model
from trtmend.model.record import Record
from trtmend.options import Options
from trtmend.pipeline.job import Job
from trtmend.pipeline.mend import Mended, impossible_range
from trtmend.pipeline.outcome import Build, Outcome, Repair
from trtmend.results import FAILED, NOT_RUN, Comparison, Finding, Step
from trtmend.rules.precision import simulated
from trtmend.verify.gate import Gate
from trtmend.verify.network import compare_network

_MODEL_SUFFIXES = (".onnx", *files.TEXT_SUFFIXES)


def compare_result(job: Job, mended: Mended, outcome: Outcome, why_not_run: str | None) -> Iterator[Outcome]:
    """`why_not_run` says why the engine is not run, if it is not."""
    repair = outcome.repair
    assert repair
    job.options.progress("Loading the original")
    gate = Gate(job.original, repair.model, repair.record, job.options, job.scratch)
    if gate.trials.impossible:
        blocker = _impossible_range(gate, mended)
        yield replace(outcome, repair=replace(repair, findings=[*repair.findings, blocker]))
        return
    yield (outcome := replace(outcome, onnx_comparison=_compare_models(gate, repair.model, repair.record)))
    _raise_on_a_difference(outcome)
    yield (outcome := replace(outcome, network_comparison=_compare_network(job, gate, repair.model)))
    if why_not_run:
        yield (outcome := replace(outcome, engine_comparison=Comparison(message=why_not_run)))
    else:
        assert job.engine
        yield (outcome := replace(outcome, engine_comparison=gate.compare_engine(job.backend.name, job.engine)))
    _settle(outcome, job.options)


def compare_candidate(job: Job, candidate: Any) -> Iterator[Outcome]:
    """A model or an engine that was made elsewhere."""
    options = job.options
    if options.split_on or options.plugin_names:
        raise UsageError("--split-on and --plugins apply when compare converts the model itself")
    is_engine = isinstance(candidate, (str, os.PathLike)) and Path(candidate).suffix.lower() not in _MODEL_SUFFIXES
    yield (
        outcome := _engine_outcome(job, Path(candidate)) if is_engine else _model_outcome(job, files.load(candidate))
    )
    _settle(outcome, options)


def _engine_outcome(job: Job, engine: Path) -> Outcome:
    if not engine.is_file():
        raise UsageError(f"cannot read '{engine}': no such file")
    if reason := backends.why_cannot_run(job.backend):
        raise UnavailableError(reason)
    gate = Gate(job.original, None, Record(precision=job.options.precision), job.options, job.scratch)
    message = "the candidate is an engine"
    return Outcome(
        backend=job.backend,
        build=Build(Step(message=message)),
        onnx_comparison=Comparison(message=message),
        network_comparison=Comparison(message=message),
        engine_comparison=gate.compare_engine(job.backend.name, engine),
    )


def _model_outcome(job: Job, candidate: Model) -> Outcome:
    record = Record.read(candidate.proto)
    record.precision = job.options.precision or record.precision
    gate = Gate(job.original, candidate, record, job.options, job.scratch)
    message = "the candidate is an ONNX model"
    network = Comparison(message="--network compares what TensorRT's parser makes of the candidate")
    if job.options.network:
        network = _compare_network(job, gate, candidate)
    return Outcome(
        repair=Repair(candidate, record),
        build=Build(Step(message=message)),
        onnx_comparison=_compare_models(gate, candidate, record),
        network_comparison=network,
        engine_comparison=Comparison(message=message),
    )


def _impossible_range(gate: Gate, mended: Mended) -> Finding:
    assert gate.trials.impossible
    point, failure = gate.trials.impossible
    graph = gate.subject.graph
    nodes = [node for node in graph.walk() if node.op == failure.op]
    node = next((node for node in nodes if node.name == failure.node), next(iter(nodes or graph.nodes)))
    return impossible_range(node, point, list(mended.profile.shapes), str(failure))


def _compare_models(gate: Gate, candidate: Model, record: Record) -> Comparison:
    return gate.compare_model(candidate, simulated(candidate) if record.precision else None)


def _compare_network(job: Job, gate: Gate, model: Model) -> Comparison:
    if reason := backends.why_cannot_build(job.backend):
        return Comparison(message=reason)
    return compare_network(gate, model, job.backend.name, job.scratch)


def _raise_on_a_difference(outcome: Outcome) -> None:
    for comparison in outcome.comparisons:
        if comparison.status == FAILED:
            details = [f"'{output.name}': {output.message}" for output in comparison.outputs if not output]
            raise MismatchError("; ".join([comparison.message, *details[:3]]))


def _settle(outcome: Outcome, options: Options) -> None:
    """Raise if a comparison failed, or if the engine had to be run and was not."""
    _raise_on_a_difference(outcome)
    if options.require_gpu and outcome.engine_comparison.status == NOT_RUN:
        raise UnavailableError(f"--require-gpu: {outcome.engine_comparison.message}")


def require_evidence(outcome: Outcome) -> None:
    """`compare` is a gate, and must not pass on nothing."""
    for part in [part for _, part in outcome.variants] or [outcome]:
        for comparison in part.comparisons:
            if comparison.dropped_feeds and not comparison.feeds:
                raise UsageError(comparison.message)
