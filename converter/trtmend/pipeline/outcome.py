"""How far a run got, and the report that is assembled from it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from trtmend.errors import TrtmendError
from trtmend.pipeline.costing import cost_of
from trtmend.pipeline.draft import Draft
from trtmend.results import Comparison, Explanation, Report, Step, Timing
from trtmend.targets import Target


@dataclass(frozen=True)
class Outcome:
    backend: Target | None = None
    draft: Draft | None = None
    why_not_built: str = ""  # where there is no draft
    onnx_comparison: Comparison = field(default_factory=Comparison)
    network_comparison: Comparison = field(default_factory=Comparison)
    engine_comparison: Comparison = field(default_factory=Comparison)
    timings: Sequence[Timing] = ()
    explanation: Explanation | None = None
    files: Sequence[str] = ()
    engine: bytes | None = None
    variants: Sequence[tuple[str, Outcome]] = ()  # each with the flag's value, as `flag=value`
    error: TrtmendError | None = None

    @classmethod
    def of(cls, draft: Draft) -> Outcome:
        return cls(draft.job.backend, draft)

    @property
    def comparisons(self) -> list[Comparison]:
        return [self.onnx_comparison, self.network_comparison, self.engine_comparison]


def last_of(progress: Iterator[Outcome]) -> Outcome:
    """The last outcome that a run yields, with the error that ended it, if one did."""
    outcome = Outcome()
    try:
        for outcome in progress:  # noqa: B007
            pass
    except TrtmendError as error:
        return replace(outcome, error=error)
    return outcome


def assemble(command: str, source: str, outcome: Outcome, whole_failed: bool = False) -> Report:
    draft, backend, error = outcome.draft, outcome.backend, outcome.error
    failed = whole_failed or error is not None
    report = Report(
        command=command,
        source=source,
        backend=backend.name if backend else None,
        target=backend.label if backend else None,
        **(_of_draft(draft) if draft else {"build": Step(message=outcome.why_not_built)}),
        onnx_comparison=outcome.onnx_comparison,
        network_comparison=outcome.network_comparison,
        engine_comparison=outcome.engine_comparison,
        explanation=outcome.explanation,
        timings=list(outcome.timings),
        files=[*(draft.files if draft else ()), *outcome.files],
        variants=[assemble(command, f"{source} with {label}", part, failed) for label, part in outcome.variants],
        error=str(error) if error else None,
        exit_code=error.exit_code if error else 0,
    )
    if draft and not failed:
        report.engine, report._rewritten = outcome.engine, draft.model.whole
    return report


def _of_draft(draft: Draft) -> dict[str, Any]:
    return {
        "stand_in": draft.stand_in,
        "findings": list(draft.findings),
        "speedups": list(draft.speedups),
        "changed_types": draft.record.types,
        "fixed_inputs": draft.record.fixed,
        "renamed_axes": draft.record.renamed,
        "batch_axes": draft.record.batch_axes,
        "suggested_flags": list(draft.suggested_flags),
        "relied_on_ranges": draft.record.ranges,
        "max_lengths": draft.record.max_lengths,
        "data_sizes": draft.data_sizes,
        "integer_share": draft.integer_share,
        "precision": draft.precision,
        "bindings": draft.bindings,
        "build": draft.build,
        "cost": cost_of(draft),
        "budget": draft.budget,
        "padded_outputs": draft.record.padded,
        "notes": list(draft.notes),
    }
