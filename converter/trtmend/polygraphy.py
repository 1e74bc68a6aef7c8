"""A Polygraphy loader that repairs a model on its way to TensorRT."""

from __future__ import annotations

import os
from typing import Any

from polygraphy.backend.base import BaseLoader

from trtmend.api import rewrite
from trtmend.errors import UsageError
from trtmend.model.files import Scratch
from trtmend.results import Report

__all__ = ["NetworkFromMendedOnnx"]


class NetworkFromMendedOnnx(BaseLoader):
    """Stands where `NetworkFromOnnxPath` would: calling it gives `(builder, network, parser)`.

    `model` may be another loader. `options` are those of `trtmend.rewrite`, whose result is kept as `report`.
    """

    def __init__(self, model: Any, **options: Any) -> None:
        if options.get("split_on"):
            raise UsageError("a loader gives one network: use `fixed` in place of `split_on`")
        self._model, self._options = model, options
        self.report: Report | None = None

    def call_impl(self) -> tuple[Any, Any, Any]:
        from polygraphy.backend.trt import network_from_onnx_path

        backend = "rtx" if os.environ.get("POLYGRAPHY_USE_TENSORRT_RTX", "0") != "0" else "tensorrt"
        model = self._model() if isinstance(self._model, BaseLoader) else self._model
        with Scratch() as scratch:
            path = scratch.folder / "model.onnx"
            self.report = rewrite(model, path, **{"backend": backend, **self._options})
            self.report.files.clear()
            if backend == "tensorrt" and self._options.get("plugins", "none") != "none":
                import trtmend_plugins

                trtmend_plugins.register()
            return network_from_onnx_path(str(path), strongly_typed=True)
