"""Times lowerings on ONNX Runtime beside the operators that they replace, at a real size and at ten times that.

Time is the least CPU time of a few runs on one thread. Memory is the growth of the peak resident size over the first
run, in a process of its own, so this needs Linux.
"""

from __future__ import annotations

import argparse

from trtmend_models.lowering_costs import BENCHMARKS, compare


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the benchmarks whose names hold one of these")
    words = parser.parse_args().words or [""]
    print("| Lowering | Sizes | Operator, ms | Lowering, ms | Ratio | Target | Operator, MB | Lowering, MB |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    for name, benchmark in BENCHMARKS.items():
        for times in (1, 10) if any(word in name for word in words) else ():
            own, lowered = compare(benchmark, times)
            sizes = ", ".join(f"{key} = {size:,}" for key, size in benchmark.sizes(times).items())
            figures = f"{own.seconds * 1e3:.1f} | {lowered.seconds * 1e3:.1f} | {lowered.seconds / own.seconds:.1f}"
            memory = f"{own.megabytes:.0f} | {lowered.megabytes:.0f}"
            print(f"| {name if times == 1 else ''} | {sizes} | {figures} | {benchmark.target} | {memory} |", flush=True)


if __name__ == "__main__":
    main()
