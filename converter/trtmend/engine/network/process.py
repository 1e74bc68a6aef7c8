"""Keeps a parsed network in a child process, since TensorRT may abort, and sends it one feed after another."""

from __future__ import annotations

import contextlib
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Collection
from pathlib import Path
from typing import Any

from trtmend.engine.network.evaluation import TIME_LIMIT, Feed, Program
from trtmend.engine.network.failures import NetworkError, NotComputable
from trtmend.engine.network.reading import parse
from trtmend.errors import UnavailableError


class ParsedNetwork:
    """What TensorRT's parser makes of a model, computed on the CPU. Close it, or use it in a `with` statement.

    Raises NotParsed or NotComputable.
    """

    def __init__(self, model: Path | str, backend: str = "rtx") -> None:
        search_path = [str(Path(entry).resolve()) for entry in sys.path]
        bootstrap = f"import sys; sys.path[:] = {search_path!r}; from {__name__} import serve; serve()"
        with contextlib.ExitStack() as stack:
            self._log = stack.enter_context(tempfile.TemporaryFile())
            self._child = subprocess.Popen(
                [sys.executable, "-c", bootstrap], stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._log
            )
            stack.enter_context(contextlib.suppress(BrokenPipeError))
            stack.enter_context(self._child)
            stack.callback(self._child.kill)
            self._ask("parse", Path(model).resolve(), backend)
            self._resources = stack.pop_all()

    def run(self, feed: Feed, seconds: float = TIME_LIMIT) -> Feed:
        """The outputs, in the network's types. Raises NetworkFault or NotComputable."""
        return self._ask("run", feed, seconds)

    def trace(self, feed: Feed, names: Collection[str], seconds: float = TIME_LIMIT) -> Feed:
        """Those of the named inner tensors that the network has and can compute."""
        return self._ask("trace", feed, set(names), seconds)

    def close(self) -> None:
        self._resources.close()

    def __enter__(self) -> ParsedNetwork:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _ask(self, *request: Any) -> Feed:
        assert self._child.stdin and self._child.stdout
        try:
            pickle.dump(request, self._child.stdin, pickle.HIGHEST_PROTOCOL)
            self._child.stdin.flush()
            answer = pickle.load(self._child.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            code = self._child.wait()
            self._log.seek(0)
            last_words = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
            ending = f"signal {-code}" if code < 0 else f"exit code {code}"
            raise NotComputable(f"the process that holds the network ended with {ending}: {last_words}") from None
        if isinstance(answer, NetworkError):
            raise answer
        return answer


def serve() -> None:
    requests, answers = os.fdopen(0, "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # TensorRT writes to the standard output
    answer: Feed | NetworkError
    while requests.peek(1):
        verb, *arguments = pickle.load(requests)
        try:
            if verb == "parse":
                program, answer = Program(parse(*arguments)), {}
            else:
                answer = getattr(program, verb)(*arguments)
        except UnavailableError as error:
            answer = NotComputable(str(error))
        except NetworkError as error:
            answer = error
        pickle.dump(answer, answers, pickle.HIGHEST_PROTOCOL)
        answers.flush()
