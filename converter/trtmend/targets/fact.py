"""A fact is something that TensorRT can do, with the versions of each product that can, and the evidence."""

from __future__ import annotations

from dataclasses import dataclass

from trtmend.targets.products import Version

ALWAYS: Version = ()
NEVER = None

# What was read. A limit that the last of these versions has is taken to hold until a source says otherwise.
PARSER = "parser source"  # onnx/onnx-tensorrt, 10.3 to 10.10
PLUGINS = "plugin source"  # NVIDIA/TensorRT, 10.3 to 11.1, as are the next two
HEADERS = "headers"
CHANGELOG = "changelog"
GUIDE = "documentation"

FACTS: dict[str, Fact] = {}


@dataclass(frozen=True)
class Span:
    since: Version | None  # the first version that can; NEVER if none can
    until: Version | None  # the last that can, if a later one cannot
    source: str | None  # where that was read; None if it was observed

    def covers(self, version: Version) -> bool:
        return self.since is not None and self.since <= version and (self.until is None or version <= self.until)


def read(source: str, since: Version | None = ALWAYS, until: Version | None = None) -> Span:
    return Span(since, until, source)


def observed(since: Version | None = ALWAYS, until: Version | None = None) -> Span:
    """By the fact's probe, on every version of the product from its oldest to its newest."""
    return Span(since, until, None)


@dataclass(frozen=True, eq=False)
class Fact:
    name: str
    ability: str
    tensorrt: Span
    rtx: Span

    def __post_init__(self) -> None:
        if FACTS.setdefault(self.name, self) is not self:
            raise ValueError(f"the fact {self.name} is stated twice")

    @property
    def holds_for_standard(self) -> bool:
        """In every version, so that whoever lacks it can be sent there."""
        return (self.tensorrt.since, self.tensorrt.until) == (ALWAYS, None)
