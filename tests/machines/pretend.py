"""A machine with a GPU, made by faking only the calls of the driver, the CUDA runtime and TensorRT's runtime.

trtmend's code, Polygraphy's, and TensorRT-RTX's parser and builder all really run.
"""

import ctypes
import json
import os
import sys
from dataclasses import asdict, dataclass
from pathlib import Path

VARIABLE = "TRTMEND_TEST_MACHINE"


@dataclass(frozen=True)
class Machine:
    folder: str
    capability: str = "8.9"  # empty: no GPU
    cuda: int = 13  # of the driver
    standard: str = ""  # the version of standard TensorRT, if it is installed
    standard_cuda: int = 0  # of its wheels; 0 for a system package
    has_nvrtc: bool = True
    # "null builder", "no memory", "no capture", "wrong outputs", "abort", "refuses plugins" or "refuses all"
    fault: str = ""

    @classmethod
    def from_environment(cls):
        return cls(**json.loads(os.environ[VARIABLE]))

    def enter(self, monkeypatch):
        """From here on, child processes run on this machine."""
        self._write_packages()
        monkeypatch.syspath_prepend(self.folder)
        monkeypatch.setenv(VARIABLE, json.dumps(asdict(self)))
        monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)

    @property
    def target(self):
        return "SM" + self.capability.replace(".", "")

    def note(self, event, **facts):
        with Path(self.folder, "events").open("a") as file:
            print(json.dumps({"event": event, **facts}), file=file)

    def events(self, event):
        path = Path(self.folder, "events")
        lines = map(json.loads, path.read_text().splitlines() if path.exists() else [])
        return [line for line in lines if line["event"] == event]

    def _write_packages(self):
        if self.standard:
            Path(self.folder, "tensorrt.py").write_text("from pretend_standard import *\n")
        if self.standard_cuda:
            name = f"tensorrt_cu{self.standard_cuda}_libs"
            Path(self.folder, f"{name}-{self.standard}.dist-info").mkdir()
            metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {self.standard}\n"
            Path(self.folder, f"{name}-{self.standard}.dist-info", "METADATA").write_text(metadata)


def install(machine, patch):
    import pretend_cuda
    import pretend_tensorrt
    from cuda.bindings import driver

    ok = driver.CUresult.CUDA_SUCCESS
    major, _, minor = machine.capability.partition(".")
    patch(driver, "cuDriverGetVersion", lambda: (ok, 1000 * machine.cuda + 20))
    patch(driver, "cuInit", lambda flags: (ok if major else driver.CUresult.CUDA_ERROR_NO_DEVICE,))
    patch(driver, "cuDeviceGet", lambda index: (ok, index))
    patch(driver, "cuDeviceGetName", lambda length, device: (ok, b"Test GPU".ljust(length, b"\0")))
    patch(driver, "cuDeviceGetAttribute", lambda which, device: (ok, int(major if "MAJOR" in which.name else minor)))

    if not machine.has_nvrtc:
        sys.modules["cuda.bindings.nvrtc"] = None

    class Library(ctypes.CDLL):
        def __new__(cls, name, *more, **keywords):
            return pretend_cuda.Runtime(machine, name) if "cudart" in str(name) else super().__new__(cls)

    patch(ctypes, "CDLL", Library)
    pretend_tensorrt.install(machine, patch)
