"""float16 and bfloat16 graphs, since TensorRT takes its precision from the model."""

from trtmend.rules.precision.simulation import simulated

__all__ = ["simulated"]
