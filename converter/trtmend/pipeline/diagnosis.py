"""Turns what TensorRT says about a failed build into findings on the user's nodes."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from trtmend.engine.jobs import BuildResult
from trtmend.legality.conditionals import how_to_decide, if_beside_loop
from trtmend.legality.problem import BUILD_FAILURE, Problem
from trtmend.model.files import Model
from trtmend.model.graph import Node, needed_for, walk
from trtmend.pipeline import attempts
from trtmend.pipeline.job import Job
from trtmend.pipeline.mend import Mended
from trtmend.pipeline.parts import part_of
from trtmend.results import Finding
from trtmend.rewriting.journal import finding

_BOILERPLATE = re.compile(
    r"Error Code 1: Cuda Runtime.*|^.*?Error Code \d+: |\s+In \w+(\(\))? at /\S+|\[\w+\.(cpp|h)[:\w ]+\] ?", re.DOTALL
)


@dataclass(frozen=True)
class Diagnosis:
    findings: Sequence[Finding] = ()
    reproduction: Model | None = None


def diagnose(job: Job, mended: Mended, result: BuildResult) -> Diagnosis:
    """The parser names its nodes. For the builder, the first node whose prefix of the model fails is to blame."""
    nodes, named = mended.graph.nodes, nodes_named(mended, result)
    if named:
        top = next(node for node in nodes if next(iter(named)) in walk([node]))
        findings = [_refusal(job, mended, node, message) for node, message in named.items()]
        return Diagnosis(findings, part_of(mended, needed_for(nodes, top.outputs)))
    if not nodes:
        return Diagnosis()
    count, message = _shortest_failing_prefix(job, mended, failure_text(result))
    culprit = nodes[count - 1]
    smallest = part_of(mended, needed_for(nodes, culprit.outputs))
    if smallest is None or not attempts.attempt(job, smallest, mended).failed:
        smallest = part_of(mended, nodes[:count])
    return Diagnosis([_refusal(job, mended, culprit, message)], smallest)


def _shortest_failing_prefix(job: Job, mended: Mended, message: str) -> tuple[int, str]:
    building, failing = 0, len(mended.graph.nodes)
    while failing - building > 1:
        middle = (building + failing) // 2
        job.options.progress(f"Narrowing the failure down: {failing - building} nodes left")
        part = part_of(mended, mended.graph.nodes[:middle])
        result = attempts.attempt(job, part, mended) if part else BuildResult()
        if result.failed:
            failing, message = middle, failure_text(result)
        else:
            building = middle
    return failing, message


def _refusal(job: Job, mended: Mended, node: Node, message: str) -> Finding:
    cause = f"{job.backend.title} refuses it: {message.rstrip('.')}"
    refusal = Problem(BUILD_FAILURE, cause, how_to_decide(node) if node.kind == "If" else "")
    node, problem = if_beside_loop(mended.graph, message) or (node, refusal)
    saved = job.options.save_repro
    repro = f"{saved} is" if saved else "--save-repro FILE.onnx saves"
    return finding(
        node, problem, "blocked", f"{problem.advice} {repro} a small model that fails in the same way.".strip()
    )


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
