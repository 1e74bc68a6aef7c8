"""The sentences and groupings that all formats share."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from trtmend.results import PASSED, Comparison, Finding, LowerPrecision, OutputComparison, Place, Report, Step

_SHOWN_REMARKS = 3  # on outputs that passed; the JSON report has all
OUTPUT_COLUMNS = ("Output", "Verdict", "Max abs", "At", "Max rel", "Wrong", "Cosine")
_FAILURES = {1: "The outputs differ", 3: "The model cannot be converted", 5: "The engine is over its budget"}
_TITLES = {  # by status, and whether standard TensorRT would take it
    ("fixed", False): "Fixed by trtmend",
    ("faster", False): "Made cheaper by trtmend",
    ("kept", False): "Left as it is",
    ("blocked", True): "Blocked on TensorRT-RTX; standard TensorRT documents support",
    ("blocked", False): "Blocked; you need to change the model or the flags",
}


def printable(text: str) -> str:
    """Names come from the model, and must not carry line breaks or terminal escapes."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


@dataclass(frozen=True)
class Entry:
    """Nodes that had the same faults, and that were dealt with in the same way."""

    status: str
    causes: tuple[str, ...]
    actions: tuple[str, ...]
    nodes: list[Finding]  # one finding for each

    @property
    def cause(self) -> str:
        return "; ".join(self.causes)

    @property
    def action(self) -> str:
        return ("; " if self.status == "fixed" else " ").join(self.actions)


def verdict(report: Report) -> str:
    parts = report.variants or [report]
    if any(blocker.code.startswith("invalid-") for blocker in report.blockers):
        return "The model is invalid"
    if report.exit_code == 3 and report.blockers:
        blocked = {(finding.node, finding.scope) for finding in report.blockers}
        return f"The model cannot be converted: {counted(len(blocked), 'node')} blocked"
    if not report.ok:
        return _FAILURES.get(report.exit_code, "The command could not finish")
    if report.explanation:
        return f"Done: {counted(len(report.explanation.steps), 'step')}"
    if report.timings and all(step.status != PASSED for step in report.steps.values()):
        return "Done"  # an engine was timed as it is
    repaired = {(f.node, f.scope) for part in parts for f in part.findings if f.status == "fixed"}
    clauses = [f"{counted(len(repaired), 'node')} repaired"] if repaired else []
    if any(part.batch_axes for part in parts):
        clauses.append("batch made dynamic")
    if report.precision:
        clauses.append(f"lowered to {report.precision.dtype}")
    if not clauses and report.command != "compare":
        clauses.append("no node needs repair")
    if count := sum(len(part.speedups) for part in parts):
        clauses.append(counted(count, "speed-up"))
    for title, has_passed in (("passed", True), ("not run", False)):
        steps = (name for part in parts for name, step in part.steps.items() if (step.status == PASSED) == has_passed)
        if names := ", ".join(dict.fromkeys(steps)):
            clauses.append(f"{title}: {names}")
    return f"Done: {'; '.join(clauses)}"


def without_reason(error: str) -> str:
    """For a refusal whose findings have been shown. What the user can do stays."""
    return re.sub(r"Not repaired, because .*?\. (?=\S)", "", error)


def sections(report: Report) -> Iterator[tuple[str, list[Entry]]]:
    """Findings by who has to act, with one entry for each group of like nodes."""
    by_node: dict[tuple[str, str, str], list[Finding]] = {}
    for finding in (*report.findings, *report.speedups):
        by_node.setdefault((finding.status, finding.scope, finding.node), []).append(finding)
    titled: dict[str, dict[object, Entry]] = {title: {} for title in _TITLES.values()}
    for (status, *_), findings in by_node.items():
        causes, actions = (
            tuple(dict.fromkeys(texts)) for texts in zip(*((f.cause, f.action) for f in findings), strict=True)
        )
        entries = titled[_TITLES[status, status == "blocked" and all(f.standard_accepts for f in findings)]]
        entries.setdefault((causes, actions), Entry(status, causes, actions, [])).nodes.append(findings[0])
    return ((title, list(entries.values())) for title, entries in titled.items() if entries)


def place(finding: Finding | Place) -> str:
    scope, source = f" in {finding.scope}" if finding.scope else "", f" ({finding.source})" if finding.source else ""
    return f"{finding.op} '{finding.node}'{scope}{source}"


def remarks(report: Report) -> Iterator[str]:
    for name, change in report.changed_types.items():
        is_lowered = change["from"] == "float"
        reason = "as --half-io asks" if is_lowered else f"because TensorRT cannot bind {change['from']}"
        yield f"'{name}' is now {change['to']}, {reason}."
    for name, value in report.fixed_inputs.items():
        yield f"Input '{name}' is fixed at {value}, and removed."
    for name, former in report.renamed_axes.items():
        for axis in (axis for axis, old in enumerate(former) if old):
            yield f"Axis {axis} of '{name}' has a name of its own, as '{former[axis]}' would tie it to another."
    if names := [f"axis {axis} of '{name}'" for name, axis in report.batch_axes.items()]:
        yield f"The batch, {some(names, 3)}, may vary now. Each sample gives what the original gives for it alone."
    if report.relied_on_ranges:
        yield "The result is valid only within the given shape ranges, which its metadata records."
    for name, length in report.max_lengths.items():
        yield f"The size '{name}' is taken to be at most {length}, which the metadata records."
    for name, axes in report.padded_outputs.items():
        yield f"'{name}' is padded with zeros along the axes {axes}; '{name}_count' gives their lengths."
    if report.data_sizes:
        yield f"The engine computes {counted(report.data_sizes, 'size')} from data."
    if report.integer_share is not None:
        yield f"{report.integer_share:.1%} of the multiply-adds kept integer form."
    if report.precision:
        yield from _precision_remarks(report.precision)
    if report.precision and (tried := report.onnx_comparison.input_ranges):
        spans = [f"'{name}' in [{low:.3g}, {high:.3g}]" for name, (low, high) in tried.items()]
        yield f"Inputs tried: {some(spans, 6)}."
    yield from report.notes
    if report.suggested_flags and report.exit_code in (0, 2) and "put your own sizes" not in (report.error or ""):
        yield f"For an engine, put your own sizes into: {shlex.join(report.suggested_flags)}"


def _precision_remarks(precision: LowerPrecision) -> Iterator[str]:
    yield f"{precision.share:.1%} of the multiply-adds are in {precision.dtype}."
    by_reason: dict[str, list[str]] = {}
    for kept in precision.kept:
        by_reason.setdefault(kept.reason, []).append(f"{kept.op} '{kept.node}'")
    for reason, nodes in by_reason.items():
        yield f"In float32, as {reason}: {some(nodes, 3)}."
    if precision.repeat_flag:
        yield f"To make this choice again without the search: {precision.repeat_flag}"


def step_summary(step: Step) -> str:
    parts = [step.message] if step.message else []
    if isinstance(step, Comparison) and step.feeds:
        parts.append(f"{counted(step.feeds, 'feed')} against {step.reference}")
        if step.dropped_feeds:
            parts.append(f"{step.dropped_feeds} more dropped")
    return f"{step.status}: {'; '.join(parts)}" if parts else step.status


def comparison_details(step: Step) -> Iterator[str]:
    if not isinstance(step, Comparison):
        return
    yield from step.notes
    remarked = [output for output in step.outputs if output.message and output.status == PASSED]
    for output in step.outputs:
        if any(output is other for other in remarked[_SHOWN_REMARKS:]):
            continue
        if output.message:
            yield f"'{output.name}': {output.message}"
        elif output.top_k_share is not None:
            yield f"'{output.name}': the top K are the same classes in {output.top_k_share:.2%} of the rows"
    if noise := max((output.noise for output in step.outputs), default=0):
        yield f"The tolerance was widened by up to {noise:.3g}, for rounding noise measured on the original."
    if step.status == PASSED and (shown := [output for output in step.outputs if output.smallest_fault is not None]):
        yield _thinness(shown)
    if coverage := step.coverage:
        total = coverage.reached + len(coverage.unreached)
        never = f" ({coverage.impossible} more can never be taken)" if coverage.impossible else ""
        yield f"Branch coverage: {coverage.reached} of {total}{never}"
        if coverage.unreached:
            yield f"No feed reached: {some(coverage.unreached, 3)}"
    if found := step.divergence:
        maker = f", made by the rule {found.rule}" if found.rule else ""
        yield f"First to diverge: tensor '{found.tensor}' of {found.op} '{found.node}'{maker}"
    if step.failing_feed:
        yield f"Replay it with: {step.replay}" if step.replay else f"The failing feed is saved in {step.failing_feed}"


def _thinness(outputs: list[OutputComparison]) -> str:
    thinnest = max(outputs, key=lambda output: (output.smallest_fault, -output.feeds))
    size = f"A fault above {100 * thinnest.smallest_fault:.2g}%" if thinnest.smallest_fault else "Any fault"
    feeds = counted(min(output.feeds for output in outputs), "feed")
    if len(outputs) == 1:
        return f"{size} would have shown in '{thinnest.name}', which was seen on {feeds}."
    return f"{size} would have shown in each output ('{thinnest.name}' is the dullest), on at least {feeds}."


def output_row(output: OutputComparison) -> tuple[str, ...]:
    if not output.histogram:
        return (output.name, output.status, *["-"] * (len(OUTPUT_COLUMNS) - 2))
    cosine = "-" if output.cosine_similarity is None else f"{output.cosine_similarity:.6f}"
    figures = (
        f"{output.max_abs_error:.3g}",
        ",".join(map(str, output.position)),
        f"{output.max_rel_error:.3g}",
        f"{output.mismatch_share:.2%}",
    )
    return (output.name, output.status, *figures, cosine)


def binding_lines(report: Report) -> Iterator[str]:
    if report.bindings is None:
        return
    yield f"The engine is for {report.bindings.runtime}, on {', '.join(report.bindings.target_gpus) or 'this GPU'}."
    for side, bindings in (("Input", report.bindings.inputs), ("Output", report.bindings.outputs)):
        for bound in bindings:
            spans = "".join(f"; {profile['min']} to {profile['max']}" for profile in bound.profiles)
            yield f"{side} '{bound.name}': {bound.dtype} {list(bound.shape)}{spans}"


def timing_lines(report: Report) -> Iterator[str]:
    for timing in report.timings:
        latency = f"median {timing.median_ms:.3f} ms, p99 {timing.p99_ms:.3f} ms"
        yield f"{timing.engine} engine: {latency}, {timing.runs_per_second:.1f} runs/s"


def some(items: Sequence[str], most: int) -> str:
    shown = ", ".join(items[:most])
    return f"{shown} and {len(items) - most} more" if len(items) > most else shown


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"
