import os
import signal
import subprocess
import sys

import onnx
import pytest

from support import parse

# The command announces a step, and is stopped while it waits in it.
WAITING = """
import sys, time
from trtmend import cli
from trtmend.pipeline import attempts

def wait(*arguments, attempt=attempts.attempt):
    attempt(*arguments)
    print("waiting", flush=True)
    time.sleep(600)

attempts.attempt = wait
cli.main(sys.argv[1:])
"""


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_a_signal_leaves_no_file_and_no_traceback(name, tmp_path):
    onnx.save(parse("(uint8[2] x) => (uint8[2] y) { y = Mul(x, x) }"), tmp_path / "model.onnx")
    number = getattr(signal, name)
    with subprocess.Popen(
        [sys.executable, "-c", WAITING, "convert", "model.onnx", "-o", "out.engine"],
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(tmp_path)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),  # the tests may run under nohup
    ) as command:
        assert command.stdout.readline() == "waiting\n"
        command.send_signal(number)
        _, errors = command.communicate(timeout=120)
    assert command.returncode == 128 + number and "Traceback" not in errors
    assert [path.name for path in tmp_path.iterdir()] == ["model.onnx"]


def test_a_fault_of_trtmend_is_not_taken_for_a_difference(cli, monkeypatch):
    monkeypatch.setattr("trtmend.pipeline.repairing.mend", lambda *_: 1 / 0)
    outcome = cli("check", parse("(float[2] x) => (float[2] y) { y = Relu(x) }"))
    assert outcome.code == 3 and "ZeroDivisionError" in outcome.err and "Traceback" not in outcome.err
