"""onnx.reference, with Resize kept in step with ONNX Runtime, from which it differs on ties."""

from __future__ import annotations

import contextlib
from typing import Any
from unittest import mock

import numpy as np
import onnx
from onnx import helper
from onnx.reference import ReferenceEvaluator
from onnx.reference.ops import op_resize

from trtmend.model import types
from trtmend.model.importer import opset_of
from trtmend.verify.sessions import session


def evaluator(model: onnx.ModelProto, trust_onnxruntime: bool = True) -> ReferenceEvaluator:
    opset = opset_of(model)

    class Resize(op_resize.Resize):
        op_domain = ""

        def _run(self, x: np.ndarray, *operands: Any, **attributes: Any) -> tuple[np.ndarray]:  # type: ignore[override]
            given = {attribute.name: helper.get_attribute_value(attribute) for attribute in self.onnx_node.attribute}
            if given.get("mode", b"nearest") == b"nearest":
                return (_nearest(given, opset, x, operands),)
            if trust_onnxruntime:
                with contextlib.suppress(Exception):  # a type or a form that it rejects
                    return (_run_resize(given, opset, x, operands),)
            if opset < 11:
                operands, attributes["coordinate_transformation_mode"] = (None, *operands), "asymmetric"
            with mock.patch.object(op_resize, "_compute_x_ori", _snapped_coordinates):
                return super()._run(x, *operands, **attributes)

    return ReferenceEvaluator(model, new_ops=[Resize])


def _snapped_coordinates(*arguments: Any, compute: Any = op_resize._compute_x_ori) -> Any:
    """onnx.reference reads the wrong neighbours for a coordinate that is one rounding error off a whole number."""
    coordinates, outside = compute(*arguments)
    return np.round(coordinates, 9), outside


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
    return session(model.SerializeToString()).run(None, feed)[0]
