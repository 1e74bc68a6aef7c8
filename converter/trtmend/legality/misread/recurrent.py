"""Forms of RNN, GRU and LSTM that the parser misreads or refuses."""

from __future__ import annotations

from trtmend.analysis.traits import Trait, kinds_with
from trtmend.analysis.values import elements_of, integers
from trtmend.legality.misread.forms import is_used, misread
from trtmend.legality.problem import Code, Context
from trtmend.model.graph import Node, Tensor
from trtmend.model.marks import Mark
from trtmend.targets import readings

BATCH_FIRST = Code("misread-layout")
OTHER_CELL = Code("misread-cell")
EMPTY_SEQUENCE = Code("misread-sequence-lens")

CLEARED = Mark("a recurrent node whose initial states are 0 for every empty sequence")
RECURRENT = sorted(kinds_with(Trait.RECURRENT))
LENGTHS, STATES = 4, (5, 6)  # positions among the inputs
_MISREAD_ACTIVATIONS = ("softplus", "thresholdedrelu", "scaledtanh", "affine")
_ONE_DATA_OPERAND = ("Expand", "Slice", "Reshape", "Squeeze", "Unsqueeze", "Gather", "Split", "Tile", "Cast")


@misread(BATCH_FIRST, *RECURRENT, unless=readings.BATCH_FIRST)
def batch_first(node: Node, context: Context) -> str | None:
    if node.attrs.get("layout"):
        return "TensorRT's parser ignores layout=1, and reads the batch axis as time"
    return None


@misread(OTHER_CELL, *RECURRENT, unless=readings.OTHER_CELLS)
def other_cell(node: Node, context: Context) -> str | None:
    names = [name.decode(errors="replace") for name in node.attrs.get("activations", ())]
    for name in names:
        if name.lower() in _MISREAD_ACTIVATIONS:
            return f"TensorRT's parser does not take the factors of the activation {name} as ONNX Runtime does"
    if node.op == "LSTM" and "clip" in node.attrs:
        return "TensorRT's parser clips the cell state too, where ONNX Runtime clips only the gates"
    if node.attrs.get("input_forget"):
        return "TensorRT's parser cannot couple the input and forget gates"
    if node.attrs.get("direction") == "bidirectional" and (names or "activation_alpha" in node.attrs):
        half = len(names) // 2
        if names[:half] != names[half:] or node.attrs.keys() & {"activation_alpha", "activation_beta"}:
            return "TensorRT's parser has one set of activations for both directions"
    return None


@misread(EMPTY_SEQUENCE, *RECURRENT, unless=readings.EMPTY_SEQUENCES)
def state_of_an_empty_sequence(node: Node, context: Context) -> str | None:
    lengths = node.input(LENGTHS)
    starts = [node.input(position) for output, position in enumerate(STATES, 1) if is_used(node, output)]
    if lengths is None or CLEARED in node.marks or all(start is None or _is_zero(start) for start in starts):
        return None
    known = integers(node, LENGTHS) or elements_of(lengths)
    if known is not None and all(context.ranges.at_least(length, 1) for length in known):
        return None
    return "for a sequence of length 0, TensorRT returns the initial state, and ONNX Runtime zeros"


def _is_zero(tensor: Tensor) -> bool:
    """Exporters make a missing initial state by spreading and cutting a zero."""
    while tensor.constant is None and (source := tensor.producer):
        if source.kind == "ConstantOfShape":
            return "value" not in source.attrs or not source.attrs["value"].array.any()
        if source.kind not in _ONE_DATA_OPERAND:
            return False
        tensor = source.inputs[0]
    return tensor.constant is not None and not tensor.constant.any()
