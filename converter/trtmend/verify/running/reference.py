"""onnx.reference, with Resize and Loop kept in step with ONNX Runtime."""

from __future__ import annotations

import contextlib
import itertools
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun
from onnx.reference.ops import op_loop

from trtmend.model import storage, toolkits, types
from trtmend.model.importer import opset_of
from trtmend.verify.running.interpolation import interpolated
from trtmend.verify.running.plain import plain_session
from trtmend.verify.running.toolkits import computed


def evaluator(model: onnx.ModelProto, trust_onnxruntime: bool = True) -> ReferenceEvaluator:
    opset, rng = opset_of(model), np.random.default_rng(0)

    class Resize(OpRun):
        def _run(self, x: np.ndarray, *operands: Any, **_: Any) -> tuple[np.ndarray]:
            given = {attribute.name: helper.get_attribute_value(attribute) for attribute in self.onnx_node.attribute}
            if given.get("mode", b"nearest") == b"nearest":
                return (_nearest(given, opset, x, operands),)
            if trust_onnxruntime:
                with contextlib.suppress(Exception):  # a type or a form that it rejects
                    return (_run_resize(given, opset, x, operands),)
            if opset < 11:
                operands, given["coordinate_transformation_mode"] = (None, *operands), b"asymmetric"
            return (interpolated(given, x, *operands),)

    class RandomUniformLike(OpRun):
        """Seeded, it goes on to new numbers in each run, as in ONNX Runtime."""

        def _run(self, x: np.ndarray, low: float, high: float, dtype: int | None, **_: Any) -> tuple[np.ndarray]:
            return (rng.uniform(low, high, x.shape).astype(types.to_numpy(dtype) if dtype else x.dtype),)

    plugins = {(n.domain, n.op_type) for n in storage.nodes_in(model) if toolkits.is_known(n.domain, n.op_type)}
    plugin_ops = [type(op, (_Plugin,), {"op_domain": domain}) for domain, op in plugins]
    return ReferenceEvaluator(model, new_ops=[Resize, Loop, RandomUniformLike, *plugin_ops])


class Loop(op_loop.Loop):
    """onnx's own joins the rows that it collects where it should stack them, and makes no trip without a condition."""

    def _run(self, count: Any, goes_on: Any = None, *carried: Any, **scope: Any) -> tuple[Any, ...]:  # type: ignore[override]
        body, has_condition = self.body, goes_on is not None  # type: ignore[attr-defined]
        goes_on, rows = goes_on if has_condition else np.array(True), []
        for trip in itertools.count() if count is None else range(count.item()):
            if has_condition and not goes_on:
                break
            inputs = dict(zip(body.input_names, (np.array(trip), goes_on, *carried), strict=True))
            goes_on, *results = self._run_body(  # type: ignore[attr-defined]
                {**(scope.get("context") or {}), **inputs}, attributes=scope.get("attributes")
            )
            carried = tuple(results[: self.N])
            rows.append(results[self.N :])
        return (*carried, *(np.stack([row[k] for row in rows]) for k in range(self.K)))


class _Plugin(OpRun):
    def _run(self, *inputs: Any, **_: Any) -> tuple[np.ndarray, ...]:
        return tuple(computed(self.onnx_node, list(inputs)))


def _nearest(attributes: dict[str, Any], opset: int, x: np.ndarray, operands: tuple[Any, ...]) -> np.ndarray:
    # Resizing the positions instead of the data keeps every type exact.
    positions = np.arange(x.size, dtype=np.int32).reshape(x.shape)
    picked = _run_resize({**attributes, "extrapolation_value": -1.0}, opset, positions, operands)
    return np.where(picked < 0, np.array(attributes.get("extrapolation_value", 0)).astype(x.dtype), x.ravel()[picked])


def _run_resize(attributes: dict[str, Any], opset: int, x: np.ndarray, operands: tuple[Any, ...]) -> np.ndarray:
    names = [f"in{position}" if array is not None else "" for position, array in enumerate((x, *operands))]
    feed = {name: array for name, array in zip(names, (x, *operands), strict=True) if name}
    graph = helper.make_graph(
        [helper.make_node("Resize", names, ["y"], **attributes)],
        "resize",
        [
            helper.make_tensor_value_info(name, types.from_numpy(array.dtype), array.shape)
            for name, array in feed.items()
        ],
        [helper.make_tensor_value_info("y", types.from_numpy(x.dtype), None)],
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", min(opset, 19))])
    return plain_session(model.SerializeToString()).run(None, feed)[0]
