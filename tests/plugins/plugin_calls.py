"""Calls the plugins as TensorRT and its ONNX parser do, through the lean runtime's real classes and registry."""

from __future__ import annotations

from typing import Any

import numpy as np
import pytest
from numpy.typing import DTypeLike

import trtmend_plugins
from trtmend.rules.plugins import DOMAIN, Attributes

trt = pytest.importorskip("tensorrt_lean_bindings")

DATA_TYPES = {
    "float32": trt.float32,
    "float16": trt.float16,
    "bfloat16": trt.bfloat16,
    "int8": trt.int8,
    "uint8": trt.uint8,
    "int32": trt.int32,
    "int64": trt.int64,
    "bool": trt.bool,
}


def creator(name: str) -> Any:
    trtmend_plugins.register(trt)
    return trt.get_plugin_registry().get_creator(name, "1", DOMAIN)


def create(name: str, attributes: Attributes | None = None) -> Any:
    """The parser passes those attributes that the creator lists, as int32 or float32."""
    listed = {field.name for field in creator(name).field_names}
    fields = []
    for key, value in (attributes or {}).items():
        if key in listed and np.asarray(value).dtype.kind == "f":
            fields.append(trt.PluginField(key, np.array(value, np.float32, ndmin=1), trt.PluginFieldType.FLOAT32))
        elif key in listed:
            fields.append(trt.PluginField(key, np.array(value, np.int32, ndmin=1), trt.PluginFieldType.INT32))
    return create_from_fields(name, trt.PluginFieldCollection(fields), trt.TensorRTPhase.BUILD)


def create_from_fields(name: str, fields: Any, phase: Any) -> Any:
    # Through the base class, so that the call passes through TensorRT's C++ interface.
    return trt.IPluginCreatorV3One.create_plugin(creator(name), name, fields, phase)


def deployed(name: str, attributes: Attributes) -> Any:
    """The plugin as an execution context holds it: created, serialised, created again and attached."""
    built = create(name, attributes)
    return create_from_fields(name, built.get_fields_to_serialize(), trt.TensorRTPhase.RUNTIME).attach_to_context(None)


def describe(shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> Any:
    description = trt.PluginTensorDesc()
    description.dims = trt.Dims(shape)
    description.type = DATA_TYPES[np.dtype(dtype).name]
    return description
