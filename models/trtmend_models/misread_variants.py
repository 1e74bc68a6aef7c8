"""Variants of a one-node test: other attributes, opsets, types, operands and inputs."""

from __future__ import annotations

import copy
import functools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, TensorProto, defs, helper, numpy_helper

Feed = dict[str, np.ndarray]
# The values of string attributes that the schema's text does not quote.
WORDS = {
    "auto_pad": ["SAME_UPPER", "SAME_LOWER", "VALID"],
    "direction": ["forward", "reverse", "bidirectional"],
    "mode": ["DCR", "CRD", "constant", "reflect", "edge", "wrap", "nearest", "linear", "cubic", "bilinear", "bicubic"],
    "padding_mode": ["zeros", "border", "reflection"],
}
TYPE_ATTRIBUTES = {"to", "dtype", "output_datatype", "output_dtype", "precision", "softmax_precision"}
# At other values the result is unspecified, or the references disagree.
DEFINED_ONLY_AT = {"saturate": [0, 1], "layout": [0, 1], "periodic": [0, 1], "sorted": [1], "stash_type": [1]}
SIZED_BY_FLOATS = ("Resize", "Upsample", "Range", "OneHot")
PER_AXIS = {"strides": 1, "dilations": 1, "kernel_shape": 1, "output_padding": 1, "output_shape": 1, "pads": 2}


@dataclass
class Variant:
    label: str
    model: onnx.ModelProto
    feed: Feed

    @property
    def node(self) -> onnx.NodeProto:
        return self.model.graph.node[0]

    @property
    def schema(self) -> defs.OpSchema:
        return defs.get_schema(self.node.op_type, self.model.opset_import[0].version)

    def changed(self, label: str) -> Variant:
        return Variant(f"{self.label}, {label}", copy.deepcopy(self.model), dict(self.feed))

    def with_attribute(self, name: str, value: Any) -> Variant:
        variant = self.changed(f"no {name}" if value is None else f"{name}={value}")
        kept = [attribute for attribute in variant.node.attribute if attribute.name != name]
        del variant.node.attribute[:]
        variant.node.attribute.extend(kept if value is None else [*kept, helper.make_attribute(name, value)])
        return variant

    def with_arrays(self, label: str, change: Callable[[np.ndarray], np.ndarray]) -> Variant:
        variant = self.changed(label)
        variant.feed = {name: np.asarray(change(array)) for name, array in self.feed.items()}
        for info in variant.model.graph.input:
            info.type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(variant.feed[info.name].dtype)
        for tensor in variant.model.graph.initializer:
            tensor.CopyFrom(numpy_helper.from_array(np.asarray(change(numpy_helper.to_array(tensor))), tensor.name))
        return variant


def attribute_variants(base: Variant, rng: np.random.Generator) -> Iterator[Variant]:
    given = {attribute.name: helper.get_attribute_value(attribute) for attribute in base.node.attribute}
    spatial = max(next(iter(base.feed.values()), np.empty(0)).ndim - 2, 1)
    for name, declared in base.schema.attributes.items():
        values: list[Any] = []
        if name in given and not declared.required:
            values.append(None)
        if name not in given and declared.default_value.type:
            values.append(helper.get_attribute_value(declared.default_value))
        if name in DEFINED_ONLY_AT:
            values += DEFINED_ONLY_AT[name]
        elif name in TYPE_ATTRIBUTES:
            values += [TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.INT32, TensorProto.BOOL]
        elif name in PER_AXIS:
            least = 0 if "pad" in name else 1
            values += [rng.integers(least, least + 3, spatial * PER_AXIS[name]).tolist() for _ in range(3)]
        elif declared.type == AttributeProto.INT:
            values += [-2, -1, 0, 1, 2, 3]
        elif declared.type == AttributeProto.FLOAT:
            values += [-0.6, 0.0, 0.3, 1.7]
        elif declared.type == AttributeProto.INTS:
            values += [[0], [-1], [1, 0], [-1, -2], [1]]
        elif declared.type == AttributeProto.STRING:
            values += WORDS.get(name, []) + sorted(set(re.findall(r"""["'`](\w+)["'`]""", declared.description)))
        yield from (base.with_attribute(name, value) for value in values if value != given.get(name))


def input_variants(base: Variant, rng: np.random.Generator) -> Iterator[Variant]:
    def redrawn(size: float) -> Callable[[np.ndarray], np.ndarray]:
        return lambda a: (size * rng.standard_normal(a.shape)).astype(a.dtype) if a.dtype.kind == "f" else a

    yield base.with_arrays("floats of both signs", redrawn(1))
    yield base.with_arrays("large floats", redrawn(100))
    yield base.with_arrays("negative integers", lambda a: -a if a.dtype.kind == "i" else a)
    yield base.with_arrays("inverted integers", lambda a: ~a if a.dtype.kind == "i" else a)
    yield base.with_arrays("zeros", lambda a: np.where(rng.random(a.shape) < 0.3, a, 0) if a.dtype.kind == "f" else a)
    for old, new in ((np.float32, np.float16), (np.float32, np.int32), (np.float32, np.int64), (np.int64, np.int32)):
        drawn = base if new is np.float16 else base.with_arrays("floats of a few units", redrawn(3))
        yield drawn.with_arrays(f"{new.__name__} for {old.__name__}", functools.partial(_retyped, old=old, new=new))


def _retyped(array: np.ndarray, old: type, new: type) -> np.ndarray:
    return array.astype(new) if array.dtype == old else array


def form_variants(base: Variant) -> Iterator[Variant]:
    dynamic = base.changed("dynamic sizes")
    for info in dynamic.model.graph.input:
        for axis, dim in enumerate(info.type.tensor_type.shape.dim):
            dim.dim_param = f"{info.name}_{axis}"
    yield dynamic
    unpacked = base.changed("constants in typed fields")
    for tensor in unpacked.model.graph.initializer:
        tensor.CopyFrom(helper.make_tensor(tensor.name, tensor.data_type, tensor.dims, numpy_helper.to_array(tensor)))
    yield unpacked
    for position, tensor in enumerate(base.model.graph.initializer):
        fed = base.changed(f"{tensor.name} fed")
        del fed.model.graph.initializer[position]
        fed.model.graph.input.append(helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
        fed.feed[tensor.name] = numpy_helper.to_array(tensor)
        yield fed
    for position, declared in enumerate(base.schema.inputs[: len(base.node.input)]):
        if declared.option == defs.OpSchema.FormalParameterOption.Optional and base.node.input[position]:
            omitted = base.changed(f"no {declared.name}")
            omitted.node.input[position] = ""
            yield omitted


def opset_variants(base: Variant) -> Iterator[Variant]:
    """Each earlier version of the operator, as far as the node is valid in it."""
    opset = base.schema.since_version - 1
    while opset >= 7 and defs.has(base.node.op_type, opset):
        older = base.changed(f"opset {opset}")
        older.model.opset_import[0].version = opset
        yield older
        opset = older.schema.since_version - 1


def variants(base: Variant, mixtures: int, rng: np.random.Generator) -> Iterator[Variant]:
    """Every single change, then `mixtures` random combinations of changes."""
    yield base
    drawn = [] if base.node.op_type in SIZED_BY_FLOATS else list(input_variants(base, rng))
    yield from drawn
    yield from form_variants(base)
    yield from opset_variants(base)
    base = drawn[0] if drawn else base
    yield from attribute_variants(base, rng)
    for _ in range(mixtures if base.schema.attributes else 0):
        mixed = base
        for _ in range(3):
            choices = list(attribute_variants(mixed, rng)) or [mixed]
            mixed = choices[rng.integers(len(choices))]
        choices = [mixed, *form_variants(mixed), *opset_variants(mixed)]
        yield choices[rng.integers(len(choices))]
