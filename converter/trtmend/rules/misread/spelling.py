"""Attributes and operands, spelt so that the parser reads them as ONNX Runtime does."""

from __future__ import annotations

import numpy as np

from trtmend.analysis.extents import MAX_BOUND
from trtmend.analysis.schemas import signature_of
from trtmend.analysis.values import integers
from trtmend.legality import defaults
from trtmend.legality.misread import attributes, operands
from trtmend.model import types
from trtmend.model.graph import copy_graph
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.lowering import lowering
from trtmend.rewriting.rule import Outcome, Site, rule
from trtmend.rules.operators.bodies import inlined_body
from trtmend.rules.operators.remainders import steps_to_cover

MAX_SCANNED_BATCH = 64


@rule(fixes=[attributes.UNKNOWN_ATTRIBUTE], action="replaced by the standard's own definition of it")
def inline_for_its_attribute(site: Site) -> Outcome:
    """op<an attribute that the parser does not know>(x) = the function body that ONNX gives for op"""
    signature = signature_of(site.node.op, site.node.opset)
    if not signature or not signature.defaults.keys() >= site.node.attrs.keys():
        raise Declined("the standard does not know that attribute either")
    return inlined_body(site)


@rule(*defaults.NEED_SPELLING, fixes=[defaults.WRONG_DEFAULT], action="given the attribute's default explicitly")
def spell_out_default(site: Site) -> Outcome:
    """op(x) = op<attribute=its default>(x)"""
    return site.b.like(site.node, site.inputs, **defaults.wrong_default(site.node, site.context))


@rule(*defaults.NEED_SILENCE, fixes=[defaults.SPELT_DEFAULT], action="spelt without that attribute")
def leave_out_default(site: Site) -> Outcome:
    """op<attribute=its default>(x) = op(x)"""
    return site.b.respelt(site.node, site.inputs, **{str(defaults.unread_default(site.node, site.context)): None})


@rule(fixes=[attributes.ODD_INTEGER], action="given a plain value of the same meaning")
def spell_integer_plainly(site: Site) -> Outcome:
    """op<flag=n, offset=m>(x) = op<flag=0 or 1, as ONNX Runtime reads n; offset=m, clipped to 32 bits>(x)"""
    return site.b.like(site.node, site.inputs, **attributes.odd_integers(site.node))


@rule("Scan", fixes=[attributes.BATCHED_SCAN], action="replaced by a Scan of today's form for each item of the batch")
def scan_each_item(site: Site) -> Outcome:
    """Scan-8<directions>(xs) = stack(Scan<scan_input_directions>(x) for each item x of the batch)"""
    b, node, inputs = site.b, site.node, site.inputs[1:]
    batch = site.ranges.constant(inputs[-1].shape[0])
    if node.input(0):
        raise Declined("its sequences have lengths of their own")
    if batch is None or not 0 < batch <= MAX_SCANNED_BATCH:
        raise Declined(f"its batch size is not a fixed number up to {MAX_SCANNED_BATCH}")
    count = node.attrs["num_scan_inputs"]
    settings = {"num_scan_inputs": count, "scan_input_directions": node.attrs.get("directions", [0] * count)}
    items = []
    for item in range(batch):
        parts, body = [b.gather(x, item) for x in inputs], copy_graph(node.bodies["body"], {})
        items.append(b.ops("Scan", len(node.outputs), *parts, body=body, **settings))
    return [b.stack(results) for results in zip(*items, strict=True)]


@rule(fixes=[operands.WIDELY_STORED], action="given the constant as raw bytes")
def store_bytes_raw(site: Site) -> Outcome:
    """op(a constant in int32_data) = op(that constant in raw_data)"""
    b, node = site.b, site.node
    raw = {t: b.constant(t.stored.array).tensor for t in operands.widely_stored(node) if t.stored}
    outputs = list(raw.values()) if node.op == "Constant" else b.copy(node, raw).outputs
    return [b.value(tensor) for tensor in outputs]


@lowering("Pad", fixes=[operands.WRAP_AFTER_CUT], action="cut first, and then wrapped")
def cut_then_wrap(
    b: Builder, x: Value, pads: Value, fill: Value | None = None, axes: Value | None = None, *, mode: str
) -> Value:
    """Pad<wrap>(x, pads) = Pad<wrap>(Pad(x, min(pads, 0)), max(pads, 0))"""
    chosen = [] if axes is None else [None, axes]
    y = b.op("Pad", b.op("Pad", x, b.minimum(pads, 0), *chosen), b.maximum(pads, 0), *chosen, mode=mode)
    if y.tensor.producer:
        y.tensor.producer.mark(operands.ONLY_GROWS)
    return y


@lowering("Squeeze", fixes=[operands.EMPTY_AXES], action="given no axes")
def drop_empty_axes(b: Builder, x: Value, axes: Value) -> Value:
    """Squeeze(x, []) = Squeeze(x)"""
    return b.op("Squeeze", x)


@rule("Slice", fixes=[operands.OPEN_END], action="given an end before the start of the axis")
def end_before_the_start(site: Site) -> Outcome:
    """x[start : the largest integer : -n] = x[start :: -n]"""
    b, node, inputs = site.b, site.node, site.inputs
    ends = np.array(integers(node, 2), types.to_numpy(inputs[2].dtype))
    ends[operands.open_backward_ends(node)] = -np.iinfo(ends.dtype).max
    inputs[2] = b.constant(ends)
    return b.like(node, inputs)


@rule("Range", fixes=[operands.RANGE_LENGTH], action="counted in integers")
def count_range_exactly(site: Site) -> Outcome:
    """Range(start, limit, step) = start + step * (0, 1, ... n - 1), with n worked out exactly"""
    b, (start, limit, step) = site.b, site.inputs
    if all(x.constant is not None for x in site.inputs):
        count = b.constant(operands.range_length(*(np.asarray(x.constant) for x in site.inputs)))
    else:
        count = b.scalar(steps_to_cover(site, limit - start, step)).cast(types.INT64)
    return start + step * b.arange(count).cast(start.dtype)


@rule("OneHot", fixes=[operands.WIDE_CLASSES], action="given indices that are clamped just outside the classes")
def clamp_classes(site: Site) -> Outcome:
    """OneHot(i) = OneHot(clip(i, -2²⁴, 2²⁴))"""
    b, (indices, depth, values) = site.b, site.inputs
    if depth.constant is None or depth.constant.item() >= MAX_BOUND:
        raise Declined(f"its depth is no constant below {MAX_BOUND:,}")
    return b.like(site.node, [b.clip(indices, -MAX_BOUND, MAX_BOUND), depth, values])


@rule("Dropout", fixes=[operands.DROPOUT_MASK], action="given a mask that keeps everything")
def keep_every_element(site: Site) -> Outcome:
    """Dropout(x) = x, true"""
    b, x = site.b, site.inputs[0]
    return [x, b.op("Expand", b.constant(True), b.op("Shape", x))]
