"""Compares waveforms without their phases."""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from trtmend.verify.metrics import is_float

WINDOW, HOP = 512, 256
CHAOTIC = 0.25  # of its size, by which rounding moves such a waveform
MAX_DISTANCE = 0.44  # a cosine of 0.9


def is_waveform(array: np.ndarray) -> bool:
    return is_float(array) and 1 <= array.ndim <= 3 and array.shape[-1] >= 4 * WINDOW and array.size > 0


def distance(expected: np.ndarray, actual: np.ndarray) -> float:
    """Between the short-time magnitude spectra, as a share of the first one's size."""
    old, new = _spectrum(expected), _spectrum(actual)
    size = float(np.linalg.norm(old))
    return float(np.linalg.norm(old - new)) / size if size else np.inf


def _spectrum(waveform: np.ndarray) -> np.ndarray:
    frames = sliding_window_view(waveform.astype(np.float64), WINDOW, axis=-1)[..., ::HOP, :]
    return np.abs(np.fft.rfft(frames * np.hanning(WINDOW)))
