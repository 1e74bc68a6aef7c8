"""One model's way through: rewrite, verify, build, compare."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from trtmend.engine import backends
from trtmend.engine.building import Builder, failure_text, interface_difference, nodes_named
from trtmend.engine.jobs import BuildResult
from trtmend.errors import ConversionError, MismatchError, UnavailableError, UsageError
from trtmend.mend import Mended, impossible_range, mend
from trtmend.model import files
from trtmend.model.files import Model, Scratch
from trtmend.options import Options
from trtmend.results import FAILED, NOT_RUN, PASSED, Comparison, Report, Step

if TYPE_CHECKING:
    from trtmend.verify.gate import Gate

_SKIPPED = "skipped by --no-verify"


class Pipeline:
    """Fills in `report` as it goes, and raises when the run cannot succeed."""

    def __init__(self, original: Model, options: Options, report: Report, scratch: Scratch) -> None:
        self.original, self.options, self.report, self.scratch = original, options, report, scratch
        self.backend = report.backend = backends.choose(options.backend)
        self.builder = Builder(self.backend, options, scratch)
        self.gate: Gate | None = None

    def run(self, engine: Path | None) -> Model:
        """With `engine`, the build is needed and is written there; without, it is a trial."""
        options, report = self.options, self.report
        cannot_build = backends.why_cannot_build(self.backend) if engine or options.verify else _SKIPPED
        cannot_run = (
            options.verify and (engine or options.require_gpu) and backends.why_cannot_run(self.backend)
        ) or None
        if options.require_gpu and engine is None:
            raise UsageError("--require-gpu needs a command that runs the engine: convert or compare")
        self._rewrite(cautious=False)
        if engine and self.mended.profile.missing and not report.blockers:
            raise UsageError(_ranges_needed(self.mended))
        if engine and cannot_build:
            raise UnavailableError(cannot_build)
        if options.require_gpu and cannot_run:
            raise UnavailableError(cannot_run)

        if cannot_build:
            report.build.message = cannot_build
        elif not any(blocker.miscomputes for blocker in report.blockers):
            self._build(engine)
        if report.blockers:
            self._refuse()
        self._compare_models()
        if not options.verify:
            report.engine_comparison.message = _SKIPPED
        elif engine is None or cannot_run:
            report.engine_comparison.message = cannot_run or "only convert and compare run the engine"
        else:
            assert self.gate
            report.engine_comparison = self.gate.compare_engine(self.backend, engine)
        settle(report, options)
        return self.result

    def _rewrite(self, cautious: bool) -> None:
        options, report = self.options, self.report
        options.progress("Rewriting")
        self.mended = mended = mend(self.original, options, self.backend, cautious)
        self.result = mended.model
        report.findings = mended.findings
        if options.precision and not report.blockers:
            from trtmend.precision import lower_precision

            options.progress(f"Converting to {options.precision}")
            mended.record.precision = options.precision
            self.result = lower_precision(mended.model, mended.record)
        report.changed_types, report.fixed_inputs = mended.record.types, mended.record.fixed
        report.relied_on_ranges = mended.record.ranges
        report.notes = _plugin_notes(mended, options, self.backend)

    def _build(self, engine: Path | None) -> None:
        options, report, title = self.options, self.report, backends.TITLES[self.backend]
        options.progress(f"Building with {title}")
        result = self.builder.build(self.result, self.mended, engine)
        if result.failed and not report.blockers and not self._lacks_only_plugins(result):
            result = self._retry(result, engine)
        if result.failed:
            return self._explain(result, engine)
        if result.built and not options.precision:  # with blockers, the precision was not lowered
            self._overrule_predictions()
        if result.unranged_inputs and not report.blockers:
            name = result.unranged_inputs[0]
            report.build.message = (
                f"the values of input '{name}' set sizes, so give their range: --shape-values {name}=MIN:OPT:MAX"
            )
            if engine:
                raise UsageError(report.build.message)
        elif not result.built:
            report.build.message = (
                "the model parses; building it needs shape ranges" if self.mended.profile.missing else ""
            )
        elif difference := interface_difference(self.mended, self.result, result):
            report.build = Step(status=FAILED, message=difference)
            raise ConversionError(difference)
        else:
            loads = f"; only that runtime, module {backends.MODULES[self.backend]}, loads the engine" if engine else ""
            report.build = Step(status=PASSED, message=f"{title} {result.version}{loads}")
            declared = {info.name for info in self.result.proto.graph.input}
            for name in (binding.name for binding in result.inputs if binding.name not in declared):
                report.notes.append(
                    f"TensorRT names an input '{name}', because the model returns it under its own name."
                )
            if options.timing_cache and result.timing_cache is not None:
                with files.publishing(Path(options.timing_cache)) as scratch:
                    scratch.write_bytes(result.timing_cache)
        return None

    def _overrule_predictions(self) -> None:
        """TensorRT has the last word: what it builds is no blocker."""
        action = "left as it is: this TensorRT builds it after all"
        self.report.findings = [
            replace(f, status="kept", action=action) if f.status == "blocked" else f for f in self.report.findings
        ]

    def _lacks_only_plugins(self, result: BuildResult) -> bool:
        named = nodes_named(self.mended, result)
        return bool(named) and all(node.domain and not node.made_by for node in named)

    def _retry(self, failure: BuildResult, engine: Path | None) -> BuildResult:
        """Once more, with the safest form of every If and Resize. The first attempt stands if that fails too."""
        if not any(node.kind in ("If", "Resize") for node in self.mended.graph.walk()):
            return failure
        first = (self.mended, self.result, self.report.findings, self.report.relied_on_ranges)
        self._rewrite(cautious=True)
        self.options.progress("Building again with safer forms")
        result = failure if self.report.blockers else self.builder.build(self.result, self.mended, engine)
        if result.failed:
            self.mended, self.result, self.report.findings, self.report.relied_on_ranges = first
            return failure
        self.report.notes.append(
            f"The first build failed ({failure_text(failure)}), so safer forms of If and Resize are used."
        )
        return result

    def _explain(self, result: BuildResult, engine: Path | None) -> None:
        report = self.report
        if self._lacks_only_plugins(result) and not engine:
            report.build.message = "the model has custom operators, whose plugins are not loaded here"
            return
        report.build = Step(status=FAILED, message=failure_text(result))
        # With known blockers in the way, only the parser's list adds anything.
        if report.blockers and not nodes_named(self.mended, result):
            return
        diagnosis = self.builder.diagnose(self.mended, result)
        known = {(blocker.node, blocker.scope) for blocker in report.blockers}
        report.findings = [*report.findings, *(f for f in diagnosis.findings if (f.node, f.scope) not in known)]
        if self.options.save_repro and diagnosis.reproduction:
            with files.publishing(Path(self.options.save_repro)) as scratch:
                diagnosis.reproduction.write(scratch)
            report.files.append(str(self.options.save_repro))
        if not report.blockers:
            raise ConversionError(f"the build failed: {report.build.message}")

    def _compare_models(self) -> None:
        report = self.report
        if not self.options.verify:
            report.onnx_comparison.message = _SKIPPED
            return
        from trtmend.verify.gate import Gate

        self.options.progress("Loading the original")
        self.gate = Gate(self.original, self.result, self.mended.record, self.options, self.scratch)
        if self.gate.trials.impossible:
            point, failure = self.gate.trials.impossible
            nodes = [node for node in self.gate.subject.graph.walk() if node.op == failure.op]
            node = next(
                (node for node in nodes if node.name == failure.node),
                next(iter(nodes or self.gate.subject.graph.nodes)),
            )
            report.findings = [
                *report.findings,
                impossible_range(node, point, list(self.mended.profile.shapes), str(failure)),
            ]
            self._refuse()
        report.onnx_comparison = compare_models(self.gate, self.result, self.mended.record.precision)
        settle(report, replace(self.options, require_gpu=False))

    def _refuse(self) -> NoReturn:
        blockers = self.report.blockers
        first, more = blockers[0], f" (and {len(blockers) - 1} more)" * (len(blockers) > 1)
        for step in self.report.steps.values():
            step.message = step.message or "the model cannot be converted"
        raise ConversionError(f"cannot convert {first.op} '{first.node}'{more}: {first.cause}. {first.action}")


def compare_models(gate: Gate, candidate: Model, precision: str | None) -> Comparison:
    if precision is None:
        return gate.compare_model(candidate)
    from trtmend.precision import simulated

    return gate.compare_model(candidate, simulated(candidate))


def settle(report: Report, options: Options) -> None:
    """Raise if a comparison failed, or if the engine had to be run and was not."""
    for comparison in (report.onnx_comparison, report.engine_comparison):
        if comparison.status == FAILED:
            details = [f"'{output.name}': {output.message}" for output in comparison.outputs if not output]
            raise MismatchError("; ".join([comparison.message, *details[:3]]))
    if options.require_gpu and report.engine_comparison.status == NOT_RUN:
        raise UnavailableError(f"--require-gpu: {report.engine_comparison.message}")


def _ranges_needed(mended: Mended) -> str:
    names = ", ".join(f"'{tensor.name}' {list(tensor.shape or ['...'])}" for tensor in mended.profile.missing)
    return f"an engine needs shape ranges for {names}; put your own sizes into: {mended.profile.flags_to_copy()}"


def _plugin_notes(mended: Mended, options: Options, backend: str) -> list[str]:
    if options.plugins == "auto":
        return ["--plugins auto chose none: no kernel has been timed against its native form yet."]
    if not mended.plugin_nodes:
        return []
    names = ", ".join(sorted({node.op for node in mended.plugin_nodes}))
    if backend == "rtx":
        return [f"TensorRT-RTX takes no plugins, so its engine holds the native forms of {names}."]
    return [f"The engine holds the plugin kernels of {names}: call trtmend_plugins.register() before loading it."]
