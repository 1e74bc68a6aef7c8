"""Tells a feed that goes past a --max-length, and so lies outside the promise, from a fault."""

from __future__ import annotations

import numpy as np

from trtmend.model import dims
from trtmend.model.types import Feed
from trtmend.verify.feeds.trials import Trial
from trtmend.verify.original import Original
from trtmend.verify.running.failures import RunFailed
from trtmend.verify.verdict.metrics import as_floats, is_float


def exceeded_bound(original: Original, trial: Trial, actual: Feed) -> str | None:
    """The tensor that is too long in the original, if the candidate's outputs also say that one is."""
    bounds = original.record.max_lengths
    if not bounds or not any(map(_is_marked, actual.values())):
        return None
    graph = original.subject.graph
    tensors = {tensor.name: tensor for node in graph.walk() for tensor in node.outputs if tensor.name in bounds}
    try:
        found = original.trace(trial.feed(), tensors)
    except RunFailed:
        return None
    for name, array in found.items():
        axes = zip(tensors[name].shape or [dims.unknown("data")] * array.ndim, array.shape, strict=False)
        if any(
            length > bounds[name] and (dims.follows_data(dim) or dims.depends_on(dim, "value")) for dim, length in axes
        ):
            return name
    # A length inside a branch cannot be read, so there the mark is believed.
    return next((name for name in tensors if name not in found), None)


def _is_marked(array: np.ndarray) -> bool:
    if is_float(array):
        return array.size > 0 and bool(np.isnan(as_floats(array)).all())
    if array.dtype.kind not in "iu" or not array.size:
        return False
    limits = np.iinfo(array.dtype)
    return bool((array == limits.max).all() or (limits.min < 0 and (array == limits.min).all()))
