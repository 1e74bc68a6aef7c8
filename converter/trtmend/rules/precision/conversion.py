"""Lowers a model's precision with ONNX Runtime's float16 converter.

That converter rounds to float16 even between two nodes that it is told to skip, and misplaces its Casts in
subgraphs. It leaves double alone, though. So all that must keep its precision passes through it disguised as double.
"""

from __future__ import annotations

import functools

import numpy as np
import onnx
from onnx import numpy_helper, version_converter

from trtmend.analysis.analysed import Analysed
from trtmend.analysis.infer import Inference
from trtmend.errors import ConversionError
from trtmend.model import storage, types
from trtmend.model.files import Model
from trtmend.model.graph import Graph, Node, Origin, Tensor
from trtmend.model.importer import opset_of
from trtmend.model.record import Record
from trtmend.model.storage import Stored
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.rule import Outcome, Site
from trtmend.rules.precision.retyping import apply_everywhere, computed_in
from trtmend.rules.precision.sensitivity import coordinate_operands, sensitive_nodes

BFLOAT16_OPSET = 22  # the first in which convolutions and pools take bfloat16


def lower_precision(model: Model, record: Record) -> Model:
    from onnxruntime.transformers import float16

    dtype = types.from_name(record.precision or "")
    proto = model.with_weights()
    if dtype == types.BFLOAT16 and opset_of(proto) < BFLOAT16_OPSET and not proto.functions:
        proto = _with_opset(proto, BFLOAT16_OPSET)
    subject = Analysed(Model(proto)).analyse()
    if any(tensor.dtype == types.DOUBLE for node in subject.graph.walk() for tensor in node.outputs):
        raise ConversionError(f"a model in which double is left cannot be converted to {record.precision}")
    sensitive = sensitive_nodes(subject.graph, dtype, subject.opset, float16.DEFAULT_OP_BLOCK_LIST)
    _disguise_interface(subject.graph, subject.opset)
    apply_everywhere(subject, functools.partial(_disguise, sensitive))
    disguised = subject.export()

    lowered = float16.convert_float_to_float16(
        disguised.with_weights(),
        disable_shape_infer=True,
        op_block_list=[],
        force_fp16_inputs={"Resize": [1, 2]},
        force_fp16_initializers=True,
    )
    _finish(disguised.proto, lowered, dtype)
    record.write(lowered)
    return Model(lowered)


def _with_opset(model: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    try:
        converted = version_converter.convert_version(model, opset)
    except (RuntimeError, ValueError, version_converter.ConvertError) as error:
        raise ConversionError(f"bfloat16 needs opset {opset}, and the model cannot be raised to it: {error}") from error
    converted.ir_version = max(converted.ir_version, 10)
    del converted.graph.output[:]  # its shape inference renames their dimensions
    converted.graph.output.extend(model.graph.output)
    return converted


def _as_double(x: Value) -> Value:
    cast = x.tensor.producer
    if cast and cast.kind == "Cast" and cast.made_by and x.tensor.dtype == types.FLOAT:
        return x.b.value(cast.inputs[0])
    return x.b.constant(x.constant, types.DOUBLE) if x.constant is not None else x.cast(types.DOUBLE)


def _disguise(sensitive: set[Node], site: Site) -> Outcome | None:
    node = site.node
    if node.op == "Constant" or types.FLOAT not in {tensor.dtype for tensor in (*node.inputs, *node.outputs)}:
        return None
    if node.kind == "Cast" and node.made_by:
        return _as_double(site.inputs[0]) if node.attrs["to"] == types.DOUBLE else None
    if node in sensitive:
        return computed_in(site, types.FLOAT, types.DOUBLE, _as_double)
    operands = [x.tensor for x in site.inputs if x.dtype == types.FLOAT and x.tensor in coordinate_operands(node)]
    return site.b.like(node, [_as_double(x) if x.tensor in operands else x for x in site.inputs]) if operands else None


def _disguise_interface(graph: Graph, opset: int) -> None:
    b = Builder(Inference(opset), Origin("precision", "Cast", ""), "change_precision")
    for position, old in enumerate(graph.inputs):
        if old.dtype == types.FLOAT:
            new = graph.inputs[position] = Tensor(old.name, types.DOUBLE, old.shape)
            new.declared, new.default = old.declared, old.default and Stored(old.default.array.astype(np.float64))
            old.replace_with(b.value(new).cast(types.FLOAT).tensor)
    graph.nodes[:0], b.nodes = b.nodes, []
    graph.set_outputs(
        [
            b.make("Cast", [t], 1, {"to": types.DOUBLE}).outputs[0] if t.dtype == types.FLOAT else t
            for t in graph.outputs
        ]
    )
    graph.nodes += b.nodes


def _finish(before: onnx.ModelProto, after: onnx.ModelProto, dtype: int) -> None:
    """Lift the disguise and, for bfloat16, give that type to all that the converter made float16."""
    final = {types.DOUBLE: types.FLOAT, types.FLOAT: dtype}
    for old, new in zip(storage.tensors_in(before), storage.tensors_in(after), strict=True):
        if old.data_type in final and new.data_type != final[old.data_type]:
            new.CopyFrom(
                numpy_helper.from_array(
                    numpy_helper.to_array(old).astype(types.to_numpy(final[old.data_type])), old.name
                )
            )
    del after.functions[:]  # the native forms of plugin nodes, which keep their types
    after.functions.extend(before.functions)
    for old_graph, new_graph in zip(storage.graphs_in(before.graph), storage.graphs_in(after.graph), strict=True):
        for old_info, new_info in zip(
            *((*g.input, *g.output, *g.value_info) for g in (old_graph, new_graph)), strict=False
        ):
            if old_info.type.tensor_type.elem_type in final:
                new_info.type.tensor_type.elem_type = final[old_info.type.tensor_type.elem_type]
        for old_node, new_node in zip(old_graph.node, new_graph.node, strict=True):
            for old_attribute, new_attribute in zip(old_node.attribute, new_node.attribute, strict=False):
                if old_attribute.name in ("to", "dtype") and old_attribute.i in final and not old_node.domain:
                    new_attribute.i = final[old_attribute.i]
                # The converter touches these fields on every attribute, which makes it invalid.
                for field in ("t", "g"):
                    if not old_attribute.HasField(field):
                        new_attribute.ClearField(field)
