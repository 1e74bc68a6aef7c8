"""From a model to its repaired form, without running or building anything."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from trtmend.analysis.analysed import Analysed
from trtmend.analysis.interface import fed_inputs, fix_inputs
from trtmend.analysis.namesakes import describe_inputs_apart
from trtmend.analysis.profiles import Profile, resolve_profile
from trtmend.analysis.ranges import Ranges
from trtmend.analysis.requirements import failure_at
from trtmend.analysis.samples import ignored_samples, takes_fixed_rows
from trtmend.analysis.traits import Trait, has
from trtmend.engine import backends
from trtmend.legality.misread.functions import misread_calls
from trtmend.legality.opsets import adopt_opset
from trtmend.legality.problem import IMPOSSIBLE_RANGE, TRACED_BATCH, Context, Problem
from trtmend.model import dims, types
from trtmend.model.exporter import settle_names
from trtmend.model.graph import Graph, Node
from trtmend.model.padding import PaddedOutputs
from trtmend.model.record import Record
from trtmend.options import Options
from trtmend.pipeline.covers import cover_for, original_with
from trtmend.pipeline.draft import Draft
from trtmend.pipeline.job import Job
from trtmend.results import Finding
from trtmend.rewriting.driver import Driver
from trtmend.rewriting.exits import NeedsOpset
from trtmend.rewriting.journal import Journal, finding, finding_at
from trtmend.rewriting.rule import Rule
from trtmend.rules import plugins, sharing
from trtmend.rules.boundary import carry_interface
from trtmend.rules.catalogue import AFTER_PADDING, FIRST_SWEEP, RULES, SPEEDUPS
from trtmend.rules.data_sizes import bounds
from trtmend.rules.padding.sweep import pad_sizes_from_data
from trtmend.rules.plugins.rules import BY_NAME

MIN_OPSET = 11  # has Range, and Slice, Pad and Resize with computed operands


def mend(job: Job, cautious: bool = False, least_opset: int = 0) -> Draft:
    own = job.source.cover.opset
    opset = max(own, least_opset, plugins.MIN_OPSET if job.options.plugin_names else MIN_OPSET)
    while True:
        try:
            return _mend_in(opset, job, cautious, must_rise=own < least_opset)
        except NeedsOpset as need:
            opset = need.version


def mend_again(draft: Draft, changed: Collection[Node]) -> Draft:
    """Holds nodes to the target that a later rewrite has changed. Raises NeedsOpset."""
    job, graph, journal = draft.job, draft.graph, Journal()
    context = Context(job.backend, draft.profile.ranges, job.source.cover.opset, draft.content.opset, job.options)
    context = replace(context, registered=frozenset(node.op for node in graph.walk() if node.is_of_toolkit))
    driver = Driver(graph, context, [rule for rule in RULES if rule.fixes], journal)
    driver.run(only=changed)
    known = {(found.node, found.scope, found.code) for found in draft.findings}
    draft = draft.finding(
        f for f in journal.findings(graph) if (f.node, f.scope, f.code) not in known or f.status == "blocked"
    )
    if not driver.has_rewritten:
        return draft
    relied_on = _ranges_to_record(graph, draft.profile) if driver.relies_on_ranges else {}
    record = replace(draft.record, ranges=draft.record.ranges | relied_on)
    return replace(draft, content=Analysed(graph, cover_for(job, context.opset, record)), record=record, twin=None)


def _mend_in(opset: int, job: Job, cautious: bool, must_rise: bool) -> Draft:
    model, options = job.original, job.options
    graph, recorded = job.source.graph(), Record.read(model.proto)
    adopt_opset(graph, opset)
    renamed = describe_inputs_apart(graph, opset)
    profile = resolve_profile(graph, options, recorded)
    for tensor in graph.inputs:
        if tensor.dtype in types.FLOATS and (values := profile.values.get(tensor.name)):
            tensor.stated_values = values["min"], values["max"]
    fixed = fix_inputs(graph, options.fixed)
    retyped = carry_interface(graph, opset)

    registered = backends.plugins_among({node.op for node in graph.walk() if node.is_of_toolkit}, job.backend)
    context = Context(job.backend, profile.ranges, job.source.cover.opset, opset, options, cautious, (), registered)
    bounds.check_names(graph, context)
    journal = Journal()
    inlined = [
        finding_at(origin, problem, "fixed", "inlined") for origin, problem in misread_calls(model.proto, job.backend)
    ]
    journal.has_changes = bool(fixed or renamed or retyped or inlined or must_rise)
    drivers = [Driver(graph, context, rules, journal) for rules in _sweeps(graph, options, cautious)]
    padded: PaddedOutputs = {}
    for driver in drivers:
        if options.pad_outputs and driver is drivers[-1]:
            padded = pad_sizes_from_data(graph, context, journal)
            journal.has_changes |= bool(padded)
        driver.run()
    sharing.share_repeats(graph)
    max_lengths = bounds.show_excess(graph, context)
    relies_on_ranges = bool(padded) or any(driver.relies_on_ranges for driver in drivers)
    findings = [*inlined, *journal.findings(graph), *_impossible_shapes(graph, profile)]
    findings += _ignored_samples(job, profile) if takes_fixed_rows(graph) else []

    changed = {name: {"from": types.name(old), "to": types.name(types.CARRIERS[old])} for name, old in retyped.items()}
    record = replace(
        recorded,
        types=recorded.types | changed,
        renamed=recorded.renamed | renamed,
        padded=recorded.padded | padded,
        fixed=recorded.fixed | {name: value.tolist() for name, value in fixed.items()},
        ranges=recorded.ranges | (_ranges_to_record(graph, profile) if relies_on_ranges else {}),
        max_lengths=recorded.max_lengths | max_lengths,
        nonempty=sorted({*recorded.nonempty, *(size.name for size in profile.ranges.nonempty if journal.has_changes)}),
    )
    if journal.has_changes:
        content = Analysed(graph, cover_for(job, opset, record))
    else:
        same = model if record == recorded else original_with(job, record)
        content = Analysed(graph, cover_for(job, opset, record), lambda: same)
    settle_names(graph)
    return Draft(job, content, record, profile, cautious, findings, list(journal.speedups.values()))


def _sweeps(graph: Graph, options: Options, cautious: bool) -> list[list[Rule]]:
    """The rules of each sweep over the graph."""
    every_rule = [*options.rules, *(rule for name in options.plugin_names for rule in BY_NAME[name]), *RULES]
    first = [[*options.rules, *FIRST_SWEEP]] if any(has(node, Trait.DATA_SIZED) for node in graph.walk()) else []
    before_padding = [[rule for rule in every_rule if rule not in AFTER_PADDING]] if options.pad_outputs else []
    speedups = SPEEDUPS if options.speedups and not cautious else ()
    return [*first, *before_padding, [*every_rule, *speedups]]


def _ranges_to_record(graph: Graph, profile: Profile) -> dict[str, dict[str, list[int]]]:
    """-1 stands for a dimension that was given no range."""
    points = Ranges(profile.ranges.sizes).points()
    return {
        tensor.name: {
            point: [dim if isinstance(dim, int) else sizes.get(dims.symbol_of(dim), -1) for dim in tensor.shape]
            for point, sizes in points.items()
        }
        for tensor in fed_inputs(graph)
        if tensor.shape and any(dims.symbols(dim) & profile.ranges.sizes.keys() for dim in tensor.shape)
    }


def _impossible_shapes(graph: Graph, profile: Profile) -> list[Finding]:
    for point, sizes in profile.ranges.points().items():
        if sizes and (failure := failure_at(graph.nodes, sizes)):
            node, requirement = failure
            involved = dims.symbols(requirement.holds)
            inputs = [t.name for t in fed_inputs(graph) if any(dims.symbols(dim) & involved for dim in t.shape or ())]
            if inputs:
                return [impossible_range(node, point, inputs, requirement.explain(node, sizes))]
    return []


def _ignored_samples(job: Job, profile: Profile) -> list[Finding]:
    """Of the user's own graph, in which the operators still show what they keep apart."""
    ignored = ignored_samples(Analysed.of(job.source).analyse().graph)
    most = {symbol.name: high for symbol, (*_, high) in profile.ranges.sizes.items()}
    if ignored is None or most.get(str(ignored.size), 0) <= ignored.used:
        return []
    cause = (
        f"the model was traced with a batch of {ignored.used}: later samples have no effect on any output, and the"
        f" range of '{ignored.size}' goes up to {most[str(ignored.size)]}"
    )
    advice = f"Give a batch of at most {ignored.used}, or export the model again with the largest batch that you need."
    return [finding(ignored.pick, Problem(TRACED_BATCH, cause, miscomputes=True), "blocked", advice)]


def impossible_range(node: Node, point: str, inputs: list[str], reason: str) -> Finding:
    names = ", ".join(f"'{name}'" for name in inputs[:3]) + (" and others" if len(inputs) > 3 else "")
    problem = Problem(
        IMPOSSIBLE_RANGE, f"the model fails at the {point} shape of input {names}: {reason}", miscomputes=True
    )
    return finding(
        node,
        problem,
        "blocked",
        "Give shapes that the model accepts, relate its sizes as in --dim total=seq+past, or export it again"
        " without the traced size.",
    )
