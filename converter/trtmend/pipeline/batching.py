"""Before the repairs: a batch that varies, for a model that has its traced one, where the ranges ask for that."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

from trtmend.analysis.analysed import Analysed
from trtmend.analysis.infer import Inference
from trtmend.analysis.interface import fed_inputs
from trtmend.analysis.profiles import given_shapes
from trtmend.analysis.requirements import failure_at
from trtmend.legality.opsets import adopt_opset
from trtmend.legality.problem import FIXED_BATCH, Context, Problem
from trtmend.model import dims
from trtmend.model.graph import Graph
from trtmend.model.record import Record
from trtmend.model.source import Source
from trtmend.pipeline.covers import cover_for
from trtmend.pipeline.draft import Draft
from trtmend.pipeline.job import Job
from trtmend.results import Comparison, Finding
from trtmend.rewriting.driver import Driver
from trtmend.rewriting.exits import NeedsOpset
from trtmend.rewriting.journal import finding
from trtmend.rules.batch.following import RULE_NAME, Lost, Request, with_any_batch
from trtmend.rules.catalogue import RESPELLINGS

LEAST_OPSET = 14  # has Reshape's allowzero
MOST_TRACED = 64
BATCH = "batch"


@dataclass(frozen=True)
class Widened:
    job: Job  # whose model has the batch that varies
    reference: Source | None  # the user's model, run on each sample alone; None if the samples were lost
    findings: list[Finding]

    def comparison(self) -> Comparison:
        from trtmend.verify.gate import Gate  # ONNX Runtime is slow to import

        assert self.reference
        job, candidate = self.job, Analysed.of(self.job.source)
        options = replace(job.options, precision=None, keep_fp32=(), half_io=False)
        comparison = Gate(self.reference, candidate, Record(), options, job.scratch).compare_model(candidate)
        comparison.notes.append("The reference is the original, run on each sample alone.")
        return comparison


def declared_request(job: Job) -> Request | None:
    """Where the flags give other sizes to one fixed axis of some inputs, and that is their batch."""
    infos = job.original.proto.graph.input
    defaults = {tensor.name for tensor in job.original.proto.graph.initializer}
    shapes = {info.name: info.type.tensor_type.shape.dim for info in infos if info.name not in defaults}
    names = {dim.dim_param for shape in shapes.values() for dim in shape}
    places: set[tuple[str, int]] = set()
    for options in job.options.each_profile():
        for name, triple in given_shapes(options).items():
            shape = shapes.get(name, ())
            is_fitting = len(shape) == len(triple["min"])
            sizes = zip(shape, *triple.values(), strict=True) if is_fitting else ()
            places |= {
                (name, axis)
                for axis, (dim, *span) in enumerate(sizes)
                if dim.dim_value > 0 and {dim.dim_value} != {*span}
            }
        if BATCH in options.dims and BATCH not in names:
            places |= {(name, 0) for name, shape in shapes.items() if len(shape) > 1 and shape[0].dim_value > 0}
    axes, traced = dict(sorted(places)), {shapes[name][axis].dim_value for name, axis in places}
    if len(axes) < len(places) or len(traced) != 1 or all(len(shapes[name]) < 2 for name in axes):
        return None
    is_batch = 0 in axes.values() or (
        traced == {1} and all(axis == 1 and len(shapes[name]) == 3 for name, axis in axes.items())
    )
    fresh = next(name for name in (BATCH, *(f"{BATCH}_{n}" for n in range(2, len(names) + 3))) if name not in names)
    return Request(axes, traced.pop(), fresh) if is_batch else None


def traced_request(draft: Draft) -> Request | None:
    """Where the batch is declared to vary, and the model runs on just one."""
    subject, ranges = Analysed.of(draft.job.source).analyse(), draft.profile.ranges
    inputs = fed_inputs(subject.graph)
    size = next((x.shape[0] for x in inputs if x.shape and len(x.shape) > 1), 0)
    spans = {symbol.name: span for symbol, span in ranges.sizes.items()}
    own = {symbol for x in inputs for dim in x.shape or () for symbol in dims.symbols(dim)}
    if isinstance(size, int) or not all(symbol.name in spans for symbol in own):
        return None
    points = [{symbol: spans[symbol.name][point] for symbol in own} for point in range(3)]
    batch = dims.symbol_of(size)
    running = (
        n for n in range(1, MOST_TRACED + 1) if not any(failure_at(subject.graph.nodes, p | {batch: n}) for p in points)
    )
    traced = list(itertools.islice(running, MOST_TRACED))
    if len(traced) not in (1, MOST_TRACED) or spans[batch.name][2] == spans[batch.name][0] == traced[0]:
        return None  # with all, analysis has missed what the gate saw
    return Request({x.name: x.shape.index(size) for x in inputs if x.shape and size in x.shape}, traced[0], batch.name)


def widened(job: Job, request: Request) -> Widened:
    job.options.progress("Following the batch")
    opset = max(job.source.cover.opset, LEAST_OPSET)
    while True:
        try:
            return _widened_in(opset, job, request)
        except NeedsOpset as need:
            opset = need.version


def _widened_in(opset: int, job: Job, request: Request) -> Widened:
    old = Analysed.of(job.source).graph
    for tensor in old.inputs:
        if (axis := request.axes.get(tensor.name)) is not None and tensor.shape:
            tensor.shape = (*tensor.shape[:axis], request.traced, *tensor.shape[axis + 1 :])
    adopt_opset(old, opset)
    inference = Inference(opset)
    Driver(old, Context(job.backend, inference.ranges, job.source.cover.opset, opset, job.options), RESPELLINGS).run()
    try:
        graph, reference = with_any_batch(old, request, inference)
    except Lost as lost:
        problem = Problem(
            FIXED_BATCH, f"the model is made for a batch of {request.traced}, and {lost}", miscomputes=True
        )
        advice = f"Give a batch of {request.traced}, or export the model again with a dynamic one."
        return Widened(job, None, [finding(lost.node, problem, "blocked", advice)])
    record = replace(Record.read(job.original.proto), batch_axes=dict(request.axes))
    sources = (Source(cover_for(job, opset, record).around(each).model) for each in (graph, reference))
    return Widened(replace(job, source=next(sources)), next(sources), list(_findings(old, graph, request)))


def _findings(old: Graph, graph: Graph, request: Request) -> Iterator[Finding]:
    problem = Problem(FIXED_BATCH, f"its sizes hold the traced batch of {request.traced}")
    changed = {node.origin for node in graph.walk() if node.made_by == RULE_NAME}
    for node in old.walk():
        is_constant = node.op in ("Reshape", "Expand", "Resize") and node.inputs[-1].stored is not None
        if is_constant and node.origin in changed:
            yield replace(finding(node, problem, "fixed", "given the batch of the inputs"), rule=RULE_NAME)
