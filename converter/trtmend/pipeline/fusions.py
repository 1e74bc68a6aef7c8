"""Which attentions of a model did not become one kernel, and why."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator

from trtmend.analysis.attention import Attention, attentions_in
from trtmend.analysis.ranges import Ranges
from trtmend.engine.plan import Plan
from trtmend.legality.fusion import lasting_obstacle, spelling_obstacle
from trtmend.model.graph import Node
from trtmend.pipeline.draft import Draft
from trtmend.pipeline.tracing import Tracer, place_of
from trtmend.results import Unfused


def unfused_attentions(draft: Draft, plan: Plan) -> Iterator[Unfused]:
    tracer = Tracer(draft, plan)
    fused = {node for step in plan.steps if step.is_fused_attention for node in tracer.nodes_of(step)}
    for attention in attentions_in(draft.graph.walk()):
        if fused.isdisjoint(attention.nodes):
            reason = lasting_obstacle(attention) or spelling_obstacle(attention) or "TensorRT chose other kernels"
            yield Unfused(place=place_of(attention.softmax.origin), reason=reason)


def fusable_attentions(nodes: Collection[Node]) -> list[Attention]:
    """Of a graph that is about to be lowered."""
    found = attentions_in(nodes)
    return [each for each in found if not lasting_obstacle(each, will_be_lowered=True) and not spelling_obstacle(each)]


def in_need_of_16_bits(attention: Attention) -> list[Node]:
    """The nodes that end the fusion if they stay in float32."""
    return attention.nodes if attention.is_guarded else [attention.scoring, *attention.weighing]


def cost_of_keeping(attentions: list[Attention], kept: Collection[Node], ranges: Ranges) -> str | None:
    """A note on the attentions of which a node stays in float32."""
    broken = [each for each in attentions if any(node in kept for node in in_need_of_16_bits(each))]
    if not broken:
        return None
    counts = (math.prod(ranges.bounds(size)[1] for size in each.scores.shape or ()) for each in broken)
    megabytes = 4 * max(counts) / 1e6
    size = f", up to {megabytes:,.1f} MB of them" if math.isfinite(megabytes) else ""
    return (
        f"{len(broken)} of {len(attentions)} attentions may not fuse, as a node of each stays in float32, first at"
        f" '{broken[0].softmax.origin.name}'. Each then takes several launches, and writes out its scores{size}."
    )
