"""Computes a network on one feed."""

from __future__ import annotations

import collections
import itertools
import time
from collections.abc import Collection

import numpy as np

from trtmend.engine.jobs import model_name
from trtmend.engine.network.failures import NetworkFault, NotComputable
from trtmend.engine.network.formulas import FORMULAS
from trtmend.engine.network.formulas.registry import OutOfContract, arbitrary
from trtmend.engine.network.layers import Construct, Layer, Network, Tensor
from trtmend.engine.network.schedule import Block, Step, schedule

Feed = dict[str, np.ndarray]
TIME_LIMIT = 600.0
MOST_TRIPS = 100_000  # of a loop that only a condition ends


class Program:
    """A network that is ready to be computed on any number of feeds.

    Colliding writes of a scatter are undefined, but in a node whose name begins as one in `may_collide` the last wins.
    """

    def __init__(self, network: Network, may_collide: tuple[str, ...] = ()) -> None:
        self.network = network
        self.trips: dict[str, int] = {}  # in the last run, by the name of the node that repeats
        for layer in network.layers:
            if layer.kind == "SCATTER":
                layer.settings["last_wins"] = layer.node.startswith(may_collide)
        self._block = schedule(network, network.outputs)

    def run(self, feed: Feed, seconds: float = TIME_LIMIT, also: Collection[str] = ()) -> Feed:
        evaluation, inner = _Evaluation(self.network, feed, seconds), self._named(also)
        evaluation.run(schedule(self.network, [*self.network.outputs, *inner]) if inner else self._block)
        self.trips = dict(evaluation.trips)
        outputs = {tensor.name: _detached(evaluation.value(tensor)) for tensor in self.network.outputs}
        return outputs | evaluation.unspoilt(inner)

    def trace(self, feed: Feed, names: Collection[str], seconds: float = TIME_LIMIT) -> Feed:
        """Those of the named tensors that lie outside loops and conditionals, and that no fault spoils."""
        evaluation, wanted = _Evaluation(self.network, feed, seconds), self._named(names)
        block = schedule(self.network, wanted)
        block.steps = [(step, dead) for step, dead in block.steps if step.layer.kind != "ASSERTION"]
        evaluation.run(block)
        return evaluation.unspoilt(wanted)

    def _named(self, names: Collection[str]) -> list[Tensor]:
        return [tensor for step, _ in self._block.steps for tensor in step.writes if tensor.name in names]


def _detached(array: np.ndarray) -> np.ndarray:
    """A view may be one of the parser's weights, which go with the network."""
    return array if array.flags.owndata else array.copy()


class _Evaluation:
    """A layer that fails has its fault for a value, so that it counts only if an output or an assertion needs it."""

    def __init__(self, network: Network, feed: Feed, seconds: float) -> None:
        self.values: dict[Tensor, np.ndarray | NetworkFault] = {}
        self.trips: collections.Counter[str] = collections.Counter()
        self._seconds, self._deadline = seconds, time.monotonic() + seconds
        for tensor in network.inputs:
            array = feed.get(model_name(tensor.name, feed))
            if array is None:
                raise NetworkFault(f"the network has an input '{tensor.name}' that is not fed")
            if not tensor.admits(np.shape(array)):
                raise NetworkFault(f"input '{tensor.name}' is {list(np.shape(array))}, not {list(tensor.shape or ())}")
            with np.errstate(all="ignore"):
                self.values[tensor] = np.asarray(array).astype(tensor.dtype, copy=False)

    def value(self, tensor: Tensor) -> np.ndarray:
        value = self.values[tensor]
        if isinstance(value, NetworkFault):
            raise value.with_traceback(None)
        return value

    def unspoilt(self, tensors: list[Tensor]) -> Feed:
        values = {tensor.name: self.values[tensor] for tensor in tensors}
        return {name: _detached(value) for name, value in values.items() if isinstance(value, np.ndarray)}

    def run(self, block: Block) -> None:
        values = self.values
        with np.errstate(all="ignore"):
            for step, dead in block.steps:
                try:
                    values.update(zip(step.writes, self._compute(step), strict=True))
                except NetworkFault as fault:
                    if not step.writes:
                        raise
                    values.update(dict.fromkeys(step.writes, fault))
                for tensor in dead:
                    del values[tensor]

    def _compute(self, step: Step) -> list[np.ndarray]:
        layer = step.layer
        try:
            if layer.construct is None:
                return self._layer(layer)
            if layer.kind == "CONDITIONAL_OUTPUT":
                return self._conditional(layer.construct, *step.blocks)
            return self._loop(layer.construct, *step.blocks)
        except (OutOfContract, ValueError, IndexError) as error:  # NumPy raises the latter two for sizes that clash
            raise NetworkFault(f"{layer.title} fails: {str(error).strip()}", layer.node) from None
        except (NotImplementedError, MemoryError) as error:
            raise NotComputable(f"{layer.title} cannot be computed on the CPU: {error}", layer.node) from None

    def _layer(self, layer: Layer) -> list[np.ndarray]:
        operands = [self.value(tensor) if tensor else None for tensor in layer.inputs]
        results = []
        for tensor, result in zip(layer.outputs, FORMULAS[layer.kind](operands, layer.settings), strict=True):
            array = np.asarray(result).astype(tensor.dtype, copy=False)
            if not tensor.admits(array.shape):
                raise OutOfContract(f"it gives {list(array.shape)}, where TensorRT infers {list(tensor.shape or ())}")
            results.append(array)
        return results

    def _conditional(self, conditional: Construct, if_true: Block, if_false: Block) -> list[np.ndarray]:
        [condition] = conditional.layers("CONDITION")
        for layer in conditional.entries:
            self.values[layer.outputs[0]] = self.values[layer.reads[0]]
        block, branch = (if_true, 0) if self.value(condition.reads[0]).item() else (if_false, 1)
        self.run(block)
        return [self.value(layer.reads[branch]) for layer in conditional.exits]

    def _loop(self, loop: Construct, condition: Block, body: Block) -> list[np.ndarray]:
        limits = {layer.settings["kind"]: layer.reads[0] for layer in loop.layers("TRIP_LIMIT")}
        recurrences, iterators = loop.layers("RECURRENCE"), loop.layers("ITERATOR")
        scans: dict[Layer, list[np.ndarray]] = {
            layer: [] for layer in loop.exits if layer.settings["kind"] != "LAST_VALUE"
        }
        self.values.update({layer.outputs[0]: self.values[layer.reads[0]] for layer in recurrences})
        count = self.value(limits["COUNT"]).item() if "COUNT" in limits else None
        is_planned = count is not None and ("WHILE" not in limits or count < 10 * MOST_TRIPS)
        for trip in itertools.count() if count is None else range(count):
            if time.monotonic() > self._deadline:
                raise NotComputable(f"a run did not end within {self._seconds:.0f} s")
            if trip >= MOST_TRIPS and not is_planned:
                raise OutOfContract(f"the loop has not ended after {trip:,} trips")
            self.values.update({layer.outputs[0]: self._item(layer, trip) for layer in iterators})
            self.run(condition)
            if "WHILE" in limits and not self.value(limits["WHILE"]).item():
                break
            self.run(body)
            self.trips[loop.boundary[0].node] += 1
            for layer, items in scans.items():
                items.append(self.value(layer.reads[0]))
            self.values.update({layer.outputs[0]: self._carried(layer) for layer in recurrences})
        last = {layer: self.value(layer.reads[0]) for layer in loop.exits if layer not in scans}
        if any(not items and -1 in (layer.reads[0].shape or ()) for layer, items in scans.items()):
            self._find_item_shapes(iterators, body)
        return [self._concatenated(layer, scans[layer]) if layer in scans else last[layer] for layer in loop.exits]

    def _item(self, iterator: Layer, trip: int) -> np.ndarray | NetworkFault:
        items = np.moveaxis(self.value(iterator.reads[0]), iterator.settings["axis"], 0)
        if trip >= len(items):
            return NetworkFault(f"{iterator.title} reads item {trip} of {len(items)}", iterator.node)
        return items[-1 - trip if iterator.settings["reverse"] else trip, ...]

    def _carried(self, recurrence: Layer) -> np.ndarray | NetworkFault:
        old, new = self.values[recurrence.outputs[0]], self.values[recurrence.reads[1]]
        if isinstance(old, np.ndarray) and isinstance(new, np.ndarray) and old.shape != new.shape:
            raise OutOfContract(f"a carried value changes its shape from {list(old.shape)} to {list(new.shape)}")
        return new

    def _find_item_shapes(self, iterators: list[Layer], body: Block) -> None:
        """A loop that makes no trip still has scan outputs with the shape of a trip's results."""
        for layer in iterators:
            items = np.moveaxis(self.value(layer.reads[0]), layer.settings["axis"], 0)
            self.values[layer.outputs[0]] = np.zeros(items.shape[1:], items.dtype)
        self.run(Block([(step, dead) for step, dead in body.steps if step.writes]))

    def _concatenated(self, layer: Layer, items: list[np.ndarray]) -> np.ndarray:
        source, length = layer.reads[0], self.value(layer.reads[1]).item()
        if len(items) > length:
            raise OutOfContract(f"the loop makes {len(items)} trips, but its output holds {length}")
        sample = items[0] if items else self.values.get(source)
        shape = sample.shape if isinstance(sample, np.ndarray) else [max(size, 0) for size in source.shape or ()]
        result = np.full((length, *shape), arbitrary(source.dtype), source.dtype)
        if items:
            result[: len(items)] = items[::-1] if layer.settings["kind"] == "REVERSE" else items
        return np.moveaxis(result, 0, layer.settings["axis"])
