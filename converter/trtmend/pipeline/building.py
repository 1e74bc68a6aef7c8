"""The build stage: a first attempt, a second with safer forms, and the explanation if both fail."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

from trtmend.engine import backends, targets
from trtmend.engine.device import Gpu
from trtmend.engine.jobs import BuildResult
from trtmend.errors import UsageError
from trtmend.legality.backend import BUILDS_WITHOUT_GPU, PLUGINS
from trtmend.model.publishing import publishing
from trtmend.pipeline import attempts
from trtmend.pipeline.bindings import bindings_of, interface_difference
from trtmend.pipeline.diagnosis import diagnose, failure_text, nodes_named
from trtmend.pipeline.job import Job
from trtmend.pipeline.mend import Mended
from trtmend.pipeline.outcome import Build, Repair
from trtmend.pipeline.repairing import repair
from trtmend.results import FAILED, PASSED, Step


@dataclass(frozen=True)
class Built:
    """TensorRT has the last word, so the repair may be another than the one that was given."""

    mended: Mended
    repair: Repair
    build: Build


def build(job: Job, mended: Mended, repaired: Repair) -> Built:
    if stand_in := backends.stand_in(job.backend):
        return _tried_with(replace(job, backend=stand_in), mended, repaired)
    job.options.progress(f"Building with {job.backend.title}")
    gpu = backends.find_driver().gpu if job.backend.has(BUILDS_WITHOUT_GPU) and not job.options.target_gpus else None
    if gpu and targets.needs_its_own_engine(gpu):
        return _for_this_gpu(job, mended, repaired, gpu)
    return _built(job, mended, repaired)


def _for_this_gpu(job: Job, mended: Mended, repaired: Repair, gpu: Gpu) -> Built:
    """Turing lacks float32 matrix products, among others. Such a model still gets the portable engine."""
    local = replace(job, options=replace(job.options, target_gpus=[gpu.target]))
    result = attempts.attempt(local, repaired.model, mended, job.engine)
    if not result.failed:
        return _accepted(local, mended, repaired, result)
    built = _built(job, mended, repaired)
    if built.build.step.status != PASSED:
        return built
    note = (
        f"The engine does not run on this GPU ({gpu}), for which TensorRT-RTX cannot build it"
        f" ({failure_text(result).rstrip('.')}). Try --fp16, or standard TensorRT: {backends.how_to_get_standard()}"
    )
    return replace(built, build=replace(built.build, notes=[*built.build.notes, note]))


def _tried_with(stand_in: Job, mended: Mended, repaired: Repair) -> Built:
    """A trial by TensorRT-RTX of a model that is repaired for standard TensorRT.

    A failure counts only if it remains once the model is repaired for TensorRT-RTX too.
    """
    why = "standard TensorRT cannot build here"
    if repaired.blockers:
        return Built(mended, repaired, Build(Step(message=why)))
    stand_in.options.progress(f"Building with {stand_in.backend.title}")
    result = attempts.attempt(stand_in, repaired.model, mended)
    if not result.failed:
        step = _accepted(stand_in, mended, repaired, result).build.step
        return Built(mended, repaired, Build(replace(step, message=f"{step.message}; {why}")))
    own_mended, own_repair = repair(stand_in)
    if not own_repair.blockers:
        own = _built(stand_in, own_mended, own_repair)
        if own.build.step.status == FAILED:
            return Built(mended, replace(repaired, findings=[*repaired.findings, *own.repair.blockers]), own.build)
    return Built(mended, repaired, Build(Step(message=f"{why}, and TensorRT-RTX lacks some of what it has")))


def _built(job: Job, mended: Mended, repaired: Repair) -> Built:
    result = attempts.attempt(job, repaired.model, mended, job.engine)
    if not result.failed:
        return _accepted(job, mended, repaired, result)
    named = nodes_named(mended, result)
    lacks_only_plugins = bool(named) and all(node.domain and not node.is_plugin for node in named)
    if lacks_only_plugins and not job.engine and not repaired.blockers:
        message = "the model has custom operators, whose plugins are not loaded here"
        return Built(mended, repaired, Build(Step(message=message)))
    if not repaired.blockers and not lacks_only_plugins and (safer := _with_safer_forms(job, mended, result)):
        return safer
    failed = Build(Step(status=FAILED, message=failure_text(result)))
    # With known blockers in the way, only the parser's list adds anything.
    return (
        Built(mended, repaired, failed)
        if repaired.blockers and not named
        else _explained(job, mended, repaired, result)
    )


def _with_safer_forms(job: Job, first: Mended, failure: BuildResult) -> Built | None:
    """Once more, with no plugin nodes, and the safest form of all that is suspect."""
    job = replace(job, options=replace(job.options, plugins="none"))
    mended, repaired = repair(job, cautious=True)
    is_the_same = mended.model.proto.graph == first.model.proto.graph and not job.options.precision
    had_kernels = bool(first.plugin_nodes) and job.backend.has(PLUGINS)
    if repaired.blockers or (is_the_same and not had_kernels):
        return None
    job.options.progress("Building again with safer forms")
    result = attempts.attempt(job, repaired.model, mended, job.engine, kernels=False)
    if result.failed:
        return None
    forms = "safer forms, and no plugin nodes," if first.plugin_nodes else "safer forms"
    note = f"The first build failed ({failure_text(failure)}), so {forms} are used."
    return _accepted(job, mended, replace(repaired, notes=[*repaired.notes, note]), result)


def _explained(job: Job, mended: Mended, repaired: Repair, result: BuildResult) -> Built:
    diagnosis = diagnose(job, mended, result)
    known = {(blocker.node, blocker.scope) for blocker in repaired.blockers}
    findings = [*repaired.findings, *(f for f in diagnosis.findings if (f.node, f.scope) not in known)]
    written = []
    if job.options.save_repro and diagnosis.reproduction:
        with publishing(Path(job.options.save_repro)) as scratch:
            diagnosis.reproduction.write(scratch)
        written.append(str(job.options.save_repro))
    step = Step(status=FAILED, message=failure_text(result))
    return Built(mended, replace(repaired, findings=findings), Build(step, files=written))


def _accepted(job: Job, mended: Mended, repaired: Repair, result: BuildResult) -> Built:
    if result.built and repaired.blockers:
        repaired = _overruled(job, repaired)
    if result.unranged_inputs and not repaired.blockers:
        name = result.unranged_inputs[0]
        message = f"the values of input '{name}' set sizes, so give their range: --shape-values {name}=MIN:OPT:MAX"
        if job.engine:
            raise UsageError(message)
        return Built(mended, repaired, Build(Step(message=message)))
    if not result.built:
        message = "the model parses; building it needs shape ranges" if mended.profile.missing else ""
        return Built(mended, repaired, Build(Step(message=message)))
    if difference := interface_difference(mended, repaired.model, result):
        return Built(mended, repaired, Build(Step(status=FAILED, message=difference)))
    if job.options.timing_cache and result.timing_cache is not None:
        with publishing(Path(job.options.timing_cache)) as scratch:
            scratch.write_bytes(result.timing_cache)
    loads = f"; only that runtime, module {job.backend.module}, loads the engine" if job.engine else ""
    declared = {info.name for info in repaired.model.proto.graph.input}
    notes = [
        f"TensorRT names an input '{bound.name}', because the model returns it under its own name."
        for bound in result.inputs
        if bound.name not in declared
    ]
    step = Step(status=PASSED, message=f"{job.backend.title} {result.version}{loads}")
    return Built(mended, repaired, Build(step, bindings_of(job, result), notes))


def _overruled(job: Job, repaired: Repair) -> Repair:
    """What TensorRT builds is no blocker, unless the blockers kept the precision from being lowered."""
    if job.options.precision:
        return repaired
    action = "left as it is: this TensorRT builds it after all"
    findings = [replace(f, status="kept", action=action) if f.status == "blocked" else f for f in repaired.findings]
    return replace(repaired, findings=findings)
