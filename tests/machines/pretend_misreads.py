"""Turns a model into what standard TensorRT takes it for, so that a misread form gives the wrong numbers.

A form that TensorRT-RTX's parser misreads too shows in the parsed network by itself. The pretended engine computes
with ONNX Runtime, so it shows only those that are spelt out here.
"""

import onnx
from pretend_edits import attribute, name_of, replace_nodes, set_attribute, spelt


def _setting(name, value):
    return lambda node, model: set_attribute(node, name, value)


def _plain_log_sum_exp(node, model):
    nodes = spelt(node, "powers = Exp(x0) y = ReduceLogSum(powers)")
    nodes[1].attribute.extend(node.attribute)
    return nodes


def _log_of_softmax(node, model):
    nodes = spelt(node, "shares = Softmax(x0) y = Log(shares)")
    nodes[0].attribute.extend(node.attribute)
    return nodes


def _spoilt(node, model):
    """No ONNX operator makes this mistake, so the outputs are merely wrong."""
    nodes = [onnx.NodeProto()]
    nodes[0].CopyFrom(node)
    for index, name in enumerate(node.output):
        if name:
            nodes[0].output[index] = f"{name}/pretended/right"
            nodes.append(onnx.helper.make_node("Neg", [nodes[0].output[index]], [name]))
    return nodes


def _callers_names(node, model):
    [function] = [function for function in model.functions if function.name == node.op_type]
    visible = {value.name for value in (*model.graph.input, *model.graph.initializer)}
    for earlier in model.graph.node:
        if earlier == node:
            break
        visible.update(earlier.output)
    node.input[:] = [
        inner if inner in visible else outer for inner, outer in zip(function.input, node.input, strict=True)
    ]


def _zero_score_threshold(node, model):
    [zero] = spelt(node, "zero = Constant<value=float[1] {0}>()")
    zero.name, copy = "", onnx.NodeProto()
    copy.CopyFrom(node)
    copy.input[:] = [*[*node.input, "", ""][:4], zero.output[0]]
    return [zero, copy]


# Each edits the node, or gives others for it.
_MISREADS = {
    "grid-sample-mode": _setting("mode", "nearest"),
    "trilu-default-upper": _setting("upper", 0),
    "roi-align-default-sampling-ratio": _setting("sampling_ratio", 1),
    "log-sum-exp-axes-input": _plain_log_sum_exp,
    "log-sum-exp-overflow": _plain_log_sum_exp,
    "log-softmax": _log_of_softmax,
    "nms-default-score-threshold": _zero_score_threshold,
    "call-with-name-from-outside": _callers_names,
    "gru-float16": _spoilt,
    "stft-int32-lengths": _spoilt,
}


def misread(model, faults):
    """What the parser does."""
    edits = {
        (fault.operator, fault.node): _MISREADS[fault.form.name] for fault in faults if fault.form.name in _MISREADS
    }

    def edited(node):
        edit = edits.get((node.op_type, name_of(node)))
        return edit and edit(node, model)

    replace_nodes(model, edited)


def as_computed(model):
    """A copy that also does what the plugins do. It shares nothing with trtmend's formulas, which it tests."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    replace_nodes(copy, _as_its_plugin)
    return copy


def _as_its_plugin(node):
    if node.op_type == "DeformConv":
        for name in ("strides", "pads", "dilations"):
            if values := attribute(node, name):
                set_attribute(node, name, values[::-1])
    if node.op_type != "ScatterElements" or attribute(node, "reduction", "none") == "none":
        return None
    axis, reduction = attribute(node, "axis", 0), attribute(node, "reduction").replace("mean", "add")
    # A write outside the output lands in a spare element, and is lost.
    return spelt(
        node,
        f"""zero = Constant<value=int64 {{0}}>() one = Constant<value=int64 {{1}}>()
        axis = Constant<value=int64 {{{axis}}}>() flat = Constant<value=int64[1] {{-1}}>()
        first = Constant<value=int64[1] {{0}}>() spare = Constant<value=int64[2] {{0, 1}}>()
        shape = Shape(x0) length = Gather(shape, axis) size = Size(x0)
        sizes = Shape(x2) rows = Gather(sizes, axis) count = Size(x2)
        last_sizes = Shape<start={axis}>(x2) product = ReduceProd<keepdims=0>(last_sizes) slab = Max(product, one)
        some_rows = Max(rows, one) quotient = Div(slab, some_rows) inner = Max(quotient, one)
        thread = Range(zero, count, one) outer = Div(thread, slab) column = Mod(thread, inner)
        index = Reshape(x1, flat) start = Mul(outer, length) row = Add(start, index)
        offset = Mul(row, inner) address = Add(offset, column)
        is_before = Less(address, zero) capped = Min(address, size) target = Where(is_before, size, capped)
        data = Reshape(x0, flat) padded = Pad(data, spare) updates = Reshape(x2, flat)
        written = ScatterElements<reduction="{reduction}">(padded, target, updates)
        kept = Slice(written, first, flat, first) y = Reshape<allowzero=1>(kept, shape)""",
    )
