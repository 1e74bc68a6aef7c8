"""The user's model, made ready to serve as the reference."""

from __future__ import annotations

import functools
from collections.abc import Collection
from dataclasses import replace

from trtmend.analysis.analysed import Analysed
from trtmend.analysis.interface import as_input_value, find_input
from trtmend.analysis.profiles import resolve_profile
from trtmend.model import types
from trtmend.model.graph import Tensor
from trtmend.model.record import Record
from trtmend.model.scratch import Scratch
from trtmend.model.source import Source
from trtmend.model.types import Feed
from trtmend.options import Options
from trtmend.verify.running.contender import Tracer
from trtmend.verify.running.runner import Runner
from trtmend.verify.running.steadying import Noise, for_onnxruntime
from trtmend.verify.subject import Subject
from trtmend.verify.verdict.lineage import EPSILONS, FLOAT_EPSILON, Lineage, Passed, lineages


class Original:
    """`candidate` is only read for the feeds that it calls for, and for its random operators."""

    def __init__(
        self, model: Source | Analysed, candidate: Analysed | None, record: Record, options: Options, scratch: Scratch
    ) -> None:
        self.options, self.scratch, self.record = options, scratch, record
        self.subject = subject = Subject.of(model)
        self.profile = resolve_profile(subject.graph, options, record)
        subject.analyse()
        self.other = Subject.of(candidate).analyse(subject) if candidate else None
        names = {tensor.name for tensor in subject.graph.inputs}
        fixed = {name: value for name, value in record.fixed.items() if name in names} | dict(options.fixed)
        self.fixed: Feed = {
            name: as_input_value(find_input(subject.graph, name, "--set"), value) for name, value in fixed.items()
        }
        self.noise = Noise(subject.graph, self.other.graph if self.other else None, options.seed)
        self.outputs = {
            info.name: tensor
            for info, tensor in zip(subject.graph.declared_outputs, subject.graph.outputs, strict=True)
        }

    @functools.cached_property
    def _steadied(self) -> tuple[Analysed, list[str]]:
        return for_onnxruntime(self.noise.fixed_in(self.subject))

    @property
    def notes(self) -> list[str]:
        return self._steadied[1]

    @functools.cached_property
    def steady(self) -> Subject:
        """The model that is run in its place."""
        model = self._steadied[0]
        return self.subject if model is self.subject else Subject.of(model).analyse(self.subject)

    @functools.cached_property
    def runner(self) -> Runner:
        """Raises CannotLoad."""
        return Runner(self._steadied[0].model, self.scratch, trusted=self.subject.suits_onnxruntime)

    def trace(self, feed: Feed, names: Collection[str]) -> Feed:
        return self._tracer.trace(feed, names)

    @functools.cached_property
    def _tracer(self) -> Tracer:
        return Tracer(self._steadied[0].model, self.scratch, self.subject.suits_onnxruntime)

    @functools.cached_property
    def _lineages(self) -> dict[Tensor, Lineage]:
        return lineages(self.subject.graph, self.fixed)

    def lineage(self, tensor: Tensor) -> Lineage:
        return self._lineages.get(tensor, Lineage())

    @functools.cached_property
    def steady_lineages(self) -> dict[Tensor, Lineage]:
        """Doubles that only the reference brings in do not count."""
        if self.steady is self.subject:
            return self._lineages
        found = lineages(self.steady.graph, self.fixed)
        if any(Passed.DOUBLE in lineage for lineage in self._lineages.values()):
            return found
        return {tensor: replace(each, passed=each.passed & ~Passed.DOUBLE) for tensor, each in found.items()}

    def epsilon_of(self, output: str) -> float:
        """With which candidates compute it. A flag is believed, and metadata as far as the graph bears it out."""
        claimed = EPSILONS[types.from_name(self.record.precision or "float")]
        if claimed == FLOAT_EPSILON or self.options.precision:
            return claimed
        return min(claimed, self._shown_epsilons.get(output, FLOAT_EPSILON))

    @functools.cached_property
    def _shown_epsilons(self) -> dict[str, float]:
        graph = (self.other or self.subject).graph
        found = lineages(graph, ())
        outputs = zip(graph.declared_outputs, graph.outputs, strict=True)
        return {info.name: found.get(tensor, Lineage()).epsilon for info, tensor in outputs}

    @property
    def is_lowered(self) -> bool:
        return any(self.epsilon_of(name) > FLOAT_EPSILON for name in self.outputs)

    @property
    def random_outputs(self) -> dict[str, str]:
        """Those that depend on a random operator, with its name."""
        return {name: cause for name, tensor in self.outputs.items() if (cause := self.lineage(tensor).random)}

    @functools.cached_property
    def still_random(self) -> dict[str, str]:
        """Those of `random_outputs` whose noise could not be fixed."""
        if not self.random_outputs:
            return {}
        causes = (self.steady_lineages.get(tensor, Lineage()).random for tensor in self.steady.graph.outputs)
        return {name: cause for name, cause in zip(self.outputs, causes, strict=True) if cause}

    def output_of(self, label: str) -> str:
        """The output that a result is, or is an item of."""
        while label not in self.outputs and "[" in label:
            label = label.rpartition("[")[0]
        return label
