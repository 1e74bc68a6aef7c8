from __future__ import annotations

import pytest

from support import run_script


def test_the_benchmark_says_that_it_needs_a_gpu(monkeypatch: pytest.MonkeyPatch) -> None:
    pytest.importorskip("cuda.bindings")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    result = run_script("bench_plugins")
    assert (result.returncode, result.stdout) == (4, "")
    assert "needs an NVIDIA GPU" in result.stderr
