"""Convolution and pooling."""

from __future__ import annotations

from trtmend_models.standard_parser.form import misread, refused
from trtmend_models.standard_parser.nodes import Node
from trtmend_models.standard_parser.signs import is_non_negative

_POOLS = "AveragePool LpPool MaxPool"


@refused("Conv", "convMultiInput", until=(10, 3))
def conv_computed_without_kernel_shape(node: Node) -> object:
    """With a computed kernel or bias, the kernel's size is taken from kernel_shape alone."""
    return (node.is_computed(1) or node.is_computed(2)) and not node.has("kernel_shape")


@refused("Conv ConvTranspose")
def conv_dynamic_kernel(node: Node) -> object:
    """The kernel's shape must be fixed."""
    return node.input(1).is_dynamic


@refused(f"Conv ConvTranspose {_POOLS}", "importer; NvInfer.h")
def window_above_3d(node: Node) -> object:
    """A window has at most three axes."""
    return (node.x.rank or 0) > 5


@misread("ConvTranspose", "generatePadding")
def conv_transpose_output_shape(node: Node) -> object:
    """With output_shape, an odd amount of padding has its larger half at the end."""
    sizes, kernel = node.x.shape, node.input(1).fixed_shape
    if not node.has("output_shape") or node.get("auto_pad", "NOTSET") != "NOTSET" or not sizes or not kernel:
        return False
    count = len(kernel) - 2
    strides, dilations = node.get("strides", [1] * count), node.get("dilations", [1] * count)
    added, wanted = node.get("output_padding", [0] * count), node.get("output_shape")[-count:]
    totals = [
        strides[axis] * (size - 1) + added[axis] + (kernel[2 + axis] - 1) * dilations[axis] + 1 - wanted[axis]
        for axis, size in enumerate(sizes[2:])
        if isinstance(size, int)
    ]
    return any(total > 0 and total % 2 for total in totals)


@misread("ConvTranspose")
def conv_transpose_output_padding(node: Node) -> object:
    """output_padding is dropped beside auto_pad, and the rows that it adds lack a computed bias."""
    added = node.get("output_padding", [])
    if node.get("auto_pad", "NOTSET") != "NOTSET":
        return any(added)
    ends = node.get("pads", [0] * 2 * len(added))[len(added) :]
    return node.is_computed(2) and any(more > end for more, end in zip(added, ends, strict=False))


@refused(_POOLS, "checker")
def pool_dilations(node: Node) -> object:
    """Pooling has no dilations."""
    return any(dilation != 1 for dilation in node.get("dilations", []))


@refused("LpPool", "importer; NvInfer.h")
def lp_pool_1d(node: Node) -> object:
    """The layer needs a window of two axes, and this importer does not add one."""
    return len(node.get("kernel_shape")) == 1


@misread(_POOLS, "getKernelParams")
def pool_pads_beside_valid(node: Node) -> object:
    """The pads are applied in spite of auto_pad=VALID."""
    return node.get("auto_pad") == "VALID" and any(node.get("pads", []))


@misread(_POOLS, "NvInfer.h")
def pool_ceil_mode(node: Node) -> object:
    """A last window that starts outside the input is kept."""
    if not node.get("ceil_mode") or node.get("auto_pad", "").startswith("SAME"):
        return False
    kernel = node.get("kernel_shape")
    strides, pads = node.get("strides", [1] * len(kernel)), node.get("pads", [0] * 2 * len(kernel))
    for axis, (window, stride) in enumerate(zip(kernel, strides, strict=True)):
        size = node.x.size(2 + axis)
        if isinstance(size, int):
            steps = -((window - size - pads[axis] - pads[len(kernel) + axis]) // stride)
            if steps * stride >= size + pads[axis]:
                return True
    return False


@misread("GlobalLpPool")
def global_lp_pool_odd(node: Node) -> object:
    """The absolute value is left out."""
    return node.get("p", 2) % 2 and not is_non_negative(node.x)
