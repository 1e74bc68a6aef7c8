"""Whether the graph plainly keeps a value from being negative."""

from __future__ import annotations

from onnx import TensorProto, numpy_helper

from trtmend_models.standard_parser.nodes import Node, Value

_ALWAYS = {"Abs", "ArgMax", "ArgMin", "NonMaxSuppression", "NonZero", "Relu", "Shape", "Size"}
_MOVES = {"Cast", "CastLike", "Expand", "Flatten", "Identity", "Reshape", "Squeeze", "Tile", "Transpose", "Unsqueeze"}
_PICKS = {"Compress", "Gather", "GatherElements", "GatherND", "Slice", "Split", "TopK"}
_KEEPS_SIGN = {"Ceil", "CumSum", "Floor", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceSum", "Round"}
_NEEDS_ALL = {"Add", "Concat", "Div", "Min", "Mul", "Sum"}
# The inputs that must not be negative, of those that are given.
_NEEDS_SOME = {"Pad": (0, 2), "Range": (0, 2), "ScatterElements": (0, 2), "ScatterND": (0, 2)}


def is_non_negative(value: Value) -> bool:
    return _Signs().holds(value)


class _Signs:
    def __init__(self) -> None:
        self._known: dict[Value, bool] = {}

    def holds(self, value: Value) -> bool:
        if value not in self._known:
            self._known[value] = self._find(value)
        return self._known[value]

    def _find(self, value: Value) -> bool:
        if value.is_counter or value.type in (TensorProto.BOOL, TensorProto.UINT8):
            return True
        if (array := value.array) is not None:
            return bool((array >= 0).all())
        node = value.producer
        if node is None:
            return False
        if node.op in _ALWAYS or (node.op == "TopK" and value is not node.outputs[0]):
            return True
        if node.op in _MOVES | _PICKS | _KEEPS_SIGN:
            return self.holds(node.x)
        if node.op == "Add" and self._adds_where_negative(node):
            return True
        if node.op in _NEEDS_ALL or node.op in _NEEDS_SOME:
            indices = _NEEDS_SOME.get(node.op, range(len(node.inputs)))
            return all(self.holds(node.input(index)) for index in indices if node.has_input(index))
        return self._by_its_own_rule(node)

    def _by_its_own_rule(self, node: Node) -> bool:
        match node.op:
            case "Max":
                return any(self.holds(value) for value in node.inputs if value)
            case "Mod":
                return self.holds(node.input(0 if node.get("fmod") else 1))
            case "Clip":
                is_raised = self.holds(node.input(1)) or self.holds(node.x)
                return is_raised and (not node.has_input(2) or self._is_size(node.input(2)))
            case "ConstantOfShape":
                return not node.has("value") or bool(numpy_helper.to_array(node.get("value")) >= 0)
            case "Where":
                return self._selects_non_negative(node)
        return False

    def _is_size(self, value: Value) -> bool:
        """Also a size less one, as the last index of an axis that is not empty."""
        node = _origin(value).producer
        if node and node.op == "Sub" and node.numbers(1) == [1]:
            return self.holds(node.x)
        return self.holds(value)

    def _selects_non_negative(self, where: Node) -> bool:
        """Where(i < 0, i + n, i), and its mirror image."""
        if self.holds(where.input(1)) and self.holds(where.input(2)):
            return True
        for is_negative, (if_negative, otherwise) in ((True, (1, 2)), (False, (2, 1))):
            index = _tested(where.x, is_negative)
            if index and _origin(where.input(otherwise)) is index:
                return self.holds(where.input(if_negative)) or self._is_shifted(where.input(if_negative), index)
        return False

    def _is_shifted(self, value: Value, index: Value) -> bool:
        node = _origin(value).producer
        if not node or node.op != "Add":
            return False
        return any(_origin(node.input(at)) is index and self.holds(node.input(1 - at)) for at in (0, 1))

    def _adds_where_negative(self, add: Node) -> bool:
        """i + Where(i < 0, n, 0), and i + (i < 0) * n."""
        for at in (0, 1):
            index, shift = _origin(add.input(at)), _origin(add.input(1 - at))
            node = shift.producer
            tests = node.inputs[: {"Where": 1, "Mul": 2}.get(node.op, 0)] if node else []
            if any(test and _tested(test, True) is index for test in tests) and self.holds(shift):
                return True
        return False


def _origin(value: Value) -> Value:
    while value.producer and value.producer.op in _MOVES and value.weights is None:
        value = value.producer.x
    return value


def _tested(condition: Value, is_negative: bool) -> Value | None:
    """The i of a condition that is i < 0, or else i >= 0."""
    node = _origin(condition).producer
    if node is None:
        return None
    if node.op == "Not":
        return _tested(node.x, not is_negative)
    spellings = ("Less", "Greater") if is_negative else ("GreaterOrEqual", "LessOrEqual")
    if node.op not in spellings:
        return None
    at = spellings.index(node.op)
    zero = _origin(node.input(1 - at)).array
    return _origin(node.input(at)) if zero is not None and not zero.any() else None
