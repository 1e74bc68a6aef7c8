"""`trtmend.load`: an engine, or the engines of a manifest, as a function."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from trtmend.engine import backends
from trtmend.engine.drivers import DRIVERS
from trtmend.engine.session import Session
from trtmend.errors import UnavailableError, UsageError
from trtmend.results import Binding
from trtmend.targets import Target

_RUNTIME_BY_FILE_START = {driver.engine_mark: driver.product for driver in DRIVERS}
_MANIFEST_VERSION = 1


@dataclass(frozen=True)
class EngineFiles:
    """An engine, or one for each value of a flag."""

    engines: dict[Any, Path | bytes] = field(repr=False)
    flag: str | None = None

    @classmethod
    def of(cls, given: str | os.PathLike[str] | bytes) -> EngineFiles:
        if isinstance(given, bytes):
            return cls({None: given})
        path = Path(given).resolve()
        if path.suffix.lower() == ".json":
            return _from_manifest(path)
        if not path.exists() and (manifest := path.with_suffix(".manifest.json")).exists():
            return _from_manifest(manifest)
        return cls({None: path})

    def runtime(self, asked: str) -> Target:
        """The TensorRT that is to load it. Raises if this machine cannot run that."""
        makers = [_RUNTIME_BY_FILE_START.get(_read(engine, 4)) for engine in self.engines.values()]
        backend = backends.choose(makers[0].name if makers[0] and asked == backends.AUTO else asked)
        if reason := backends.why_cannot_run(backend):
            raise UnavailableError(reason)
        return backend

    def open(self, backend: Target, specialised: bool = False) -> dict[Any, Session]:
        return {
            value: Session(backend, _read(engine), _described(engine), specialised)
            for value, engine in self.engines.items()
        }


class Engine:
    """Call it with the inputs, as a mapping or as keywords. It returns the outputs by name."""

    def __init__(self, source: EngineFiles, backend: Target) -> None:
        self._flag, self._sessions = source.flag, source.open(backend)
        first = next(iter(self._sessions.values()))
        self.inputs: tuple[Binding, ...] = first.inputs
        self.outputs: tuple[Binding, ...] = first.outputs

    def __call__(self, inputs: Mapping[str, Any] | None = None, /, **more: Any) -> dict[str, Any]:
        if not isinstance(inputs, Mapping | None):
            raise UsageError("give the inputs by name: engine(x=array), or engine({'x': array})")
        session, feed = choose_session(self._sessions, self._flag, {**(inputs or {}), **more})
        return session.run(feed)

    def close(self) -> None:
        """Frees the GPU's memory now, and not when the engine is collected."""
        for session in self._sessions.values():
            session.close()

    def __enter__(self) -> Engine:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def load(engine: str | os.PathLike[str] | bytes, backend: str = "auto") -> Engine:
    """`engine` is a file, the bytes of one, or the manifest that `split_on` writes."""
    source = EngineFiles.of(engine)
    return Engine(source, source.runtime(backend))


def is_engine(given: Any) -> bool:
    """Whether this names an engine or a manifest, and not a model."""
    if not isinstance(given, (str, os.PathLike)):
        return False
    path = Path(given)
    if path.name.lower().endswith((".engine", ".plan", ".trt", ".manifest.json")):
        return True
    return path.is_file() and _read(path, 4) in _RUNTIME_BY_FILE_START


def choose_session(
    sessions: Mapping[Any, Session], flag: str | None, feed: Mapping[str, Any]
) -> tuple[Session, dict[str, Any]]:
    """The engine for the flag's value, and the other inputs."""
    if flag is None:
        return sessions[None], dict(feed)
    choices = ", ".join(map(json.dumps, sessions))
    if flag not in feed:
        raise UsageError(f"input '{flag}' is missing; it chooses the engine, and may be {choices}")
    given = feed[flag]
    values = np.ravel(given.tolist() if hasattr(given, "tolist") else given).tolist()
    if len(values) != 1 or values[0] not in sessions:
        raise UsageError(f"input '{flag}' is {values}, and there are engines for {choices}")
    return sessions[values[0]], {name: array for name, array in feed.items() if name != flag}


def _from_manifest(path: Path) -> EngineFiles:
    try:
        manifest = json.loads(_read(path))
        if manifest["format"] != "trtmend-split" or not manifest["variants"]:
            raise ValueError
        if manifest["version"] > _MANIFEST_VERSION:
            raise UsageError(f"'{path}' was written by a newer trtmend: upgrade to read it")
        files = {variant["value"]: path.parent / variant["file"] for variant in manifest["variants"]}
        if not isinstance(manifest["input"], str) or any("\0" in str(file) for file in files.values()):
            raise ValueError
        source = EngineFiles(dict(files), manifest["input"])
    except (ValueError, KeyError, TypeError, RecursionError):
        raise UsageError(f"'{path}' is not a manifest of --split-on") from None
    if any(file.suffix.lower().startswith(".onnx") for file in files.values()):
        raise UsageError(f"'{path}' lists ONNX models: `trtmend convert --split-on` makes engines")
    return source


def _read(engine: Path | bytes, count: int | None = None) -> bytes:
    if isinstance(engine, bytes):
        return engine[:count]
    try:
        with engine.open("rb") as file:
            return file.read(count)
    except OSError as error:
        raise UsageError(f"cannot read '{engine}': {error.strerror}") from None


def _described(engine: Path | bytes) -> str:
    return "the engine" if isinstance(engine, bytes) else f"'{engine.name}'"
