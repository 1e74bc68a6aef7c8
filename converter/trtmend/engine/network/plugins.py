"""Tells which of NVIDIA's plugins a layer holds, and with what fields.

The bindings give at most a plugin's name. So its fields come from the ONNX node, as the parser fills them in.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from trtmend.engine.network.layers import Layer
from trtmend.model import storage

PLUGIN_LAYERS = ("PLUGIN_V2", "PLUGIN_V3")
Fields = dict[str, Any]


class _Unknown(Exception):
    """The model does not say what the parser gave the plugin."""


@dataclass(frozen=True)
class _Node:
    proto: onnx.NodeProto
    model: onnx.ModelProto
    folder: Path

    @property
    def opset(self) -> int:
        return next((entry.version for entry in self.model.opset_import if entry.domain in ("", "ai.onnx")), 1)

    def get(self, name: str, default: Any) -> Any:
        for attribute in self.proto.attribute:
            if attribute.name == name:
                if attribute.ref_attr_name:
                    raise _Unknown
                value = helper.get_attribute_value(attribute)
                return value.decode() if isinstance(value, bytes) else value
        return default

    def pair(self, name: str, default: int) -> tuple[int, ...]:
        """One spatial axis gets a second."""
        values = self.get(name, [])
        if name == "pads":
            values = values[: len(values) // 2]
        return (*values, default, default)[:2]

    def weights(self, index: int) -> np.ndarray:
        name = self.proto.input[index]
        found = [t for graph in storage.graphs_in(self.model.graph) for t in graph.initializer if t.name == name]
        constants = (node for node in storage.nodes_in(self.model) if node.op_type == "Constant")
        found += [a.t for node in constants if name in node.output for a in node.attribute if a.name == "value"]
        if len(found) != 1:
            raise _Unknown
        return numpy_helper.to_array(found[0], str(self.folder)).astype(np.float32)


def _scatter_elements(node: _Node) -> Fields:
    if node.get("reduction", "none") == "none":
        raise _Unknown
    return {"axis": node.get("axis", 0), "reduction": node.get("reduction", "none")}


def _roi_align(node: _Node) -> Fields:
    return {
        "half_pixel": node.opset >= 16 and node.get("coordinate_transformation_mode", "half_pixel") == "half_pixel",
        "averages": node.get("mode", "avg") == "avg",
        "output_size": (node.get("output_height", 1), node.get("output_width", 1)),
        "sampling_ratio": node.get("sampling_ratio", 1),  # the standard's default is 0
        "spatial_scale": node.get("spatial_scale", 1.0),
    }


def _instance_normalization(node: _Node) -> Fields:
    return {"epsilon": node.get("epsilon", 1e-5), "scales": node.weights(1), "bias": node.weights(2)}


def _deform_conv(node: _Node) -> Fields:
    return {
        "stride": node.pair("strides", 1),
        "padding": node.pair("pads", 0),
        "dilation": node.pair("dilations", 1),
        "group": node.get("group", 1),
        "deformable_group": node.get("offset_group", 1),
    }


@dataclass(frozen=True)
class _Plugin:
    name: str
    kind: str  # of its formula
    fields: Callable[[_Node], Fields]


_BY_OPERATOR = {
    "ScatterElements": _Plugin("ScatterElements", "SCATTER_ELEMENTS_PLUGIN", _scatter_elements),
    "RoiAlign": _Plugin("ROIAlign_TRT", "ROI_ALIGN_PLUGIN", _roi_align),
    "InstanceNormalization": _Plugin(
        "InstanceNormalization_TRT", "INSTANCE_NORMALIZATION_PLUGIN", _instance_normalization
    ),
    "DeformConv": _Plugin("ModulatedDeformConv2d", "DEFORM_CONV_PLUGIN", _deform_conv),
}


def plugin_name(trt: ModuleType, kind: str, layer: Any) -> str | None:
    if kind == "PLUGIN_V2":
        return layer.plugin.plugin_type
    core = layer.plugin.get_capability_interface(trt.PluginCapabilityType.CORE)  # always None in 10.3
    return getattr(core, "plugin_name", None)


class PluginNodes:
    """The model is read again only if the network holds a plugin."""

    def __init__(self, model: Path) -> None:
        self._path = model

    def describe(self, layer: Layer, name: str | None) -> None:
        """Gives the layer the kind and settings of its formula. One that stays a plugin layer cannot be computed."""
        nodes = self._by_name.get(layer.node, [])
        if len(nodes) > 1:  # names need not be unique
            nodes = [node for node in nodes if layer.outputs[0].name in node.proto.output]
        plugin = _BY_OPERATOR.get(nodes[0].proto.op_type) if len(nodes) == 1 else None
        if plugin is None or name not in (None, plugin.name):
            return
        try:
            layer.settings = plugin.fields(nodes[0])
        except _Unknown:
            return
        layer.kind = plugin.kind

    @functools.cached_property
    def _by_name(self) -> dict[str, list[_Node]]:
        model = onnx.load(self._path, format="protobuf", load_external_data=False)
        nodes: dict[str, list[_Node]] = {}
        for proto in storage.nodes_in(model):
            name = proto.name or next(iter(proto.output), "")
            nodes.setdefault(name, []).append(_Node(proto, model, self._path.parent))
        return nodes
