"""Every attention operator that ONNX Runtime has a CPU kernel for, with its optional inputs and attributes."""

from __future__ import annotations

from typing import Any

import numpy as np

from trtmend_models.cases import Feed
from trtmend_models.fuzzing.writer import Writer

POSITIONS = 16  # in the rotary tables


def generate(g: Writer) -> None:
    dtype = g.pick(np.float32, np.float32, np.float16)
    if dtype == np.float16:
        g.tolerance = 1e-2
    g.opset = g.pick(11, 14, 17, 21)
    g.pick(standard, projected, multi_head, group_query, group_query)(g, dtype)


def standard(g: Writer, dtype: Any) -> None:
    g.opset = g.pick(23, 24)
    added, kept, total = _lengths(g, g.dim(1, 5), g.chance())
    # After a past, ONNX Runtime shows a lone query all the new keys, against the standard.
    batch, tokens = g.dim(1, 3), g.pick(added, g.dim(2, 4)) if kept else g.dim(1, 4)
    groups, size = g.pick(1, 2), g.pick(4, 16)
    heads, value_size = groups * g.pick(1, 3), g.pick(size, size, 6)
    attrs = {"is_causal": g.pick(0, 1), "scale": g.pick(None, 0.3), "softcap": g.pick(None, None, 1.5)}
    operands = [(heads, tokens, size), (groups, added, size), (groups, added, value_size)]
    if g.chance():
        inputs: list[Any] = [g.input(dtype, [batch, *shape]) for shape in operands]
    else:
        inputs = [g.input(dtype, [batch, length, count * width]) for count, length, width in operands]
        attrs |= {"q_num_heads": heads, "kv_num_heads": groups}
    shape = g.pick([tokens, total], [batch, 1, tokens, total], [1, heads, tokens, total])
    inputs.append(
        g.pick(lambda: None, lambda: g.input(bool, shape), lambda: g.input(dtype, shape, _masking_values(g, dtype)))()
    )
    count = 1
    if kept:
        inputs += [g.input(dtype, [batch, groups, kept, width]) for width in (size, value_size)]
        count = g.pick(3, 4)
    elif g.opset > 23 and g.chance():
        inputs += [None, None, g.input(np.int64, [batch], (0, 3))]
    mode = g.pick(0, 1, 3) if count == 4 else None
    g.output(*g.ops("Attention", count, *inputs, qk_matmul_output_mode=mode, **attrs))


def projected(g: Writer, dtype: Any) -> None:
    batch, heads = g.dim(1, 3), g.pick(1, 2)
    tokens, kept, total = _lengths(g, g.dim(1, 5), g.chance())
    sizes = [4 * heads, 4 * heads, g.pick(4, 4 if kept else 2) * heads]
    x, weights = g.input(dtype, [batch, tokens, 6], (-1, 1)), g.input(dtype, [6, sum(sizes)], (-1, 1))
    past = g.input(dtype, [2, batch, heads, kept, 4]) if kept else None
    optional = [
        _mask(g, batch, tokens, total, "ends and starts"),
        past,
        None if past else _bias(g, dtype, batch, heads, tokens, total),
    ]
    attrs = _masking(g) | {"num_heads": heads, "qkv_hidden_sizes": sizes if len(set(sizes)) > 1 else None}
    bias = g.input(dtype, [sum(sizes)], (-1, 1))
    g.output(*g.ops("com.microsoft::Attention", 2 if kept else 1, x, weights, bias, *optional, **attrs))


def multi_head(g: Writer, dtype: Any) -> None:
    batch, heads, size, is_cross = g.dim(1, 3), g.pick(1, 2), g.pick(4, 16), g.chance(0.25)
    added, kept, total = _lengths(g, g.dim(1, 5), not is_cross and g.chance())
    tokens, value_size = g.pick(added, g.dim(1, 4)), size if kept or is_cross else g.pick(size, 6)
    inputs: list[Any] = [g.input(dtype, [batch, tokens, heads * size])]
    for width in (size, value_size):
        inputs.append(g.input(dtype, [batch, heads, added, width] if is_cross else [batch, added, heads * width]))
    inputs.append(g.input(dtype, [heads * (2 * size + value_size)], (-1, 1)) if g.chance() else None)
    inputs += [_mask(g, batch, tokens, total), _bias(g, dtype, batch, heads, tokens, total)]
    if kept:
        inputs += [g.input(dtype, [batch, heads, kept, size]) for _ in range(2)]
    count = 3 if kept else 1 if value_size != size else g.pick(1, 3)
    g.output(*g.ops("com.microsoft::MultiHeadAttention", count, *inputs, num_heads=heads, **_masking(g)))


def group_query(g: Writer, dtype: Any) -> None:
    batch, tokens, groups, size = g.dim(1, 3), g.dim(1, 4), g.pick(1, 2), g.pick(16, 32)
    heads, total = groups * g.pick(1, 3), g.dim(1, 10)
    widths = [heads * size, groups * size, groups * size]
    inputs: list[Any] = [g.input(dtype, [batch, tokens, width]) for width in g.pick(widths, [sum(widths)])]
    inputs += [None] * (3 - len(inputs))
    kept = g.dim(0, 10)
    pasts = [g.input(dtype, [batch, groups, kept, size]) for _ in range(2)]
    last, mask = g.input(np.int32, [batch]), g.input(np.int64, [batch, total])
    inputs += [*pasts, last, g.cast(g.size(mask, 1), np.int32)]
    attrs = {"scale": g.pick(None, 0.3), "softcap": g.pick(None, None, 1.5), "smooth_softmax": g.pick(None, None, 1)}
    attrs |= g.pick({}, {}, {"local_window_size": g.pick(1, 3)}, {"causal": 0})
    if g.chance(0.6):
        pairs = g.pick(8, size // 2)
        inputs += [g.input(dtype, [POSITIONS, pairs], (-1, 1)) for _ in range(2)]
        inputs.append(g.input(np.int64, [batch, tokens], (0, 8)) if g.chance(0.3) else None)
        attrs |= {"do_rotary": 1, "rotary_interleaved": g.pick(0, 1)}
    else:
        inputs += [None] * 3
    bias = _bias(g, dtype, batch, heads, tokens, total)
    inputs += [bias, g.input(dtype, [heads]) if g.chance(0.3) else None]

    def adjust(feed: Feed) -> None:
        """A first prompt, or a later step, in a cache that grows or that has room to spare."""
        samples, new = feed[inputs[0]].shape[:2]
        room = feed[pasts[0]].shape[2]
        before = 0 if samples > 1 and new > 1 else g.rng.randint(0, min(room, 10 - new))
        feed[mask] = np.ones((samples, before + new), np.int64)
        feed[last] = g.arrays.integers(new - 1 if before else 0, before + new, samples).astype(np.int32)
        feed[last][0] = before + new - 1
        if bias:
            feed[bias] = _resized(g, feed[bias], before + new)

    g.adjust_feed = adjust
    g.output(*g.ops("com.microsoft::GroupQueryAttention", 3, *inputs, num_heads=heads, kv_num_heads=groups, **attrs))


def _masking(g: Writer) -> dict[str, Any]:
    return {"unidirectional": g.pick(0, 1), "scale": g.pick(None, 0.3), "mask_filter_value": g.pick(-3.0, -99.0, -3e38)}


def _lengths(g: Writer, added: str, has_past: bool) -> tuple[str | int, int | None, str | int]:
    """Of the new keys, the past and both. Masks must fit their sum, so with a past they are fixed."""
    if not has_past:
        return added, None, added
    new, kept = g.pick(1, 3), g.pick(1, 4)
    return new, kept, new + kept


def _mask(g: Writer, batch: str, tokens: str | int, total: str | int, *more_forms: str) -> str | None:
    form = g.pick("none", "ends", "keys", "pairs", *more_forms)
    if form == "none":
        return None
    if form == "ends":
        return g.input(np.int32, [batch], (0, 5))
    if form == "ends and starts":
        return g.op("Concat", g.input(np.int32, [batch], (0, 5)), g.input(np.int32, [batch], (0, 2)), axis=0)
    return g.input(np.int32, [batch, total] if form == "keys" else [batch, tokens, total], (0, 1))


def _bias(g: Writer, dtype: Any, batch: str, heads: int, tokens: str | int, total: str | int) -> str | None:
    shape = [g.pick(1, batch), g.pick(1, heads), tokens, total]
    return g.input(dtype, shape, g.pick((-2, 2), _masking_values(g, dtype))) if g.chance(0.5) else None


def _masking_values(g: Writer, dtype: Any) -> list[float]:
    """So many hide their key that whole rows are hidden, as by padding on the left."""
    lowest = float(np.finfo(dtype).min)
    return [0, 1, *g.pick([-np.inf], [-np.inf] * 4, [lowest] * 4, [lowest, -np.inf] * 2)]


def _resized(g: Writer, x: np.ndarray, length: int) -> np.ndarray:
    return g.arrays.choice(x.ravel(), (*x.shape[:-1], length))
