"""The types and shapes that ONNX Runtime's quantised operators return."""

from __future__ import annotations

from trtmend.analysis.shapes import Results

RESULTS: dict[str, Results] = {}
