"""Plants faults in otherwise equal models, and counts how many `trtmend compare` and Polygraphy's defaults catch."""

from __future__ import annotations

import contextlib
import sys
from typing import Any

import onnx
import onnxruntime
from polygraphy.backend.onnx import BytesFromOnnx
from polygraphy.backend.onnxrt import OnnxrtRunner, SessionFromOnnx
from polygraphy.comparator import Comparator
from polygraphy.exception import PolygraphyException
from polygraphy.logger import G_LOGGER

import trtmend
from trtmend_models.cases import case_names, load_case
from trtmend_models.planted_faults import FAULTS, trtmend_catches, trtmend_catches_in_float16


def polygraphy_catches(original: onnx.ModelProto, candidate: onnx.ModelProto) -> bool | None:
    """None if its default feed cannot be run at all."""
    runners = [OnnxrtRunner(SessionFromOnnx(BytesFromOnnx(model))) for model in (original, candidate)]
    with G_LOGGER.verbosity(G_LOGGER.CRITICAL + 1):
        try:
            results = Comparator.run(runners)
        except Exception:
            return None
        try:
            return not Comparator.compare_accuracy(results)
        except PolygraphyException:
            return True


def false_alarms() -> list[str]:
    alarms = []
    for name in case_names("convert"):
        case = load_case(name)
        options: dict[str, Any] = {
            f"{point}_shapes": {key: span[point] for key, span in case.shapes.items()}
            for point in ("min", "opt", "max")
        }
        fixed = {key: float(value) for key, _, value in (flag.partition("=") for flag in case.flags[1::2])}
        rewritten = trtmend.rewrite(case.model, verify=False, fixed=fixed, **options).model
        with contextlib.suppress(trtmend.UsageError):  # a case without a reference raises no alarm
            if not trtmend.compare(case.model, rewritten, **options):
                alarms.append(name)
    return alarms


def main() -> int:
    onnxruntime.set_default_logger_severity(3)  # it warns of each unused constant
    words = {True: "caught", False: "missed", None: "cannot run"}
    gates = (trtmend_catches, trtmend_catches_in_float16, polygraphy_catches)
    rows = {fault.name: [catches(*fault.models()) for catches in gates] for fault in FAULTS}
    print("| Fault | trtmend compare | With --fp16 | Polygraphy's defaults |\n|---|---|---|---|")
    for name, verdicts in rows.items():
        print(f"| {name} | {' | '.join(words[verdict] for verdict in verdicts)} |")
    totals = [column.count(True) for column in zip(*rows.values(), strict=True)]
    print(f"| **Caught, of {len(rows)}** | {' | '.join(f'**{total}**' for total in totals)} |")
    alarms = false_alarms()
    print(f"\nFalse alarms on the {len(case_names('convert'))} cases: {len(alarms)}", *alarms)
    return 1 if min(totals[:2]) < len(rows) or alarms else 0


if __name__ == "__main__":
    sys.exit(main())
