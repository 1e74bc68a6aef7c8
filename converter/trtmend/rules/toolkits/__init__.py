"""Standard forms for the plugin nodes of mmdeploy, mmcv and NVIDIA."""
