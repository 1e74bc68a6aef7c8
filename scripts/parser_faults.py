"""Counts the rewritten models that still hold a form that standard TensorRT refuses or misreads, by version.

The forms come from the source of TensorRT's parser, apart from trtmend's own. No TensorRT of those versions is needed.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import onnx

import trtmend
from trtmend_models.cases import Case, load_named, names_matching
from trtmend_models.judging import run_trtmend
from trtmend_models.node_tests import standard_cases
from trtmend_models.standard_parser import FORMS, Fault, Version, faults

PRECISIONS = {"fp16": "float16", "bf16": "bfloat16"}
CANNOT_BE_CONVERTED = 3


def version_of(text: str) -> Version:
    major, minor = map(int, text.split("."))
    return major, minor


def rewritten(case: Case, version: str, precision: str | None) -> onnx.ModelProto | None:
    """None if trtmend refuses the model."""
    backend = f"tensorrt-{version}"
    if case.path is None:
        try:
            return trtmend.rewrite(case.model, backend=backend, verify=False, precision=PRECISIONS.get(precision)).model
        except trtmend.ConversionError:
            return None
    flags = case.arguments  # a case gives its options as flags
    if precision and not {"--fp16", "--bf16"} & {*flags}:
        flags.append(f"--{precision}")
    with tempfile.TemporaryDirectory() as folder:
        target = Path(folder, "out.onnx")
        outcome = run_trtmend("rewrite", case.path, "-o", target, "--backend", backend, "--no-verify", *flags)
        if outcome.code == CANNOT_BE_CONVERTED:
            return None
        if outcome.code:
            raise RuntimeError(str(outcome))
        return onnx.load(target, load_external_data=False)


def stored(case: Case, folder: Path) -> onnx.ModelProto | None:
    path = folder / f"{case.name}.onnx"
    return onnx.load(path, load_external_data=False) if path.exists() else None


def is_clean(cases: list[Case], version: str, arguments: argparse.Namespace) -> bool:
    found: dict[str, list[Fault]] = {}
    refused, errors = [], []
    for case in cases:
        try:
            if arguments.rewritten:
                model = stored(case, arguments.rewritten / version)
            else:
                model = rewritten(case, version, arguments.precision)
        except Exception as error:  # one model must not cost the others
            errors.append(f"{case.name}: {' '.join(repr(error).split())[:200]}")
            continue
        if model is None:
            refused.append(case.name)
        elif held := faults(model, version_of(version), {name: shape["max"] for name, shape in case.shapes.items()}):
            found[case.name] = held

    print(f"TensorRT {version}: {len(found)} of {len(cases)} still hold a form; trtmend refused {len(refused)}")
    print_by_form(found, arguments.verbose)
    if refused and arguments.verbose:
        print("  trtmend refused", ", ".join(refused))
    for error in errors:
        print("  ERROR", error)
    return not found and not errors


def print_by_form(found: dict[str, list[Fault]], verbose: bool) -> None:
    by_form: dict[str, dict[str, Fault]] = defaultdict(dict)
    for name, held in found.items():
        for fault in held:
            by_form[fault.form.name].setdefault(name, fault)
    for form, first_in in sorted(by_form.items(), key=lambda pair: (-len(pair[1]), pair[0])):
        operators = ", ".join(sorted({fault.operator for fault in first_in.values()}))
        print(f"  {len(first_in):4}  {form} ({FORMS[form].effect.value}; {operators}): {FORMS[form].cause}")
        for name, fault in first_in.items() if verbose else ():
            print(f"          {name}: {'/'.join((*fault.scope, fault.node))}")


def print_forms() -> None:
    print("| Form | Operators | Versions | Effect | Cause | Source |\n|---|---|---|---|---|---|")
    for form in FORMS.values():
        cells = form.name, ", ".join(sorted(form.operators)), form.versions, form.effect.value, form.cause, form.source
        print("|", " | ".join(cells), "|")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names", nargs="*", metavar="NAME_OR_FOLDER", help="such as traps or real/minilm; by default, the node tests"
    )
    parser.add_argument("--versions", nargs="+", default=["10.3", "10.7", "11.1"], metavar="VERSION")
    parser.add_argument("--operators", nargs="+", metavar="OPERATOR", help="only the node tests of these")
    source = parser.add_mutually_exclusive_group()
    for flag in PRECISIONS:
        source.add_argument(f"--{flag}", dest="precision", action="store_const", const=flag, help="rewrite with it")
    source.add_argument(
        "--rewritten", type=Path, metavar="FOLDER", help="judge FOLDER/VERSION/NAME.onnx; one not there was refused"
    )
    parser.add_argument("--forms", action="store_true", help="only list the forms")
    parser.add_argument("-v", "--verbose", action="store_true", help="name the models and their nodes")
    arguments = parser.parse_args()
    if arguments.forms:
        print_forms()
        return 0
    try:
        for version in arguments.versions:
            version_of(version)
            if arguments.rewritten and not (arguments.rewritten / version).is_dir():
                parser.error(f"no such folder: {arguments.rewritten / version}")
    except ValueError:
        parser.error("a version is spelt as in 10.3")
    try:
        cases = [load_named(name) for word in arguments.names for name in names_matching(word)]
    except (LookupError, FileNotFoundError) as error:
        parser.error(str(error))
    if arguments.operators or not cases:
        cases += standard_cases(arguments.operators)
    if not cases:
        parser.error("those operators have no node tests")
    verdicts = [is_clean(cases, version, arguments) for version in arguments.versions]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
