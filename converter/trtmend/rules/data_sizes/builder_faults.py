"""Ways round the builder's faults that speech models meet."""

from __future__ import annotations

from trtmend.analysis import resize
from trtmend.legality.builder_faults import ELU_BETWEEN_LOOPS, RESIZE_AFTER_DATA_SIZE, SCALAR_BIAS, scalar_bias
from trtmend.model.graph import Tensor
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.lowering import lowering
from trtmend.rewriting.rule import Outcome, Replacement, Site, rule
from trtmend.rules.resize.gathers import resize_by_gathers


@rule("Add", "Sub", fixes=[SCALAR_BIAS], action="computed with one more axis, which keeps it apart from the Conv")
def shift_apart_from_conv(site: Site) -> Outcome:
    """Conv(x) + full(c) = Squeeze(Unsqueeze(Conv(x)) + c), or just Conv(x) if c = 0"""
    b, found = site.b, scalar_bias(site.node)
    assert found
    result, number = b.value(found[0]), _number_in(b, found[1])
    if number.constant == 0:
        return Replacement({site.node.outputs[0]: result}, action="dropped, as it adds zero")
    return b.along("Squeeze", b.op(site.node.op, b.unsqueeze(result, 2), number), [2])


def _number_in(b: Builder, tensor: Tensor) -> Value:
    node = tensor.producer
    if node and node.kind == "ConstantOfShape":
        return b.constant(node.attrs["value"].array.flat[0] if "value" in node.attrs else 0, tensor.dtype)
    return _number_in(b, node.inputs[0]) if node and node.kind == "Expand" else b.scalar(b.value(tensor))


@rule(*resize.OPS, fixes=[RESIZE_AFTER_DATA_SIZE], action=resize_by_gathers.action)
def resize_after_size_from_data(site: Site) -> Outcome:
    """Resize(x) = gathers, where the size of x is computed from data"""
    return resize_by_gathers.apply(site)


@lowering("Elu", fixes=[ELU_BETWEEN_LOOPS], action="spelt out")
def elu_by_formula(b: Builder, x: Value, *, alpha: float) -> Value:
    """Elu(x) = x where that is above 0, else alpha · (Exp(x) - 1)"""
    return b.where(x > 0, x, (b.op("Exp", x) - 1) * alpha)
