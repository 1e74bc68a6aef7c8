"""One description for Resize and Upsample of every opset."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from trtmend.analysis.values import elements_of
from trtmend.model import dims, types
from trtmend.model.dims import Dim
from trtmend.model.graph import Node, Tensor

OPS = ("Resize", "Upsample")
CHOICES = {
    "mode": ("nearest", "linear", "bilinear", "cubic"),
    "nearest_mode": ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
    "keep_aspect_ratio_policy": ("stretch", "not_larger", "not_smaller"),
    "coordinate_transformation_mode": (
        "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric",
        "tf_half_pixel_for_nn", "tf_crop_and_resize",
    ),
}  # fmt: skip


@dataclass(frozen=True)
class Axis:
    index: int
    length: Dim
    resized: Dim
    position: int | None  # in the node's scales, sizes and box; None if the node does not list this axis
    scale: float | None  # the factor that maps coordinates, where it is a constant
    by_ratio: bool  # that factor is resized / length, as TensorRT always takes it to be

    @property
    def is_untouched(self) -> bool:
        return self.position is None or self.scale == 1 or (self.by_ratio and self.length == self.resized)

    @property
    def enlarges(self) -> bool:
        return self.scale >= 1 if self.scale else self.by_ratio and dims.bounds(self.resized - self.length)[0] >= 0

    @property
    def is_known_to_change(self) -> bool:
        """False also where two dynamic lengths are just not known to be equal."""
        unrelated = self.scale is None and isinstance(self.length, dims.Expr) and isinstance(self.resized, dims.Expr)
        return not self.is_untouched and not (unrelated and dims.symbols(self.length) != dims.symbols(self.resized))


@dataclass(frozen=True)
class Form:
    dtype: int
    mode: str
    mapping: str
    rounding: str  # "legacy" before opset 11: down when enlarging, up when shrinking
    antialias: bool
    exclude_outside: bool
    cubic_a: float
    extrapolation: float
    policy: str
    scales: Tensor | np.ndarray | None
    sizes: Tensor | None
    box: Tensor | None
    axes: tuple[Axis, ...]

    @property
    def changed(self) -> list[Axis]:
        """The axes along which data may move. ONNX Runtime ignores the box on an axis whose factor is 1."""
        return [axis for axis in self.axes if not axis.is_untouched]

    @property
    def follows_onnxruntime(self) -> bool:
        """If not, onnx.reference defines the result. The two differ in several corners."""
        has_kernel = self.mode == "nearest" or self.dtype in (types.FLOAT, types.FLOAT16)
        if self.dtype in (types.UINT8, types.INT8, types.INT32):
            has_kernel = self.mode != "cubic" or self.antialias
        changed = {axis.index for axis in self.changed if axis.is_known_to_change or self.policy != "stretch"}
        return has_kernel and self.runs_on_onnxruntime(changed) and not self.is_miscomputed_by_onnxruntime

    @property
    def is_filtered_by_passes(self) -> bool:
        """ONNX Runtime's antialiasing code, which also serves cubic with the channels last."""
        return self.antialias or (self.mode == "cubic" and self._has_channels_last)

    @property
    def _has_channels_last(self) -> bool:
        return len(self.axes) == 4 and not self.axes[1].is_untouched and self.axes[3].is_untouched

    @property
    def is_miscomputed_by_onnxruntime(self) -> bool:
        """That code clips int8 as if it were uint8, and with the channels last extrapolates the wrong pixels."""
        box = np.zeros(1) if self.box is None else self.box.constant
        leaves_image = box is None or box.min() < 0 or box.max() > 1
        return self.is_filtered_by_passes and (self.dtype == types.INT8 or (self._has_channels_last and leaves_image))

    def runs_on_onnxruntime(self, changed: set[int]) -> bool:
        """Whether ONNX Runtime has a kernel for this mode along these axes."""
        rank = len(self.axes)
        if self.mode == "nearest" or rank == 2:
            return True
        if rank == 4 and changed <= {2, 3}:
            return True
        if self.mode == "cubic":
            return rank == 4 and changed <= {1, 2} and (self.antialias or all(self.axes[i].enlarges for i in changed))
        return rank == 3 or (rank == 4 and changed <= {1, 2}) or (rank == 5 and changed <= {2, 3, 4})


def unknown_choices(node: Node) -> list[str]:
    """The attributes whose values the standard does not have."""
    return [name for name, choices in CHOICES.items() if node.attrs.get(name, choices[0]) not in choices]


def describe(node: Node) -> Form | None:
    """None if the rank of the data is unknown or the node is malformed."""
    shape, attrs = node.inputs[0].shape, node.attrs
    is_legacy = node.op == "Upsample" or len(node.inputs) == 2
    scales: Tensor | np.ndarray | None = _unless_empty(node.input(1 if is_legacy else 2))
    if "scales" in attrs:
        scales = np.array(attrs["scales"], np.float32)
    elif "height_scale" in attrs:
        scales = np.array([1, 1, attrs["height_scale"], attrs["width_scale"]], np.float32)
    sizes = _unless_empty(node.input(3))
    given = scales if sizes is None else sizes
    if shape is None and given is not None and given.shape and isinstance(given.shape[0], int) and "axes" not in attrs:
        shape = tuple(dims.unknown() for _ in range(given.shape[0]))  # after a custom operator, say
    if not shape or (scales is None) == (sizes is None) or unknown_choices(node):
        return None
    listed = [axis % len(shape) for axis in attrs.get("axes") or range(len(shape))]
    policy = attrs.get("keep_aspect_ratio_policy", "stretch") if sizes else "stretch"
    factors = scales.constant if isinstance(scales, Tensor) else scales
    targets = elements_of(sizes) or [dims.unknown("value") for _ in listed]
    if len(targets) != len(listed) or (
        factors is not None and (factors.shape != (len(listed),) or not all(0 < f < math.inf for f in factors))
    ):
        return None

    axes = [Axis(index, length, length, None, 1.0, True) for index, length in enumerate(shape)]
    common = _common_scale(policy, [shape[index] for index in listed], targets)
    for position, index in enumerate(listed):
        length = shape[index]
        scale = float(factors[position]) if factors is not None else _constant_element(scales, position) or common
        if sizes and policy == "stretch":
            resized = dims.unknown() if dims.depends_on(targets[position], "value") else targets[position]
            axes[index] = Axis(index, length, resized, position, None, True)
        elif scale is None:
            axes[index] = Axis(index, length, dims.unknown(), position, None, False)
        else:
            resized = dims.scaled(length, scale)
            whole = scale.is_integer()
            if isinstance(length, int) and length:
                if sizes:
                    resized = math.floor(float(np.float32(scale) * np.float32(length)) + 0.5)
                whole = float(np.array(resized, np.float32) / np.float32(length)) == scale
            elif not whole:
                numerator, denominator = scale.as_integer_ratio()
                whole = resized * denominator == length * numerator
            axes[index] = Axis(index, length, resized, position, scale, whole)

    mode = attrs.get("mode", "nearest").replace("bilinear", "linear")
    mapping = "asymmetric" if is_legacy else attrs.get("coordinate_transformation_mode", "half_pixel")
    form = Form(
        dtype=node.inputs[0].dtype or types.FLOAT,
        mode=mode,
        mapping=mapping,
        rounding="legacy" if is_legacy else attrs.get("nearest_mode", "round_prefer_floor"),
        antialias=bool(attrs.get("antialias")) and mode != "nearest",
        exclude_outside=bool(attrs.get("exclude_outside")),
        cubic_a=attrs.get("cubic_coeff_a", -0.75),
        extrapolation=attrs.get("extrapolation_value", 0.0),
        policy=policy,
        scales=scales,
        sizes=sizes,
        box=_unless_empty(node.input(1)) if mapping == "tf_crop_and_resize" else None,
        axes=tuple(axes),
    )
    return form if sizes or form.follows_onnxruntime else replace(form, axes=tuple(map(_scaled_exactly, axes)))


def _scaled_exactly(axis: Axis) -> Axis:
    """onnx.reference does not round length x scale to float32 before it takes the floor."""
    if axis.scale is None:
        return axis
    numerator, denominator = axis.scale.as_integer_ratio()
    resized = dims.floordiv(axis.length * numerator, denominator)
    return axis if resized == axis.resized else replace(axis, resized=resized, by_ratio=False)


def _unless_empty(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None or tensor.shape == (0,) else tensor


def _constant_element(scales: Tensor | np.ndarray | None, position: int) -> float | None:
    """Exporters join constant ones for batch and channels to the factors that they compute."""
    producer = scales.producer if isinstance(scales, Tensor) else None
    for part in producer.inputs if producer and producer.kind == "Concat" else []:
        if not part.static_shape:
            return None
        if position < part.static_shape[0]:
            value = part.constant
            return float(value[position]) if value is not None and 0 < value[position] < math.inf else None
        position -= part.static_shape[0]
    return None


def _common_scale(policy: str, lengths: list[Dim], targets: list[Dim]) -> float | None:
    if policy == "stretch" or not all(isinstance(size, int) and size > 0 for size in (*lengths, *targets)):
        return None
    ratios = np.array(targets, np.float32) / np.array(lengths, np.float32)
    return float(ratios.min() if policy == "not_larger" else ratios.max())
