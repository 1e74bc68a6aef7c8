"""Any Resize, one axis at a time.

Each output pixel reads only its own window, so memory stays proportional to the image. A dense weight matrix
would grow with the square of its side, lose precision under TF32, and spread one NaN over a whole row.
"""

from __future__ import annotations

from trtmend.analysis import resize
from trtmend.analysis.coordinates import FILTER_RADIUS, filter_weight, nearest_index
from trtmend.analysis.resize import Form
from trtmend.legality import resize as limits
from trtmend.model import types
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.rule import Outcome, Site, rule
from trtmend.rules.resize.cells import filter_by_cells, suits_cells
from trtmend.rules.resize.geometry import Geometry, Sampling
from trtmend.rules.resize.samples import as_type, rounded


@rule(*resize.OPS, fixes=limits.CODES, action="computed axis by axis from gathered pixels")
def resize_by_gathers(site: Site) -> Outcome:
    """y[i] = Σₖ w(k - x(i)) · data[k] along each axis, where x(i) is the source coordinate; nearest has one k."""
    b, geometry = site.b, Geometry(site)
    form, data = geometry.form, geometry.data
    samplings = [geometry.sampling(axis) for axis in reversed(geometry.moved_axes)]
    if not samplings:
        return data
    if form.mode == "nearest":
        y = data
        for sampling in samplings:
            picked = nearest_index(b, form.rounding, sampling.x, sampling.scale)
            y = b.gather(y, _within(b, picked, sampling), sampling.index)
        return _extrapolate(b, y, form, samplings)

    if data.dtype == types.BOOL:
        raise Declined("nothing lies between true and false: use mode nearest, or cast to float first")
    y = data.cast(types.FLOAT)
    # ONNX Runtime stores each pass in the type of the image, so its order matters. Else whole rows go first.
    rounds_passes = form.antialias and data.dtype in types.INTEGERS and form.follows_onnxruntime
    for position, sampling in enumerate(samplings if rounds_passes or not form.antialias else samplings[::-1]):
        if position and rounds_passes:
            y = rounded(y, data.dtype)
        if suits_cells(form, form.axes[sampling.index]):
            y = filter_by_cells(b, y, form, sampling, has_long_rows=sampling is not samplings[0])
        else:
            y = interpolate(b, y, form, sampling)
    return as_type(_extrapolate(b, y, form, samplings), data.dtype, form)


def _within(b: Builder, positions: Value, sampling: Sampling) -> Value:
    return b.clip(positions, 0, sampling.length.cast(types.FLOAT) - 1).cast(types.INT32)


def interpolate(b: Builder, data: Value, form: Form, sampling: Sampling) -> Value:
    axis, radius = sampling.index, FILTER_RADIUS[form.mode]
    shrink = b.minimum(sampling.scale, 1) if form.antialias else b.constant(1, types.FLOAT)
    count = b.ceil(2 * radius / shrink).cast(types.INT64)
    if form.antialias and sampling.copied is not None:
        shrink = b.where(sampling.copied, 1, shrink)  # after the count: TensorRT takes no Where on floats in a shape
    x = b.along("Unsqueeze", sampling.x, [1])
    taps = b.floor(x - radius / shrink) + 1 + b.arange(count).cast(types.FLOAT)
    weights = filter_weight(b, form.mode, form.cubic_a, b.op("Abs", (taps - x) * shrink))
    if form.exclude_outside:
        weights = b.where((taps < 0) | (taps > sampling.length.cast(types.FLOAT) - 1), 0, weights)
    if form.exclude_outside or form.antialias:
        total = b.along("ReduceSum", weights, [1], keepdims=1)
        weights = weights / b.where(b.equal(total, 0), 1, total)
    weights = b.along("Unsqueeze", weights, range(2, data.rank - axis + 1))
    windows = b.gather(data, _within(b, taps, sampling), axis)
    return b.along("ReduceSum", windows * weights, [axis + 1], keepdims=0)


def _extrapolate(b: Builder, y: Value, form: Form, samplings: list[Sampling]) -> Value:
    if form.mapping != "tf_crop_and_resize":
        return y
    # Where has kernels for few types; every small one fits in int32.
    wide = y.cast(types.INT32) if y.dtype in (types.BOOL, types.INT8) else y
    fill = b.constant(form.extrapolation, types.FLOAT).cast(y.dtype).cast(wide.dtype)
    for sampling in samplings:
        outside = (sampling.x < 0) | (sampling.x > sampling.length.cast(types.FLOAT) - 1)
        wide = b.where(b.along("Unsqueeze", outside, range(1, y.rank - sampling.index)), fill, wide)
    return wide.cast(y.dtype)
