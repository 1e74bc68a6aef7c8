"""What a target needs of the machine, and what it can load."""

from __future__ import annotations

from trtmend.targets.fact import NEVER, PARSER, Fact, observed, read

PLUGIN_KERNELS = Fact(
    "plugin-kernels", "A registered plugin wins over a function of its name", read(PARSER, (10, 7)), observed(NEVER)
)

OLDEST_GPU = (7, 5)
LAST_WITH_VOLTA = (10, 4)  # of standard TensorRT, by its support matrix

# The GPUs of TensorRT-RTX, by its support matrix.
TURING = "sm75"
PORTABLE = ("sm80", "sm86", "sm89", "sm120")  # what an engine runs on when none is named
RTX_GPUS = (TURING, *PORTABLE, "sm121")
