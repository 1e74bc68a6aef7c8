"""The layers that standard TensorRT has and TensorRT-RTX lacks: NVIDIA's plugins, NonZero and NMS.

TensorRT-RTX parses and builds a dummy of the right type and shape. Whoever reads the network back finds the layer.
"""

from dataclasses import dataclass, field
from types import SimpleNamespace

import tensorrt_rtx as trt
from pretend_edits import attribute, inner_name, replace_nodes, spelt


class ILayer:
    """Of real layers too, `ILayer.type.fget` gives the type."""

    type = property(lambda layer: layer.kind if isinstance(layer, ILayer) else trt.ILayer.type.fget(layer))
    num_inputs = property(lambda layer: len(layer.inputs))
    num_outputs = property(lambda layer: len(layer.outputs))

    def get_input(self, index):
        return self.inputs[index]

    def get_output(self, index):
        return self.outputs[index]


class IPluginV2Layer(ILayer):
    kind = trt.LayerType.PLUGIN_V2


class IPluginV3Layer(ILayer):
    kind = trt.LayerType.PLUGIN_V3


class INonZeroLayer(ILayer):
    kind = trt.LayerType.NON_ZERO


class INMSLayer(ILayer):
    kind = trt.LayerType.NMS
    bounding_box_format = trt.BoundingBoxFormat.CORNER_PAIRS
    topk_box_limit = 5000


@dataclass
class _Dummy:
    """The text computes the layer's inputs, `in0` and so on, and a `dummy`. `after` makes `y` of the layer's `out`."""

    layer: type
    text: str
    after: str = "y = Identity(out)"
    attributes: dict = field(default_factory=dict)


def _plugin(name, release):
    """No more than the bindings give: in 10.3 not even the name of an IPluginV3, and never its fields."""
    core = SimpleNamespace(plugin_name=name) if release > (10, 3) else None
    return {"plugin": SimpleNamespace(get_capability_interface=lambda kind: core)}


def _as_they_are(*indices):
    return " ".join(f"in{position} = Identity(x{index})" for position, index in enumerate(indices))


def _filled(shape):
    return f"{shape} greatest = ReduceMax<keepdims=0>(x0) dummy = Expand(greatest, shape)"


def _cut_by_data(source, shape, axis):
    """Zeros, of a length that follows the data. The CumSum keeps TensorRT-RTX from computing it on the host."""
    return f"""{shape} zeros = ConstantOfShape<value=int64[1] {{0}}>(shape)
        flags = Cast<to=9>({source}) ones = Cast<to=6>(flags) total = ReduceSum<keepdims=0>(ones)
        first = Constant<value=int64[1] {{0}}>() axis = Constant<value=int64[1] {{{axis}}}>()
        single = Constant<value=int64[1] {{1}}>() vector = Reshape(total, single)
        fenced = CumSum(vector, first) count = Cast<to=7>(fenced)
        dummy = Slice(zeros, first, count, axis)"""


def _scatter_elements(node, release):
    if attribute(node, "reduction", "none") == "none":
        return None
    text = f"{_as_they_are(0, 1, 2)} dummy = Identity(x0)"
    return _Dummy(IPluginV3Layer, text, attributes=_plugin("ScatterElements", release))


def _roi_align(node, release):
    size = f"{attribute(node, 'output_height', 1)}, {attribute(node, 'output_width', 1)}"
    shape = f"""boxes = Shape<end=1>(x1) channels = Shape<start=1, end=2>(x0)
        size = Constant<value=int64[2] {{{size}}}>() shape = Concat<axis=0>(boxes, channels, size)"""
    text = f"{_as_they_are(0, 1)} in2 = Cast<to=6>(x2) {_filled(shape)}"
    return _Dummy(IPluginV3Layer, text, attributes=_plugin("ROIAlign_TRT", release))


def _instance_normalization(node, release):
    text = f"{_as_they_are(0)} dummy = Identity(x0)"
    return _Dummy(IPluginV3Layer, text, attributes=_plugin("InstanceNormalization_TRT", release))


def _deform_conv(node, release):
    """The inputs get four axes. The parser's own mask has the shape of the offsets."""
    mask = "mask = Identity(x4)"
    if len(node.input) < 5:
        mask = "sizes = Shape(x2) ones = ConstantOfShape<value=float[1] {1}>(sizes) mask = CastLike(ones, x0)"
    operands = " ".join(
        f"in{position} = Reshape({name}, four)" for position, name in enumerate(("x0", "x2", "mask", "x1"))
    )
    bias = "in4 = Identity(x3)" if len(node.input) > 3 else ""
    shape = """batch = Shape<end=1>(x0) maps = Shape<end=1>(x1) size = Shape<start=2>(in1)
        shape = Concat<axis=0>(batch, maps, size)"""
    text = f"four = Constant<value=int64[4] {{0, 0, 0, -1}}>() {mask} {operands} {bias} {_filled(shape)}"
    after = "own = Shape<start=2>(x2) whole = Concat<axis=0>(batch, maps, own) y = Reshape(out, whole)"
    return _Dummy(IPluginV2Layer, text, after, {"plugin": SimpleNamespace(plugin_type="ModulatedDeformConv2d")})


def _non_zero(node, release):
    shape = """sizes = Shape(x0) rank = Shape(sizes) size = ReduceProd(sizes) shape = Concat<axis=0>(rank, size)"""
    return _Dummy(INonZeroLayer, f"{_as_they_are(0)} {_cut_by_data('x0', shape, 1)}")


def _non_max_suppression(node, release):
    text = "in0 = Identity(x0) in1 = Transpose<perm=[0, 2, 1]>(x1) scalar = Constant<value=int64[0] {}>()"
    for index, zero in ((2, "int64"), (3, "float"), (4, "float")):
        if index < len(node.input) and node.input[index]:
            text += f" in{index} = Reshape(x{index}, scalar)"
        else:
            text += f" zero{index} = Constant<value={zero} {{0}}>() in{index} = Identity(zero{index})"
    shape = """sizes = Shape(x1) size = ReduceProd(sizes) three = Constant<value=int64[1] {3}>()
        shape = Concat<axis=0>(size, three)"""
    boxes = trt.BoundingBoxFormat(attribute(node, "center_point_box", 0))
    return _Dummy(INMSLayer, f"{text} {_cut_by_data('x1', shape, 0)}", attributes={"bounding_box_format": boxes})


_DUMMIES = {
    "ScatterElements": _scatter_elements,
    "RoiAlign": _roi_align,
    "DeformConv": _deform_conv,
    "NonZero": _non_zero,
    "NonMaxSuppression": _non_max_suppression,
}


class Network:
    """A network of TensorRT-RTX, in which the Identity after each dummy is seen as the layer that it stands for."""

    def __init__(self, real):
        vars(self).update(real=real, _dummies={})

    def __getattr__(self, name):
        return getattr(self.real, name)

    def __setattr__(self, name, value):
        setattr(self.real, name, value)

    def stand_in_for_layers(self, model, release, native_norm):
        dummies = _DUMMIES if native_norm else _DUMMIES | {"InstanceNormalization": _instance_normalization}

        def replacement(node):
            dummy = node.op_type in dummies and dummies[node.op_type](node, release)
            if not dummy:
                return None
            name = node.name or f"node_of_{node.output[0]}"
            self._dummies[inner_name(node, "out")] = dummy, name, [inner_name(node, f"in{index}") for index in range(5)]
            nodes = spelt(node, f"{dummy.text} out = Identity(dummy) {dummy.after}")
            for new in nodes:
                new.name = name
            return nodes

        replace_nodes(model, replacement)

    def get_layer(self, position):
        real = self.real.get_layer(position)
        output = real.get_output(0) if real.num_outputs else None
        if output is None or output.name not in self._dummies:
            return real
        dummy, name, operands = self._dummies[output.name]
        earlier = map(self.real.get_layer, range(position))
        tensors = {layer.get_output(0).name: layer.get_output(0) for layer in earlier if layer.num_outputs}
        layer = dummy.layer()
        layer.name, layer.metadata = name, f"[ONNX Layer: {name}]"
        layer.inputs, layer.outputs = [tensors[operand] for operand in operands if operand in tensors], [output]
        if dummy.layer is INMSLayer:
            layer.outputs.append(_Count())
        vars(layer).update(dummy.attributes)
        return layer


class _Count:
    """The second output of an NMS layer, which the parser leaves unused."""

    name, dtype, shape = "count", trt.DataType.INT32, trt.Dims([])
