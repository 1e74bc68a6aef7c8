"""The fused operators of hybrid decoders: gates, short convolutions with a state, and linear attention."""

from __future__ import annotations

from trtmend.model import types
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.lowering import lowering
from trtmend.rules.operators.common import zeros
from trtmend.rules.transformers.activations import silu
from trtmend.rules.transformers.heads import fixed_length

_UPDATE_RULES = ("linear", "gated", "delta", "gated_delta")


@lowering("com.microsoft::GatedAdd")
def gated_add(b: Builder, x: Value, y: Value, gate: Value) -> Value:
    """GatedAdd(x, y, gate) = x + y · gate"""
    return x + y * gate


@lowering("com.microsoft::ScaledSiLU")
def scaled_silu(b: Builder, x: Value, scale: Value | None = None, *, alpha: float = 1.0) -> Value:
    """ScaledSiLU(x) = SiLU(alpha · x)"""
    factor = alpha if scale is None else b.scalar(scale).cast(types.FLOAT)
    return silu(b, (x.cast(types.FLOAT) * factor).cast(x.dtype))


def _normalised_in_groups(b: Builder, x: Value, groups: Value | int, epsilon: float) -> Value:
    *rows, width = b.dims(x)
    wide = b.reshape(x.cast(types.FLOAT), [*rows, groups, width / groups])
    return wide / b.op("Sqrt", b.along("ReduceMean", wide * wide, [-1]) + epsilon)


@lowering("com.microsoft::GatedRMSNorm")
def gated_rms_norm(
    b: Builder, x: Value, scale: Value, gate: Value, *, epsilon: float = 1e-5, activation: str = "silu"
) -> Value:
    """GatedRMSNorm(x, scale, gate) = RMSNormalization(each head of x, scale) · SiLU(gate), or Sigmoid"""
    y = _normalised_in_groups(b, x, b.dim(x, -1) / b.dim(scale, 0), epsilon) * scale.cast(types.FLOAT)
    gate = gate.cast(types.FLOAT)
    return (b.reshape(y, b.dims(x)) * (b.op("Sigmoid", gate) if activation == "sigmoid" else silu(b, gate))).cast(
        x.dtype
    )


@lowering("com.microsoft::BranchwiseRMSNorm")
def branchwise_rms_norm(
    b: Builder, x: Value, scale: Value | None = None, *, epsilon: float = 1e-5, num_branches: int = 0
) -> Value:
    """BranchwiseRMSNorm(x, scale) = RMSNormalization(each branch of x, scale)"""
    y = _normalised_in_groups(b, x, num_branches or 1, epsilon)
    y = y if num_branches else b.reshape(y, b.dims(x))
    if scale is not None:
        y = y * b.reshape(scale.cast(types.FLOAT), [-1, b.dim(y, -1)])
    return b.reshape(y, b.dims(x)).cast(x.dtype)


@lowering("com.microsoft::LinearAttentionGate")
def linear_attention_gate(
    b: Builder, x: Value, bias: Value, scale: Value, rate: Value | None = None
) -> list[Value | None]:
    """LinearAttentionGate(a, bias, scale, b) = scale · Softplus(a + bias), and Sigmoid(b)"""
    decay = b.op("Softplus", x.cast(types.FLOAT) + bias) * scale
    return [decay.cast(x.dtype), None if rate is None else b.op("Sigmoid", rate)]


@lowering("com.microsoft::CausalConvWithState")
def causal_conv(
    b: Builder,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    past: Value | None = None,
    *,
    activation: str = "none",
    dilation: int = 1,
    ndim: int = 1,
    channels_last: int = 0,
    state_window: int = 0,
) -> list[Value]:
    """CausalConvWithState(x, past) = a depthwise Conv of [past, x], and the end of that"""
    if ndim != 1 or channels_last or state_window:
        raise Declined("no form is known but for one axis of time, channels first, and one state")
    kept = (fixed_length(weights, 2) - 1) * dilation
    line = b.pad(x, 2, kept, 0) if past is None else b.concat([past, x], 2)
    operands = [line, weights, *([] if bias is None else [bias])]
    y = b.op("Conv", *operands, group=fixed_length(weights, 0), dilations=[dilation])
    return [y if activation == "none" else silu(b, y), b.gather(line, b.arange(kept) + b.dim(x, 2), 2)]


@lowering("com.microsoft::LinearAttention", action="computed by a Loop over the tokens")
def linear_attention(
    b: Builder,
    query: Value,
    key: Value,
    value: Value,
    past: Value | None = None,
    decay: Value | None = None,
    rate: Value | None = None,
    *,
    q_num_heads: int,
    kv_num_heads: int,
    update_rule: str = "gated_delta",
    scale: float = 0.0,
    chunk_size: int = 0,
    state_window: int = 0,
) -> list[Value]:
    """LinearAttention: for each token, S ← exp(g) · S; S ← S + k ⊗ β · (v - k · S); the result is scale · q · S"""
    decays, corrects = "gated" in update_rule, "delta" in update_rule
    if update_rule not in _UPDATE_RULES or state_window or (decays and decay is None) or (corrects and rate is None):
        raise Declined("no form is known for its update rule with these inputs")
    (batch, tokens, _), size = b.dims(query), fixed_length(query, 2) // q_num_heads
    heads = max(q_num_heads, kv_num_heads)

    def by_heads(x: Value, own: int, wanted: int = kv_num_heads) -> Value:
        """[tokens, batch, the state's heads, those that read each, features]"""
        width = fixed_length(x, 2) // own
        x = b.reshape(b.transpose(x.cast(types.FLOAT), [1, 0, 2]), [tokens, batch, own, width])
        x = x if own == wanted else b.gather(x, [head * own // wanted for head in range(wanted)], 2)
        return b.reshape(x, [tokens, batch, kv_num_heads, wanted // kv_num_heads, width])

    queries = by_heads(query, q_num_heads, heads) * (scale or size**-0.5)
    keys, values = by_heads(key, fixed_length(key, 2) // size), by_heads(value, kv_num_heads)
    fadings = b.op("Exp", by_heads(decay, kv_num_heads)) if decays and decay is not None else None
    rates = by_heads(rate, fixed_length(rate, 2)) if corrects and rate is not None else None
    goes_on = b.constant(True)

    def step(token: Value, state: Value) -> list[Value]:
        k, v = b.gather(keys, token), b.gather(values, token)
        if fadings is not None:
            state = state * b.transpose(b.gather(fadings, token), [0, 1, 3, 2])
        if rates is not None:
            v = (v - k @ state) * b.gather(rates, token)
        state = state + b.transpose(k, [0, 1, 3, 2]) * v
        return [b.op("Identity", goes_on), state, b.gather(queries, token) @ state]

    width = b.dim(values, 4)
    start = zeros(b, [batch, kv_num_heads, size, width], types.FLOAT) if past is None else past.cast(types.FLOAT)
    state, rows = b.loop(tokens, goes_on, [start], step)
    y = b.transpose(b.reshape(rows, [tokens, batch, width * heads]), [1, 0, 2])
    return [y.cast(query.dtype), state.cast((query if past is None else past).dtype)]
