"""Compares a rewritten model or an engine with the original."""

from __future__ import annotations

import functools
from collections import OrderedDict
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from polygraphy.comparator import Comparator, IterationResult, RunResults

from trtmend.analysis.interface import as_input_value, fed_inputs, find_input
from trtmend.analysis.profiles import resolve_profile
from trtmend.engine import child
from trtmend.errors import UsageError
from trtmend.model import types
from trtmend.model.files import Model, Scratch
from trtmend.model.record import Record
from trtmend.model.types import Feed
from trtmend.options import EVERY, Options, by_name
from trtmend.results import FAILED, NOT_RUN, PASSED, Comparison, OutputComparison
from trtmend.verify.contender import Contender
from trtmend.verify.divergence import first_divergence
from trtmend.verify.feeds import FeedMaker
from trtmend.verify.metrics import Tolerance, as_recorded, compare_arrays, is_float, magnitude
from trtmend.verify.noise import NoiseMeter
from trtmend.verify.runners import ONNX_REFERENCE, CannotLoad, RunFailed, Runner, quiet
from trtmend.verify.saved_inputs import load_feeds, save_feed
from trtmend.verify.subject import Subject
from trtmend.verify.trials import Trial, Trials, run_trials

ATOL, RTOL = 1e-4, 1e-3
LOW_PRECISION_STEPS = 8  # how many roundings' worth of error a float16 or bfloat16 graph may gather


class Gate:
    """Runs the original once, and holds candidates against those results. `record` tells how they may differ."""

    def __init__(
        self, original: Model, candidate: Model | None, record: Record, options: Options, scratch: Scratch
    ) -> None:
        self._options, self._scratch, self._record = options, scratch, record
        self.subject = subject = Subject(original)
        self._profile = resolve_profile(subject.graph, options, record)
        subject.analyse()
        self._other = Subject(candidate).analyse(subject) if candidate and candidate is not original else None
        names = {tensor.name for tensor in subject.graph.inputs}
        fixed = {name: value for name, value in record.fixed.items() if name in names} | dict(options.fixed)
        self._fixed = {
            name: as_input_value(find_input(subject.graph, name, "--set"), value) for name, value in fixed.items()
        }
        self._random = subject.random_outputs()
        outputs = [info.name for info in subject.graph.declared_outputs]
        for flag, given in (("--atol", options.atol), ("--rtol", options.rtol)):
            for name, value in by_name(given).items():
                if name not in (EVERY, *outputs):
                    raise UsageError(
                        f"{flag} names '{name}', which is not an output; the outputs are: {', '.join(outputs)}"
                    )
                if not 0 <= value < np.inf:
                    raise UsageError(f"{flag} must be a finite number that is not negative")
        self.unavailable = self._start_reference()

    def _start_reference(self) -> str | None:
        """Why there is no reference, if there is none."""
        if reason := self.subject.why_no_reference():
            return reason
        unshaped = [tensor.name for tensor in fed_inputs(self.subject.graph) if tensor.shape is None]
        if unshaped and not self._options.inputs:
            return f"the rank of input '{unshaped[0]}' is not known: give its shapes, or --inputs"
        try:
            self._runner = Runner(self.subject.model, self._scratch, trusted=self.subject.suits_onnxruntime)
        except CannotLoad as error:
            return f"neither ONNX Runtime nor onnx.reference can run the original: {error}"
        self._noise = NoiseMeter(self.subject, self._runner, self._scratch)
        return None

    @functools.cached_property
    def trials(self) -> Trials:
        if self.unavailable:
            return Trials()
        # Values far from those that a model was trained on would measure overflow, not the loss of precision.
        wide = self._record.precision is None
        return run_trials(
            self.subject, self._other, self._runner, self._profile, self._options, self._fixed, self._scratch, wide
        )

    def typical_feed(self) -> Feed:
        """The user's first feed, or one at the opt shapes."""
        if self._options.inputs:
            return load_feeds(self._options.inputs, self.subject.graph, self._profile, self._fixed)[0][1]
        maker = FeedMaker(self.subject, None, self._profile, self._options, self._fixed)
        return maker.make(maker.basic_recipes(wide=False)[1])

    def _not_run(self) -> Comparison | None:
        if self.unavailable:
            return Comparison(message=self.unavailable)
        runs, failures = self.trials.runs, self.trials.failures
        # The user's own inputs may be meant to give NaN.
        if not any(trial.is_informative or self._options.inputs for trial in runs):
            reason = "it gives only NaN" if runs else failures[0]
            message = f"the original fails on every feed ({reason}): give valid ones with --inputs"
            return Comparison(message=message, reference=self._runner.name, dropped_feeds=len(runs) + len(failures))
        return None

    def compare_model(self, candidate: Model, runnable: Model | None = None) -> Comparison:
        """`runnable` is run in place of `candidate`, whose types ONNX Runtime has too few kernels for."""
        differences = self._interface_differences(candidate)
        if differences:
            return Comparison(status=FAILED, message="the inputs and outputs differ", outputs=differences)
        if skipped := self._not_run():
            return skipped
        runnable = runnable or candidate
        try:
            is_original = runnable is self.subject.model
            runner = (
                self._runner
                if is_original
                else Runner(runnable, self._scratch, lenient=self._runner.name == ONNX_REFERENCE)
            )
        except CannotLoad as error:
            return Comparison(status=FAILED, message=f"the candidate cannot be loaded: {error}")
        dtypes = {info.name: info.type.tensor_type.elem_type for info in candidate.proto.graph.input}

        def bound(feed: Feed) -> Feed:
            return {
                name: array.astype(types.to_numpy(dtypes[name]), copy=False)
                for name, array in feed.items()
                if name in dtypes
            }

        def run(trial: Trial) -> Feed | str:
            self._options.progress(f"Comparing: {trial.label}")
            try:
                return trial.expected if is_original else runner.run(bound(trial.feed))
            except RunFailed as error:
                return f"{error.op} '{error.node}': {error}" if error.op else str(error)

        comparison, failing = self._judge(map(run, self.trials.runs), self._record.types.keys())
        if failing:
            feeds = (failing.feed, bound(failing.feed))
            comparison.divergence = first_divergence(
                self.subject.model, runnable, feeds, functools.partial(self._tolerance, EVERY), self._scratch
            )
        return comparison

    def with_fixed_noise(self, model: Model) -> Model:
        return model

    def compare(self, contender: Contender, title: str) -> Comparison:
        if skipped := self._not_run():
            return skipped

        def run(trial: Trial) -> Feed | str:
            self._options.progress(f"Comparing {title}: {trial.label}")
            try:
                return contender.run(trial.feed)
            except RunFailed as error:
                return str(error)

        return self._judge(map(run, self.trials.runs), [info.name for info in self.subject.model.proto.graph.output])[0]

    def compare_engine(self, backend: str, engine: Path) -> Comparison:
        graph = self.subject.model.proto.graph
        if self._profile.missing and not self._options.inputs:
            raise UsageError(f"give the engine's shape ranges, or --inputs: {self._profile.flags_to_copy()}")
        if any(info.type.tensor_type.elem_type == types.BFLOAT16 for info in (*graph.input, *graph.output)):
            return Comparison(message="Polygraphy cannot pass bfloat16 inputs and outputs to an engine as NumPy arrays")
        if skipped := self._not_run():
            return skipped
        self._options.progress("Running the engine")
        try:
            results = child.call(
                "trtmend.engine.runtime:run", backend, engine.resolve(), [trial.feed for trial in self.trials.runs]
            )
        except child.Crashed as crash:
            return Comparison(status=FAILED, message=f"the engine crashed: {crash}")
        return self._judge(results, [info.name for info in graph.output])[0]

    def _interface_differences(self, candidate: Model) -> list[OutputComparison]:
        problems: dict[str, str] = {}
        original = self.subject.model.proto.graph
        for side, ours, theirs in (
            ("input", original.input, candidate.proto.graph.input),
            ("output", original.output, candidate.proto.graph.output),
        ):
            ignored = (
                {*self._fixed, *(t.name for graph in (original, candidate.proto.graph) for t in graph.initializer)}
                if side == "input"
                else set()
            )
            expected, actual = (
                {info.name: info.type.tensor_type.elem_type for info in infos if info.name not in ignored}
                for infos in (ours, theirs)
            )
            for name in {**expected, **actual}:
                if name not in actual or name not in expected:
                    problems[name] = (
                        f"the {side} is missing" if name in expected else f"the original has no such {side}"
                    )
                    continue
                dtype = expected[name]
                if name in self._record.types and dtype in types.UNBINDABLE:
                    dtype = types.CARRIERS[dtype]
                if types.UNKNOWN not in (dtype, actual[name]) and dtype != actual[name]:
                    problems[name] = f"the {side}'s type is {types.name(actual[name])}, not {types.name(dtype)}"
            if not problems and list(expected) != list(actual):
                problems[next(a for a, b in zip(expected, actual, strict=True) if a != b)] = (
                    f"the {side}s are in another order"
                )
        return [OutputComparison(name=name, status=FAILED, message=message) for name, message in problems.items()]

    def _judge(self, results: Iterable[Feed | str], retyped: Collection[str]) -> tuple[Comparison, Trial | None]:
        trials = self.trials
        comparison = Comparison(
            reference=self._runner.name,
            dropped_feeds=len(trials.failures),
            coverage=trials.coverage,
        )
        worst: dict[str, OutputComparison] = {}
        failing = None
        for trial, actual in zip(trials.runs, results, strict=True):
            comparison.feeds += 1
            if isinstance(actual, str):
                comparison.message, failing = f"it fails where the original runs ({trial.label}): {actual}", trial
                break
            verdicts = self._compare(trial, actual, retyped, {})
            if not all(verdicts) and any(verdict.mismatch_share for verdict in verdicts):
                verdicts = self._compare(trial, actual, retyped, self._noise.measure(trial.feed, trial.expected))
            for verdict in verdicts:
                verdict.feed = trial.label
                worst[verdict.name] = max(
                    worst.get(verdict.name, verdict),
                    verdict,
                    key=lambda v: (not v, v.max_abs_error, v.cosine_similarity is not None),
                )
            if not all(verdicts):
                comparison.message, failing = f"the outputs differ ({trial.label})", trial
                break
        comparison.outputs = list(worst.values())
        if failing:
            comparison.status = FAILED
            if self._options.save_failing:
                save_feed(Path(self._options.save_failing), failing.feed)
                comparison.failing_feed = str(self._options.save_failing)
        elif any(verdict.status == PASSED for verdict in comparison.outputs):
            comparison.status = PASSED
        else:
            comparison.message = "every output is random, so that no two runs agree"
        return comparison, failing

    def _compare(
        self, trial: Trial, actual: Feed, retyped: Collection[str], noise: Mapping[str, np.ndarray]
    ) -> list[OutputComparison]:
        verdicts: OrderedDict[str, OutputComparison] = OrderedDict()

        def compare_outputs(reference: Any, candidate: Any) -> OrderedDict[str, OutputComparison]:
            for name in dict.fromkeys([*reference.keys(), *candidate.keys()]):
                if name not in actual or name not in trial.expected:
                    message = "the output is missing" if name not in actual else "the original has no such output"
                    verdicts[name] = OutputComparison(name=name, status=FAILED, message=message)
                elif name in self._random:
                    verdicts[name] = OutputComparison(
                        name=name, status=NOT_RUN, message=f"it is random, through {self._random[name]}"
                    )
                else:
                    expected = as_recorded(reference[name], name in retyped)
                    verdicts[name] = compare_arrays(
                        name, expected, candidate[name], self._tolerance(name, expected, noise.get(name, 0.0))
                    )
            return verdicts

        # Polygraphy's own comparison function passes a missing output, a changed type and a large integer off by one.
        runs = RunResults()
        with quiet():
            runs.extend([("original", [IterationResult(trial.expected)]), ("candidate", [IterationResult(actual)])])
            Comparator.compare_accuracy(runs, compare_func=compare_outputs)
        return list(verdicts.values())

    def _tolerance(self, name: str, expected: np.ndarray, noise: np.ndarray | float = 0.0) -> Tolerance:
        atols, rtols = by_name(self._options.atol), by_name(self._options.rtol)
        if not is_float(expected):  # exact, unless the user loosens this very output
            return Tolerance(atols.get(name, 0) if name else 0, rtols.get(name, 0) if name else 0, noise)
        atol, rtol = ATOL, RTOL
        if self._record.precision and expected.size:
            rtol = LOW_PRECISION_STEPS * float(
                ml_dtypes.finfo(types.to_numpy(types.from_name(self._record.precision))).eps
            )
            # Rounding errors follow the largest terms of a sum, not its result.
            atol = max(ATOL, rtol * float(magnitude(expected).max()))
        is_explicit = not {name, EVERY}.isdisjoint([*atols, *rtols])
        return Tolerance(
            atols.get(name, atols.get(EVERY, atol)),
            rtols.get(name, rtols.get(EVERY, rtol)),
            0.0 if is_explicit else noise,
        )
