"""Facts that a rule states about a node that it makes. Copies of the node keep them."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Mark:
    meaning: str


BRIDGE = Mark("restores a type or rank that TensorRT lacks, for readers that are not rewritten yet")
GUARDED = Mark("cannot fail, even where its result is not wanted")
LITERAL_SIZES = Mark("a Reshape whose computed sizes are lengths, and never a coded -1 or 0")
STATED_FACTS = Mark("analysis keeps the types and shapes that its rule gave its results")
MASK = Mark("works on an attention's mask, whose size only float32 holds")
