"""Holds DINOv2 and DETR in float16 against float32 on scikit-image's sample photographs.

Needs scikit-image, and `scripts/get_models.py dinov2_dyn detr_dyn`. Exits 1 if a neighbour or a detection differs.
"""

from __future__ import annotations

import sys
from collections.abc import Callable

import numpy as np
import onnx
import skimage

import trtmend
from trtmend_models.cases import REAL_MODELS
from trtmend_models.mending import twin_of
from trtmend_models.running import onnxruntime_session

PHOTOGRAPHS = ("astronaut", "chelsea", "coffee", "rocket", "camera", "coins", "moon", "brick", "grass", "gravel")
MEAN, DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
DETECTION_SCORE = 0.7
Run = Callable[[np.ndarray], list[np.ndarray]]


def photograph(name: str, side: int) -> np.ndarray:
    image = getattr(skimage.data, name)()
    image = skimage.transform.resize(skimage.color.gray2rgb(image) if image.ndim == 2 else image, (side, side))
    return ((image - MEAN) / DEVIATION).transpose(2, 0, 1)[None].astype(np.float32)


def both_precisions(name: str, side: int) -> list[Run]:
    """The float16 model is made with no knowledge of the photographs, and rounds after every node."""
    path = REAL_MODELS / f"{name}.onnx"
    report = trtmend.rewrite(path, precision="float16", shapes={"x": [1, 3, side, side]})
    print(f"{name}: {report.precision.share:.1%} of the multiply-adds in float16")
    sessions = map(onnxruntime_session, (onnx.load(path), twin_of(report.model)))
    return [lambda x, session=session: session.run(None, {"x": x}) for session in sessions]


def nearest_neighbours(run: Run) -> list[int]:
    vectors = np.stack([run(photograph(name, 224))[0][0, 0] for name in PHOTOGRAPHS])
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return (vectors @ vectors.T - 2 * np.eye(len(vectors))).argmax(axis=1).tolist()


def detections(run: Run, name: str) -> dict[tuple[int, int], np.ndarray]:
    """The box of each confident query and its class."""
    [logits], [boxes] = run(photograph(name, 480))
    scores = (np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True))[:, :-1]
    return {(query, label): boxes[query] for query, label in np.argwhere(scores > DETECTION_SCORE).tolist()}


def main() -> int:
    full, half = map(nearest_neighbours, both_precisions("dinov2_dyn", 224))
    print(f"  {sum(a == b for a, b in zip(full, half, strict=True))} of {len(full)} nearest neighbours are the same")
    runs = both_precisions("detr_dyn", 480)
    pairs = [[detections(run, name) for run in runs] for name in PHOTOGRAPHS]
    shifts = [float(np.abs(a[key] - b[key]).max()) for a, b in pairs for key in a.keys() & b.keys()]
    total = sum(len(a.keys() | b.keys()) for a, b in pairs)
    print(f"  {len(shifts)} of {total} detections are the same; a box moves by at most {max(shifts):.2%} of the side")
    return int(full != half or len(shifts) < total)


if __name__ == "__main__":
    sys.exit(main())
