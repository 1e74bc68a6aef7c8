"""Finds what else must stay in float32: by the magnitudes on the gate's feeds, and then by trial."""

from __future__ import annotations

import functools
import heapq
import itertools
from collections.abc import Callable, Sequence

import ml_dtypes
import numpy as np

from trtmend.analysis.analysed import Analysed
from trtmend.model import types
from trtmend.model.graph import Node
from trtmend.model.types import Feed
from trtmend.pipeline.fusions import fusable_attentions, in_need_of_16_bits
from trtmend.pipeline.job import Job
from trtmend.results import FAILED
from trtmend.rules.precision.lowering import Kept, Lowering
from trtmend.rules.precision.retyping import data_operands
from trtmend.verify.gate import Gate
from trtmend.verify.running.magnitudes import Meter

HEADROOM = 4
MAX_MEASURED_FEEDS = 8
MAX_TRIALS, MAX_TRIALS_OF_A_LARGE_MODEL = 48, 14
_OVERFLOW_STEPS = 5
_FAILS_THE_GATE = "the outputs differ too much otherwise"


class Search:
    def __init__(self, job: Job, lowering: Lowering) -> None:
        self._job, self._lowering = job, lowering
        self._limits = ml_dtypes.finfo(types.to_numpy(lowering.dtype))
        self.gate = Gate(job.source, lowering.subject, lowering.record, job.options, job.scratch)
        self._most_trials = MAX_TRIALS_OF_A_LARGE_MODEL if self.gate.subject.has_many_weights else MAX_TRIALS
        self._verdicts: dict[frozenset[Node], bool] = {}
        self._latest: dict[frozenset[Node], Analysed] = {}

    @functools.cached_property
    def _meter(self) -> Meter:
        return Meter(self._lowering.subject, self._job.scratch)

    @property
    def _can_overflow(self) -> bool:
        return self._lowering.dtype == types.FLOAT16 and bool(self.gate.trials.runs)

    def out_of_range(self) -> dict[Node, str]:
        """The nodes with a tensor that comes near either end of the type's range."""
        peaks: dict[str, float] = {}
        for trial in self.gate.trials.runs[:MAX_MEASURED_FEEDS] if self._can_overflow else ():
            self._job.options.progress(f"Measuring the tensors: {trial.label}")
            peaks |= {name: max(peak, peaks.get(name, 0)) for name, peak in self._meter.peaks(trial.feed()).items()}
        kept = {}
        for node in self._lowering.nodes:
            sizes = [peaks.get(name, 0) for name in self._tensors_of(node)]
            if max(sizes, default=0) > float(self._limits.max) / HEADROOM:
                kept[node] = "its values come near the limit of float16"
            elif any(0 < size < float(self._limits.tiny) * HEADROOM for size in sizes):
                kept[node] = "its values are too small for float16"
        return kept

    def _tensors_of(self, node: Node) -> list[str]:
        operands = [node.inputs[position] for position in data_operands(node, types.FLOAT, self._lowering.dtype)]
        return (
            []
            if self._lowering.homes[node] is not self._lowering.subject.graph
            else [tensor.name for tensor in (*operands, *node.outputs)]
        )

    def needed_to_pass(self, chosen: Kept) -> dict[Node, str]:
        """Starts from a choice that passes, and lowers the heaviest stretch of nodes with which it still does."""
        lowering = self._lowering
        free = [node for node in lowering.nodes if node not in chosen and node not in lowering.fixed]

        def passes(nodes: Sequence[Node]) -> bool:
            return self._passes(lowering.required({**dict.fromkeys(nodes, _FAILS_THE_GATE), **chosen}))

        if self._passes(lowering.completed(chosen)):
            return {}
        light = [node for node in free if node not in lowering.work]
        fusing = {node for attention in fusable_attentions(lowering.nodes) for node in in_need_of_16_bits(attention)}
        choices = ([node for node in light if node not in fusing], light, free)
        suspects = next((nodes for nodes in choices if passes(nodes)), [])  # none: precision is not at fault
        return dict.fromkeys(self._narrowed(suspects, passes), _FAILS_THE_GATE)

    def _narrowed(self, suspects: list[Node], passes: Callable[[Sequence[Node]], bool]) -> list[Node]:
        kept, order = suspects, itertools.count()
        failing = [(0, 0, next(order), suspects)]  # stretches that cannot be lowered whole, the heaviest first
        while failing and len(self._verdicts) < self._most_trials:
            stretch = heapq.heappop(failing)[-1]
            middle = len(stretch) // 2
            for half in (stretch[:middle], stretch[middle:]) if middle else ():
                released = set(half)
                rest = [node for node in kept if node not in released]
                if passes(rest):
                    kept = rest
                else:
                    work = sum(self._lowering.work.get(node, 0) for node in half)
                    heapq.heappush(failing, (-work, -len(half), next(order), half))
        return kept

    def _passes(self, kept: Kept) -> bool:
        key = frozenset(kept)
        if key not in self._verdicts:
            self._job.options.progress(
                f"Trying {self._lowering.share(kept):.1%} in {self._lowering.record.precision}"
                f" (trial {len(self._verdicts) + 1} of at most {self._most_trials + 1})"
            )
            self._latest.clear()  # before the next copy of the weights is made
            twin = self._latest[key] = self._lowering.twin(kept)
            self._verdicts[key] = self.gate.try_model(twin).status != FAILED
        return self._verdicts[key]

    def twin_of(self, kept: Kept) -> Analysed | None:
        """If that choice was the last to be tried."""
        return self._latest.get(frozenset(kept))

    def overflow_note(self, kept: Kept) -> str | None:
        """About how large the float inputs may get, found by scaling one feed."""
        lowered = [name for node in self._lowering.nodes if node not in kept for name in self._tensors_of(node)]
        feed = self._smallest_feed() if self._can_overflow and lowered else {}
        floats = {name: x for name, x in feed.items() if x.dtype.kind == "f" and x.any()}
        if not floats:
            return None
        self._job.options.progress("Looking for the inputs that would overflow")
        largest = max(float(np.abs(x).max()) for x in floats.values())
        low, high, found = np.log2(largest), np.log2(float(self._limits.max)), None
        for _ in range(_OVERFLOW_STEPS):
            middle = (low + high) / 2
            peaks = self._meter.peaks(feed | {name: x * np.float32(2**middle / largest) for name, x in floats.items()})
            name = next((name for name in lowered if peaks.get(name, 0) > float(self._limits.max)), None)
            low, high, found = (low, middle, name) if name else (middle, high, found)
        if found is None:
            return f"Nothing in float16 overflows for inputs of magnitude up to {_rounded(2**low)}."
        return (
            f"At inputs of magnitude about {_rounded(2 ** ((low + high) / 2))}, '{found}' would overflow float16."
            " If yours come near that, give their range with --val-range, or give --inputs."
        )

    def _smallest_feed(self) -> Feed:
        runs = [trial for trial in self.gate.trials.runs if trial.is_plain] or self.gate.trials.runs
        feeds = (trial.feed() for trial in runs[:MAX_MEASURED_FEEDS])
        return min(feeds, key=lambda feed: sum(x.size for x in feed.values()))


def _rounded(number: float) -> str:
    return f"{float(f'{number:.2g}'):g}"
