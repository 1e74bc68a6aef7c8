"""For Polygraphy scripts: a loader that repairs a model on its way to TensorRT, and our verdict."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Any

from polygraphy.backend.base import BaseLoader
from polygraphy.logger import G_LOGGER
from polygraphy.util import array

from trtmend.api import rewrite
from trtmend.engine.drivers import used_by_polygraphy
from trtmend.errors import UsageError
from trtmend.model.scratch import Scratch
from trtmend.options import Options
from trtmend.pipeline.judging import ResultJudge
from trtmend.results import OutputComparison, Report
from trtmend.targets import machines

__all__ = ["NetworkFromMendedOnnx", "compare_func"]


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


def compare_func(model: Any = None, **options: Any) -> Callable[[Any, Any], dict[str, OutputComparison]]:
    """For `Comparator.compare_accuracy`, whose first runner must be the reference.

    With `model`, a difference may be as large as that model's own rounding. Polygraphy does not pass the feeds on, so
    give your data loader as `inputs` if you have one. `options` are those of `trtmend.compare`.
    """
    inputs = options.get("inputs", ())
    if not isinstance(inputs, (str, os.PathLike, Mapping)):
        options["inputs"] = list(inputs)
    judge = ResultJudge(model, Options.of(options))

    def compare(expected: Any, actual: Any) -> dict[str, OutputComparison]:
        results = judge(*({name: array.to_numpy(x) for name, x in each.items()} for each in (expected, actual)))
        for result in results.values():
            words = f"{result.name}: {result.status}; {result.message or f'max abs error {result.max_abs_error:.3g}'}"
            (G_LOGGER.finish if result else G_LOGGER.error)(words)
        return results

    return compare
