"""The models of models/real that ONNX Runtime's optimiser and quantisers make from another model."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnxruntime.quantization import CalibrationDataReader, QuantFormat, QuantType, quantize_static


class RandomImages(CalibrationDataReader):
    def __init__(self) -> None:
        self.batches = iter(np.random.default_rng(0).random((8, 2, 3, 64, 64), np.float32))

    def get_next(self) -> dict[str, np.ndarray] | None:
        batch = next(self.batches, None)
        return None if batch is None else {"x": batch}


def fuse_minilm(source: Path, target: Path) -> None:
    from onnxruntime.transformers.optimizer import optimize_model  # Imported late: it loads PyTorch.

    optimize_model(str(source), "bert", num_heads=12, hidden_size=384).save_model_to_file(str(target))


def quantise_weights_to_4_bits(source: Path, target: Path) -> None:
    # Imported late so that downloads work without onnx_ir.
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantiser = MatMulNBitsQuantizer(onnx.load(source), block_size=32, is_symmetric=True)
    quantiser.process()
    quantiser.model.save_model_to_file(str(target))


def quantise_image_model(source: Path, target: Path, **options: Any) -> None:
    quantize_static(source, target, RandomImages(), **options)


# Each variant's original, and what turns that file into the variant.
VARIANTS: dict[str, tuple[str, Callable[[Path, Path], None]]] = {
    "half_resnet18_qdq_trt": (
        "resnet18",
        partial(
            quantise_image_model, per_channel=True, extra_options={"ActivationSymmetric": True, "QuantizeBias": False}
        ),
    ),
    "minilm_ortopt": ("minilm", fuse_minilm),
    "minilm_q4": ("minilm", quantise_weights_to_4_bits),
    "resnet18_qdq": ("resnet18", quantise_image_model),
    "resnet18_qop": (
        "resnet18",
        partial(quantise_image_model, quant_format=QuantFormat.QOperator, activation_type=QuantType.QUInt8),
    ),
}
