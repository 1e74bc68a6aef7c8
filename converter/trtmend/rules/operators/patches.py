"""Col2Im, and the convolutions whose kernels TensorRT cannot take, as work on patches."""

from __future__ import annotations

from collections.abc import Sequence

from trtmend.legality.misread.windows import axes_of
from trtmend.legality.operators import UNSUPPORTED_FORM
from trtmend.legality.problem import MISSING_OPERATOR
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.rule import Outcome, Site, rule
from trtmend.rules.misread.windows import cut_transposed_result
from trtmend.rules.operators.common import at_least_float, ceil_div, column
from trtmend.rules.operators.windows import Windows, steps_of, windows_of


@rule("Col2Im", fixes=[MISSING_OPERATOR], action="summed from gathered patches, one axis at a time")
def overlap_patches(site: Site) -> Outcome:
    """Col2Im(x)[p] = Σ x[tap, i] over the windows i and their taps that lie on p"""
    b, (x, image_shape, block_shape) = site.b, site.inputs
    rank = image_shape.shape[0]
    if not isinstance(rank, int):
        raise Declined("the rank of its image is not fixed")
    lengths, kernel = ([b.gather(shape, axis) for axis in range(rank)] for shape in (image_shape, block_shape))
    batch, channels = b.dim(x, 0), b.dim(x, 1) / b.product(kernel)
    image = _overlapped(b, at_least_float(x), batch * channels, windows_of(b, site.node, lengths, kernel))
    return b.reshape(image, [batch, channels, *lengths]).cast(x.dtype)


def _overlapped(b: Builder, x: Value, planes: Value, axes: Sequence[Windows]) -> Value:
    """From [planes, taps…, windows…] to [planes, positions].

    A ConvTranspose with an identity kernel would round its data under TF32, and spread a NaN over the patch.
    """
    taps, counts = b.product([axis.taps for axis in axes]), b.product([axis.count for axis in axes])
    x = b.transpose(b.reshape(x, [planes, taps, counts]), [1, 2, 0])
    done = b.constant(1)
    for position, axis in enumerate(axes):
        later = axes[position + 1 :]
        taps, rest = b.product([other.taps for other in later]), b.product([*(o.count for o in later), planes])
        x = b.transpose(b.reshape(x, [done, axis.taps, taps, axis.count, rest]), [0, 1, 3, 2, 4])
        x = b.pad(b.reshape(x, [done, axis.taps * axis.count, taps * rest]), 1, 0, 1)
        x = b.along("ReduceSum", b.gather(x, _sources(b, axis), 1), [2], keepdims=0)
        done = done * axis.length
    return b.transpose(b.reshape(x, [done, planes]), [1, 0])


def _sources(b: Builder, axis: Windows) -> Value:
    """For each position, tap·count + window of every window that may cover it; the appended zero where none does."""
    position = column(b, b.arange(axis.length) + axis.before)
    window = position / axis.stride - b.arange(ceil_div(axis.span, axis.stride))
    offset = position - window * axis.stride
    tap = offset / axis.dilation
    covers = b.equal(tap * axis.dilation, offset) & (tap < axis.taps) & (window > -1) & (window < axis.count)
    return b.where(covers, tap * axis.count + window, axis.taps * axis.count)


@rule("Conv", fixes=[UNSUPPORTED_FORM], action="computed as a product with the gathered patches")
def convolve_patches(site: Site) -> Outcome:
    """Conv(x, w, bias) = w as rows @ the patches of x as columns + bias, for each group"""
    b, node, (x, weights, *_) = site.b, site.node, site.inputs
    (batch, channels, *lengths), (kernels, _, *kernel) = b.dims(x), b.dims(weights)
    axes, groups = windows_of(b, node, lengths, kernel), node.attrs.get("group", 1)
    taps, counts = b.product(kernel), [axis.count for axis in axes]
    patches = x if _is_pointwise(axes) else _patches(b, x, axes)
    depth = channels / groups * taps
    columns = b.reshape(patches, [batch, groups, depth, b.product(counts)])
    y = b.reshape(weights, [groups, kernels / groups, depth]) @ columns
    return _with_bias(site, b.reshape(y, [batch, kernels, *counts]))


def _is_pointwise(axes: Sequence[Windows]) -> bool:
    return all((a.taps.constant, a.stride, a.before.constant, a.after.constant) == (1, 1, 0, 0) for a in axes)


def _patches(b: Builder, x: Value, axes: Sequence[Windows]) -> Value:
    """[batch, channels, taps, windows], with the spatial axes merged in both."""
    batch, channels, *_ = b.dims(x)
    x = b.op("Pad", x, b.vector([0, 0, *(axis.before for axis in axes), 0, 0, *(axis.after for axis in axes)]))
    taps = windows = b.constant([0])
    for position, axis in enumerate(axes, 2):
        taps, windows = (
            b.reshape(column(b, offsets * b.dim(x, position)) + b.arange(count) * step, [b.dim(offsets, 0) * count])
            for offsets, count, step in ((taps, axis.taps, axis.dilation), (windows, axis.count, axis.stride))
        )
    return b.gather(b.reshape(x, [batch, channels, b.product(b.dims(x)[2:])]), column(b, taps) + windows, 2)


@rule("ConvTranspose", fixes=[UNSUPPORTED_FORM], action="computed as a product, whose patches are summed")
def spread_patches(site: Site) -> Outcome:
    """ConvTranspose(x, w, bias) = Col2Im(wᵀ @ x) + bias, for each group"""
    b, node, (x, weights, *_) = site.b, site.node, site.inputs
    if node.attrs.get("output_shape") or node.attrs.get("auto_pad", "NOTSET").startswith("SAME"):
        if not axes_of(node):
            raise Declined("its padding follows from its output shape, and its kernel_shape is not given")
        return cut_transposed_result.apply(site)  # the unpadded ConvTranspose that it makes comes back here
    (batch, channels, *counts), (_, per_group, *kernel) = b.dims(x), b.dims(weights)
    rank, groups = len(kernel), node.attrs.get("group", 1)
    (strides, dilations, pads), extra = steps_of(node, rank), node.attrs.get("output_padding") or [0] * rank
    axes = []
    for axis, (count, taps) in enumerate(zip(counts, kernel, strict=True)):
        before, after = pads[axis], pads[axis + rank] - extra[axis]
        length = (count - 1) * strides[axis] + (taps - 1) * dilations[axis] + (1 - before - after)
        axes.append(Windows(length, taps, strides[axis], dilations[axis], b.constant(before), b.constant(after), count))
    rows = b.transpose(b.reshape(weights, [groups, channels / groups, per_group * b.product(kernel)]), [0, 2, 1])
    patches = rows @ b.reshape(x, [batch, groups, channels / groups, b.product(counts)])
    image = _overlapped(b, at_least_float(patches), batch * per_group * groups, axes).cast(x.dtype)
    return _with_bias(site, b.reshape(image, [batch, per_group * groups, *(axis.length for axis in axes)]))


def _with_bias(site: Site, y: Value) -> Value:
    bias = site.node.input(2)
    return y + column(site.b, site.b.value(bias), y.rank - 2) if bias else y
