"""From a model to its repaired form, without running or building anything."""

from __future__ import annotations

from dataclasses import dataclass, replace

from trtmend.analysis import dims
from trtmend.analysis.interface import Profile, describe_inputs, fed_inputs, fix_inputs, resolve_profile
from trtmend.analysis.requirements import failure_at
from trtmend.model import storage, types
from trtmend.model.exporter import Export
from trtmend.model.files import Model
from trtmend.model.graph import Graph, Node
from trtmend.model.importer import import_graph, inline_functions, opset_of
from trtmend.model.record import Record
from trtmend.options import Options
from trtmend.results import Finding
from trtmend.rules import plugin_forms
from trtmend.rules.boundary import carry_interface
from trtmend.rules.catalogue import RULES
from trtmend.rules.driver import Driver
from trtmend.rules.journal import finding
from trtmend.rules.rule import Rule
from trtmend.target.problem import Context, Problem
from trtmend.target.tensors import QUANTISERS

MIN_OPSET = 11  # has Range, and Slice, Pad and Resize with computed operands


@dataclass
class Mended:
    model: Model  # the very object that was given, if nothing had to change
    graph: Graph
    source: Model  # with functions inlined
    opset: int
    findings: list[Finding]
    record: Record
    profile: Profile

    @property
    def plugin_nodes(self) -> list[Node]:
        return [node for node in self.graph.walk() if node.domain == plugin_forms.DOMAIN]

    def export(self, graph: Graph | None = None) -> Export:
        export = Export(graph or self.graph, self.source, self.opset)
        self.record.write(export.model.proto)
        if self.plugin_nodes:
            plugin_forms.attach_native_forms(export.model.proto)
        return export


def mend(model: Model, options: Options, backend: str, cautious: bool = False) -> Mended:
    source = inline_functions(model)
    graph, record = import_graph(source), Record.read(model.proto)
    describe_inputs(graph)
    profile = resolve_profile(graph, options, record)
    fixed = fix_inputs(graph, options.fixed)
    source_opset = opset_of(source.proto)
    opset = max(source_opset, plugin_forms.MIN_OPSET if options.plugin_names else MIN_OPSET)
    retyped = carry_interface(graph, opset)

    is_quantised = any(node.op_type in QUANTISERS for node in storage.nodes_in(source.proto))
    driver = Driver(
        graph, Context(backend, profile.ranges, source_opset, opset, is_quantised, cautious), _rules(options)
    )
    driver.journal.has_changes = bool(fixed or retyped)
    driver.run()
    findings = [*driver.journal.findings(graph), *_foreign_nodes(graph), *_impossible_shapes(graph, profile)]

    record = replace(
        record,
        types=record.types
        | {name: {"from": types.name(old), "to": types.name(types.CARRIERS[old])} for name, old in retyped.items()},
        fixed=record.fixed | {name: value.tolist() for name, value in fixed.items()},
        ranges=record.ranges | (_ranges_to_record(graph, profile) if driver.relies_on_ranges else {}),
    )
    mended = Mended(model, graph, source, opset, findings, record, profile)
    if driver.journal.has_changes:
        mended.model = mended.export().model
    return mended


def _rules(options: Options) -> list[Rule]:
    plugin_rules: list[Rule] = []
    if options.plugin_names:
        from trtmend.rules.plugins import BY_NAME

        plugin_rules = [rule for name in options.plugin_names for rule in BY_NAME[name]]
    return [*options.rules, *plugin_rules, *RULES]


def _ranges_to_record(graph: Graph, profile: Profile) -> dict[str, dict[str, list[int]]]:
    """-1 stands for a dimension that was given no range."""
    points = profile.ranges.points()
    return {
        tensor.name: {
            point: [dim if isinstance(dim, int) else sizes.get(next(iter(dims.atoms(dim))), -1) for dim in tensor.shape]
            for point, sizes in points.items()
        }
        for tensor in fed_inputs(graph)
        if tensor.shape and any(dims.symbols(dim) & profile.ranges.sizes.keys() for dim in tensor.shape)
    }


def _foreign_nodes(graph: Graph) -> list[Finding]:
    return [
        finding(
            node,
            Problem("custom-operator", f"{node.kind} is no standard operator"),
            "kept",
            "passed through; TensorRT needs a plugin or a function for it",
        )
        for node in graph.walk()
        if node.domain and node.domain != plugin_forms.DOMAIN
    ]


def _impossible_shapes(graph: Graph, profile: Profile) -> list[Finding]:
    for point, sizes in profile.ranges.points().items():
        if sizes and (failure := failure_at(graph.nodes, sizes)):
            node, requirement = failure
            involved = dims.symbols(requirement.holds)
            inputs = [t.name for t in fed_inputs(graph) if any(dims.symbols(dim) & involved for dim in t.shape or ())]
            if inputs:
                return [impossible_range(node, point, inputs, requirement.explain(node, sizes))]
    return []


def impossible_range(node: Node, point: str, inputs: list[str], reason: str) -> Finding:
    names = ", ".join(f"'{name}'" for name in inputs)
    problem = Problem(
        "impossible-range", f"the model fails at the {point} shape of input {names}: {reason}", miscomputes=True
    )
    return finding(
        node,
        problem,
        "blocked",
        f"Give {names} shapes that the model accepts, or export it again without the traced size.",
    )
