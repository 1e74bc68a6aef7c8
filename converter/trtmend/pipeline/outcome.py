"""What the stages return, and the report that is assembled from it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import onnx

from trtmend.errors import TrtmendError
from trtmend.legality.backend import Backend
from trtmend.model.files import Model
from trtmend.model.record import Record
from trtmend.results import Bindings, Comparison, Finding, LowerPrecision, Report, Step, Timing

if TYPE_CHECKING:
    from trtmend.verify.gate import Gate


@dataclass(frozen=True)
class Repair:
    """A model as the rules left it."""

    model: Model
    record: Record
    findings: Sequence[Finding] = ()
    notes: Sequence[str] = ()
    data_sizes: int = 0
    integer_share: float | None = None
    precision: LowerPrecision | None = None
    gate: Gate | None = None  # one that has run the original already

    @property
    def blockers(self) -> list[Finding]:
        return [found for found in self.findings if found.status == "blocked"]


@dataclass(frozen=True)
class Build:
    step: Step = field(default_factory=Step)
    bindings: Bindings | None = None
    notes: Sequence[str] = ()
    files: Sequence[str] = ()


@dataclass(frozen=True)
class Outcome:
    """How far one run got."""

    backend: Backend | None = None
    repair: Repair | None = None
    build: Build = field(default_factory=Build)
    onnx_comparison: Comparison = field(default_factory=Comparison)
    network_comparison: Comparison = field(default_factory=Comparison)
    engine_comparison: Comparison = field(default_factory=Comparison)
    timings: Sequence[Timing] = ()
    notes: Sequence[str] = ()
    files: Sequence[str] = ()
    engine: bytes | None = None
    variants: Sequence[tuple[str, Outcome]] = ()  # each with the flag's value, as `flag=value`
    error: TrtmendError | None = None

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
    repair, error = outcome.repair or Repair(Model(onnx.ModelProto()), Record()), outcome.error
    failed = whole_failed or error is not None
    report = Report(
        command=command,
        source=source,
        backend=outcome.backend.name if outcome.backend else None,
        findings=list(repair.findings),
        changed_types=repair.record.types,
        fixed_inputs=repair.record.fixed,
        relied_on_ranges=repair.record.ranges,
        max_lengths=repair.record.max_lengths,
        data_sizes=repair.data_sizes,
        integer_share=repair.integer_share,
        precision=repair.precision,
        bindings=outcome.build.bindings,
        onnx_comparison=outcome.onnx_comparison,
        build=outcome.build.step,
        network_comparison=outcome.network_comparison,
        engine_comparison=outcome.engine_comparison,
        timings=list(outcome.timings),
        notes=[*repair.notes, *outcome.build.notes, *outcome.notes],
        files=[*outcome.build.files, *outcome.files],
        variants=[assemble(command, f"{source} with {label}", part, failed) for label, part in outcome.variants],
        error=str(error) if error else None,
        exit_code=error.exit_code if error else 0,
    )
    if outcome.repair and not failed:
        report.engine, report._rewritten = outcome.engine, repair.model
    return report
