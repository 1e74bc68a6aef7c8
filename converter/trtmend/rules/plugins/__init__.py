"""The plugin nodes as they appear in a model: their attributes, and the native form that each carries."""

from trtmend.rules.plugins.attach import attach_native_forms
from trtmend.rules.plugins.contract import (
    DOMAIN,
    MAX_BRANCHES,
    MIN_OPSET,
    NAMES,
    Attributes,
    OutsideContract,
    broadcast_expand_attributes,
    broadcast_mul_attributes,
    colwise_mul_attributes,
    resize_antialias_attributes,
    resize_nearest_attributes,
    switch_layer_attributes,
)
from trtmend.rules.plugins.native import native_form

__all__ = [
    "DOMAIN",
    "MAX_BRANCHES",
    "MIN_OPSET",
    "NAMES",
    "Attributes",
    "OutsideContract",
    "attach_native_forms",
    "broadcast_expand_attributes",
    "broadcast_mul_attributes",
    "colwise_mul_attributes",
    "native_form",
    "resize_antialias_attributes",
    "resize_nearest_attributes",
    "switch_layer_attributes",
]
