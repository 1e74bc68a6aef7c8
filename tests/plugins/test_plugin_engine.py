"""An engine that holds the plugins, built, serialised, loaded and run on standard TensorRT."""

from __future__ import annotations

import numpy as np
import plugin_cases as cases
import pytest
from plugin_cases import Case
from plugin_gpu import gpu_copies, require_gpu
from plugin_models import build, feeds, model_of, shape_feeds

import trtmend_plugins


@pytest.mark.parametrize("nodes", cases.two_of_each(), ids=lambda nodes: nodes[0].name)
@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
def test_engine_runs_the_plugins(nodes: list[Case], dynamic: bool) -> None:
    trt = pytest.importorskip("tensorrt", reason="needs standard TensorRT: TensorRT-RTX takes no plugins")
    require_gpu()
    trtmend_plugins.register()
    inputs = feeds(nodes) | (shape_feeds(nodes) if dynamic else {})
    serialised, layers = build(trt, model_of(nodes, dynamic=dynamic), inputs)
    assert layers.count("PLUGIN_V3") == len(nodes)

    runtime = trt.Runtime(trt.Logger(trt.Logger.ERROR))
    engine = runtime.deserialize_cuda_engine(serialised)
    context = engine.create_execution_context()
    outputs = {f"y{n}": np.zeros(case.expected.shape, case.expected.dtype) for n, case in enumerate(nodes)}
    for name, value in inputs.items():
        assert context.set_input_shape(name, value.shape)
    assert all(tuple(context.get_tensor_shape(name)) == value.shape for name, value in outputs.items())
    tensors = inputs | outputs
    with gpu_copies(list(tensors.values())) as addresses:
        for name, address in zip(tensors, addresses, strict=True):
            assert context.set_tensor_address(name, address)
        assert context.execute_async_v3(0)
    for case, output in zip(nodes, outputs.values(), strict=True):
        case.check(output)
