"""Child process: holds one loaded engine for `running.RemoteEngine`."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trtmend.engine import timing
from trtmend.engine.loading import EngineFiles, choose_session
from trtmend.engine.session import Session
from trtmend.errors import UsageError
from trtmend.targets import Target

if TYPE_CHECKING:  # ONNX is slow to import
    from trtmend.model.types import Feed

_sessions: dict[Any, Session] = {}
_flag: str | None = None


def load(backend: Target, engine: Path, specialised: bool) -> list[str]:
    """The names of its inputs."""
    global _sessions, _flag
    source = EngineFiles.of(engine)
    _sessions, _flag = source.open(backend, specialised), source.flag
    return [*next(iter(_sessions.values())).by_model_name, *([_flag] if _flag else [])]


def run(feed: Feed) -> Feed:
    session, others = choose_session(_sessions, _flag, feed)
    return session.run(others)


def measure(feeds: list[Feed], shapes: Mapping[str, Any], runs: int) -> dict[str, list[float]]:
    """The seconds of each run, by a label: for each feed, or without any, for each engine and profile."""
    work: list[tuple[list[str], Session, Feed]] = []
    for position, feed in enumerate(feeds):
        work.append(([f"feed {position}"] if len(feeds) > 1 else [], *choose_session(_sessions, _flag, feed)))
    for value, session in {} if feeds else _sessions.items():
        if unknown := shapes.keys() - session.by_model_name.keys():
            raise UsageError(f"the engine has no input '{min(unknown)}'")
        count = 1 if shapes else session.runner.engine.num_optimization_profiles
        for profile in range(count):
            words = [f"{_flag}={json.dumps(value)}"] if _flag else []
            words += [f"profile {profile}"] if count > 1 else []
            work.append((words, session, timing.typical_feed(session, profile, shapes)))
    return {", ".join(words): timing.seconds_of_runs(session, feed, runs) for words, session, feed in work}
