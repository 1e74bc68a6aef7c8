"""Compares a rewritten model, a parsed network or an engine with the original."""

from __future__ import annotations

import contextlib
import functools
import itertools
import shlex
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path

from trtmend.analysis.analysed import Analysed
from trtmend.analysis.interface import fed_inputs
from trtmend.errors import UsageError
from trtmend.model import types
from trtmend.model.padding import rows_that_count
from trtmend.model.record import Record
from trtmend.model.scratch import Scratch
from trtmend.model.source import Source
from trtmend.model.types import Feed
from trtmend.options import Options
from trtmend.results import FAILED, PASSED, Comparison
from trtmend.verify import interface
from trtmend.verify.divergence import as_in_candidate
from trtmend.verify.feeds.planning import run_trials
from trtmend.verify.feeds.recipes import FeedMaker
from trtmend.verify.feeds.saved import load_feeds, save_feed, save_polygraphy_inputs, save_polygraphy_outputs
from trtmend.verify.feeds.searching import Found, searched
from trtmend.verify.feeds.shelf import MEMORY_BYTES, size_of
from trtmend.verify.feeds.trials import Trial, Trials
from trtmend.verify.original import Original
from trtmend.verify.running.contender import Contender, Foreseeing, OnnxContender
from trtmend.verify.running.failures import CannotLoad, OutOfTime, RunFailed
from trtmend.verify.running.requests import ONNX_RUNTIME
from trtmend.verify.running.runner import Host
from trtmend.verify.running.steadying import for_onnxruntime
from trtmend.verify.verdict.hearing import Hearing, Results
from trtmend.verify.verdict.judge import Judge
from trtmend.verify.verdict.metrics import failure
from trtmend.verify.verdict.shaking import without_doubles
from trtmend.verify.verdict.tolerance import check_flags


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
        self._last_tried: tuple[Analysed, Comparison] | None = None
        self._kept: dict[str, dict[Trial, Feed]] = {}
        self.trips: list[dict[str, int]] = []  # of the loops of the parsed network, on each feed
        check_flags(options, list(self._original.outputs))

    @functools.cached_property
    def _trials_or_reason(self) -> Trials | str:
        if reason := self.subject.why_no_reference():
            return reason
        unshaped = [tensor.name for tensor in fed_inputs(self.subject.graph) if tensor.shape is None]
        if unshaped and not self._options.inputs:
            return f"the rank of input '{unshaped[0]}' is not known: give its shapes, or --inputs"
        try:
            return run_trials(self._original)
        except CannotLoad as error:
            return f"neither ONNX Runtime nor onnx.reference can run the original: {error}"
        except OutOfTime as error:
            return f"in the original, {error}"

    @property
    def trials(self) -> Trials:
        return self._trials_or_reason if isinstance(self._trials_or_reason, Trials) else Trials()

    @functools.cached_property
    def judge(self) -> Judge:
        return Judge(self._original, self.trials)

    def typical_feed(self) -> Feed:
        """The user's first feed, or one at the opt shapes."""
        profile, fixed = self._original.profile, self._original.fixed
        if self._options.inputs:
            return next(load_feeds(self._options.inputs, self.subject.graph, profile, fixed))[1]
        maker = FeedMaker(self.subject, None, (profile.parts or [profile])[0], self._options, fixed)
        return maker.make(maker.basic_recipes()[1])

    def found_ranges(self, size_inputs: Collection[str] = ()) -> Found:
        """For the sizes that have none."""
        return searched(self._original, size_inputs)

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
        if self._last_tried and self._last_tried[0] is runnable and self._last_tried[1].status == PASSED:
            return self._last_tried[1]
        comparison = self._of_model(runnable or candidate, self.compare)
        if comparison.divergence:
            comparison.divergence = as_in_candidate(comparison.divergence, candidate.model.proto.graph)
        return comparison

    def try_model(self, runnable: Analysed) -> Comparison:
        """As `compare_model`, for one of many: it starts with the feed that failed last, and explains no failure."""

        def hear(contender: Contender, title: str) -> Comparison:
            runs = sorted(self.trials.runs, key=lambda trial: trial is not self._last_failing)
            hearing = self._hear_from(contender, runs, title)
            self._last_failing = hearing.failing or self._last_failing
            return hearing.comparison

        self._last_tried = None
        with self.judge.strictly():
            self._last_tried = runnable, self._of_model(runnable, hear)
        return self._last_tried[1]

    def _of_model(self, model: Analysed, hear: Callable[[Contender, str], Comparison]) -> Comparison:
        if skipped := self.not_run():
            return skipped
        steady, _ = for_onnxruntime(self.with_fixed_noise(model), self.subject)
        lenient = self.trials.reference != ONNX_RUNTIME
        trusted = (self._original.other or self.subject).suits_onnxruntime
        try:
            contender = OnnxContender(steady.model, self._scratch, lenient, trusted)
        except CannotLoad as error:
            return Comparison(status=FAILED, message=f"the candidate cannot be loaded: {error}")
        with contender:
            return hear(contender, "the model")

    def compare(self, contender: Contender, title: str, takes_defaults: bool = True) -> Comparison:
        if skipped := self.not_run():
            return skipped
        runs = self.trials.runs if takes_defaults else self._runs_for_tensorrt
        hearing = self._hear_from(contender, runs, title)
        with contextlib.suppress(OutOfTime):
            hearing.locate(contender)
        return self._with_failing_feed(hearing)

    def compare_engine(self, run: Callable[[list[Feed]], Sequence[Feed | str]]) -> Comparison:
        """`run` gives the outputs for each feed, or why there are none."""
        profile = self._original.profile
        if profile.missing and not self._options.inputs:
            raise UsageError(f"give the engine's shape ranges, or --inputs: {shlex.join(self.found_ranges().flags)}")
        if skipped := self.not_run():
            return skipped
        self._options.progress("Running the engine")
        self.rest()
        runs = self._runs_for_tensorrt
        ready: dict[Trial, Feed | str] = {}

        def results(trial: Trial) -> Feed:
            if trial not in ready:
                batch = _fitting_in_memory(runs[runs.index(trial) :] if trial in runs else [trial])
                ready.update(zip(batch, run([each.feed() for each in batch]), strict=True))
            if isinstance(result := ready.pop(trial), str):
                raise RunFailed(result)
            return result

        return self._with_failing_feed(self._hear(runs, self._recorded(results, "engine"), None))

    @property
    def _runs_for_tensorrt(self) -> list[Trial]:
        """It takes a default as a constant. The user's own feeds show that too."""
        return [trial for trial in self.trials.runs if self._options.inputs or not trial.overrides_defaults]

    def rest(self) -> None:
        """Gives back the memory of the models that are loaded, before another process needs as much."""
        if self.subject.has_many_weights:
            self._scratch.shared(Host).rest()

    def _hear_from(self, contender: Contender, runs: Sequence[Trial], title: str) -> Hearing:
        contender = Foreseeing(contender)

        def results(trial: Trial) -> Feed:
            self._options.progress(f"Comparing {title}: {trial.label}")
            return rows_that_count(contender.run(trial.feed()), self._record.padded)

        return self._hear(runs, self._recorded(results, title.rpartition(" ")[2]), contender)

    def _recorded(self, results: Results, name: str) -> Results:
        """For --save-outputs. A later candidate of the same name takes the place of an earlier one."""
        if not self._options.save_outputs:
            return results
        kept = self._kept[name] = {}

        def recording(trial: Trial) -> Feed:
            kept[trial] = results(trial)
            return kept[trial]

        return recording

    def save_results(self) -> None:
        """In Polygraphy's formats, if that is asked for."""
        options = self._options
        runs = self._runs_for_tensorrt if options.save_outputs or options.save_inputs else []
        if options.save_inputs:
            save_polygraphy_inputs(Path(options.save_inputs), [trial.feed() for trial in runs])
        if options.save_outputs:
            results = {"original": [trial.expected() for trial in runs]}
            results |= {
                n: [kept[t] for t in itertools.takewhile(kept.__contains__, runs)] for n, kept in self._kept.items()
            }
            save_polygraphy_outputs(Path(options.save_outputs), results)

    def _hear(self, runs: Sequence[Trial], results: Results, contender: Contender | None) -> Hearing:
        hearing = Hearing(self._original, self.trials, self.judge, contender)
        try:
            hearing.hold(runs, results)
        except OutOfTime as error:
            hearing.failing, hearing.comparison = None, Comparison(message=str(error), reference=self.trials.reference)
        return hearing

    def _with_failing_feed(self, hearing: Hearing) -> Comparison:
        if hearing.failing and self._options.save_failing:
            save_feed(Path(self._options.save_failing), hearing.failing.feed())
            return replace(hearing.comparison, failing_feed=str(self._options.save_failing))
        return hearing.comparison

    def in_float32(self, candidate: Analysed | None) -> Gate | None:
        """The gate of an original whose doubles are rounded at every node, if it has any."""
        if not any(t.dtype == types.DOUBLE for n in self.subject.graph.walk() for t in (*n.inputs, *n.outputs)):
            return None
        return Gate(without_doubles(self.subject), candidate, self._record, self._options, self._scratch)


def _fitting_in_memory(runs: Sequence[Trial]) -> list[Trial]:
    """The first of these, as many as fit with their results."""
    sizes = itertools.accumulate(size_of(trial.feed()) + size_of(trial.expected()) for trial in runs)
    return list(runs[: 1 + sum(1 for _ in itertools.takewhile(lambda size: size <= MEMORY_BYTES, sizes))])
