"""The one value that goes from stage to stage."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trtmend.analysis.analysed import Analysed
from trtmend.analysis.profiles import Profile
from trtmend.engine.drivers import driver_of
from trtmend.engine.plan import Plan
from trtmend.model.files import Model
from trtmend.model.graph import Graph, Node
from trtmend.model.record import Record
from trtmend.pipeline.job import Job
from trtmend.results import Bindings, Finding, LowerPrecision, Step

if TYPE_CHECKING:
    from trtmend.verify.gate import Gate


@dataclass(frozen=True)
class Draft:
    """The graph as the stages so far have left it, with its record, and the journal of what they found and did."""

    job: Job
    content: Analysed
    record: Record
    profile: Profile = field(default_factory=Profile)
    is_cautious: bool = False  # a build has failed, so the safer forms were taken

    findings: Sequence[Finding] = ()
    speedups: Sequence[Finding] = ()
    notes: Sequence[str] = ()
    files: Sequence[str] = ()
    size_inputs: Sequence[str] = ()  # whose values TensorRT takes as sizes, and which have no range
    suggested_flags: Sequence[str] = ()
    data_sizes: int = 0
    integer_share: float | None = None
    precision: LowerPrecision | None = None
    build: Step = field(default_factory=Step)
    bindings: Bindings | None = None
    stand_in: str | None = None  # the TensorRT that tried it in the place of the job's
    plan: Plan | None = None
    trips: Sequence[Mapping[str, int]] = ()  # on each feed, by the name of the node that repeats
    budget: Step | None = None

    # What the search for a precision has made already, and the comparison needs again.
    gate: Gate | None = None
    twin: Analysed | None = None

    @property
    def graph(self) -> Graph:
        return self.content.graph

    @property
    def model(self) -> Model:
        """The very object that the job was given, if nothing had to change."""
        return self.content.model

    @property
    def blockers(self) -> list[Finding]:
        return [found for found in self.findings if found.status == "blocked"]

    @property
    def plugin_nodes(self) -> list[Node]:
        return [node for node in self.graph.walk() if node.is_plugin]

    def noting(self, *notes: str) -> Draft:
        return replace(self, notes=[*self.notes, *notes])

    def finding(self, findings: Iterable[Finding]) -> Draft:
        return replace(self, findings=[*self.findings, *findings])

    def not_built(self, reason: str) -> Draft:
        return replace(self, build=Step(message=reason))

    def untouched(self, engine: Path | None) -> Draft:
        """The original, to be built with the same profiles and for the same GPUs."""
        job = replace(self.job, engine=engine)
        if self.bindings and self.bindings.target_gpus != driver_of(job.backend).default_gpus():
            job = job.with_options(target_gpus=self.bindings.target_gpus)
        return Draft(job, Analysed.of(job.source).analyse(), Record.read(job.original.proto), self.profile)

    def with_job(self, **changes: Any) -> Draft:
        return replace(self, job=replace(self.job, **changes))
