"""The plugin nodes of other toolkits whose meaning is known. Like the parser, we go by their names."""

from __future__ import annotations

_OF_OPENMMLAB = """
grid_sampler MMCVDeformConv2d MMCVModulatedDeformConv2d MMCVRoiAlign MMCVMultiLevelRoiAlign MMCVRoIAlignRotated
MMCVMultiLevelRotatedRoiAlign MMCVMultiScaleDeformableAttention TRTBatchedNMS TRTBatchedRotatedNMS NMSRotated
GatherTopk GridPriorsTRT TRTBicubicInterpolate TRTInstanceNormalization ScaledDotProductAttentionTRT
"""
_OF_NVIDIA = """
EfficientNMS_TRT BatchedNMS_TRT BatchedNMSDynamic_TRT MultiscaleDeformableAttnPlugin_TRT
TRT_FP8QuantizeLinear TRT_FP8DequantizeLinear TRT_INT4QuantizeLinear TRT_INT4DequantizeLinear
"""
OPENMMLAB, NVIDIA = frozenset(_OF_OPENMMLAB.split()), frozenset(_OF_NVIDIA.split())
ANY_DOMAIN = "*::"
# What tells the parser where to look, with the values under which it finds these plugins.
LOOKUP = {"plugin_version": ("1", "2"), "plugin_namespace": ("",)}


def is_known(domain: str, op: str) -> bool:
    """NVIDIA's names are given any domain. Some of OpenMMLab's are common words, so its domains must bear them out."""
    return op in NVIDIA or (op in OPENMMLAB and domain in ("mmdeploy", "mmcv", ""))
