"""A Polygraphy loader that repairs a model on its way to TensorRT."""

from __future__ import annotations

from typing import Any

from polygraphy.backend.base import BaseLoader

from trtmend.api import rewrite
from trtmend.engine.drivers import used_by_polygraphy
from trtmend.errors import UsageError
from trtmend.model.files import Scratch
from trtmend.results import Report
from trtmend.targets import machines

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

        target = used_by_polygraphy().target
        model = self._model() if isinstance(self._model, BaseLoader) else self._model
        with Scratch() as scratch:
            path = scratch.folder / "model.onnx"
            self.report = rewrite(model, path, **{"backend": target.name, **self._options})
            self.report.files.clear()
            if target.has(machines.PLUGIN_KERNELS) and self._options.get("plugins", "none") != "none":
                import trtmend_plugins

                trtmend_plugins.register()
            return network_from_onnx_path(str(path), strongly_typed=True)
