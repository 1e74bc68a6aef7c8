"""Puts a network's layers in an order of execution, with those inside loops and conditionals in blocks of their own."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from trtmend.engine.network.failures import NotComputable
from trtmend.engine.network.formulas import FORMULAS
from trtmend.engine.network.layers import Construct, Layer, Network, Tensor


@dataclass(eq=False, slots=True)
class Step:
    """A layer, or a whole construct under the name of its first exit."""

    layer: Layer
    reads: list[Tensor]
    writes: list[Tensor]
    blocks: tuple[Block, ...] = ()  # a loop's condition and body; a conditional's true and false branch


@dataclass
class Block:
    steps: list[tuple[Step, list[Tensor]]] = field(default_factory=list)  # each with the tensors that die after it
    captures: list[Tensor] = field(default_factory=list)  # what it needs and does not compute


def schedule(network: Network, targets: list[Tensor]) -> Block:
    return _Scheduler(network).block(None, targets)


def _scopes(network: Network) -> dict[Layer | Construct, Construct]:
    """The innermost construct around each layer and construct. Inside is whatever depends on an entry."""
    readers = defaultdict(list)
    for layer in network.layers:
        for tensor in layer.reads:
            readers[tensor].append(layer)
    contents = {}
    for construct in network.constructs:
        inside: set[Layer | Construct] = set()
        pending = [tensor for layer in construct.entries for tensor in layer.outputs]
        while pending:
            for layer in readers[pending.pop()]:
                member = layer.construct or layer
                if member is not construct and member not in inside:
                    inside.add(member)
                    parts = layer.construct.boundary if layer.construct else [layer]
                    pending += [tensor for part in parts for tensor in part.outputs]
        contents[construct] = inside
    outermost_first = sorted(contents, key=lambda construct: -len(contents[construct]))
    return {member: construct for construct in outermost_first for member in contents[construct]}


class _Scheduler:
    def __init__(self, network: Network) -> None:
        self._scopes = _scopes(network)
        self._assertions = [layer for layer in network.layers if layer.kind == "ASSERTION"]
        self._steps: dict[Layer | Construct, Step] = {}

    def block(self, scope: Construct | None, targets: list[Tensor], asserts: bool = True) -> Block:
        needed = self._needed(scope, targets)
        assertions = [layer for layer in self._assertions if asserts and self._scopes.get(layer) is scope]
        if scope and scope.layers("CONDITION"):
            # Nothing reads an assertion, so only the node that it came from tells its branch.
            nodes = {step.layer.node for step in needed}
            assertions = [layer for layer in assertions if layer.node in nodes]
        if assertions:
            asserted = [tensor for layer in assertions for tensor in layer.reads]
            needed = [*self._needed(scope, targets + asserted), *map(self._step, assertions)]
        steps = _in_order(needed)
        written = {tensor: step for step in steps for tensor in step.writes}
        last_use = written | {tensor: step for step in steps for tensor in step.reads}
        dying, kept = defaultdict(list), set(targets)
        for tensor in written.keys() - kept:
            dying[last_use[tensor]].append(tensor)
        captures = [tensor for tensor in dict.fromkeys([*last_use, *targets]) if tensor not in written]
        return Block([(step, dying[step]) for step in steps], captures)

    def _needed(self, scope: Construct | None, targets: list[Tensor]) -> list[Step]:
        found: dict[Step, None] = {}
        pending = list(targets)
        while pending:
            layer = pending.pop().producer
            if layer is None or self._scopes.get(layer.construct or layer) is not scope:
                continue
            step = self._step(layer)
            if step not in found:
                found[step] = None
                pending += step.reads
        return list(found)

    def _step(self, layer: Layer) -> Step:
        member = layer.construct or layer
        if member not in self._steps:
            if layer.construct:
                self._steps[member] = self._construct_step(layer.construct)
            elif layer.kind in FORMULAS:
                self._steps[member] = Step(layer, layer.reads, layer.outputs)
            else:
                raise NotComputable(f"{layer.title} cannot be computed on the CPU", layer.node)
        return self._steps[member]

    def _construct_step(self, construct: Construct) -> Step:
        exits = construct.exits
        if construct.layers("CONDITION"):
            blocks = tuple(self.block(construct, _operands(exits, branch)) for branch in (0, 1))
            outside = _operands(construct.layers("CONDITION", "CONDITIONAL_INPUT"), 0)
        else:
            limits = construct.layers("TRIP_LIMIT")
            whiles = [layer for layer in limits if layer.settings["kind"] == "WHILE"]
            counts = [layer for layer in limits if layer not in whiles]
            carried = _operands(construct.layers("RECURRENCE"), 1)
            blocks = (
                self.block(construct, _operands(whiles, 0), asserts=False),
                self.block(construct, carried + _operands(exits, 0)),
            )
            outside = _operands(construct.entries + counts, 0) + _operands(exits, 1)
        entering = {layer.outputs[0] for layer in construct.entries}
        captures = [tensor for block in blocks for tensor in block.captures if tensor not in entering]
        return Step(exits[0], outside + captures, [layer.outputs[0] for layer in exits], blocks)


def _operands(layers: Iterable[Layer], index: int) -> list[Tensor]:
    return [tensor for layer in layers for tensor in layer.inputs[index : index + 1] if tensor]


def _in_order(steps: list[Step]) -> list[Step]:
    """The parser's order, which is the model's, except where it added a layer after one that reads it."""
    writers = {tensor: step for step in steps for tensor in step.writes}
    ordered: dict[Step, None] = {}
    entered = set()
    pending = sorted(steps, key=lambda step: -step.layer.position)
    while pending:
        step = pending[-1]
        if step in entered:
            ordered[pending.pop()] = None
        else:
            entered.add(step)
            pending += [writers[t] for t in step.reads if t in writers and writers[t] not in entered]
    return list(ordered)
