"""The heavy float32 kernels that NumPy lacks, borrowed from ONNX Runtime one operator at a time."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import onnxruntime
from onnx import TensorProto, helper

from trtmend.engine.network.formulas.registry import Array, OutOfContract


def kernel(op: str, *operands: Array, **attributes: Any) -> Array:
    session = _session(op, len(operands), tuple(attributes.items()))
    feed = {str(index): np.asarray(array, np.float32, order="C") for index, array in enumerate(operands)}
    try:
        return session.run(None, feed)[0]
    except Exception as error:  # ONNX Runtime's errors share no narrower base
        raise OutOfContract(str(error).rpartition("Status Message: ")[2]) from None


@functools.lru_cache(maxsize=64)
def _session(op: str, count: int, attributes: tuple[tuple[str, Any], ...]) -> onnxruntime.InferenceSession:
    names = [str(index) for index in range(count)]
    *inputs, output = (helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in (*names, "y"))
    graph = helper.make_graph([helper.make_node(op, names, ["y"], **dict(attributes))], op, inputs, [output])
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 20)])
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    # Many sessions take turns, so none may hold on to memory or to the cores.
    options.enable_cpu_mem_arena = False
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
