"""The plugins against TensorRT's registry and classes.

The lean runtime has no builder, and so no TensorFormat and no working IExprBuilder. Stand-ins take their place.
"""

from __future__ import annotations

import gc
import operator
import subprocess
import sys
from dataclasses import dataclass
from itertools import product
from types import ModuleType, SimpleNamespace
from typing import Any
from unittest.mock import Mock

import numpy as np
import plugin_cases as cases
import pytest
from plugin_calls import DATA_TYPES, create, create_from_fields, creator, deployed, describe, trt
from plugin_cases import Case

import trtmend_plugins
from trtmend.rules import plugins as forms
from trtmend_plugins.resize import ResizeAntialias, ResizeNearest

ALLOWED = DATA_TYPES.keys() - {"bool", "uint8"}
EVERY_CASE = [case for nodes in cases.two_of_each() for case in nodes]


@dataclass
class Expression:
    value: int
    constant: bool

    def is_constant(self) -> bool:
        return self.constant

    def get_constant_value(self) -> int:
        assert self.constant
        return self.value


class Evaluator:
    """An IExprBuilder that computes each expression at once."""

    def constant(self, value: int) -> Expression:
        return Expression(value, True)

    def operation(self, kind: Any, left: Expression, right: Expression) -> Expression:
        return Expression({"MIN": min, "MAX": max, "PROD": operator.mul}[kind.name](left.value, right.value), False)


@pytest.fixture
def builder_types(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(trt, "TensorFormat", SimpleNamespace(LINEAR="linear"), raising=False)
    monkeypatch.setattr(trt, "DimsExprs", list)


@pytest.fixture
def load(monkeypatch: pytest.MonkeyPatch) -> Mock:
    mock = Mock()
    monkeypatch.setattr("trtmend_plugins.device.load", mock)
    return mock


def test_importing_the_package_imports_nothing_heavy() -> None:
    code = "import sys, trtmend_plugins; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout.split()
    assert [name for name in modules if name.startswith(("tensorrt", "cuda.bindings", "numpy", "trtmend."))] == []
    assert "trtmend" not in modules


def test_register_uses_standard_tensorrt_and_can_be_repeated(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setitem(sys.modules, "tensorrt", trt)
    trtmend_plugins.register()
    trtmend_plugins.register()
    ours = [each for each in trt.get_plugin_registry().all_creators if each.plugin_namespace == forms.DOMAIN]
    assert sorted((each.name, each.plugin_version) for each in ours) == sorted((name, "1") for name in forms.NAMES)
    assert trt.get_plugin_registry().get_creator("BroadcastMul", "2", forms.DOMAIN) is None


@pytest.mark.parametrize(("missing", "message"), [("tensorrt", "standard TensorRT"), ("cuda.bindings.nvrtc", "NVRTC")])
def test_register_says_what_is_missing(monkeypatch: pytest.MonkeyPatch, missing: str, message: str) -> None:
    monkeypatch.setitem(sys.modules, "tensorrt", trt)
    monkeypatch.setitem(sys.modules, missing, None)
    with pytest.raises(ImportError, match=f"{message}.*pip install"):
        trtmend_plugins.register()


def test_register_refuses_a_tensorrt_before_10_7() -> None:
    old = ModuleType("tensorrt")
    old.__version__ = "10.3.0"
    with pytest.raises(ImportError, match=r"10\.7 or later, not 10\.3\.0"):
        trtmend_plugins.register(old)


def test_register_refuses_rtx_under_any_name(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setitem(sys.modules, "tensorrt", ModuleType("tensorrt_rtx"))
    with pytest.raises(ValueError, match="TensorRT-RTX takes no plugins"):
        trtmend_plugins.register()


def test_registering_leaves_the_registry_of_rtx_alone() -> None:
    rtx = pytest.importorskip("tensorrt_rtx")
    assert creator("BroadcastMul") is not None
    assert rtx.get_plugin_registry().get_creator("BroadcastMul", "1", forms.DOMAIN) is None


@pytest.mark.parametrize("case", EVERY_CASE, ids=lambda case: case.name)
def test_the_node_names_the_plugin_and_gives_all_its_fields(case: Case) -> None:
    plugin = create(case.name, case.attributes)
    identity = case.name, case.attributes["plugin_namespace"], case.attributes["plugin_version"]
    assert (plugin.plugin_name, plugin.plugin_namespace, plugin.plugin_version) == identity
    assert plugin.num_outputs == 1
    assert {field.name for field in creator(case.name).field_names} <= set(case.attributes)
    shape_inputs = None if case.shape_input is None else [len(case.inputs)]
    assert case.attributes.get("tensorrt_plugin_shape_input_indices") == shape_inputs
    for capability in trt.PluginCapabilityType.__members__.values():
        assert trt.IPluginV3.get_capability_interface(plugin, capability) is plugin


@pytest.mark.parametrize(
    "operation", [ResizeNearest(2, (1.75, 0.5), 3), ResizeAntialias(5, (0.25, 0.0), 1, -0.5, 1)], ids=repr
)
def test_serialisation_round_trip(operation: Any) -> None:
    name = type(operation).__name__
    plugin = create(name, vars(operation)).clone()
    fields = plugin.get_fields_to_serialize()
    gc.collect()
    stored = [(field.name, field.data.tobytes(), field.data.dtype, field.type) for field in fields]
    del plugin, fields
    restored = [trt.PluginField(key, np.frombuffer(data, dtype), kind) for key, data, dtype, kind in stored]
    plugin = create_from_fields(name, trt.PluginFieldCollection(restored), trt.TensorRTPhase.RUNTIME)
    assert plugin.operation == operation


@pytest.mark.parametrize(
    ("attributes", "problem"),
    [
        ({"nearest_mode": 4}, "no nearest_mode 4"),
        ({"coordinate_mode": -1}, "no coordinate_mode -1"),
        ({"coordinate_mode": 5}, "half_pixel_symmetric"),
        ({"scales": [2.0, float("nan")]}, "two finite numbers"),
        ({"scales": [1.0, 1.0, 2.0, 2.0]}, "scales must be 2 of float32, not 4"),
        ({"nearest_mode": 1.0}, "must be 1 of int32, not 1 of float32"),
    ],
)
def test_bad_fields_are_refused(attributes: forms.Attributes, problem: str, capfd: pytest.CaptureFixture[str]) -> None:
    assert create("ResizeNearest", attributes) is None
    assert problem in capfd.readouterr().err


def negotiate(plugin: Any, input_count: int) -> set[tuple[str, ...]]:
    """Every accepted combination, found as TensorRT finds them: one position after another."""
    accepted: list[list[SimpleNamespace]] = [[]]
    for position in range(input_count + 1):
        options = [
            SimpleNamespace(name=name, desc=SimpleNamespace(type=kind, format=layout))
            for (name, kind), layout in product(DATA_TYPES.items(), ["linear", "channels last"])
        ]
        undecided = [None] * (input_count - position)
        candidates = ([*known, option] for known, option in product(accepted, options))
        accepted = [c for c in candidates if plugin.supports_format_combination(position, c + undecided, input_count)]
    assert {each.desc.format for combination in accepted for each in combination} == {"linear"}
    return {tuple(each.name for each in combination) for combination in accepted}


@pytest.mark.usefixtures("builder_types")
@pytest.mark.parametrize(
    ("name", "combinations"),
    [
        ("BroadcastMul", {(kind,) * 3 for kind in ("float32", "float16", "bfloat16", "int32", "int64")}),
        ("ColwiseMul", {("float32",) * 3}),
        ("BroadcastExpand", {(kind, kind) for kind in ALLOWED}),
        ("ResizeNearest", {("float32", "float32"), ("float16", "float16")}),
        ("ResizeAntialias", {("float32", "float32"), ("float16", "float16")}),
        ("SwitchLayer", {(index, *[kind] * 3) for index, kind in product(["int32", "int64"], ALLOWED)}),
    ],
)
def test_format_negotiation(name: str, combinations: set[tuple[str, ...]]) -> None:
    plugin = create(name)
    assert negotiate(plugin, len(next(iter(combinations))) - 1) == combinations
    for *inputs, output in combinations:
        assert plugin.get_output_data_types([DATA_TYPES[kind] for kind in inputs]) == [DATA_TYPES[output]]


@pytest.mark.usefixtures("builder_types")
@pytest.mark.parametrize("case", [*EVERY_CASE, cases.mul((0, 1, 1), (1, 0, 1))], ids=lambda case: case.name)
def test_output_shapes(case: Case) -> None:
    plugin = create(case.name, case.attributes)
    shapes = [tensor.shape for tensor in case.inputs] + ([] if case.shape_input is None else [case.shape_input])
    for constant in product([False, True], repeat=len(shapes)):
        given = [[Expression(n, known) for n in shape] for shape, known in zip(shapes, constant, strict=True)]
        (output,) = plugin.get_output_shapes(given[: len(case.inputs)], given[len(case.inputs) :], Evaluator())
        assert tuple(each.value for each in output) == case.expected.shape
        assert all(each.constant for each in output) or not all(constant)


@pytest.mark.parametrize(
    ("name", "ranks", "problem"),
    [
        ("BroadcastMul", [1], "two inputs"),
        ("ColwiseMul", [2, 2], "matrix"),
        ("BroadcastExpand", [1, 1], "one shape input"),
        ("ResizeNearest", [3], "N, C, H, W"),
        ("SwitchLayer", [0] * 34, "1 to 32 branches"),
    ],
)
def test_wrong_inputs_are_refused_at_build_time(name: str, ranks: list[int], problem: str) -> None:
    with pytest.raises(ValueError, match=problem):
        create(name).get_output_shapes([[Expression(2, True)] * rank for rank in ranks], [], Evaluator())


@pytest.mark.parametrize(
    ("name", "attributes", "shapes", "problem"),
    [
        ("BroadcastMul", {}, [(3,), (5,), (5,)], "does not broadcast"),
        ("ColwiseMul", {}, [(3, 4, 2), (4, 2), (3, 4, 2)], "vector"),
        ("SwitchLayer", {}, [(), (3,), (2,), (3,)], "differ in shape"),
        ("SwitchLayer", {}, [(0,), (3,), (3,)], "one element"),
        ("ResizeNearest", {}, [(1, 1, 0, 4), (1, 1, 2, 2)], "empty image"),
        ("ResizeAntialias", {"scales": [0.5, 1e-9]}, [(1, 1, 4, 4), (1, 1, 2, 1)], "does not turn 4 pixels into 1"),
        ("ResizeAntialias", {}, [(1, 1, 1, 2**24), (1, 1, 1, 2)], "at most"),
        ("ResizeAntialias", {}, [(2**16, 2**16, 2, 2), (2**16, 2**16, 1, 1)], "CUDA grid"),
    ],
)
def test_wrong_shapes_are_refused_before_any_launch(
    name: str, attributes: forms.Attributes, shapes: list[tuple[int, ...]], problem: str
) -> None:
    *inputs, output = map(describe, shapes)
    with pytest.raises(ValueError, match=problem):
        create(name, attributes).on_shape_change(inputs, [output])


def test_enqueue_only_launches_on_the_given_stream(load: Mock) -> None:
    plugin = deployed("BroadcastMul", {})
    arguments = [describe((5, 1)), describe((7,))], [describe((5, 7))], [0x100, 0x200], [0x300], 0, 0x400
    with pytest.raises(RuntimeError, match="on_shape_change"):
        plugin.enqueue(*arguments)
    plugin.on_shape_change(*arguments[:2])
    load.reset_mock()

    plugin.enqueue(*arguments)
    ((called, (_, buffers, stream), _),) = load.mock_calls
    assert called == "().launch"
    assert (buffers.inputs[:2], buffers.output, stream) == ([0x100, 0x200], 0x300, 0x400)


def test_enqueue_launches_nothing_for_an_empty_output(load: Mock) -> None:
    plugin = deployed("BroadcastExpand", {})
    descriptions = [describe((1, 3))], [describe((0, 3))]
    plugin.on_shape_change(*descriptions)
    plugin.enqueue(*descriptions, [0x100], [0], 0, 0)
    load.return_value.launch.assert_not_called()


def test_switch_copies_half_a_byte_for_each_4_bit_element(load: Mock) -> None:
    branch = describe((3, 5))
    branch.type = trt.int4
    plugin = deployed("SwitchLayer", {})
    descriptions = [describe((), np.int32), branch, branch], [branch]
    plugin.on_shape_change(*descriptions)
    plugin.enqueue(*descriptions, [0x100, 0x200, 0x300], [0x400], 0, 0)
    assert load.return_value.launch.call_args.args[0].params.bytes == 8
