"""Quantises a small CNN and a small transformer with each setting of ONNX Runtime's quantisers, and converts them."""

from __future__ import annotations

import argparse
import collections
import logging
import sys

import onnx

import trtmend
from trtmend_models.quantised_models import MODELS, Quantiser, converted, feeds_of, quantised, settings
from trtmend_models.running import run

CONVERTS, FAILS, NO_ORIGINAL = "converts", "FAILS", "ONNX Runtime cannot make or run it"


def verdict(model: str, quantiser: Quantiser, verify: bool) -> tuple[str, str]:
    try:
        original = quantised(model, quantiser)
        run(original, feeds_of(model)[0])
    except Exception as error:  # its errors share no other base class
        return NO_ORIGINAL, str(error)
    if all(
        weights.data_type in (onnx.TensorProto.FLOAT, onnx.TensorProto.INT64) for weights in original.graph.initializer
    ):
        return NO_ORIGINAL, "it left the model in float"
    try:
        share = converted(model, original, verify).integer_share
    except (AssertionError, trtmend.TrtmendError) as error:
        return FAILS, str(error)
    return CONVERTS, f"{share or 0:.0%} in integer form"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="take only the settings whose names hold all of these")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take only every Nth of them")
    parser.add_argument("--no-verify", action="store_true", help="leave out trtmend's own comparisons")
    arguments = parser.parse_args()
    logging.disable(logging.ERROR)
    every = [(f"{model}/{name}", model, quantiser) for model in MODELS for name, quantiser in settings(model)]
    counts: collections.Counter[str] = collections.Counter()
    for name, model, quantiser in [s for s in every if all(w in s[0] for w in arguments.words)][:: arguments.every]:
        outcome, detail = verdict(model, quantiser, not arguments.no_verify)
        counts[outcome] += 1
        print(f"{name}: {outcome} ({' '.join(detail.split())[:200]})", flush=True)
    print(f"{counts[CONVERTS]} of {counts[CONVERTS] + counts[FAILS]} convert; {NO_ORIGINAL}: {counts[NO_ORIGINAL]}")
    return 1 if counts[FAILS] else 0


if __name__ == "__main__":
    sys.exit(main())
