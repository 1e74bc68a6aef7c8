"""Reads back the network that TensorRT's parser makes of a model, and computes it on the CPU."""

from trtmend.engine.network.failures import NetworkError, NetworkFault, NotComputable, NotParsed
from trtmend.engine.network.process import ParsedNetwork

__all__ = ["NetworkError", "NetworkFault", "NotComputable", "NotParsed", "ParsedNetwork"]
