"""The child processes that TensorRT runs in."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from trtmend.engine import child

posix_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def pid(kind):
    return child.call("os:getpid", kind=kind)


def is_running(process):
    try:
        return Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def ends(process):
    for _ in range(3000):
        if not is_running(process):
            return True
        time.sleep(0.01)
    return False


def test_a_worker_is_kept_for_its_kind_alone():
    assert pid("one") == pid("one") != pid("other")
    assert len({pid("one"), pid(None), pid(None)}) == 3


@pytest.mark.parametrize(("function", "words"), [("os:abort", "ended with"), ("math:sqrt", "TypeError")])
def test_a_crash_is_reported_and_the_next_call_works(function, words):
    before = pid("one")
    with pytest.raises(child.Crashed, match=words):
        child.call(function, kind="one")
    assert pid("one") != before


def test_a_large_call_or_another_gpu_setting_gets_a_new_worker(monkeypatch):
    first = pid("one")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7")
    second = pid("one")
    monkeypatch.setattr(child, "_LARGE_CALL_SECONDS", 0)
    assert first != second == pid("one") != pid("one")


def test_threads_get_their_own_answers():
    with ThreadPoolExecutor(2) as threads:
        answers = threads.map(lambda number: child.call("operator:neg", number, kind="one"), range(6))
    assert list(answers) == [-number for number in range(6)]


@posix_only
def test_a_fork_starts_its_own_worker():
    ours = pid("one")
    if not (fork := os.fork()):
        os._exit(int(pid("one") == ours))
    assert os.waitpid(fork, 0)[1] == 0 and pid("one") == ours


@posix_only
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP", "SIGKILL"])
def test_a_busy_worker_dies_with_its_parent_and_leaves_no_file(name, tmp_path):
    script = (
        "import signal; from trtmend.engine import child; signal.signal(signal.SIGINT, signal.default_int_handler);"
        "signal.signal(signal.SIGHUP, signal.SIG_DFL);"
        "print(child.call('os:getpid', kind='k'), flush=True); child.call('time:sleep', 100, kind='k')"
    )
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", script], env=environment, **pipes) as parent:
        worker = int(parent.stdout.readline())
        parent.send_signal(getattr(signal, name))
    assert ends(worker) and not list(tmp_path.iterdir())
