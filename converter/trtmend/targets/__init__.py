"""Each TensorRT product and version: what it can do, since when and until when, and how we know.

A new release takes its number in `products.py`, and a `since` or `until` on each fact that it changes.
"""

from trtmend.targets import control, forms, machines, operators, quantised, readings
from trtmend.targets.fact import FACTS, Fact
from trtmend.targets.products import Version, spelt
from trtmend.targets.target import Target

__all__ = [
    "FACTS",
    "Fact",
    "Target",
    "Version",
    "control",
    "forms",
    "machines",
    "operators",
    "quantised",
    "readings",
    "spelt",
]
