"""float16 and bfloat16 graphs, since TensorRT takes its precision from the model."""

from trtmend.rules.precision.conversion import lower_precision
from trtmend.rules.precision.simulation import simulated

__all__ = ["lower_precision", "simulated"]
