"""What the lowerings cost at a real size, and at ten times that: the engine's plan, and the time on ONNX Runtime.

Time is the least CPU time of two runs on one thread, beside that of the operator itself.
"""

from __future__ import annotations

import argparse

from trtmend_models.lowering_costs import BENCHMARKS, cost_of

MB = 1 << 20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the benchmarks whose names hold one of these")
    words = parser.parse_args().words or [""]
    print("| Lowering | Sizes | Launches | Waits | Activations, MB | Moved, MB | Lowering, ms | Operator, ms |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    for name, benchmark in BENCHMARKS.items():
        for times in (1, 10) if any(word in name for word in words) else ():
            cost = cost_of(benchmark, times)
            sizes = ", ".join(f"{key} = {size:,}" for key, size in benchmark.sizes(times).items())
            plan = f"{cost.launches} | {cost.waits} | {cost.activation_bytes / MB:,.0f} | {cost.moved_bytes / MB:,.0f}"
            clock = f"{cost.lowered_seconds * 1e3:,.0f} | {cost.own_seconds * 1e3:,.1f}"
            print(f"| {name if times == 1 else ''} | {sizes} | {plan} | {clock} |", flush=True)


if __name__ == "__main__":
    main()
