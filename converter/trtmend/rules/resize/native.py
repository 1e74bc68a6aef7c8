"""Resizes that TensorRT's own layer computes once they are spelt differently."""

from __future__ import annotations

from dataclasses import replace

from trtmend.analysis import resize
from trtmend.legality import resize as limits
from trtmend.legality.nearest import picks_same_pixels
from trtmend.model import types
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.rule import Outcome, Site, rule
from trtmend.rules.resize.geometry import Geometry
from trtmend.rules.resize.samples import as_type


@rule(*resize.OPS, fixes=limits.CODES, action="respelt as a Resize by sizes that TensorRT's own layer computes")
def resize_natively(site: Site) -> Outcome:
    """Resize(x) = Transpose⁻¹(Resize(Transpose(x), sizes)), where the ratio of the lengths is the factor."""
    b, context, geometry = site.b, site.context, Geometry(site)
    form, data = geometry.form, geometry.data
    changed = form.changed
    if data.dtype == types.BOOL:
        raise Declined("TensorRT's layer takes no bool")
    if context.cautious or limits.follows_if(site.node, form):
        raise Declined("TensorRT's layer is suspect here")
    if not all(limits.maps_by_ratio(form, axis, context) for axis in changed):
        raise Declined("its scales are not the ratio of its lengths")
    if form.antialias and (data.dtype in types.INTEGERS or not all(axis.enlarges for axis in changed)):
        raise Declined("it antialiases")
    # With length x scale whole, the symmetric mapping has no offset.
    mapping = "half_pixel" if form.mapping == "half_pixel_symmetric" and form.mode != "nearest" else form.mapping
    rounding = "floor" if form.rounding == "legacy" else form.rounding
    if mapping not in limits.NATIVE_MAPPINGS:
        raise Declined("TensorRT's layer lacks its mapping")
    if form.mode == "nearest" and (
        data.dtype not in types.FLOATS or not picks_same_pixels(site.node.inputs[0], form, rounding, site.ranges)
    ):
        raise Declined("TensorRT's layer would pick other pixels")

    rank, moved = len(form.axes), [axis.index for axis in changed]
    order = list(range(rank))
    innermost = limits.INNERMOST_AXES[form.mode]
    if len(moved) > innermost:
        raise Declined("it resizes too many axes")
    if min(moved, default=rank) < rank - innermost or not form.runs_on_onnxruntime(set(moved)):
        order.sort(key=moved.__contains__)
    # The result must still be checkable.
    if not replace(form, antialias=False).runs_on_onnxruntime({order.index(index) for index in moved}):
        raise Declined("no reference could check the native form")

    x = data.cast(types.FLOAT) if data.dtype not in (types.FLOAT16, types.BFLOAT16) else data
    transposes = order != sorted(order)
    if transposes:
        x = b.op("Transpose", x, perm=order)
    attrs: dict[str, object] = {"mode": form.mode, "coordinate_transformation_mode": mapping}
    if form.mode == "nearest":
        attrs["nearest_mode"] = rounding
    if form.mode == "cubic":
        attrs |= {"cubic_coeff_a": form.cubic_a, "exclude_outside": int(form.exclude_outside)}
    unused = b.constant([], types.FLOAT) if b.opset < 13 else None
    y = b.op("Resize", x, unused, unused, b.vector([geometry.resized(form.axes[index]) for index in order]), **attrs)
    if transposes:
        y = b.op("Transpose", y, perm=[order.index(index) for index in range(rank)])
    return as_type(y, data.dtype, form)
