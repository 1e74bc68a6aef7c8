from __future__ import annotations

import os
import subprocess
import sys
from pathlib import Path

import pytest


def test_the_benchmark_says_that_it_needs_a_gpu() -> None:
    pytest.importorskip("cuda.bindings")
    script = Path(__file__).parents[2] / "scripts" / "bench_plugins.py"
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    result = subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (4, "")
    assert "needs an NVIDIA GPU" in result.stderr
