"""Rewrites of what TensorRT would run correctly, for a cheaper engine."""
