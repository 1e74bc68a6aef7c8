"""Models that hold plugin nodes, and engines built from them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from plugin_cases import Case, onnx_type

from trtmend.rules import plugins as forms


def feeds(cases: Sequence[Case]) -> dict[str, np.ndarray]:
    return {f"x{n}_{i}": value for n, case in enumerate(cases) for i, value in enumerate(case.inputs)}


def model_of(cases: Sequence[Case], opset: int = 18, dynamic: bool = False) -> onnx.ModelProto:
    """One node for each case. A dynamic model takes each shape input from the shape of a further input."""
    nodes, constants, outputs = [], [], []
    inputs = [_value_info(name, value, dynamic) for name, value in feeds(cases).items()]
    for n, case in enumerate(cases):
        names = [f"x{n}_{i}" for i in range(len(case.inputs))]
        if case.shape_input is not None:
            names.append(f"shape{n}")
            if dynamic:
                inputs.append(_value_info(f"like{n}", shape_feeds(cases)[f"like{n}"], dynamic))
                nodes.append(helper.make_node("Shape", [f"like{n}"], [f"shape{n}"]))
            else:
                constants.append(numpy_helper.from_array(np.array(case.shape_input, np.int64), f"shape{n}"))
        nodes.append(helper.make_node(case.name, names, [f"y{n}"], domain=forms.DOMAIN, **case.attributes))
        outputs.append(_value_info(f"y{n}", case.expected, dynamic))
    graph = helper.make_graph(nodes, "plugins", inputs, outputs, constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=7 if opset < 15 else 10)
    forms.attach_native_forms(model)
    return model


def shape_feeds(cases: Sequence[Case]) -> dict[str, np.ndarray]:
    shapes = {f"like{n}": case.shape_input for n, case in enumerate(cases)}
    return {name: np.zeros(shape, np.float32) for name, shape in shapes.items() if shape is not None}


def _value_info(name: str, value: np.ndarray, dynamic: bool) -> onnx.ValueInfoProto:
    shape = [f"{name}_{axis}" if dynamic and extent > 2 else extent for axis, extent in enumerate(value.shape)]
    return helper.make_tensor_value_info(name, onnx_type(value.dtype), shape)


def build(trt: Any, model: onnx.ModelProto, samples: dict[str, np.ndarray]) -> tuple[Any, list[str]]:
    """The engine and the types of the network's layers. A dynamic dimension ranges from 2 to twice the sample's."""
    logger = trt.Logger(trt.Logger.ERROR)
    builder = trt.Builder(logger)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger)
    assert parser.parse(model.SerializeToString()), [parser.get_error(i).desc() for i in range(parser.num_errors)]
    profile = builder.create_optimization_profile()
    for tensor in map(network.get_input, range(network.num_inputs)):
        if -1 in tuple(tensor.shape):
            declared, sample = np.array(tuple(tensor.shape)), np.array(samples[tensor.name].shape)
            shapes = (np.where(declared < 0, extents, sample).tolist() for extents in (2, sample, 2 * sample))
            profile.set_shape(tensor.name, *shapes)
    config = builder.create_builder_config()
    config.add_optimization_profile(profile)
    return builder.build_serialized_network(network, config), [layer.type.name for layer in network]
