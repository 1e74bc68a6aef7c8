"""RNN, GRU and LSTM."""

from __future__ import annotations

from onnx import TensorProto

from trtmend_models.standard_parser.form import misread, refused
from trtmend_models.standard_parser.nodes import HALVES, Node

_CELLS = "GRU LSTM RNN"


@misread(_CELLS)
def rnn_layout(node: Node) -> object:
    """layout=1 is dropped, so the batch is read as time."""
    return node.get("layout")


@refused(_CELLS, "checker; importer; activationStringToEnum")
def rnn_variant(node: Node) -> object:
    """It needs hidden_size, and has no input_forget, Affine, or activations that differ by direction."""
    activations = node.get("activations", [])
    half = len(activations) // 2
    differ = node.get("direction") == "bidirectional" and activations[:half] != activations[half:]
    return differ or "Affine" in activations or node.get("input_forget") or not node.has("hidden_size")


@misread("LSTM")
def lstm_clip(node: Node) -> object:
    """The cell state is clipped too."""
    return node.has("clip")


@refused(_CELLS)
def rnn_16_bit_default_state(node: Node) -> object:
    """An initial state that is left out becomes float32 zeros, beside 16-bit operands."""
    states = (5, 6) if node.op == "LSTM" else (5,)
    return node.x.type in HALVES and not all(map(node.has_input, states))


@refused(_CELLS, "clearMissingSequenceElements")
def rnn_16_bit_sequence_lens(node: Node) -> object:
    """Steps past a sequence's end are cleared with a float32 zero, beside 16-bit operands."""
    return node.x.type in HALVES and node.has_input(4)


@refused("GRU")
def gru_bfloat16(node: Node) -> object:
    """The 1 of 1 - z is a float32 constant."""
    return node.x.type == TensorProto.BFLOAT16


@misread("GRU", until=(10, 3))
def gru_float16(node: Node) -> object:
    """The 1 of 1 - z is half the bits of a float32, which is 0."""
    return node.x.type == TensorProto.FLOAT16
