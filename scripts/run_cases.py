"""Puts cases and real models through trtmend, and judges each as models/README.md says for its folder."""

from __future__ import annotations

import argparse
import sys
import time

from trtmend_models.cases import load_named, names_matching
from trtmend_models.judging import judge


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names", nargs="+", metavar="NAME_OR_FOLDER", help="such as traps, real, dft-400 or real/minilm"
    )
    parser.add_argument("-v", "--verbose", action="store_true", help="print each reason in full")
    arguments = parser.parse_args()
    try:
        chosen = [name for word in arguments.names for name in names_matching(word)]
    except LookupError as error:
        parser.error(str(error))

    passed = 0
    for name in chosen:
        start, verdict, reason = time.perf_counter(), "pass", ""
        try:
            judge(load_named(name))
            passed += 1
        except Exception as error:  # one case must not cost the others
            verdict, reason = "FAIL", str(error) if isinstance(error, AssertionError) else repr(error)
        if not arguments.verbose:
            reason = " ".join(reason.split())[:200]
        print(f"{verdict} {name} ({time.perf_counter() - start:.1f} s) {reason}".rstrip(), flush=True)
    print(f"{passed} of {len(chosen)} passed")
    return 0 if passed == len(chosen) else 1


if __name__ == "__main__":
    sys.exit(main())
