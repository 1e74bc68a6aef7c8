"""The sentences and groupings that all formats share."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from trtmend.results import PASSED, Comparison, Finding, OutputComparison, Report, Step

OUTPUT_COLUMNS = ("Output", "Verdict", "Max abs", "At", "Max rel", "Wrong", "Cosine")


def printable(text: str) -> str:
    """Names come from the model, and must not carry line breaks or terminal escapes."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def verdict(report: Report) -> str:
    if not report.ok:
        return {1: "The outputs differ", 3: "The model cannot be converted"}.get(
            report.exit_code, "The command could not run"
        )
    skipped = [
        name for part in report.variants or [report] for name, step in part.steps.items() if step.status != PASSED
    ]
    return "Done" + (f"; not run: {', '.join(dict.fromkeys(skipped))}" if skipped else "")


def sections(report: Report) -> Iterator[tuple[str, list[list[Finding]]]]:
    """Findings by who has to act, then grouped by cause."""
    titles = {
        ("fixed", False): "Fixed by trtmend",
        ("kept", False): "Left as it is",
        ("blocked", True): "Blocked on TensorRT-RTX; standard TensorRT documents support",
        ("blocked", False): "Blocked; you need to change the model or the flags",
    }
    for (status, standard), title in titles.items():
        groups: dict[tuple[str, str], list[Finding]] = {}
        for finding in report.findings:
            if finding.status == status and (finding.standard_accepts and status == "blocked") == standard:
                groups.setdefault((finding.cause, finding.action), []).append(finding)
        if groups:
            yield title, list(groups.values())


def place(finding: Finding) -> str:
    return (
        f"{finding.op} '{finding.node}'"
        + f" in {finding.scope}" * bool(finding.scope)
        + f" ({finding.source})" * bool(finding.source)
    )


def remarks(report: Report) -> Iterator[str]:
    for name, change in report.changed_types.items():
        yield f"'{name}' is now {change['to']}, because TensorRT cannot bind {change['from']}."
    for name, value in report.fixed_inputs.items():
        yield f"Input '{name}' is fixed at {value}, and removed."
    if report.relied_on_ranges:
        yield "The result is valid only within the given shape ranges, which its metadata records."
    yield from report.notes


def step_summary(step: Step) -> str:
    parts = [step.message] if step.message else []
    if isinstance(step, Comparison) and step.feeds:
        parts.append(f"{step.feeds} feed{'s' * (step.feeds > 1)} against {step.reference}")
        if step.dropped_feeds:
            parts.append(f"{step.dropped_feeds} more dropped, as the original fails on them")
    return step.status + f": {'; '.join(parts)}" * bool(parts)


def comparison_details(step: Step) -> Iterator[str]:
    if not isinstance(step, Comparison):
        return
    for output in step.outputs:
        if output.message:
            yield f"'{output.name}': {output.message}"
    if noise := max((output.noise for output in step.outputs), default=0):
        yield f"The tolerance was widened by up to {noise:.3g}, for rounding noise measured on the original."
    if coverage := step.coverage:
        total = coverage.reached + len(coverage.unreached)
        yield (
            f"Branch coverage: {coverage.reached} of {total}"
            + f" ({coverage.impossible} more can never be taken)" * bool(coverage.impossible)
        )
        if coverage.unreached:
            yield f"No feed reached: {some(coverage.unreached, 3)}"
    if found := step.divergence:
        yield (
            f"First to diverge: tensor '{found.tensor}' of {found.op} '{found.node}'"
            + f", made by the rule {found.rule}" * bool(found.rule)
        )
    if step.failing_feed:
        yield f"Replay it with: {step.replay}" if step.replay else f"The failing feed is saved in {step.failing_feed}"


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


def timing_lines(report: Report) -> Iterator[str]:
    for timing in report.timings:
        latency = f"median {timing.median_ms:.3f} ms, p99 {timing.p99_ms:.3f} ms"
        yield f"{timing.engine} engine: {latency}, {timing.runs_per_second:.1f} runs/s"


def some(items: Sequence[str], most: int) -> str:
    return ", ".join(items[:most]) + f" and {len(items) - most} more" * (len(items) > most)
