"""Turns what TensorRT says about a failed build into findings on the user's nodes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from trtmend.engine.jobs import BuildResult
from trtmend.engine.messages import NO_REASON, plain
from trtmend.legality.conditionals import how_to_decide, if_beside_loop
from trtmend.legality.problem import BUILD_FAILURE, Problem
from trtmend.model.files import Model
from trtmend.model.graph import Node, needed_for, walk
from trtmend.pipeline import attempts
from trtmend.pipeline.draft import Draft
from trtmend.pipeline.parts import part_of
from trtmend.results import Finding
from trtmend.rewriting.journal import finding


@dataclass(frozen=True)
class Diagnosis:
    findings: Sequence[Finding] = ()
    reproduction: Model | None = None


def diagnose(draft: Draft, result: BuildResult) -> Diagnosis:
    """The parser names its nodes. For the builder, the first node whose prefix of the model fails is to blame."""
    nodes, named = draft.graph.nodes, nodes_named(draft, result)
    if named:
        top = next(node for node in nodes if next(iter(named)) in walk([node]))
        findings = [_refusal(draft, node, message, result) for node, message in named.items()]
        return Diagnosis(findings, part_of(draft, needed_for(nodes, top.outputs)))
    if not nodes:
        return Diagnosis()
    count, result = _shortest_failing_prefix(draft, result)
    culprit = nodes[count - 1]
    smallest = part_of(draft, needed_for(nodes, culprit.outputs))
    if smallest is None or not attempts.attempt(draft, smallest).failed:
        smallest = part_of(draft, nodes[:count])
    return Diagnosis([_refusal(draft, culprit, failure_text(result), result)], smallest)


def _shortest_failing_prefix(draft: Draft, failure: BuildResult) -> tuple[int, BuildResult]:
    building, failing = 0, len(draft.graph.nodes)
    while failing - building > 1:
        middle = (building + failing) // 2
        draft.job.options.progress(f"Narrowing the failure down: {failing - building} nodes left")
        part = part_of(draft, draft.graph.nodes[:middle])
        result = attempts.attempt(draft, part) if part else BuildResult()
        if result.failed:
            failing, failure = middle, result
        else:
            building = middle
    return failing, failure


def _refusal(draft: Draft, node: Node, message: str, result: BuildResult) -> Finding:
    raw = " ".join(result.errors)
    cause = f"{draft.job.backend.title} refuses it: {message.rstrip('.')}"
    refusal = Problem(BUILD_FAILURE, cause, how_to_decide(node) if node.kind == "If" else "")
    node, problem = if_beside_loop(draft.graph, raw) or (node, refusal)
    saved = draft.job.options.save_repro
    repro = f"{saved} is" if saved else "--save-repro FILE.onnx saves"
    return finding(
        node, problem, "blocked", f"{problem.advice} {repro} a small model that fails in the same way.".strip()
    )


def failure_text(result: BuildResult) -> str:
    """The first of TensorRT's messages that says anything."""
    texts = [*(_about(op, plain(message)) for _, op, message in result.parse_errors), *map(plain, result.errors)]
    return next((text for text in texts if text != NO_REASON), NO_REASON)


def _about(op: str, text: str) -> str:
    """The parser answers an operator that it lacks with no words, or by asking for a plugin."""
    return f"its parser has no {op}" if op and (text == NO_REASON or text.startswith("Plugin not found")) else text


def nodes_named(draft: Draft, result: BuildResult) -> dict[Node, str]:
    by_name = draft.content.export.nodes if result.parse_errors else {}
    found = {}
    for name, op, message in result.parse_errors:
        node = by_name.get(name) or by_name.get(name.removeprefix("node_of_"))
        unnamed = [other for other in draft.graph.walk() if other.op == op and not other.name]
        # The parser's first pass reports a node without a name by its operator alone.
        for culprit in [node] if node else unnamed if len(unnamed) == 1 or all(n.domain for n in unnamed) else []:
            found[culprit] = _about(op, plain(message))
    return found
