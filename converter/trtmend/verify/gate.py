"""Compares a rewritten model, a parsed network or an engine with the original."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from trtmend.analysis.analysed import Analysed
from trtmend.analysis.interface import fed_inputs
from trtmend.analysis.suggestions import flags_to_copy
from trtmend.errors import UsageError
from trtmend.model.files import Scratch
from trtmend.model.record import Record
from trtmend.model.source import Source
from trtmend.model.types import Feed
from trtmend.options import Options
from trtmend.results import FAILED, Comparison
from trtmend.verify import interface
from trtmend.verify.contender import Contender, OnnxContender
from trtmend.verify.divergence import as_in_candidate
from trtmend.verify.feeds import FeedMaker
from trtmend.verify.hearing import Hearing
from trtmend.verify.judge import Judge
from trtmend.verify.lineage import Passed
from trtmend.verify.metrics import failure
from trtmend.verify.original import Original
from trtmend.verify.planning import run_trials
from trtmend.verify.runners import ONNX_REFERENCE, CannotLoad, RunFailed
from trtmend.verify.saved_inputs import load_feeds, save_feed
from trtmend.verify.shaking import without_doubles
from trtmend.verify.shelf import MEMORY_BYTES, size_of
from trtmend.verify.steadying import for_onnxruntime
from trtmend.verify.tolerance import check_flags
from trtmend.verify.trials import Trial, Trials

# A candidate with a Loop may take this many times the original's slowest run, and at least these seconds.
PATIENCE, LEAST_SECONDS = 200, 30.0


class Gate:
    """Runs the original once, and holds any number of candidates against those results.

    `record` tells how they may differ. `candidate` is the first of them, or what the others are made from.
    """

    def __init__(
        self,
        original: Source | Analysed,
        candidate: Analysed | None,
        record: Record,
        options: Options,
        scratch: Scratch,
    ) -> None:
        self._options, self._scratch, self._record = options, scratch, record
        self._original = Original(original, candidate, record, options, scratch)
        self.subject = self._original.subject
        self._last_failing: Trial | None = None
        check_flags(options, list(self._original.outputs))

    @functools.cached_property
    def _trials_or_reason(self) -> Trials | str:
        if reason := self.subject.why_no_reference():
            return reason
        unshaped = [tensor.name for tensor in fed_inputs(self.subject.graph) if tensor.shape is None]
        if unshaped and not self._options.inputs:
            return f"the rank of input '{unshaped[0]}' is not known: give its shapes, or --inputs"
        try:
            runner = self._original.start()
        except CannotLoad as error:
            return f"neither ONNX Runtime nor onnx.reference can run the original: {error}"
        return run_trials(self._original, runner)

    @property
    def trials(self) -> Trials:
        return self._trials_or_reason if isinstance(self._trials_or_reason, Trials) else Trials()

    @property
    def _seconds(self) -> float:
        return max(LEAST_SECONDS, PATIENCE * self.trials.slowest)

    @functools.cached_property
    def _judge(self) -> Judge:
        return Judge(self._original, self.trials, self._seconds)

    def typical_feed(self) -> Feed:
        """The user's first feed, or one at the opt shapes."""
        profile, fixed = self._original.profile, self._original.fixed
        if self._options.inputs:
            return next(load_feeds(self._options.inputs, self.subject.graph, profile, fixed))[1]
        maker = FeedMaker(self.subject, None, (profile.parts or [profile])[0], self._options, fixed)
        return maker.make(maker.basic_recipes()[1])

    def with_fixed_noise(self, model: Analysed) -> Analysed:
        """With its random operators drawing what the original's draw."""
        return self._original.noise.fixed_in(model)

    def not_run(self) -> Comparison | None:
        """The comparison that says why none is possible, if so."""
        trials = self._trials_or_reason
        if isinstance(trials, str):
            return Comparison(message=trials)
        if not trials.runs or not (self._options.inputs or any(trial.is_informative for trial in trials.runs)):
            reason = "it gives only NaN" if trials.runs else trials.failures[0]
            return Comparison(
                message=f"the original fails on every feed ({reason}): give valid ones with --inputs",
                reference=trials.reference,
                dropped_feeds=len(trials.runs) + len(trials.failures),
                notes=list(trials.notes),
            )
        return None

    def compare_model(self, candidate: Analysed, runnable: Analysed | None = None) -> Comparison:
        """`runnable` is run in place of `candidate`, whose types ONNX Runtime has too few kernels for."""
        graphs = self.subject.model.proto.graph, candidate.model.proto.graph
        if problems := interface.differences(*graphs, self._record, self._original.fixed):
            outputs = [failure(name, message) for name, message in problems.items()]
            return Comparison(status=FAILED, message="the inputs and outputs differ", outputs=outputs)
        comparison = self._of_model(runnable or candidate, self._scratch, self.compare)
        if comparison.divergence:
            comparison.divergence = as_in_candidate(comparison.divergence, candidate.model.proto.graph)
        return comparison

    def try_model(self, runnable: Analysed) -> Comparison:
        """As `compare_model`, for one of many: it starts with the feed that failed last, and explains no failure."""

        def hear(contender: Contender, title: str) -> Comparison:
            runs = sorted(self.trials.runs, key=lambda trial: trial is not self._last_failing)
            hearing = self._hear(runs, self._results(contender, runs, title), contender)
            self._last_failing = hearing.failing or self._last_failing
            return hearing.comparison

        with Scratch() as scratch:
            return self._of_model(runnable, scratch, hear)

    def _of_model(self, model: Analysed, scratch: Scratch, hear: Callable[[Contender, str], Comparison]) -> Comparison:
        if skipped := self.not_run():
            return skipped
        steady, _ = for_onnxruntime(self.with_fixed_noise(model))
        lenient = self.trials.reference == ONNX_REFERENCE
        trusted = (self._original.other or self.subject).suits_onnxruntime
        try:
            contender = OnnxContender(steady.model, scratch, lenient, trusted, self._seconds)
        except CannotLoad as error:
            return Comparison(status=FAILED, message=f"the candidate cannot be loaded: {error}")
        return hear(contender, "the model")

    def compare(self, contender: Contender, title: str) -> Comparison:
        if skipped := self.not_run():
            return skipped
        hearing = self._hear(self.trials.runs, self._results(contender, self.trials.runs, title), contender)
        hearing.locate(contender)
        return self._with_failing_feed(hearing)

    def compare_engine(self, run: Callable[[list[Feed]], Sequence[Feed | str]]) -> Comparison:
        """`run` gives the outputs for each feed, or why there are none."""
        profile = self._original.profile
        if profile.missing and not self._options.inputs:
            raise UsageError(
                f"give the engine's shape ranges, or --inputs: {flags_to_copy(self.subject.graph, profile)}"
            )
        if skipped := self.not_run():
            return skipped
        self._options.progress("Running the engine")
        results = (result for feeds in self._batches() for result in run(feeds))
        failures_raised = (RunFailed(result) if isinstance(result, str) else result for result in results)
        return self._with_failing_feed(self._hear(self.trials.runs, failures_raised, None))

    def _batches(self) -> Iterator[list[Feed]]:
        """As many feeds at a time as fit in memory with their results."""
        batch: list[Feed] = []
        size = 0
        for trial in self.trials.runs:
            batch.append(trial.feed())
            size += size_of(batch[-1]) + size_of(trial.expected())
            if size > MEMORY_BYTES or trial is self.trials.runs[-1]:
                yield batch
                batch, size = [], 0

    def _results(self, contender: Contender, runs: Iterable[Trial], title: str) -> Iterator[Feed | RunFailed]:
        for trial in runs:
            self._options.progress(f"Comparing {title}: {trial.label}")
            try:
                yield contender.run(trial.feed())
            except RunFailed as error:
                yield error

    def _hear(self, runs: Sequence[Trial], results: Iterable[Feed | RunFailed], contender: Contender | None) -> Hearing:
        hearing = Hearing(self._original, self.trials, self._judge, contender)
        hearing.hold(zip(runs, results, strict=True))
        return hearing

    def _with_failing_feed(self, hearing: Hearing) -> Comparison:
        if hearing.failing and self._options.save_failing:
            save_feed(Path(self._options.save_failing), hearing.failing.feed())
            return replace(hearing.comparison, failing_feed=str(self._options.save_failing))
        return hearing.comparison

    def loss_of_doubles(self) -> Comparison | None:
        """The failed comparison of the original with itself in float32, if that is enough to fail."""
        if not any(Passed.DOUBLE in self._original.lineage(tensor) for tensor in self._original.outputs.values()):
            return None
        with contextlib.suppress(CannotLoad):
            narrowed = without_doubles(self._original.steady)
            contender = OnnxContender(narrowed, self._scratch, True, self.subject.suits_onnxruntime, self._seconds)
            comparison = self.compare(contender, "the original in float32")
            return comparison if comparison.status == FAILED else None
        return None
