"""What the plugin nodes of other toolkits compute, in NumPy. It shares nothing with their lowerings."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx

from trtmend.model.toolkits import LOOKUP
from trtmend.verify.running.toolkits import boxes, pictures, tensors

FUNCTIONS = boxes.FUNCTIONS | pictures.FUNCTIONS | tensors.FUNCTIONS


def computed(node: onnx.NodeProto, inputs: list[Any]) -> list[np.ndarray]:
    attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute if a.name not in LOOKUP}
    with np.errstate(all="ignore"):
        results = FUNCTIONS[node.op_type](*inputs, **attributes)
    return list(results if isinstance(results, tuple) else [results])[: len(node.output)]
