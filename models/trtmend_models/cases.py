"""Loads the cases and the real models that `models/` describes."""

from __future__ import annotations

import itertools
import json
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
from onnx import helper

from trtmend_models.stock_build import Shapes

ROOT = Path(__file__).resolve().parents[2]
CASES = ROOT / "models" / "cases"
DESCRIPTIONS = ROOT / "models" / "real"
REAL_MODELS = ROOT / "build" / "models"
Feed = dict[str, np.ndarray]


@dataclass
class Case:
    name: str
    model: onnx.ModelProto
    feeds: list[Feed]
    shapes: Shapes = field(default_factory=dict)
    flags: list[str] = field(default_factory=list)
    expected: list[list[Any]] | None = None
    tolerance: float = 1e-4
    names: list[str] = field(default_factory=list)
    cosine: float | None = None
    by_spectrum: bool = False
    off_by_one: bool = False
    may_refuse: bool = False
    max_growth: float | None = None
    half_share: float = 0
    budget: dict[str, float] = field(default_factory=dict)
    candidate: onnx.ModelProto | None = None
    path: Path | None = None  # the file that the model was read from

    @property
    def arguments(self) -> list[str]:
        """The command-line flags for this case."""
        spelt = {
            point: ",".join(f"{name}:{'x'.join(map(str, shape[point]))}" for name, shape in self.shapes.items())
            for point in ("min", "opt", "max")
        }
        return [*(f"--{point}-shapes={shapes}" for point, shapes in spelt.items() if shapes), *self.flags]

    @property
    def profile(self) -> Shapes:
        """The shapes, with the values of the inputs that hold sizes."""
        given = [word for flag, word in itertools.pairwise(self.flags) if flag == "--shape-values"]
        spans = {name: span.split(":") for name, span in (word.split("=") for word in given)}
        return self.shapes | {
            name: {
                point: list(map(int, sizes.split("x")))
                for point, sizes in zip(("min", "opt", "max"), span, strict=True)
            }
            for name, span in spans.items()
        }


def case_names(folder: str) -> list[str]:
    return sorted(f"{folder}/{path.stem}" for path in (CASES / folder).glob("*.json"))


def real_names() -> list[str]:
    return sorted(path.stem for path in DESCRIPTIONS.glob("*.json"))


def names_matching(word: str) -> list[str]:
    """The cases and real models that a name or a folder stands for, such as traps, real, dft-400 or real/minilm."""
    known = [name for folder in sorted(CASES.iterdir()) for name in case_names(folder.name)]
    known += [f"real/{name}" for name in real_names()]
    if not (matches := [name for name in known if word.rstrip("/") in (name, *name.split("/"))]):
        raise LookupError(f"no such case or folder: {word}")
    return matches


def load_named(name: str) -> Case:
    return load_real(name.removeprefix("real/")) if name.startswith("real/") else load_case(name)


def load_case(name: str) -> Case:
    path, candidate = CASES / f"{name}.onnxtxt", CASES / f"{name}.candidate.onnxtxt"
    case = _described(name, onnx.parser.parse_model(path.read_text()), path, _read_json(CASES / f"{name}.json"))
    if candidate.exists():
        case.candidate = onnx.parser.parse_model(candidate.read_text())
    return case


def real_path(name: str) -> Path:
    return REAL_MODELS / f"{_read_json(DESCRIPTIONS / f'{name}.json').get('model', name)}.onnx"


def load_real(name: str) -> Case:
    """One of `models/real`, or the path of such a description, whose model lies beside it or among the fetched ones."""
    described = Path(name) if name.endswith(".json") else DESCRIPTIONS / f"{name}.json"
    description, name = _read_json(described), described.stem
    beside = described.with_name(f"{description.get('model', name)}.onnx")
    path = beside if beside.exists() else REAL_MODELS / beside.name
    if {"--fp16", "--bf16"} & {*description.get("flags", ())}:
        description.setdefault("half_share", 0.5)
    return _described(name, onnx.load(path), path, description)


def _read_json(path: Path) -> dict[str, Any]:
    return json.loads(path.read_text(encoding="utf-8"))


def _described(name: str, model: onnx.ModelProto, path: Path, description: dict[str, Any]) -> Case:
    rng, dtypes = np.random.default_rng(0), input_types(model)
    feeds = [{key: _array(spec, dtypes[key], rng) for key, spec in feed.items()} for feed in description["feeds"]]
    keys = {entry.name for entry in fields(Case)} - {"model", "feeds"}  # these two mean other things in the file
    kept = {key: value for key, value in description.items() if key in keys}
    return Case(name, model, feeds, path=path, **kept)


def input_types(model: onnx.ModelProto) -> dict[str, np.dtype]:
    return {info.name: helper.tensor_dtype_to_np_dtype(info.type.tensor_type.elem_type) for info in model.graph.input}


def _array(spec: dict[str, Any], dtype: np.dtype, rng: np.random.Generator) -> np.ndarray:
    if "value" in spec:
        return np.array(spec["value"], dtype)
    if dtype.kind == "f":
        low, high = spec.get("range", (-2, 2))
        return rng.uniform(low, high, spec["shape"]).astype(dtype)
    low, high = spec.get("range", (0, 9))
    return rng.integers(low, high, spec["shape"], endpoint=True).astype(dtype)
