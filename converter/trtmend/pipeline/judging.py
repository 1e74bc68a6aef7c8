"""Our verdict on results that another program has computed, on feeds that we are not told."""

from __future__ import annotations

import contextlib
import functools
import weakref
from dataclasses import replace
from typing import Any

from polygraphy.common import TensorMetadata
from polygraphy.comparator import DataLoader

from trtmend.analysis.interface import fed_inputs
from trtmend.model import files, types
from trtmend.model.record import Record
from trtmend.model.scratch import Scratch
from trtmend.model.source import Source
from trtmend.model.types import Feed
from trtmend.options import Options
from trtmend.results import FAILED, OutputComparison
from trtmend.verify.gate import Gate
from trtmend.verify.running.quiet import quiet
from trtmend.verify.subject import Subject
from trtmend.verify.verdict.judge import Verdict
from trtmend.verify.verdict.lineage import EPSILONS, FLOAT_EPSILON, Lineage, Passed
from trtmend.verify.verdict.metrics import failure
from trtmend.verify.verdict.tolerance import Standard


class ResultJudge:
    def __init__(self, model: Any, options: Options) -> None:
        self._source, self._options = None if model is None else Source(files.load(model)), options

    def __call__(self, expected: Feed, actual: Feed) -> dict[str, OutputComparison]:
        with quiet():
            plain = {name: self._plain(name, expected, actual) for name in {**expected, **actual}}
            if self._source is None or self._gate.not_run():
                return plain
            doubted = [name for name in expected if name in actual and expected[name].dtype == actual[name].dtype]
            verdicts = self._measured(*({name: each[name] for name in doubted} for each in (expected, actual)))
        # Polygraphy has no third answer, and what could not be seen has not passed.
        return plain | {n: v.figures if v else replace(v.figures, status=FAILED) for n, v in verdicts.items()}

    def _plain(self, name: str, expected: Feed, actual: Feed) -> OutputComparison:
        if name not in expected or name not in actual:
            return failure(name, "only one of the runners has this output")
        own = max((e for t, e in EPSILONS.items() if types.to_numpy(t) == expected[name].dtype), default=FLOAT_EPSILON)
        standard = Standard(
            Lineage(Passed.ROUNDING, own), EPSILONS[types.from_name(self._options.precision or "float")]
        )
        return standard.with_flags(name, expected[name], self._options).compare(name, expected[name], actual[name])

    def _measured(self, expected: Feed, actual: Feed) -> dict[str, Verdict]:
        """On the feed that gives these results, if it is among ours, and else on one like it."""
        judge, runs = self._gate.judge, self._gate.trials.runs
        outputs = runs[0].expected()
        known = [name for name in expected if name in outputs]
        expected, actual = ({name: each[name] for name in known} for each in (expected, actual))
        for trial in runs:
            own = trial.expected()
            if all(judge.verdicts(trial, {name: own[name] for name in known}, expected, None).values()):
                return judge.verdicts(trial, expected, actual, None)
        return {
            name: judge.unmeasured(name, expected, actual)
            or judge.by_analogy(runs[0], name, expected[name], actual[name])
            for name in known
        }

    @functools.cached_property
    def _gate(self) -> Gate:
        assert self._source
        resources = contextlib.ExitStack()
        weakref.finalize(self, resources.close)
        options = replace(self._options, inputs=self._options.inputs or self._default_feeds())
        return Gate(
            self._source, None, Record(precision=options.precision), options, resources.enter_context(Scratch())
        )

    def _default_feeds(self) -> list[Feed]:
        """Those that `Comparator.run` makes when it is given no data loader."""
        assert self._source
        metadata = TensorMetadata()
        for tensor in fed_inputs(Subject.of(self._source).graph):
            shape = [size if isinstance(size, int) else -1 for size in tensor.shape or ()]
            metadata.add(tensor.name, types.to_numpy(tensor.dtype), shape)
        return [dict(feed) for feed in DataLoader(input_metadata=metadata)]
