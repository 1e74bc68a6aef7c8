"""The user's model, made ready to serve as the reference."""

from __future__ import annotations

import functools
from collections.abc import Collection

from trtmend.analysis.analysed import Analysed
from trtmend.analysis.interface import as_input_value, find_input
from trtmend.analysis.profiles import resolve_profile
from trtmend.model import types
from trtmend.model.files import Scratch
from trtmend.model.graph import Tensor
from trtmend.model.record import Record
from trtmend.model.source import Source
from trtmend.model.types import Feed
from trtmend.options import Options
from trtmend.verify.contender import traced
from trtmend.verify.lineage import EPSILONS, Lineage, lineages
from trtmend.verify.runners import Runner
from trtmend.verify.steadying import Noise, for_onnxruntime
from trtmend.verify.subject import Subject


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
        self.float_type = types.from_name(record.precision or "float")  # in which a candidate computes float32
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

    def start(self) -> Runner:
        return Runner(self._steadied[0].model, self.scratch, trusted=self.subject.suits_onnxruntime)

    def trace(self, feed: Feed, names: Collection[str]) -> Feed:
        return traced(self._steadied[0].model, feed, names, self.subject.suits_onnxruntime)

    @functools.cached_property
    def _lineages(self) -> dict[Tensor, Lineage]:
        return lineages(self.subject.graph, self.fixed)

    def lineage(self, tensor: Tensor) -> Lineage:
        return self._lineages.get(tensor, Lineage()) | Lineage(epsilon=EPSILONS[self.float_type])

    @property
    def random_outputs(self) -> dict[str, str]:
        """Those that depend on a random operator, with its name."""
        return {name: cause for name, tensor in self.outputs.items() if (cause := self.lineage(tensor).random)}

    @functools.cached_property
    def still_random(self) -> dict[str, str]:
        """Those of `random_outputs` whose noise could not be fixed."""
        if not self.random_outputs:
            return {}
        found = lineages(self.steady.graph, self.fixed)
        causes = (found.get(tensor, Lineage()).random for tensor in self.steady.graph.outputs)
        return {name: cause for name, cause in zip(self.outputs, causes, strict=True) if cause}

    def output_of(self, label: str) -> str:
        """The output that a result is, or is an item of."""
        while label not in self.outputs and "[" in label:
            label = label.rpartition("[")[0]
        return label
