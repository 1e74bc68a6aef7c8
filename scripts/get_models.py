"""Download or export the real models that models/real describes. Needs the `models` extra."""

import argparse
import sys
from pathlib import Path

from trtmend_models.cases import REAL_MODELS, real_names
from trtmend_models.real.fetching import obtain


def main() -> int:
    known_names = real_names()
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"models: {', '.join(known_names)}")
    parser.add_argument("names", nargs="*", default=known_names, metavar="NAME", help="default: every model")
    parser.add_argument("--into", type=Path, default=REAL_MODELS, metavar="DIR", help="default: build/models")
    arguments = parser.parse_args()
    if unknown_names := [name for name in arguments.names if name not in known_names]:
        parser.error(f"no such model: {', '.join(unknown_names)} (choose from {', '.join(known_names)})")

    failed_names = []
    for name in arguments.names:
        try:
            target = obtain(name, arguments.into)
        except Exception as error:  # One unavailable model must not cost the others.
            print(f"{name}: {type(error).__name__}: {error}", file=sys.stderr)
            failed_names.append(name)
        else:
            print(f"{name}: {target} ({target.stat().st_size / 1e6:.2f} MB)", flush=True)

    if failed_names:
        print(f"not obtained: {', '.join(failed_names)}", file=sys.stderr)
    return 1 if failed_names else 0


if __name__ == "__main__":
    sys.exit(main())
