"""The record of what was wrong with each node, and of what became of it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from trtmend.analysis import dims
from trtmend.model import types
from trtmend.model.graph import Graph, Node, Origin, Tensor
from trtmend.results import Finding
from trtmend.rules.rule import Replacement, Rule
from trtmend.target.problem import Problem

MAX_SHOWN_NODES = 40
_QUIET_CODES = ("old-opset",)  # housekeeping, worth a line only if it fails
_FRAME = re.compile(r'File "([^"]+)", line (\d+)|^(\S+\.py)\((\d+)\)', re.MULTILINE)
_FRAMEWORK = re.compile(r"[/\\]torch[/\\](nn|_|onnx|export|jit|utils|fx)")


class Journal:
    def __init__(self) -> None:
        self.has_changes = False
        self._fixed: dict[tuple[Origin, str], Finding] = {}
        self._left: dict[Node, tuple[list[Problem], list[str]]] = {}

    def replaced(
        self, node: Node, rule: Rule, problems: list[Problem], replacement: Replacement, made: list[Node]
    ) -> None:
        subject = replacement.subject or node
        solved = [problem for problem in problems if problem.code not in _QUIET_CODES] if subject is node else []
        self.has_changes |= bool(solved) or not rule.fixes
        if subject.made_by and rule.fixes:
            # A later step in a repair: it has a line only if the user's node had this problem too.
            solved = [p for p in solved if p.code in rule.fixes and (subject.origin, p.code) in self._fixed]
        elif not rule.fixes:
            solved = solved[:1] or [
                Problem(rule.name.replace("_", "-"), rule.reason or "a rule of yours applies to it")
            ]
        hidden = len(made) - MAX_SHOWN_NODES
        for problem in solved:
            self._fixed[subject.origin, problem.code] = replace(
                finding(subject, problem, "fixed", replacement.action or rule.action),
                rule=rule.name,
                before=signature(subject),
                after=(*map(signature, made[:MAX_SHOWN_NODES]), *[f"and {hidden} more nodes"] * (hidden > 0)),
            )

    def left(self, node: Node, problems: list[Problem], reasons: list[str]) -> None:
        if problems:
            self._left[node] = (problems, reasons)

    def findings(self, graph: Graph) -> list[Finding]:
        blocked = {}
        for node in graph.walk():
            problems, reasons = self._left.get(node, ([], []))
            for problem in problems:
                if problem.code in _QUIET_CODES and not self.has_changes:
                    continue
                declined = f"Not repaired, because {', and '.join(dict.fromkeys(reasons))}. " * bool(reasons)
                blocked[node.origin, problem.code] = finding(
                    node, problem, "blocked", (declined + problem.advice).strip()
                )
        unused = {
            (node.origin, problem.code): finding(node, problem, "fixed", "removed, as nothing reads it any more")
            for node, (problems, _) in self._left.items()
            for problem in problems
            if not node.made_by and problem.code not in _QUIET_CODES
        }
        self.has_changes |= bool(unused.keys() - blocked.keys())
        return list({**unused, **self._fixed, **blocked}.values())


def finding(node: Node, problem: Problem, status: str, action: str) -> Finding:
    origin = node.origin
    return Finding(
        node=origin.name,
        op=origin.op,
        scope=origin.scope,
        source=source_line(origin),
        code=problem.code,
        cause=problem.cause,
        status=status,
        action=action,
        miscomputes=problem.miscomputes,
        standard_accepts=problem.standard_accepts,
    )


def source_line(origin: Origin) -> str | None:
    """The innermost line of the model's own code, from the stack that PyTorch's two exporters record."""
    if origin.proto is None:
        return None
    stack = next((entry.value for entry in origin.proto.metadata_props if entry.key.endswith("stack_trace")), "")
    frames = _FRAME.findall(stack)[::-1] or _FRAME.findall(origin.proto.doc_string)
    lines = [f"{frame[0] or frame[2]}:{frame[1] or frame[3]}" for frame in frames]
    return next((line for line in lines if not _FRAMEWORK.search(line)), lines[0] if lines else None)


def signature(node: Node) -> str:
    def listed(tensors: Sequence[Tensor]) -> str:
        return ", ".join(
            f"{types.name(t.dtype)}{'[...]' if t.shape is None else '[' + ','.join(map(_short, t.shape)) + ']'}"
            for t in tensors
            if t.name
        )

    attrs = ", ".join(f"{key}={value}" for key, value in node.attrs.items() if isinstance(value, (int, float, str)))
    return f"{node.op}{f'<{attrs}>' * bool(attrs)}({listed(node.inputs)}) -> {listed(node.outputs)}"


def _short(dim: dims.Dim) -> str:
    # Spelling out a nested formula could take exponential time, and would tell a reader little.
    return str(dim) if isinstance(dim, int) or all(not atom.args for atom in dims.atoms(dim)) else "?"
