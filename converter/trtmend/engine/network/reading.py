"""Parses a model, and reads the network back through TensorRT's Python API. TensorRT may abort in here."""

from __future__ import annotations

import itertools
import re
from pathlib import Path
from types import ModuleType
from typing import Any

from trtmend.engine import libraries
from trtmend.engine.messages import NO_REASON, plain
from trtmend.engine.network.failures import NotParsed
from trtmend.engine.network.formulas import FORMULAS
from trtmend.engine.network.layers import Construct, Layer, Network, Tensor
from trtmend.engine.network.plugins import PLUGIN_LAYERS, PluginNodes, plugin_name
from trtmend.engine.network.weights import dtype_of, opaque_values
from trtmend.targets import Target

# Boundary layers: the attribute that names their construct, and their settings.
_BOUNDARIES = {
    "TRIP_LIMIT": ("loop", ("kind",)),
    "RECURRENCE": ("loop", ()),
    "ITERATOR": ("loop", ("axis", "reverse")),
    "LOOP_OUTPUT": ("loop", ("kind", "axis")),
    "CONDITION": ("conditional", ()),
    "CONDITIONAL_INPUT": ("conditional", ()),
    "CONDITIONAL_OUTPUT": ("conditional", ()),
}
_ATTENTION_OPERANDS = ("mask", "normalization_quantize_scale", "key_value_lengths")
_UNNAMED = "node_of_"  # the parser calls a node without a name this, followed by its first output
_NODE_NAME = re.compile(r"\[ONNX Layer: (.*?)(?: \| .*)?\]", re.DOTALL)


def parse(model: Path, backend: str) -> Network:
    # With our plugins unregistered, the parser inlines the native form that each plugin node carries.
    trt = libraries.load_tensorrt(Target.named(backend))
    builder = libraries.new_builder(trt)
    definition = libraries.new_network(trt, builder)
    parser = trt.OnnxParser(definition, libraries.logger(trt))
    if not parser.parse_from_file(str(model)):
        if not parser.num_errors:
            raise NotParsed(NO_REASON)
        error = parser.get_error(0)
        raise NotParsed(plain(error.desc()), error.node_name().removeprefix(_UNNAMED))
    network = read(trt, definition, model)
    network.owner = (parser, definition, builder)
    return network


def read(trt: ModuleType, definition: Any, model: Path | None = None) -> Network:
    """NVIDIA's plugins can be computed only with the `model` that was parsed."""
    return _Reader(trt, model).network(definition)


class _Reader:
    def __init__(self, trt: ModuleType, model: Path | None) -> None:
        self._trt = trt
        self._plugins = PluginNodes(model) if model else None
        self._classes = {name.upper().replace("IIF", "I"): getattr(trt, name) for name in dir(trt) if "Layer" in name}
        # The bindings return the same object for the same pointer for as long as that object lives.
        self._tensors: dict[Any, Tensor] = {}
        self._constructs: dict[Any, Construct] = {}

    def network(self, definition: Any) -> Network:
        layers = [self._layer(definition.get_layer(position), position) for position in range(definition.num_layers)]
        for later, layer in itertools.pairwise(reversed(layers)):
            layer.node = layer.node or later.node  # the parser's helper layers come before the one that it names
        return Network(
            inputs=[self._tensor(definition.get_input(index)) for index in range(definition.num_inputs)],
            outputs=[self._tensor(definition.get_output(index)) for index in range(definition.num_outputs)],
            layers=layers,
            constructs=list(self._constructs.values()),
        )

    def _tensor(self, tensor: Any) -> Tensor:
        if tensor not in self._tensors:
            self._tensors[tensor] = Tensor(tensor.name, dtype_of(tensor.dtype), self._setting(tensor, "shape"))
        return self._tensors[tensor]

    def _layer(self, source: Any, position: int) -> Layer:
        kind = self._trt.ILayer.type.fget(source).name  # activation and pooling layers hide it with their own `type`
        source.__class__ = self._classes.get(f"I{kind.replace('_', '')}LAYER", type(source))
        operands = [source.get_input(index) for index in range(source.num_inputs)]
        results = [source.get_output(index) for index in range(source.num_outputs)]
        described = source
        if kind == "ATTENTION_OUTPUT":  # it stands for the whole attention, and nothing reads the input layer
            described = source.attention
            operands = [described.get_input(index) for index in range(3)]
            operands += [getattr(described, name, None) for name in _ATTENTION_OPERANDS]
        named = _NODE_NAME.match(described.metadata or source.metadata)
        layer = Layer(
            kind=kind,
            position=position,
            node=named[1].removeprefix(_UNNAMED) if named else "",
            inputs=[None if tensor is None else self._tensor(tensor) for tensor in operands],
            outputs=[self._tensor(tensor) for tensor in results if tensor is not None],
            settings=self._settings(kind, described),
        )
        for tensor in layer.outputs:
            tensor.producer = layer
        if kind in PLUGIN_LAYERS and self._plugins:
            self._plugins.describe(layer, plugin_name(self._trt, kind, source))
        if kind in _BOUNDARIES:
            owner = getattr(source, _BOUNDARIES[kind][0])
            layer.construct = self._constructs.setdefault(owner, Construct())
            layer.node = layer.node if owner.name.startswith("(Unnamed") else owner.name.removeprefix(_UNNAMED)
            layer.construct.boundary.append(layer)
        return layer

    def _settings(self, kind: str, source: Any) -> dict[str, Any]:
        names: tuple[str, ...] = ()
        if kind in _BOUNDARIES:
            names = _BOUNDARIES[kind][1]
        elif kind in FORMULAS:
            names = FORMULAS[kind].settings
        # A setting that an older TensorRT lacks keeps the formula's default.
        return {name: self._setting(source, name) for name in names if hasattr(type(source), name)}

    def _setting(self, source: Any, name: str) -> Any:
        try:
            return self._plain(getattr(source, name))
        except RuntimeError:  # the bindings' way to report some dimensions as unset
            return None

    def _plain(self, value: Any) -> Any:
        trt = self._trt
        if isinstance(value, trt.Weights):
            return opaque_values(value)
        if isinstance(value, trt.DataType):
            return dtype_of(value)
        if isinstance(value, trt.Dims | trt.Permutation):
            # Unset dimensions have the rank -1, which `len` rejects.
            return tuple(value[axis] for axis in range(value.__len__())) if 0 <= value.__len__() <= 8 else None
        return value.name if hasattr(value, "__members__") else value
