"""Calls a plugin as TensorRT does: through the virtual methods of the C++ classes in its public headers.

From Python, the bindings' own methods are only documentation, so a method that the plugin lacks would go unnoticed.
"""

from __future__ import annotations

import ctypes
import sys
from ctypes import c_char_p, c_int32, c_size_t, c_void_p
from typing import Any
from unittest.mock import Mock

import pytest
from plugin_calls import creator, trt

from trtmend.rules.plugins import NAMES

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="relies on the Itanium C++ ABI")

INHERITED_METHODS = 4  # of IVersionedInterface: two, and two destructors
CREATOR = ["createPlugin"]
PLUGIN = ["getCapabilityInterface", "clone"]
CORE = ["getPluginName", "getPluginVersion", "getPluginNamespace"]
BUILD = [
    "configurePlugin", "getOutputDataTypes", "getOutputShapes", "supportsFormatCombination", "getNbOutputs",
    "getWorkspaceSize", "getValidTactics", "getNbTactics",
]  # fmt: skip
RUNTIME = ["setTactic", "onShapeChange", "enqueue", "attachToContext", "getFieldsToSerialize"]
INPUT_SHAPES = {
    "BroadcastMul": [(2, 3), (3,)],
    "ColwiseMul": [(2, 3, 2), (2, 2)],
    "BroadcastExpand": [(2, 3)],
    "ResizeNearest": [(1, 1, 2, 3)],
    "ResizeAntialias": [(1, 1, 2, 3)],
    "SwitchLayer": [(), (2, 3), (2, 3)],
}


class TensorDescription(ctypes.Structure):
    _fields_ = (
        ("rank", c_int32),
        ("sizes", ctypes.c_int64 * 8),
        ("type", c_int32),
        ("format", c_int32),
        ("scale", ctypes.c_float),
    )


class FieldCollection(ctypes.Structure):
    _fields_ = (("count", c_int32), ("fields", c_void_p))


def call(instance: int, methods: list[str], name: str, result: Any, *arguments: Any) -> Any:
    table = ctypes.cast(instance, ctypes.POINTER(ctypes.POINTER(c_void_p))).contents
    kinds = [c_int32 if isinstance(argument, int) else c_void_p for argument in arguments]
    return ctypes.CFUNCTYPE(result, c_void_p, *kinds)(table[INHERITED_METHODS + methods.index(name)])(
        instance, *arguments
    )


def created(name: str, fields: Any, phase: Any) -> int:
    instance = c_void_p.from_address(id(creator(name)) + object.__basicsize__).value  # where pybind11 keeps it
    assert instance
    return call(instance, CREATOR, "createPlugin", c_void_p, c_char_p(b"node"), fields, int(phase))


def capability(plugin: int, kind: str) -> int:
    assert plugin
    return call(plugin, PLUGIN, "getCapabilityInterface", c_void_p, int(getattr(trt.PluginCapabilityType, kind)))


def described(shapes: list[tuple[int, ...]]) -> Any:
    kinds = [trt.float32 if shape else trt.int32 for shape in shapes]
    each = [TensorDescription(len(shape), shape, int(kind)) for shape, kind in zip(shapes, kinds, strict=True)]
    return (TensorDescription * len(each))(*each)


@pytest.mark.parametrize("name", NAMES)
def test_from_creation_to_enqueue(
    name: str, monkeypatch: pytest.MonkeyPatch, capfd: pytest.CaptureFixture[str]
) -> None:
    monkeypatch.setattr("trtmend_plugins.device.load", load := Mock())
    shapes = INPUT_SHAPES[name]
    inputs, output = described(shapes), described([max(shapes, key=len)])

    built = call(created(name, ctypes.byref(FieldCollection()), trt.TensorRTPhase.BUILD), PLUGIN, "clone", c_void_p)
    assert [call(capability(built, "CORE"), CORE, method, c_char_p) for method in CORE] == [
        name.encode(),
        b"1",
        b"trtmend",
    ]
    build = capability(built, "BUILD")
    assert (call(build, BUILD, "getNbOutputs", c_int32), call(build, BUILD, "getNbTactics", c_int32)) == (1, 0)
    types, result = (c_int32 * len(shapes))(*(each.type for each in inputs)), c_int32(-1)
    assert call(build, BUILD, "getOutputDataTypes", c_int32, ctypes.byref(result), 1, types, len(shapes)) == 0
    assert result.value == int(trt.float32)
    assert call(build, BUILD, "configurePlugin", c_int32, None, 0, None, 0) == 0
    assert call(build, BUILD, "getWorkspaceSize", c_size_t, None, 0, None, 0) == 0
    fields = call(capability(built, "RUNTIME"), RUNTIME, "getFieldsToSerialize", c_void_p)

    loaded = capability(created(name, c_void_p(fields), trt.TensorRTPhase.RUNTIME), "RUNTIME")
    runtime = capability(call(loaded, RUNTIME, "attachToContext", c_void_p, None), "RUNTIME")
    assert call(runtime, RUNTIME, "setTactic", c_int32, 0) == 0
    assert call(runtime, RUNTIME, "onShapeChange", c_int32, inputs, len(shapes), output, 1) == 0
    sources, target = (c_void_p * 3)(0x100, 0x200, 0x300), (c_void_p * 1)(0x400)
    assert call(runtime, RUNTIME, "enqueue", c_int32, inputs, output, sources, target, None, c_void_p(0x500)) == 0
    _, buffers, stream = load.return_value.launch.call_args.args
    assert (buffers.inputs[0], buffers.output, stream, capfd.readouterr().err) == (0x100, 0x400, 0x500, "")
