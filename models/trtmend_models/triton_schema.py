"""Triton's own schema of `config.pbtxt`, from its client's wheel."""

import runpy
from importlib.metadata import distribution
from types import SimpleNamespace


def load_schema() -> SimpleNamespace:
    """By its file, since its package would import gRPC."""
    path = distribution("tritonclient").locate_file("tritonclient/grpc/model_config_pb2.py")
    return SimpleNamespace(**runpy.run_path(str(path)))
