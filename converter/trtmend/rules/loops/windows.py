"""A Slice that moves along with a Loop's counter."""

from __future__ import annotations

from trtmend.analysis.loops import window_of
from trtmend.legality.control_flow import LOOP_WINDOW
from trtmend.model import types
from trtmend.rewriting.rule import Outcome, Site, rule


@rule("Slice", fixes=[LOOP_WINDOW], action="replaced by a Gather, whose size is fixed")
def gather_by_counter(site: Site) -> Outcome:
    """Slice(x, i, i + w) = Gather(x, i + [0, …, w - 1]), where i + w stays within the axis"""
    b, (x, start, *_) = site.b, site.inputs
    loop = next(outer for outer in reversed(site.context.enclosing) if outer.kind == "Loop")
    window = window_of(site.node, loop, site.ranges)
    assert window
    axis, width = window
    return b.gather(x, start.cast(types.INT64) + b.arange(width), axis)
