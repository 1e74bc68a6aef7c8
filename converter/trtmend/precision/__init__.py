"""float16 and bfloat16 graphs, since TensorRT takes its precision from the model."""

from trtmend.precision.conversion import lower_precision
from trtmend.precision.simulation import simulated

__all__ = ["lower_precision", "simulated"]
