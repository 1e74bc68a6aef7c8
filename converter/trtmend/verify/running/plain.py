"""ONNX Runtime, as a reference."""

from __future__ import annotations

import onnxruntime


def plain_session(model: str | bytes, threads: int = 0, packs: bool = False) -> onnxruntime.InferenceSession:
    """With no graph optimisations, which would change what is computed."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.enable_mem_reuse = False  # it trusts declared shapes, which may be stale
    options.enable_cpu_mem_arena = False  # each session would keep the memory of its largest run
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED  # the model's own, in which tensors die early
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # several sessions take turns
    options.add_session_config_entry("session.disable_prepacking", str(int(not packs)))
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"], enable_fallback=False)
