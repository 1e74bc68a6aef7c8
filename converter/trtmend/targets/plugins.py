"""The plugins that come with standard TensorRT, of those whose nodes have another form."""

from __future__ import annotations

from trtmend.targets.fact import PLUGINS, read

BUNDLED = {
    **dict.fromkeys(("EfficientNMS_TRT", "MultiscaleDeformableAttnPlugin_TRT"), read(PLUGINS)),
    **dict.fromkeys(("BatchedNMS_TRT", "BatchedNMSDynamic_TRT"), read(PLUGINS, until=(10, 16))),
}
