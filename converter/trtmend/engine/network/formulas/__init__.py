"""What each kind of layer computes, as NvInfer.h documents it."""

from trtmend.engine.network.formulas import (  # noqa: F401  (importing registers the formulas)
    arithmetic,
    attention,
    indexing,
    movement,
    plugins,
    quantisation,
    reductions,
    sampling,
    windows,
)
from trtmend.engine.network.formulas.registry import FORMULAS

__all__ = ["FORMULAS"]
