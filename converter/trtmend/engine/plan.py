"""The steps of a compiled engine, from the builder's log or from the engine inspector."""

from __future__ import annotations

from dataclasses import dataclass

from trtmend.targets import plans


@dataclass(frozen=True)
class Buffer:
    name: str
    shape: tuple[int, ...]  # -1 where it varies
    element_bytes: float


@dataclass(frozen=True)
class Step:
    name: str
    kind: str
    nodes: tuple[str, ...]  # as the built model names them
    reads: tuple[Buffer, ...]
    writes: tuple[Buffer, ...]

    @property
    def is_wait(self) -> bool:
        return self.kind == plans.WAIT_KIND or self.name.startswith(plans.WAIT_NAME)

    @property
    def is_launch(self) -> bool:
        return self.kind not in plans.ON_HOST and not self.is_wait

    @property
    def is_fused_attention(self) -> bool:
        return self.is_launch and plans.FUSED_ATTENTION in self.name.lower()


@dataclass(frozen=True)
class Plan:
    steps: tuple[Step, ...]
    loops: tuple[range, ...]  # of steps, an outer loop before those in it
    activation_bytes: int
    weight_bytes: int


def read_plan(listing: str, totals: str) -> Plan | None:
    """None if the text is not what `targets/plans.py` describes."""
    lines = plans.STEP.findall(listing)
    memory = [(what, int(count)) for what, count in plans.TOTAL.findall(totals)]
    most = {what: max(count for other, count in memory if other == what) for what, _ in memory}
    if not lines or len(most) < 2:
        return None
    places = {name: place for place, (name, _, _) in enumerate(lines)}
    jumps = (
        (places.get(target, len(lines)), place)
        for place, line in enumerate(lines)
        for target in plans.JUMP_TARGET.findall(line[2])
    )
    ends = {start: end for start, end in jumps if start <= end}
    loops = tuple(range(start, ends[start] + 1) for start in sorted(ends))
    return Plan(steps_in(listing), loops, most["Activation"], most["Weights"])


def steps_in(listing: str) -> tuple[Step, ...]:
    return tuple(_step(*line) for line in plans.STEP.findall(listing))


def _step(name: str, kind: str, rest: str) -> Step:
    before, _, after = rest.partition(plans.OUTPUTS)
    return Step(name, kind, tuple(plans.NODE.findall(after)), _buffers(before), _buffers(after))


def _buffers(text: str) -> tuple[Buffer, ...]:
    return tuple(
        Buffer(name, tuple(int(size) for size in shape.split(",") if size), plans.ELEMENT_BYTES.get(dtype, 4))
        for name, shape, dtype in plans.TENSOR.findall(text)
    )
