"""Builds a repaired model, and turns what TensorRT says about a failure into findings on the user's nodes."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from pathlib import Path

import onnx

from trtmend.analysis.conditionals import has_runtime_shape
from trtmend.analysis.interface import fed_inputs
from trtmend.engine import child
from trtmend.engine.backends import TITLES
from trtmend.engine.jobs import Binding, BuildJob, BuildResult, model_name
from trtmend.mend import Mended
from trtmend.model import types
from trtmend.model.files import Model, Scratch
from trtmend.model.graph import Graph, Node, needed_for, walk
from trtmend.options import Options
from trtmend.results import Finding
from trtmend.rules.journal import finding
from trtmend.target.conditionals import how_to_decide
from trtmend.target.problem import Problem

_ONNX_TYPES = {"HALF": "float16", "BF16": "bfloat16"}
_BOILERPLATE = re.compile(
    r"Error Code 1: Cuda Runtime.*|^.*?Error Code \d+: |\s+In \w+(\(\))? at /\S+|\[\w+\.(cpp|h)[:\w ]+\] ?", re.DOTALL
)
_RUNTIME_SHAPE_BESIDE_LOOP = (
    "Expect the graph has single block",
    "only allowed in the top-level scope",
    "op_1->parent()",
    "is not shape_call",
)
_BINDABLE = types.PLAIN - types.CARRIERS.keys()


@dataclass
class Diagnosis:
    findings: list[Finding] = field(default_factory=list)
    reproduction: Model | None = None


class Builder:
    def __init__(self, backend: str, options: Options, scratch: Scratch) -> None:
        self.backend, self._options, self._scratch = backend, options, scratch

    def build(self, model: Model, mended: Mended, engine: Path | None = None) -> BuildResult:
        options = self._options
        job = BuildJob(
            backend=self.backend,
            model=self._scratch.path_of(model),
            engine=engine and engine.resolve(),
            parse_only=bool(mended.profile.missing),
            shapes=mended.profile.shapes,
            values=mended.profile.values,
            uses_plugins=bool(mended.plugin_nodes),
            workspace=options.workspace,
            optimization_level=options.optimization_level,
            target_gpus=tuple(options.target_gpus),
            timing_cache=Path(options.timing_cache).resolve() if options.timing_cache else None,
            tf32=options.tf32,
        )
        try:
            return child.call("trtmend.engine.builder:build", job)
        except child.Crashed as crash:
            return BuildResult(errors=[f"{TITLES[self.backend]} crashed: {crash}"])

    def diagnose(self, mended: Mended, result: BuildResult) -> Diagnosis:
        """The parser names its nodes. For the builder, the first node whose prefix of the model fails is to blame."""
        named = nodes_named(mended, result)
        if named:
            first = next(iter(named))
            top = next(node for node in mended.graph.nodes if first in walk([node]))
            return Diagnosis(
                [self._refusal(mended, node, message) for node, message in named.items()],
                _part(mended, _cone(mended, top)),
            )
        nodes, message = mended.graph.nodes, failure_text(result)
        building, failing = 0, len(nodes)
        while failing - building > 1:
            middle = (building + failing) // 2
            self._options.progress(f"Narrowing the failure down: {failing - building} nodes left")
            part = _part(mended, nodes[:middle])
            attempt = self.build(part, mended) if part else BuildResult()
            if attempt.failed:
                failing, message = middle, failure_text(attempt)
            else:
                building = middle
        if not nodes:
            return Diagnosis()
        culprit = nodes[failing - 1]
        smallest = _part(mended, _cone(mended, culprit))
        if smallest is None or not self.build(smallest, mended).failed:
            smallest = _part(mended, nodes[:failing])
        return Diagnosis([self._refusal(mended, culprit, message)], smallest)

    def _refusal(self, mended: Mended, node: Node, message: str) -> Finding:
        advice = "--save-repro FILE.onnx saves a small model that fails in the same way."
        choices = [
            other for other in mended.graph.walk() if other.kind == "If" and any(map(has_runtime_shape, other.outputs))
        ]
        if choices and any(sign in message for sign in _RUNTIME_SHAPE_BESIDE_LOOP):
            cause = (
                "its branches differ in size, which TensorRT-RTX cannot build beside a Loop, Scan or recurrent layer"
            )
            return finding(
                choices[0], Problem("if-beside-loop", cause), "blocked", f"{how_to_decide(choices[0])} {advice}"
            )
        if node.kind == "If":
            advice = f"{how_to_decide(node)} {advice}"
        problem = Problem("build-failure", f"{TITLES[self.backend]} refuses it: {message.rstrip('.')}")
        return finding(node, problem, "blocked", advice)


def _plain(message: str) -> str:
    return " ".join(_BOILERPLATE.sub("", message).split())


def failure_text(result: BuildResult) -> str:
    return _plain([*(message for *_, message in result.parse_errors), *result.errors][0])


def nodes_named(mended: Mended, result: BuildResult) -> dict[Node, str]:
    by_name = mended.export().nodes if result.parse_errors else {}
    found = {}
    for name, op, message in result.parse_errors:
        node = by_name.get(name) or by_name.get(name.removeprefix("node_of_"))
        unnamed = [other for other in mended.graph.walk() if other.op == op and not other.name]
        # The parser's first pass reports a node without a name by its operator alone.
        for culprit in [node] if node else unnamed if len(unnamed) == 1 or all(n.domain for n in unnamed) else []:
            found[culprit] = _plain(message)
    return found


def _cone(mended: Mended, node: Node) -> list[Node]:
    return needed_for(mended.graph.nodes, node.outputs)


def _part(mended: Mended, nodes: list[Node]) -> Model | None:
    """A model of these nodes that returns what the rest of the graph would read from them."""
    inside = set(walk(nodes))
    outputs = [
        tensor
        for node in nodes
        for tensor in node.outputs
        if tensor.name
        and tensor.dtype in _BINDABLE
        and not tensor.is_sequence
        and not tensor.is_constant
        and (tensor.exits or not inside.issuperset(tensor.consumers))
    ]
    if not outputs:
        return None
    graph = Graph(mended.graph.name)
    graph.nodes, graph.inputs, graph.outputs = nodes, mended.graph.inputs, outputs
    graph.declared_outputs = [
        onnx.helper.make_tensor_value_info(f"result_{position}", tensor.dtype, [None] * (tensor.rank or 0))
        for position, tensor in enumerate(outputs)
    ]
    return mended.export(graph).model


def interface_difference(mended: Mended, model: Model, result: BuildResult) -> str | None:
    """How the network's inputs and outputs differ from the model's, if they do."""
    fed = {tensor.name for tensor in fed_inputs(mended.graph)}
    declared_inputs = [info for info in model.proto.graph.input if info.name in fed]
    for side, declared, bound in (
        ("inputs", declared_inputs, result.inputs),
        ("outputs", model.proto.graph.output, result.outputs),
    ):
        by_name = {model_name(binding.name, {info.name for info in declared}): binding for binding in bound}
        if by_name.keys() != {info.name for info in declared}:
            return f"the network's {side} are {list(by_name)}, but the model's are {[info.name for info in declared]}"
        for info in declared:
            if difference := _binding_difference(info, by_name[info.name]):
                return difference
    for tensor, binding in zip(mended.graph.outputs, result.outputs, strict=False):
        sizes = zip(tensor.shape or (), binding.shape, strict=False)
        if tensor.rank not in (None, len(binding.shape)) or any(
            isinstance(a, int) and b not in (a, -1) for a, b in sizes
        ):
            return f"'{binding.name}' is {list(binding.shape)} in the network, but {list(tensor.shape or ())} in ONNX"
    return None


def _binding_difference(info: onnx.ValueInfoProto, binding: Binding) -> str | None:
    dtype = info.type.tensor_type.elem_type
    bound = _ONNX_TYPES.get(binding.dtype, binding.dtype.lower())
    if dtype in types.PLAIN and types.name(dtype) != bound:
        return f"the network binds '{info.name}' as {bound}, but the model has {types.name(dtype)}"
    return None
