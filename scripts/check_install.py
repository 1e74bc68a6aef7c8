"""Resolves the package beside what users already have, and for other machines. It installs nothing.

Needs uv, which reads the index for any platform. Exits 1 if a route does not resolve, or lacks what it must bring.
"""

from __future__ import annotations

import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
LINUX, WINDOWS, JETSON = "x86_64-manylinux_2_35", "x86_64-pc-windows-msvc", "aarch64-manylinux_2_35"


@dataclass(frozen=True)
class Route:
    title: str
    brings: tuple[str, ...]  # how lines of the resolution must start
    lacks: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()
    beside: tuple[str, ...] = ()
    platform: str = LINUX
    python: str = "3.11"


RTX = ("tensorrt-rtx==", "nvidia-cuda-runtime==13")
CUDA_12 = ("tensorrt-cu12==", "cuda-bindings==12", "nvidia-cuda-runtime-cu12==", "nvidia-cuda-nvrtc-cu12==")
ROUTES = [
    Route("beside torch 2.10", (*RTX, "cuda-bindings==12.9.4"), beside=("torch==2.10.*",)),
    Route("beside torch 2.14", (*RTX, "cuda-bindings==13"), beside=("torch==2.14.*",)),
    Route(
        "[tensorrt,plugins] beside torch 2.14", ("tensorrt-cu13==",), (), ("tensorrt", "plugins"), ("torch==2.14.*",)
    ),
    Route("beside tensorrt-cu12 10.7", ("tensorrt-cu12==10.7",), ("tensorrt-cu13",), beside=("tensorrt-cu12==10.7.*",)),
    Route("[cuda12] beside torch 2.10", CUDA_12, ("tensorrt-cu13",), ("cuda12",), ("torch==2.10.*",)),
    Route("Windows", (*RTX, "cuda-bindings=="), platform=WINDOWS),
    Route("aarch64", ("cuda-bindings==13",), ("tensorrt",), platform=JETSON, python="3.12"),
    Route("[tensorrt] on aarch64", ("tensorrt-cu13==", "nvidia-cuda-runtime==13"), (), ("tensorrt",), platform=JETSON),
    Route("[cuda12] on JetPack 6", ("cuda-bindings==12",), ("tensorrt", "nvidia-"), ("cuda12",), (), JETSON, "3.10"),
]


def problem_of(route: Route) -> str | None:
    with tempfile.TemporaryDirectory() as folder:
        others = Path(folder, "beside.txt")
        others.write_text("\n".join(route.beside))
        command = [sys.executable, "-m", "uv", "pip", "compile", "--quiet", "--no-header", "--no-annotate"]
        command += [f"--python-platform={route.platform}", f"--python-version={route.python}"]
        command += [*(f"--extra={extra}" for extra in route.extras), str(ROOT / "pyproject.toml"), str(others)]
        done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        return " ".join(done.stderr.split())
    lines = done.stdout.splitlines()
    missing = [f"no {start}" for start in route.brings if not any(line.startswith(start) for line in lines)]
    return ", ".join([*missing, *(f"unwanted {line}" for line in lines if line.startswith(route.lacks))]) or None


def main() -> int:
    problems = []
    for route in ROUTES:
        problems.append(problem_of(route))
        print(f"{route.title}: {problems[-1] or 'resolves'}", flush=True)
    return int(any(problems))


if __name__ == "__main__":
    sys.exit(main())
