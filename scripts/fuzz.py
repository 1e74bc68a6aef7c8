"""Rewrites seeded random models with verification off, and holds each result against its original."""

from __future__ import annotations

import argparse
import collections
import itertools
import sys
from pathlib import Path

import numpy as np
import onnx
import onnx.printer

from trtmend_models.fuzzing import families
from trtmend_models.fuzzing.judging import FAULTS, REFUSED, UNFORESEEN, Checks, Verdict, judge
from trtmend_models.fuzzing.shrinking import gist, shrink
from trtmend_models.fuzzing.writer import Sample


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names",
        nargs="*",
        metavar="FAMILY[/SEED]",
        help=f"a sample with its seed is shrunk and shown; the families are {', '.join(families.NAMES)}",
    )
    parser.add_argument("-n", "--count", type=int, default=500, help="how many graphs in all")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--backend", default="rtx", help="whose limits to repair, as tensorrt-10.3")
    parser.add_argument("--network", action="store_true", help="hold the parsed network against the original too")
    parser.add_argument("--build", action="store_true", help="build each result on TensorRT-RTX")
    parser.add_argument("--padded", action="store_true", help="rewrite as with --pad-outputs")
    parser.add_argument("--cautious", action="store_true", help="take the safer forms, as after a failed build")
    parser.add_argument("--shrink", action="store_true", help="shrink and show every fault")
    parser.add_argument("--save", type=Path, metavar="FOLDER", help="where to write the samples that are shown")
    parser.add_argument("-v", "--verbose", action="store_true", help="name each sample before it runs")
    arguments = parser.parse_args()
    for name in arguments.names:
        if name.partition("/")[0] not in families.NAMES:
            parser.error(f"no such family: {name}")
    return arguments


def show(sample: Sample, verdict: Verdict, folder: Path | None) -> None:
    print(onnx.printer.to_text(sample.model), f"{verdict.kind}: {verdict.cause[:600]}", sep="\n")
    print("shapes:", sample.shapes, "options:", sample.options)
    for name, array in (verdict.feed or {}).items():
        print(f"{name}: {list(array.shape)} {array.ravel()[:8].tolist()}")
    if folder:
        stem = folder / sample.name.replace("/", "-")
        folder.mkdir(parents=True, exist_ok=True)
        onnx.save(sample.model, f"{stem}.onnx")
        np.savez(f"{stem}.npz", allow_pickle=False, **(verdict.feed or sample.feeds[0]))
        if verdict.rewritten:
            onnx.save(verdict.rewritten, f"{stem}.rewritten.onnx")


def summarise(verdicts: dict[str, Verdict]) -> None:
    by_family: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    by_cause = collections.defaultdict(list)
    for name, verdict in verdicts.items():
        by_family[name.partition("/")[0]][verdict.kind] += 1
        if verdict.cause:
            by_cause[verdict.kind, gist(verdict.cause)].append(name)
    for (kind, cause), names in sorted(by_cause.items(), key=lambda item: (item[0][0], -len(item[1]))):
        print(f"{len(names):5} {kind}: {cause} ({', '.join(names[:3])})")
    for family, counts in {**by_family, "all": sum(by_family.values(), collections.Counter())}.items():
        print(f"{family}: {counts.total()} graphs;", ", ".join(f"{n} {kind}" for kind, n in counts.most_common()))


def main() -> int:
    arguments = parse_arguments()
    checks = Checks(arguments.backend, arguments.network, arguments.build, arguments.padded, arguments.cautious)
    single = [name for name in arguments.names if "/" in name]
    every = (
        f"{name}/{seed}" for seed in itertools.count(arguments.first_seed) for name in arguments.names or families.NAMES
    )
    verdicts = {}
    for name in single or itertools.islice(every, arguments.count):
        if arguments.verbose:
            print(name, flush=True)
        family, _, seed = name.partition("/")
        sample = families.sample_of(family, int(seed))
        verdict = judge(sample, checks)
        verdicts[name] = Verdict(verdict.kind, verdict.cause)
        if single or (arguments.shrink and verdict.kind in FAULTS):
            if verdict.kind in (*FAULTS, REFUSED, UNFORESEEN):
                sample, verdict = shrink(sample, verdict, checks)
            show(sample, verdict, arguments.save)
    summarise(verdicts)
    return 1 if any(verdict.kind in FAULTS for verdict in verdicts.values()) else 0


if __name__ == "__main__":
    sys.exit(main())
