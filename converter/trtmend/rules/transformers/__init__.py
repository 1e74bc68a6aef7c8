"""Attention, and ONNX Runtime's fused operators."""
