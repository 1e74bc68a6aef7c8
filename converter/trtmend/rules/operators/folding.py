"""A node that TensorRT lacks need not reach it, if its result is the same in every run."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper

from trtmend.analysis.quantised import BITS, is_fixed, values_of
from trtmend.analysis.traits import Trait, has, kinds_with
from trtmend.legality.operators import UNSUPPORTED_FORM
from trtmend.legality.problem import MISSING_OPERATOR
from trtmend.legality.quantised import QUANTISED_OPERAND
from trtmend.legality.tensors import DOUBLE, NARROW_TYPE
from trtmend.model import types
from trtmend.model.graph import Node
from trtmend.rewriting.emitter import MAX_FOLDED_ELEMENTS
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.rule import Replacement, Site, rule
from trtmend.rules.operators.bodies import node_proto

_INEXACT_ON_ONNXRUNTIME = ("DFT", "STFT")


@rule(fixes=[MISSING_OPERATOR, UNSUPPORTED_FORM, DOUBLE], action="computed once, since its inputs are constant")
def fold_constant_node(site: Site) -> Replacement:
    """op(constants) = its result, as a constant"""
    node = site.node
    inputs, outputs = ([tensor for tensor in tensors if tensor.name] for tensors in (node.inputs, node.outputs))
    if not all(tensor.is_constant for tensor in inputs) or has(node, Trait.RANDOM) or node.op == "Dropout":
        raise Declined("its result is no constant")
    if node.domain or node.bodies or has(node, Trait.QUANTISES):
        raise Declined("it is not computed ahead, being quantised, outside the standard or a subgraph")
    if any(tensor.is_sequence or tensor.dtype not in types.PLAIN for tensor in outputs):
        raise Declined("its result is no tensor of numbers")
    allowed = max(MAX_FOLDED_ELEMENTS, sum(math.prod(tensor.static_shape or ()) for tensor in inputs))
    if any(math.prod(size for size in tensor.shape or () if isinstance(size, int)) > allowed for tensor in outputs):
        raise Declined(f"its result would be a constant of more than {allowed:,} elements")
    runners = [_on_reference] if node.op in _INEXACT_ON_ONNXRUNTIME else [_on_onnxruntime, _on_reference]
    results = zip(outputs, _computed(node, runners), strict=True)
    return Replacement({tensor: site.b.constant(result, tensor.dtype) for tensor, result in results})


@rule(*kinds_with(Trait.MOVES), fixes=[QUANTISED_OPERAND, NARROW_TYPE], action="done once to the stored weights")
def move_stored_weights(site: Site) -> Replacement:
    """op(quantised weights, constants) = other weights of the same type, for an op that only moves elements"""
    node = site.node
    inputs, dtype = [tensor for tensor in node.inputs if tensor.name], node.outputs[0].dtype
    if not all(map(is_fixed, inputs)) or (dtype in types.PLAIN and BITS.get(dtype) != 8):
        raise Declined("it does not read stored weights alone")
    count = sum(math.prod(tensor.static_shape or ()) for tensor in inputs)
    if any(tensor.static_shape is None or math.prod(tensor.static_shape) > count for tensor in node.outputs):
        raise Declined("its result is larger than the weights")
    if dtype in types.PLAIN and any(0 in (tensor.static_shape or ()) for tensor in node.outputs):
        raise Declined("TensorRT fails on an empty constant of 8 bits")
    results = zip(node.outputs, _computed(node, [_on_reference]), strict=True)
    return Replacement({tensor: site.b.constant(result, dtype) for tensor, result in results})


def _computed(node: Node, runners: Sequence[Callable[..., list[np.ndarray]]]) -> list[np.ndarray]:
    proto = node_proto(node)
    feed = {name: values_of(tensor) for name, tensor in zip(proto.input, node.inputs, strict=True) if name}
    inputs, outputs = (
        [helper.make_tensor_value_info(name, t.dtype, None) for name, t in zip(names, tensors, strict=True) if name]
        for names, tensors in ((proto.input, node.inputs), (proto.output, node.outputs))
    )
    imports = [helper.make_opsetid("", node.opset)]
    model = helper.make_model_gen_version(helper.make_graph([proto], node.op, inputs, outputs), opset_imports=imports)
    for run in runners:
        try:
            return run(model, feed)
        except Exception:  # the errors of these two share no other base class
            continue
    raise Declined("neither ONNX Runtime nor onnx.reference computes it from its constant inputs")


def _on_onnxruntime(model: onnx.ModelProto, feed: dict[str, Any]) -> list[np.ndarray]:
    import onnxruntime  # slow to import, and few models come here

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"]).run(None, feed)


def _on_reference(model: onnx.ModelProto, feed: dict[str, Any]) -> list[np.ndarray]:
    from onnx.reference import ReferenceEvaluator

    return [np.asarray(result) for result in ReferenceEvaluator(model).run(None, feed)]
