"""Nodes that TensorRT takes once they are spelt otherwise, or in other types."""

from __future__ import annotations

from trtmend.analysis.shapes import TO_THE_END
from trtmend.analysis.traits import Trait, kinds_with
from trtmend.analysis.values import integers
from trtmend.legality import invalid
from trtmend.legality.operators import UNSUPPORTED_FORM
from trtmend.legality.operators.forms import OUTER_AXIS, RANKING, ranked_axis
from trtmend.legality.operators.operands import (
    AXES_OPERAND,
    COMPUTED_AXES,
    EMPTY_OPERAND,
    OPERAND_TYPE,
    ZERO_STATE,
    is_left_out,
    missing_states,
)
from trtmend.legality.problem import MISSING_OPERATOR
from trtmend.model import types
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.lowering import lowering
from trtmend.rewriting.rule import Outcome, Replacement, Site, rule
from trtmend.rules.operators.common import at_least_float, column
from trtmend.targets.operators import TYPE_GAPS

_LONGEST_STEP = (1 << 31) - 1


@rule(fixes=[EMPTY_OPERAND], action="spelt without its empty last input or output")
def drop_empty_operands(site: Site) -> Outcome:
    """op(x, "") = op(x)"""
    inputs, outputs = site.inputs, list(site.node.outputs)
    while is_left_out(site.node, inputs[-1].tensor):
        inputs.pop()
    while not outputs[-1].name:
        outputs.pop()
    return Replacement(dict(zip(outputs, site.b.like(site.node, inputs, outputs), strict=True)))


@rule(*invalid.LISTS, fixes=[invalid.OPERAND_RANK], action="given the same numbers as a vector, their only meaning")
def list_as_vector(site: Site) -> Outcome:
    """Tile(x, [[n, m]]) = Tile(x, [n, m]), and so for the other lists of sizes"""
    b, inputs = site.b, site.inputs
    for position in invalid.misshapen_lists(site.node):
        if sum(length != 1 for length in inputs[position].shape) > 1:
            raise Declined("a table of numbers can be read as a list in more than one order")
        inputs[position] = b.reshape(inputs[position], [b.product(b.dims(inputs[position]))])
    return b.like(site.node, inputs)


@rule(*sorted(kinds_with(Trait.RECURRENT)), fixes=[ZERO_STATE], action="given initial states of zeros")
def give_zero_states(site: Site) -> Outcome:
    """LSTM(x, w, r) = LSTM(x, w, r, initial_h = 0, initial_c = 0)"""
    b, node, (x, _, recurrence, *_) = site.b, site.node, site.inputs
    if node.attrs.get("layout"):
        raise Declined("it is batch-first")
    missing = missing_states(node)
    operands: list[Value | None] = [*site.inputs, *[None] * (missing[-1] + 1 - len(node.inputs))]
    for position in missing:
        operands[position] = b.full([b.dim(recurrence, 0), b.dim(x, 1), b.dim(recurrence, 2)], 0, x.dtype)
    return b.respelt(node, operands)


@rule(*AXES_OPERAND, fixes=[COMPUTED_AXES], action="given its axes as a stored constant")
def store_axes(site: Site) -> Outcome:
    """op(x, axes computed from constants) = op(x, their value)"""
    inputs, position = site.inputs, AXES_OPERAND[site.node.op]
    if (axes := inputs[position].constant) is None:
        raise Declined("they are known only at run time")
    inputs[position] = site.b.constant(axes)
    return site.b.like(site.node, inputs)


@rule("Slice", fixes=[UNSUPPORTED_FORM], action="given its axes, and steps within int32")
def slice_in_full(site: Site) -> Outcome:
    """Slice(x, starts, ends) = Slice(x, starts, ends, [0, 1, …]); a step beyond int32 acts as 2³¹ - 1"""
    b, node, (x, starts, ends, *_) = site.b, site.node, site.inputs
    axes = site.inputs[3] if node.input(3) else b.arange(b.dim(starts, 0)).cast(starts.dtype)
    steps = site.inputs[4:] if node.input(4) else []
    if known := integers(node, 4):
        steps = [b.constant([max(-_LONGEST_STEP, min(step, _LONGEST_STEP)) for step in known], starts.dtype)]
    return b.like(node, [x, starts, ends, axes, *steps])


@rule("ArgMax", "ArgMin", "Softmax", "LogSoftmax", fixes=[UNSUPPORTED_FORM], action="computed on a matrix of one row")
def vector_as_matrix(site: Site) -> Outcome:
    """op(x) = op(x[None], axis=1)[0]"""
    b = site.b
    [y] = b.like(site.node, [b.unsqueeze(site.inputs[0], 0)], axis=1)
    return b.along("Squeeze", y, [0])


@rule(*RANKING, fixes=[OUTER_AXIS], action="computed along the last axis")
def rank_along_the_last_axis(site: Site) -> Outcome:
    """op<axis>(x) = op<-1>(x with that axis last), with the axis put back"""
    b, node, (x, *count) = site.b, site.node, site.inputs
    axis = ranked_axis(node)
    results = b.like(node, [b.move_axis(x, axis, -1), *count], axis=-1)
    return [b.move_axis(y, -1, axis) if y.rank == x.rank else y for y in results]


@lowering("Pad", fixes=[UNSUPPORTED_FORM], action="cut by a Slice, and then padded")
def slice_then_pad(
    b: Builder, x: Value, pads: Value, fill: Value | None = None, axes: Value | None = None, *, mode: str
) -> Value:
    """Pad(x, pads) = Pad(x less what the negative amounts cut, max(pads, 0))"""
    if pads.constant is None:
        raise Declined("its pads are not fixed")
    before, after = pads.constant.reshape(2, -1).tolist()
    starts, ends = [max(-amount, 0) for amount in before], [amount if amount < 0 else TO_THE_END for amount in after]
    cut = b.op("Slice", x, starts, ends, list(range(x.rank)) if axes is None else axes.cast(types.INT64))
    if max(before + after) <= 0:
        return cut
    others = [fill, axes] if axes is not None else [] if fill is None else [fill]
    return b.op("Pad", cut, b.maximum(pads, 0), *others, mode=mode)


@rule(*sorted(kinds_with(Trait.REDUCES)), fixes=[UNSUPPORTED_FORM], action="computed on a vector of one element")
def scalar_as_vector(site: Site) -> Outcome:
    """reduce(x) = reduce<keepdims=0>(x[None])"""
    b = site.b
    return b.like(site.node, [b.unsqueeze(site.inputs[0], 0)], keepdims=0, axes=None)


@rule("GroupNormalization", fixes=[UNSUPPORTED_FORM], action="given an axis of length 1")
def normalise_with_unit_axis(site: Site) -> Outcome:
    """GroupNormalization(x) = GroupNormalization(x[…, None])[…, 0]"""
    b, (x, *factors) = site.b, site.inputs
    [y] = b.like(site.node, [column(b, x), *factors])
    return b.along("Squeeze", y, [2])


@lowering("Hardmax", fixes=[UNSUPPORTED_FORM], action="computed by comparing positions with ArgMax")
def hardmax_by_comparison(b: Builder, x: Value, *, axis: int, site: Site) -> Value:
    """Hardmax(x) = (position = ArgMax(x))"""
    rows, own = (x, axis % x.rank) if site.node.opset >= 13 else (b.op("Flatten", x, axis=axis), 1)
    positions = column(b, b.arange(b.dim(rows, own)), rows.rank - own - 1)
    return b.reshape(b.equal(positions, b.op("ArgMax", rows, axis=own)).cast(x.dtype), b.dims(x))


@lowering("OneHot", fixes=[UNSUPPORTED_FORM], action="computed by comparing the indices with a Range")
def one_hot_by_comparison(b: Builder, indices: Value, depth: Value, values: Value, *, axis: int) -> Value:
    """OneHot(i, depth, [off, on]) = Where(i = Range(depth), on, off), where a negative i counts from the end"""
    count, classes, own = b.scalar(depth).cast(types.INT64), indices.cast(types.INT64), axis % (indices.rank + 1)
    classes = b.unsqueeze(b.where(classes < 0, classes + count, classes), own)
    is_on = b.equal(classes, column(b, b.arange(count), indices.rank - own))
    return b.gather(values, is_on.cast(types.INT32))


@lowering("EyeLike", fixes=[UNSUPPORTED_FORM], action="computed by comparing two Ranges")
def eye_by_comparison(b: Builder, x: Value, *, k: int, dtype: int = 0) -> Value:
    """EyeLike(x)[i, j] = (j = i + k)"""
    rows, columns = map(b.arange, b.dims(x))
    return b.equal(column(b, rows + k), columns).cast(dtype or x.dtype)


@rule("OptionalHasElement", "OptionalGetElement", fixes=[MISSING_OPERATOR], action="decided, as its input is a tensor")
def optional_of_a_tensor(site: Site) -> Outcome:
    """OptionalGetElement(x) = x, and OptionalHasElement(x) = whether x is given"""
    x = site.node.input(0)
    if x is not None and x.producer is not None and x.producer.kind == "Optional":
        x = x.producer.input(0)
    if x is not None and (x.dtype == types.UNKNOWN or x.is_sequence):
        raise Declined("its input is an optional or a sequence, not a tensor")
    if site.node.op == "OptionalHasElement":
        return site.b.constant(x is not None)
    if x is None:
        raise Declined("its input is empty")
    return site.b.value(x)


@lowering("Mod", fixes=[OPERAND_TYPE], action="computed from fmod")
def floor_mod_from_fmod(b: Builder, x: Value, divisor: Value) -> Value:
    """Mod(x, d) = fmod(x, d), plus d if their signs differ; a zero takes the sign of d"""
    wide, step = at_least_float(x), at_least_float(divisor)
    rest = b.op("Mod", wide, step, fmod=1)
    differs = b.op("Xor", rest < 0.0, step < 0.0)
    return b.where(b.equal(rest, 0.0), b.op("Sign", step) * 0.0, b.where(differs, rest + step, rest)).cast(x.dtype)


@rule("Relu", "PRelu", "ReduceL2", fixes=[OPERAND_TYPE], action="spelt out in integer arithmetic")
def in_integer_arithmetic(site: Site) -> Outcome:
    """Relu(x) = Max(x, 0); PRelu(x, slope) = Where(x < 0, x · slope, x); ReduceL2(x) = floor(sqrt(Σ x²))"""
    b, node, (x, *others) = site.b, site.node, site.inputs
    if node.op == "Relu":
        return b.maximum(x, 0)
    if node.op == "PRelu":
        return b.where(x < 0, x * others[0], x)
    total = b.op("ReduceSumSquare", x.cast(types.INT64), *others, **node.attrs)
    root = b.maximum(b.op("Sqrt", total.cast(types.FLOAT)).cast(types.INT64), 1)
    root = (root + total / root) / 2  # a step of Newton's, which leaves it at most 1 too high
    return (root - (root * root > total).cast(types.INT64)).cast(x.dtype)


@rule(
    *sorted(
        {op for op, _ in TYPE_GAPS} - {"Relu", "PRelu", "ReduceL2"} | {"BatchNormalization", "IsInf", "LSTM", "RNN"}
    ),
    fixes=[OPERAND_TYPE],
    action="computed in float32",
)
def compute_in_float(site: Site) -> Outcome:
    """op(x) = Cast(op(Cast(x, float32)))"""
    b, node = site.b, site.node
    narrow = {node.inputs[0].dtype, types.FLOAT16, types.BFLOAT16}
    if node.inputs[0].dtype in types.INTEGERS:
        raise Declined("float32 does not hold every integer")
    results = b.like(node, [x.cast(types.FLOAT) if x.dtype in narrow else x for x in site.inputs])
    if node.inputs[0].dtype == types.BOOL:
        return results[0] > 0.0  # the greatest of none is -inf, which a Cast would make true
    return [y.cast(old.dtype) if old.name else y for y, old in zip(results, node.outputs, strict=True)]
