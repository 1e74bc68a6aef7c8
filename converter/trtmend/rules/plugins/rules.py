"""Patterns that become plugin nodes when the user asks for them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import onnx

from trtmend.analysis import resize
from trtmend.analysis.conditionals import BRANCHES
from trtmend.analysis.values import elements_of
from trtmend.legality.shape_operands import decides_a_shape
from trtmend.model import types
from trtmend.model.graph import Node, Tensor
from trtmend.model.marks import STATED_FACTS
from trtmend.rewriting.builder import Value
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.rule import Outcome, Rule, Site, rule
from trtmend.rules import plugins as forms
from trtmend.rules.branch.guards import replay_guarded
from trtmend.rules.plugins.patterns import complex_product, if_chain, stacked_options
from trtmend.rules.resize.geometry import Geometry
from trtmend.rules.resize.samples import as_type
from trtmend.rules.sequences import items_of
from trtmend.targets.forms import MAX_RANK
from trtmend.targets.fusions import LEAST_OPTIONS_FOR_KERNEL, LEAST_SHRINKING_FOR_KERNEL

_ASKED = "--plugins asks for this pattern"


def _plugin_rule(name: str, *ops: str, early: bool = False) -> Callable[[Callable[[Site], Outcome]], Rule]:
    return rule(*ops, action=f"replaced by the plugin node {name}", reason=_ASKED, early=early)


def _plugin(
    site: Site, name: str, inputs: Sequence[Value], attributes: Callable[[], forms.Attributes], dtype: int = 0
) -> Value:
    """A plugin node that stands for the site's result."""
    result = site.node.outputs[0]
    if (
        result.is_constant
        or (result.rank or 0) > MAX_RANK
        or (result.dtype not in types.FLOATS and decides_a_shape(result))
    ):
        raise Declined("it is shape arithmetic, a constant, or of too high a rank")
    try:
        node = site.b.make(name, [value.tensor for value in inputs], 1, attributes(), forms.DOMAIN)
    except forms.OutsideContract as reason:
        raise Declined(str(reason)) from None
    node.mark(STATED_FACTS)
    [output] = node.outputs
    output.dtype, output.shape = dtype or result.dtype, site.b.value(result).shape
    # Whoever reads the model later cannot infer these through a plugin node.
    output.declared = onnx.helper.make_tensor_value_info(output.name, output.dtype, [None] * len(output.shape))
    return site.b.value(output)


def _check_it_pays(site: Site, moves_less: bool) -> None:
    if site.context.options.plugins == "auto" and not moves_less:
        raise Declined("its native form moves too few bytes for a kernel to pay")


def _is_users_data(node: Node) -> bool:
    """Not the inside of another repair, and not arithmetic on sizes, which TensorRT must see through."""
    return not node.made_by and bool(node.outputs[0].sources)


def _carried(x: Value) -> Value:
    """TensorRT gives a plugin neither bool nor uint8. Float16 holds both exactly, and TensorRT casts each to it."""
    return x.cast(types.FLOAT16) if x.dtype in (types.BOOL, types.UINT8) else x


@_plugin_rule("BroadcastMul", "Mul")
def mul_as_plugin(site: Site) -> Outcome:
    """Mul(a, b) = BroadcastMul(a, b), where an operand is broadcast and neither is a scalar"""
    a, b = site.inputs
    if not _is_users_data(site.node) or site.node.attrs or a.shape == b.shape or () in (a.shape, b.shape):
        raise Declined("it broadcasts no data")
    return _plugin(site, "BroadcastMul", [a, b], lambda: forms.broadcast_mul_attributes(a.dtype))


@_plugin_rule("ColwiseMul", "Concat")
def complex_mul_as_plugin(site: Site) -> Outcome:
    """Concat(ac - bd, ad + bc) = ColwiseMul([m, n, (a, b)], [m, (c, d)])"""
    operands = complex_product(site.node)
    for matrix, vector in [operands, operands[::-1]] if operands else []:
        shape = matrix.shape or ()
        if len(shape) == 3 and shape == site.node.outputs[0].shape and vector.shape == (shape[0], 1, 2):
            inputs = [site.b.value(matrix), site.b.along("Squeeze", site.b.value(vector), [1])]
            return _plugin(site, "ColwiseMul", inputs, lambda: forms.colwise_mul_attributes(site.node.outputs[0].dtype))
    raise Declined("it is no complex product of a matrix and a vector")


@_plugin_rule("BroadcastExpand", "Expand")
def expand_as_plugin(site: Site) -> Outcome:
    """Expand(x, shape) = BroadcastExpand(x, shape)"""
    x, target = site.inputs
    sizes = elements_of(target.tensor)
    if not _is_users_data(site.node) or not sizes or -1 in sizes or any(s.is_input for s in target.tensor.sources):
        raise Declined("its target is not a shape, or it expands no data")
    carried = _carried(x)
    y = _plugin(
        site,
        "BroadcastExpand",
        [carried, target],
        lambda: forms.broadcast_expand_attributes(carried.dtype),
        carried.dtype,
    )
    return y.cast(x.dtype)


def _image_resize(geometry: Geometry) -> tuple[Value, tuple[float, float] | None]:
    """The sizes and constant factors of a Resize over the last two of four axes."""
    form = geometry.form
    if len(form.axes) != 4 or any(axis.index < 2 for axis in form.changed):
        raise Declined("the plugin resizes the last two of four axes")
    height, width = form.axes[2:]
    sizes = geometry.b.vector([geometry.resized(height), geometry.resized(width)])
    if height.by_ratio and width.by_ratio:
        return sizes, None
    if height.scale is None or width.scale is None:
        raise Declined("the plugin needs constant scales")
    return sizes, (height.scale, width.scale)


@_plugin_rule("ResizeNearest", *resize.OPS)
def nearest_as_plugin(site: Site) -> Outcome:
    """Resize<nearest>(x) = ResizeNearest(x, [height, width])"""
    geometry = Geometry(site)
    form, x = geometry.form, geometry.data
    if form.mode != "nearest" or (form.rounding == "legacy" and not all(axis.enlarges for axis in form.changed)):
        raise Declined("it is no nearest Resize that the plugin computes")
    sizes, scales = _image_resize(geometry)
    rounding = "floor" if form.rounding == "legacy" else form.rounding
    return _plugin(
        site,
        "ResizeNearest",
        [x, sizes],
        lambda: forms.resize_nearest_attributes(
            x.dtype, coordinate_transformation_mode=form.mapping, nearest_mode=rounding, scales=scales
        ),
    )


@_plugin_rule("ResizeAntialias", "Resize")
def antialias_as_plugin(site: Site) -> Outcome:
    """Resize<antialias>(x) = ResizeAntialias(x, [height, width])"""
    geometry = Geometry(site)
    form, x = geometry.form, geometry.data
    # ONNX Runtime clips a uint8 image between its two passes, which matters where cubic weights overshoot.
    if not form.antialias or (x.dtype == types.UINT8 and form.mode == "cubic"):
        raise Declined("it is no antialiased Resize that the plugin computes")
    sizes, scales = _image_resize(geometry)
    _check_it_pays(site, _shrinking(site) >= LEAST_SHRINKING_FOR_KERNEL)
    source = x.cast(types.FLOAT) if x.dtype == types.UINT8 else x
    y = _plugin(
        site,
        "ResizeAntialias",
        [source, sizes],
        lambda: forms.resize_antialias_attributes(
            source.dtype,
            mode=form.mode,
            coordinate_transformation_mode=form.mapping,
            cubic_coeff_a=form.cubic_a,
            exclude_outside=form.exclude_outside,
            scales=scales,
        ),
        source.dtype,
    )
    return as_type(y, x.dtype, form)


def _shrinking(site: Site) -> float:
    """The greatest factor by which an axis may shrink."""
    pairs = zip(site.inputs[0].shape, site.b.value(site.node.outputs[0]).shape, strict=True)
    spans = ((site.ranges.bounds(old), site.ranges.bounds(new)) for old, new in pairs if old != new)
    return max((old[1] / max(new[1], 1) for old, new in spans), default=1)


def _switch_plugin(site: Site, index: Value, options: Sequence[Value]) -> Outcome:
    b, first = site.b, options[0]
    if not 1 < len(options) <= forms.MAX_BRANCHES or any(option.shape != first.shape for option in options):
        raise Declined("its choices are too few, too many, or of several shapes")
    _check_it_pays(site, len(options) >= LEAST_OPTIONS_FOR_KERNEL and site.node.op != "If")  # an If runs one branch
    index = b.scalar(index).cast(types.INT64)
    index = b.where(index < 0, index + len(options), index)
    site.node.outputs[0].shape = first.shape
    carried = list(map(_carried, options))
    dtype = carried[0].dtype
    y = _plugin(site, "SwitchLayer", [index, *carried], lambda: forms.switch_layer_attributes(dtype), dtype)
    return y.cast(first.dtype)


@_plugin_rule("SwitchLayer", "SequenceAt", "Gather")
def switch_as_plugin(site: Site) -> Outcome:
    """SequenceAt([a, b, c], i) = Gather(stack(a, b, c), i) = SwitchLayer(i, a, b, c)"""
    source, index = site.inputs
    if index.constant is not None or not index.tensor.sources:
        raise Declined("its index is known beforehand")
    if site.node.op == "SequenceAt":
        return _switch_plugin(site, index, items_of(source))
    options = stacked_options(site.node) if index.rank == 0 else []
    if not options:
        raise Declined("it does not pick from a stack")
    return _switch_plugin(site, index, [site.b.value(option) for option in options])


@_plugin_rule("SwitchLayer", "If", early=True)
def if_chain_as_plugin(site: Site) -> Outcome:
    """If(k = 0, a, If(k = 1, b, c)) = SwitchLayer(position of k, a, b, c); every branch is then computed"""
    b, links = site.b, if_chain(site.node)
    if len(links) < 2 or len(site.node.outputs) > 1:
        raise Declined("it starts no chain of Ifs with one result")
    renamed: dict[Tensor, Tensor] = {}
    options, tests = [], []
    undecided = b.constant(True)
    for link, inner in zip(links, [*links[1:], None], strict=True):
        then, otherwise = (link.bodies[name] for name in BRANCHES)
        tests.append(b.scalar(b.value(renamed.get(link.inputs[0], link.inputs[0]))))
        replay_guarded(site, then.nodes, renamed, functools.partial(Value.__and__, undecided, tests[-1]))
        options.append(then.outputs[0])
        undecided = undecided & ~tests[-1]
        replay_guarded(
            site,
            [node for node in otherwise.nodes if node is not inner],
            renamed,
            functools.partial(b.scalar, undecided),
        )
    options.append(links[-1].bodies[BRANCHES[1]].outputs[0])
    index = b.constant(len(tests), types.INT64)
    for position, test in reversed(list(enumerate(tests))):
        index = b.where(test, position, index)
    return _switch_plugin(site, index, [b.value(renamed.get(option, option)) for option in options])


BY_NAME: dict[str, tuple[Rule, ...]] = {
    "BroadcastMul": (mul_as_plugin,),
    "ColwiseMul": (complex_mul_as_plugin,),
    "BroadcastExpand": (expand_as_plugin,),
    "ResizeNearest": (nearest_as_plugin,),
    "ResizeAntialias": (antialias_as_plugin,),
    "SwitchLayer": (switch_as_plugin, if_chain_as_plugin),
}
