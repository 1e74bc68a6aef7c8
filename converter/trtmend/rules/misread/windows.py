"""Pooling and transposed convolution with their padding worked out here, not by the parser."""

from __future__ import annotations

from trtmend.legality.misread import windows
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.rule import Outcome, Site, rule
from trtmend.rules.operators.common import ceil_div


@rule(*windows.POOLS, fixes=[windows.PADS_BESIDE_VALID], action="given no pads")
def drop_ignored_pads(site: Site) -> Outcome:
    """pool<auto_pad=VALID, pads>(x) = pool<auto_pad=VALID>(x)"""
    return site.b.like(site.node, site.inputs, pads=None)


@rule(*windows.POOLS, fixes=[windows.LAST_WINDOW], action="padded at the end, in place of ceil_mode")
def pad_for_the_last_window(site: Site) -> Outcome:
    """pool<ceil_mode=1>(x) = pool(x), with stride - 1 more padding at the end, but less than a window in all"""
    b, node, [x] = site.b, site.node, site.inputs
    axes = windows.axes_of(node)
    if any(axis.after >= axis.reach for axis in axes):
        raise Declined("its padding is as long as its window")
    before, after = [axis.before for axis in axes], [axis.after for axis in axes]
    wider = [min(axis.after + axis.stride - 1, axis.reach - 1) for axis in axes]
    if not node.attrs.get("count_include_pad"):
        return b.like(node, [x], pads=before + wider, ceil_mode=None, auto_pad=None)
    # The node's own padding counts towards the average, and the added one must not.
    added = [0] * len(axes) + [total - own for total, own in zip(wider, after, strict=True)]
    padded = b.op("Pad", x, [0, 0, *before, 0, 0, *after]) if any(before + after) else x
    return b.like(node, [padded], pads=added, ceil_mode=None, auto_pad=None, count_include_pad=None)


@rule("Conv", *windows.POOLS, fixes=[windows.SKIPPED_START], action="given only the part that its windows cover")
def cut_surplus(site: Site) -> Outcome:
    """op<SAME>(x) = op<SAME>(x[start : start + covered]), where the stride leaves a surplus, of which it skips half"""
    b, node, (x, *others) = site.b, site.node, site.inputs
    for position, axis in enumerate(windows.axes_of(node), 2):
        if axis.stride > axis.reach:
            length = b.dim(x, position)
            covered = (ceil_div(length, axis.stride) - 1) * axis.stride + axis.reach
            start = b.maximum(length - covered - windows.unskipped(node), 0) / 2
            x = b.slice(x, start, start + covered, position)
    results = b.like(node, [x, *others])
    b.nodes[-1].mark(windows.NO_SURPLUS)
    return results


@rule("GlobalLpPool", fixes=[windows.SIGNED_POWERS], action="given the magnitudes")
def pool_magnitudes(site: Site) -> Outcome:
    """GlobalLpPool(x) = GlobalLpPool(|x|)"""
    return site.b.like(site.node, [abs(site.inputs[0])])


@rule("ConvTranspose", fixes=[windows.TRANSPOSED_PADDING], action="computed whole, and then cut to size")
def cut_transposed_result(site: Site) -> Outcome:
    """ConvTranspose<padding>(x, w, bias) = ConvTranspose(x, w)[start : start + size] + bias, with zeros past its end"""
    b, node, (x, weights, *_) = site.b, site.node, site.inputs
    [y] = b.like(node, [x, weights], auto_pad=None, pads=None, output_padding=None, output_shape=None)
    mode, sizes = node.attrs.get("auto_pad", "NOTSET"), node.attrs.get("output_shape")
    for position, axis in enumerate(windows.axes_of(node), 2):
        whole = b.dim(y, position) + axis.extra
        start: Value | int
        if sizes:
            size = b.constant(sizes[position - x.rank])
            start = _share_before(b, whole - size, mode)
        elif mode.startswith("SAME"):
            size = b.minimum(b.dim(x, position) * axis.stride, whole)
            start = _share_before(b, whole - size, mode)
        else:
            start, size = axis.before, whole - axis.before - axis.after
        missing = b.maximum(size + start - b.dim(y, position), 0)
        y = b.slice(y if missing.constant == 0 else b.pad(y, position, 0, missing), start, size + start, position)
    bias = node.input(2)
    return y + b.unsqueeze(b.value(bias), *range(1, x.rank - 1)) if bias else y


def _share_before(b: Builder, surplus: Value, mode: str) -> Value:
    surplus = b.maximum(surplus, 0)
    return surplus / 2 if mode == "SAME_UPPER" else (surplus + 1) / 2
