"""Builds small networks through TensorRT's API, with no parser involved."""

import numpy as np
import pytest

from trtmend.engine import libraries
from trtmend.engine.network.evaluation import Program
from trtmend.engine.network.reading import read
from trtmend.engine.network.weights import DTYPES

trt = pytest.importorskip("tensorrt_rtx")
TYPES = {dtype: getattr(trt.DataType, name) for name, dtype in DTYPES.items()}


def array(values, dtype=None):
    """Python's numbers become float32 and int32."""
    if dtype is None and not isinstance(values, np.ndarray):
        dtype = {"f": np.float32, "i": np.int32, "b": bool}[np.asarray(values).dtype.kind]
    return np.asarray(values, dtype, order="C")


class Net:
    """`net.slice(x, ..., mode=m)` is `add_slice(x, ...)` with the attribute set. `inputs` maps indices to tensors."""

    def __init__(self):
        self._builder = libraries.new_builder(trt)
        self.definition = libraries.new_network(trt, self._builder)
        self.feed, self._alive = {}, []

    def __getattr__(self, kind):
        def add(*arguments, inputs=None, **attributes):
            layer = getattr(self.definition, f"add_{kind}")(*arguments)
            for index, tensor in (inputs or {}).items():
                layer.set_input(index, tensor)
            for name, value in attributes.items():
                setattr(layer, name, value)
            outputs = [layer.get_output(index) for index in range(layer.num_outputs)]
            return outputs[0] if len(outputs) == 1 else outputs

        return add

    def input(self, values, dtype=None, dynamic=False):
        name, values = f"x{len(self.feed)}", array(values, dtype)
        self.feed[name] = values
        return self.definition.add_input(name, TYPES[values.dtype], [-1] * values.ndim if dynamic else values.shape)

    def weights(self, values, dtype=None):
        self._alive.append(array(values, dtype))
        return trt.Weights(TYPES[self._alive[-1].dtype], self._alive[-1].ctypes.data, np.size(values))

    def const(self, values, dtype=None):
        return self.constant(np.shape(values), self.weights(values, dtype))

    def binary(self, op, a, b):
        return self.elementwise(a, b, getattr(trt.ElementWiseOperation, op))

    def program(self, *outputs):
        for tensor in outputs:
            self.definition.mark_output(tensor)
        return Program(read(trt, self.definition))

    def compute(self, *outputs, **limits):
        return list(self.program(*outputs).run(self.feed, **limits).values())


def assert_gives(net, outputs, *expected):
    actual = net.compute(*(outputs if isinstance(outputs, list) else [outputs]))
    assert [found.shape for found in actual] == [np.shape(wanted) for wanted in expected]
    for found, wanted in zip(actual, expected, strict=True):
        np.testing.assert_allclose(found.astype(float), np.asarray(wanted, float), rtol=1e-5, atol=1e-6)
