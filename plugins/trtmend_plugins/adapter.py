"""Presents the operations to TensorRT as IPluginV3 plugins.

The classes derive from those of the bindings that they are registered with, so they are made inside functions.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from trtmend_plugins import device
from trtmend_plugins.broadcast import BroadcastExpand, BroadcastMul, ColwiseMul
from trtmend_plugins.launch import Buffers, Launch
from trtmend_plugins.operation import Operation, Tensor
from trtmend_plugins.resize import ResizeAntialias, ResizeNearest
from trtmend_plugins.switch import SwitchLayer

NAMESPACE = "trtmend"
VERSION = "1"
OPERATIONS = (BroadcastMul, ColwiseMul, BroadcastExpand, ResizeNearest, ResizeAntialias, SwitchLayer)


def _field_arrays(operation: Operation) -> dict[str, np.ndarray]:
    """The attributes in the types that the ONNX parser gives them."""
    values = dataclasses.asdict(operation).items()
    return {name: np.array(each, np.int32 if isinstance(each, int) else np.float32, ndmin=1) for name, each in values}


def _plugin_fields(trt: Any, operation: Operation) -> list[Any]:
    """A PluginFieldCollection only points into its fields, so whoever makes one must keep them."""
    arrays = _field_arrays(operation).items()
    return [trt.PluginField(name, data, getattr(trt.PluginFieldType, data.dtype.name.upper())) for name, data in arrays]


def _with_fields(defaults: Operation, fields: Iterable[Any]) -> Operation:
    expected = _field_arrays(defaults)
    values: dict[str, Any] = {}
    for field in fields:
        defaults.require(field.name in expected, f"has no attribute {field.name}")
        like = expected[field.name]
        defaults.require(
            field.type.name == like.dtype.name.upper() and field.size == like.size,
            f"{field.name} must be {like.size} of {like.dtype}, not {field.size} of {field.type.name.lower()}",
        )
        values[field.name] = field.data.item() if like.size == 1 else tuple(field.data.tolist())
    return dataclasses.replace(defaults, **values)


def _broadcast_dimension(trt: Any, builder: Any, left: Any, right: Any) -> Any:
    for known, other in ((left, right), (right, left)):
        if known.is_constant():
            return other if known.get_constant_value() == 1 else known
    # The larger one, except that 0 against 1 gives 0.
    kind = trt.DimensionOperation
    not_empty = builder.operation(kind.MIN, builder.operation(kind.MIN, left, right), builder.constant(1))
    return builder.operation(kind.PROD, builder.operation(kind.MAX, left, right), not_empty)


def _tensors(descriptions: Iterable[Any]) -> list[Tensor]:
    return [Tensor(each.type.name, each.type.itemsize, tuple(each.dims)) for each in descriptions]


def _plugin_class(trt: Any) -> type:
    class Plugin(trt.IPluginV3, trt.IPluginV3OneCore, trt.IPluginV3OneBuild, trt.IPluginV3OneRuntime):
        def __init__(self, operation: Operation, kernels: device.Kernels | None = None) -> None:
            trt.IPluginV3.__init__(self)
            trt.IPluginV3OneCore.__init__(self)
            trt.IPluginV3OneBuild.__init__(self)
            trt.IPluginV3OneRuntime.__init__(self)
            self.plugin_name = type(operation).__name__
            self.plugin_namespace = NAMESPACE
            self.plugin_version = VERSION
            self.num_outputs = 1
            self.operation = operation
            self._fields = _plugin_fields(trt, operation)
            # The bindings convert the plain collection to this only on a thread that is inside one of their calls.
            self._to_serialise = trt.PluginFieldCollection_(trt.PluginFieldCollection(self._fields))
            self._kernels = kernels
            self._planned_for: list[Tensor] = []
            self._launch: Launch | None = None

        def get_capability_interface(self, capability: Any) -> Plugin:
            return self

        def clone(self) -> Plugin:
            return Plugin(self.operation, self._kernels)

        def attach_to_context(self, context: Any) -> Plugin:
            return self.clone()

        def get_fields_to_serialize(self) -> Any:
            return self._to_serialise

        def get_output_data_types(self, input_types: Sequence[Any]) -> list[Any]:
            return [getattr(trt.DataType, self.operation.output_type([each.name for each in input_types]))]

        def get_output_shapes(self, inputs: Sequence[Any], shape_inputs: Sequence[Any], builder: Any) -> list[Any]:
            # DimsExprs has no iterator of its own.
            shapes, values = ([[dims[i] for i in range(len(dims))] for dims in each] for each in (inputs, shape_inputs))
            broadcast = partial(_broadcast_dimension, trt, builder)
            return [trt.DimsExprs(self.operation.output_shape(shapes, values, broadcast))]

        def supports_format_combination(self, position: int, in_out: Sequence[Any], input_count: int) -> bool:
            if in_out[position].desc.format != trt.TensorFormat.LINEAR:
                return False
            # What lies beyond the position is not yet decided, and must not be read.
            types = [each.desc.type.name for each in in_out[: position + 1]]
            if position < input_count:
                return self.operation.accepts(types)
            return types[position] == self.operation.output_type(types[:input_count])

        def configure_plugin(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
            """Nothing depends on the ranges of the shapes."""

        def set_tactic(self, tactic: int) -> None:
            """There is only the default tactic, but the bindings end the engine if this method is missing."""

        def on_shape_change(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
            self._plan(inputs, outputs)
            self._kernels = device.load(self.operation.program(_tensors(inputs)))

        def enqueue(
            self,
            input_descriptions: Sequence[Any],
            output_descriptions: Sequence[Any],
            inputs: Sequence[int],
            outputs: Sequence[int],
            workspace: int,
            stream: int,
        ) -> None:
            if self._kernels is None:
                raise RuntimeError(f"{self.plugin_name}: on_shape_change must be called before enqueue")
            if launch := self._plan(input_descriptions, output_descriptions):
                self._kernels.launch(launch, Buffers(outputs[0], tuple(inputs)), stream)

        def _plan(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> Launch | None:
            tensors = _tensors([*inputs, *outputs])
            if tensors != self._planned_for:
                self._launch = self.operation.plan(tensors[:-1], tensors[-1]) if tensors[-1].size else None
                self._planned_for = tensors
            return self._launch

    return Plugin


@cache
def registered_creators(trt: Any) -> list[Any]:
    """Registers a creator for each operation, once. The registry does not own them: the cache keeps them alive."""
    plugin_class = _plugin_class(trt)

    class Creator(trt.IPluginCreatorV3One):
        def __init__(self, defaults: Operation) -> None:
            trt.IPluginCreatorV3One.__init__(self)
            self._defaults = defaults
            self._fields = _plugin_fields(trt, defaults)
            self._field_names = trt.PluginFieldCollection(self._fields)
            self.name = type(defaults).__name__
            self.plugin_namespace = NAMESPACE
            self.plugin_version = VERSION
            self.field_names = self._field_names

        def create_plugin(self, name: str, fields: Iterable[Any] | None, phase: Any) -> Any:
            return plugin_class(_with_fields(self._defaults, fields or ()))

    creators = [Creator(operation()) for operation in OPERATIONS]
    for creator in creators:
        if not trt.get_plugin_registry().register_creator(creator, NAMESPACE):
            raise RuntimeError(f"another plugin is already registered as {NAMESPACE}::{creator.name}")
    return creators
