"""The record of what was wrong with each node, and of what became of it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from trtmend.legality.opsets import OLD_OPSET
from trtmend.legality.problem import Problem
from trtmend.model import dims, types
from trtmend.model.graph import Graph, Node, Origin, Tensor
from trtmend.results import Finding
from trtmend.rewriting.rule import Replacement, Rule

Reasons = dict[Rule, str]  # why each rule declined, in the order in which they were tried

MAX_SHOWN_NODES = 40
_QUIET_CODES = (OLD_OPSET,)  # housekeeping, worth a line only if it fails
_FRAME = re.compile(r'File "([^"]+)", line (\d+)|^(\S+\.py)\((\d+)\)', re.MULTILINE)
_FRAMEWORK = re.compile(r"[/\\]torch[/\\](nn|_|onnx|export|jit|utils|fx)")


class Journal:
    def __init__(self) -> None:
        self.has_changes = False
        self.speedups: dict[Origin, Finding] = {}
        self._fixed: dict[tuple[Origin, str], Finding] = {}
        self._left: dict[Node, tuple[list[Problem], Reasons]] = {}

    def replaced(
        self, node: Node, rule: Rule, problems: list[Problem], replacement: Replacement, made: list[Node]
    ) -> None:
        subject = replacement.subject or node
        if rule.is_speedup:
            self.has_changes = True
            found = _finding(subject.origin, rule.name.replace("_", "-"), rule.reason, "faster", rule.action)
            self.speedups[subject.origin] = replace(
                found, rule=rule.name, before=signature(subject), after=_shown(made)
            )
            return
        solved = [problem for problem in problems if problem.code not in _QUIET_CODES] if subject is node else []
        self.has_changes |= bool(solved) or not rule.fixes
        if subject.made_by and rule.fixes:
            # A later step in a repair: it has a line only if the user's node had this very problem too.
            earlier = ((p, self._fixed.get((subject.origin, p.code.name))) for p in solved if p.code in rule.fixes)
            solved = [problem for problem, line in earlier if line and line.cause == problem.cause]
        action = replacement.action or rule.action
        findings = [finding(subject, problem, "fixed", action) for problem in solved]
        if not rule.fixes:
            cause = rule.reason or "a rule of yours applies to it"
            findings = findings[:1] or [_finding(subject.origin, rule.name.replace("_", "-"), cause, "fixed", action)]
        for found in findings:
            self._fixed[subject.origin, found.code] = replace(
                found, rule=rule.name, before=signature(subject), after=_shown(made)
            )

    def left(self, node: Node, problems: list[Problem], reasons: Reasons) -> None:
        if problems:
            self._left[node] = (problems, reasons)
        else:
            self._left.pop(node, None)

    def findings(self, graph: Graph) -> list[Finding]:
        present = set(graph.walk())
        unused = {
            (node.origin, problem.code.name): finding(node, problem, "fixed", "removed, as nothing reads it any more")
            for node, (problems, _) in self._left.items()
            for problem in problems
            if not node.made_by and problem.code not in _QUIET_CODES
        }
        left = {
            (node.origin, problem.code.name): _unrepaired(node, problem, reasons)
            for node, (problems, reasons) in self._left.items()
            for problem in problems
            if node in present and (problem.code not in _QUIET_CODES or self.has_changes)
        }
        self.has_changes |= bool(unused.keys() - left.keys())
        return list({**unused, **self._fixed, **left}.values())


def _unrepaired(node: Node, problem: Problem, reasons: Reasons) -> Finding:
    # The last rule for this operator is the most general one, so what stops that is what the user must change.
    specific = [rule for rule in reasons if rule.ops]
    tried = [rule for rule in specific if problem.code in rule.fixes] or specific
    declined = f"Not repaired, because {reasons[tried[-1]]}. " if tried and reasons[tried[-1]] else ""
    return finding(node, problem, "kept" if problem.passes_through else "blocked", (declined + problem.advice).strip())


def _shown(made: list[Node]) -> tuple[str, ...]:
    shown, hidden = tuple(map(signature, made[:MAX_SHOWN_NODES])), len(made) - MAX_SHOWN_NODES
    return (*shown, f"and {hidden} more nodes") if hidden > 0 else shown


def finding(node: Node, problem: Problem, status: str, action: str) -> Finding:
    return finding_at(node.origin, problem, status, action)


def finding_at(origin: Origin, problem: Problem, status: str, action: str) -> Finding:
    found = _finding(origin, problem.code.name, problem.cause, status, action)
    return replace(found, miscomputes=problem.miscomputes, standard_accepts=problem.standard_accepts)


def _finding(origin: Origin, code: str, cause: str, status: str, action: str) -> Finding:
    source = source_line(origin)
    return Finding(
        node=origin.name,
        op=origin.op,
        scope=origin.scope,
        source=source,
        code=code,
        cause=cause,
        status=status,
        action=action,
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
    head = f"{node.op}<{attrs}>" if attrs else node.op
    return f"{head}({listed(node.inputs)}) -> {listed(node.outputs)}"


def _short(dim: dims.Dim) -> str:
    # Spelling out a nested formula could take exponential time, and would tell a reader little.
    return str(dim) if isinstance(dim, int) or all(not atom.args for atom in dims.atoms(dim)) else "?"
