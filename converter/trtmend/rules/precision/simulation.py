"""A twin of a low-precision model that ONNX Runtime can run faithfully.

Its CPU provider has few float16 kernels and almost no bfloat16 ones, and silently keeps float32 between nodes,
which would hide the loss. The twin computes each node in float32 and rounds every result.
"""

from __future__ import annotations

from trtmend.analysis.analysed import Analysed
from trtmend.model import types
from trtmend.model.files import Model
from trtmend.rewriting.rule import Outcome, Site
from trtmend.rules.precision.retyping import apply_everywhere, computed_in


def simulated(model: Model) -> Model:
    twin = Analysed(model).analyse()
    apply_everywhere(twin, _in_float32)
    return twin.export()


def _in_float32(site: Site) -> Outcome | None:
    node = site.node
    low = {tensor.dtype for tensor in (*node.inputs, *node.outputs)} & {types.FLOAT16, types.BFLOAT16}
    if len(low) != 1 or node.domain or node.op in ("Cast", "Constant"):
        return None
    return computed_in(site, low.pop(), types.FLOAT, lambda x: x.cast(types.FLOAT))
