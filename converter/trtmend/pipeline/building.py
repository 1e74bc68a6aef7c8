"""The build stage: a first attempt, a second with safer forms, and the explanation if both fail.

TensorRT has the last word, so the draft that comes back may hold another graph than the one that was given.
"""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from trtmend.engine import backends
from trtmend.engine.device import Gpu
from trtmend.engine.drivers import driver_of
from trtmend.engine.jobs import BuildResult
from trtmend.model.publishing import publishing
from trtmend.pipeline import attempts
from trtmend.pipeline.bindings import bindings_of, interface_difference
from trtmend.pipeline.diagnosis import diagnose, failure_text, nodes_named
from trtmend.pipeline.draft import Draft
from trtmend.pipeline.repairing import lowered, repair
from trtmend.results import FAILED, PASSED, Step
from trtmend.targets import Target
from trtmend.targets.machines import PLUGIN_KERNELS


def build(draft: Draft) -> Draft:
    job = draft.job
    if stand_in := backends.stand_in(job.backend):
        return _tried_with(stand_in, draft)
    job.options.progress(f"Building with {job.backend.title}")
    gpu = None if job.options.target_gpus else driver_of(job.backend).gpu_left_out()
    return _for_this_gpu(draft, gpu) if gpu else _built(draft)


def accepted_as_it_is(draft: Draft) -> Draft | None:
    """One attempt, and no search for a cause."""
    result = attempts.attempt(draft)
    return accepted if result.built and (accepted := _accepted(draft, result)).build.status == PASSED else None


def _for_this_gpu(draft: Draft, gpu: Gpu) -> Draft:
    """A model that cannot be built for it still gets the engine for the others."""
    local = replace(draft, job=draft.job.with_options(target_gpus=[gpu.target]))
    result = attempts.attempt(local)
    if not result.failed:
        return replace(_accepted(local, result), job=draft.job)
    built, backend = _built(draft), draft.job.backend
    if built.build.status != PASSED:
        return built
    return built.noting(
        f"The engine does not run on this GPU ({gpu}), for which {backend.title} cannot build it"
        f" ({failure_text(result).rstrip('.')}). {driver_of(backend).advice_for_gpu_left_out()}"
    )


def _tried_with(stand_in: Target, draft: Draft) -> Draft:
    """A failure counts only if it remains once the model is repaired for the stand-in too."""
    job, obstacle = draft.job, driver_of(draft.job.backend).build_obstacle()
    assert obstacle
    why = f"{job.backend} cannot build here ({obstacle.cause})"
    if draft.blockers:
        return draft.not_built(why)
    job.options.progress(f"Building with {stand_in.title}")
    # Its timings are of no use to the target, and would spoil the cache.
    trial = replace(draft, job=replace(job.with_options(timing_cache=None), backend=stand_in))
    draft = replace(draft, stand_in=stand_in.label).noting(f"{stand_in} stood in for {job.backend}, which is not here.")
    result = attempts.attempt(trial)
    if not result.failed:
        step = _accepted(trial, result).build
        return replace(draft, build=replace(step, message=f"{step.message}; {why}"))
    own = repair(trial.job)
    if not own.blockers and (own := _built(own)).build.status == FAILED:
        return replace(draft.finding(own.blockers), build=own.build, files=own.files)
    return draft.not_built(f"{why}, and {stand_in.title} lacks some of what it has")


def _built(draft: Draft) -> Draft:
    result = attempts.attempt(draft)
    if not result.failed:
        return _accepted(draft, result)
    named = nodes_named(draft, result)
    lacks_only_plugins = bool(named) and all(node.domain and not node.is_plugin for node in named)
    if lacks_only_plugins and not draft.job.engine and not draft.blockers:
        return draft.not_built("the model has custom operators, whose plugins are not loaded here")
    if not draft.blockers and not lacks_only_plugins and (safer := _with_safer_forms(draft, result)):
        return safer
    failed = replace(draft, build=Step(status=FAILED, message=failure_text(result)))
    # With known blockers in the way, only the parser's list adds anything.
    return failed if draft.blockers and not named else _explained(failed, result)


def _with_safer_forms(first: Draft, failure: BuildResult) -> Draft | None:
    """Once more, with no plugin nodes, and the safest form of all that is suspect."""
    job = first.job.with_options(plugins="none")
    draft = repair(job, cautious=True)
    had_kernels = bool(first.plugin_nodes) and job.backend.has(PLUGIN_KERNELS)
    if draft.blockers or (draft.model.proto.graph == first.model.proto.graph and not had_kernels):
        return None
    job.options.progress("Building again with safer forms")
    result = attempts.attempt(draft, kernels=False)
    if result.failed:
        return None
    forms = "safer forms, and no plugin nodes," if first.plugin_nodes else "safer forms"
    return _accepted(draft.noting(f"The first build failed ({failure_text(failure)}), so {forms} are used."), result)


def _explained(draft: Draft, result: BuildResult) -> Draft:
    diagnosis, repro = diagnose(draft, result), draft.job.options.save_repro
    known = {(blocker.node, blocker.scope) for blocker in draft.blockers}
    draft = draft.finding(found for found in diagnosis.findings if (found.node, found.scope) not in known)
    if not repro or not diagnosis.reproduction:
        return draft
    with publishing(Path(repro)) as scratch:
        diagnosis.reproduction.write(scratch)
    return replace(draft, files=[*draft.files, str(repro)])


def _accepted(draft: Draft, result: BuildResult) -> Draft:
    job = draft.job
    if result.built and draft.blockers:
        draft = _overruled(draft)
        if job.options.precision:  # which the blockers kept from being lowered
            return _built(lowered(draft))
    if result.unranged_inputs and not draft.blockers:
        name = result.unranged_inputs[0]
        message = f"the values of input '{name}' set sizes, so give their range: --shape-values {name}=MIN:OPT:MAX"
        return replace(draft, size_inputs=result.unranged_inputs).not_built(message)
    if not result.built:
        return draft.not_built("the model parses; building it needs shape ranges" if draft.profile.missing else "")
    if difference := interface_difference(draft, result):
        return replace(draft, build=Step(status=FAILED, message=difference))
    if job.options.timing_cache and result.timing_cache is not None:
        with publishing(Path(job.options.timing_cache)) as scratch:
            scratch.write_bytes(result.timing_cache)
    loads = f"; only that runtime, module {driver_of(job.backend).module}, loads the engine" if job.engine else ""
    declared = {tensor.name for tensor in draft.graph.inputs}
    notes = [
        f"TensorRT names an input '{bound.name}', because the model returns it under its own name."
        for bound in result.inputs
        if bound.name not in declared
    ]
    step = Step(status=PASSED, message=f"{job.backend.title} {result.version}{loads}")
    return replace(draft.noting(*notes), build=step, plan=result.plan, bindings=bindings_of(job, result))


def _overruled(draft: Draft) -> Draft:
    """What TensorRT builds is no blocker."""
    action = "left as it is: this TensorRT builds it after all"
    findings = [replace(f, status="kept", action=action) if f.status == "blocked" else f for f in draft.findings]
    return replace(draft, findings=findings)
