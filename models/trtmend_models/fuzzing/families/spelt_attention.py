"""Attention as exporters spell it out, lowered to float16 or written in it. Masks often hide whole rows."""

from __future__ import annotations

from typing import Any

import numpy as np

from trtmend_models.fuzzing.writer import Writer

HEADS = 2
LOWEST = float(np.finfo(np.float32).min)


def generate(g: Writer) -> None:
    g.opset, g.tolerance = g.pick(13, 14, 18), 1e-2
    dtype = g.pick(np.float32, np.float32, np.float32, np.float16)
    if dtype == np.float32:
        g.options["precision"] = "float16"
    g.rounds_each_step = dtype == np.float16
    batch, queries = g.dim(1, 2), g.dim(1, 66)
    keys = g.pick(queries, g.dim(1, 66))
    size, value_size = g.pick((16, 16), (16, 16), (16, 16), (8, 8), (16, 24))
    lead = g.pick([batch, HEADS], [batch, HEADS], [batch, HEADS], [batch], [])
    q, k, v = (
        g.input(dtype, [*lead, *shape], (-1, 1)) for shape in ((queries, size), (keys, size), (keys, value_size))
    )
    merges_heads = len(lead) == 2 and g.chance(0.25)
    in_heads = g.op("Concat", g.size(q, 0), [HEADS], g.size(q, -2), g.size(k, -2), axis=0)
    merged = g.op("Concat", g.op("Mul", g.size(q, 0), [HEADS]), g.size(q, -2), g.size(k, -2), axis=0)
    if merges_heads:
        q, k, v = (_merged(g, x, width) for x, width in ((q, size), (k, size), (v, value_size)))
    rank = 3 if merges_heads else len(lead) + 2

    scores = _scores(g, q, k, rank, dtype)
    scores = g.op("Reshape", scores, in_heads) if merges_heads else scores
    shapes = [[queries, keys], [*lead[:1], *[1] * len(lead[1:]), g.pick(1, queries), keys]]
    hidden = None
    for _ in range(g.pick(0, 1, 1, 1, 2)):
        scores, hidden = _masked(g, scores, g.pick(*shapes), dtype)
    scores = g.op("Reshape", scores, merged) if merges_heads else scores
    weights = _weights(g, scores, dtype)
    if hidden and not merges_heads and g.chance():
        weights = g.op("Where", hidden, np.zeros((), dtype), weights)
    g.output(_weighted(g, weights, v, rank))


def _merged(g: Writer, x: str, width: int) -> str:
    return g.op("Reshape", x, g.op("Concat", g.op("Mul", g.size(x, 0), [HEADS]), g.size(x, 2), [width], axis=0))


def _turned(g: Writer, x: str, rank: int) -> str:
    return g.op("Transpose", x, perm=[*range(rank - 2), rank - 1, rank - 2])


def _scores(g: Writer, q: str, k: str, rank: int, dtype: Any) -> str:
    place, factor = g.pick("both", "query", "times", "over"), np.array(0.7, dtype)
    q = g.op("Mul", q, factor) if place in ("both", "query") else q
    k = g.op("Mul", k, factor) if place == "both" else k
    lead = g.pick("...", "bh"[: rank - 2])
    scores = g.pick(
        lambda: g.op("MatMul", q, _turned(g, k, rank)),
        lambda: g.op("MatMul", q, _turned(g, k, rank)),
        lambda: g.op("Einsum", q, k, equation=f"{lead}id,{lead}jd->{lead}ij"),
        lambda: g.op("Einsum", k, q, equation=f"{lead}jd,{lead}id->{lead}ij"),
    )()
    return g.op("Mul" if place == "times" else "Div", scores, factor) if place in ("times", "over") else scores


def _rows(values: list[float]) -> Any:
    """A third of the rows hold only the first value."""

    def draw(rng: np.random.Generator, shape: list[int]) -> np.ndarray:
        return np.where(rng.random([*shape[:-1], 1]) < 1 / 3, values[0], rng.choice(values, shape))

    return draw


def _masked(g: Writer, scores: str, shape: list[Any], dtype: Any) -> tuple[str, str | None]:
    """With the condition, where it selects on the scores."""
    low = g.pick(-np.inf, -1e4, *((LOWEST, LOWEST, -1e9) if dtype == np.float32 else ()))
    fill, zero, one = (np.array(x, dtype) for x in (low, 0, 1))
    form = g.pick("fill", "keep", "where", "where", "ones", "input", "bias", "learnt", "true")
    if form == "fill":
        hidden = g.input(bool, shape, _rows([1, 0]))
        return g.op("Where", hidden, fill, scores), hidden
    if form == "keep":
        return g.op("Where", g.input(bool, shape, _rows([0, 1])), scores, fill), None
    if form == "true":
        count = g.along("Squeeze", g.size(scores, -1), [0])
        mask = g.op("Where", g.op("GreaterOrEqual", g.op("Range", 0, count, 1), 0), zero, fill)
    elif form == "ones" and np.isfinite(low):
        mask = g.op("Mul", g.op("Sub", one, g.cast(g.input(np.int64, shape, _rows([0, 1])), dtype)), fill)
    elif form == "input":
        mask = g.input(dtype, shape, _rows([low, 0, 0, -1.5]))
    else:
        learnt = g.op("Erf", g.input(dtype, shape)) if form in ("bias", "learnt") else zero
        mask = learnt if form == "learnt" else g.op("Where", g.input(bool, shape, _rows([0, 1])), learnt, fill)
    masked = g.op("Add", *g.pick((scores, mask), (mask, scores)))
    return g.op("Max", masked, np.finfo(dtype).min) if g.chance(0.15) else masked, None


def _weights(g: Writer, scores: str, dtype: Any) -> str:
    if g.chance(0.3):
        weights = g.cast(g.op("Softmax", g.cast(scores, np.float32), axis=-1), dtype)
    else:
        weights = g.op("Softmax", scores, axis=-1)
    return g.op("Where", g.op("IsNaN", weights), np.zeros((), dtype), weights) if g.chance(0.6) else weights


def _weighted(g: Writer, weights: str, v: str, rank: int) -> str:
    return g.pick(
        lambda: g.op("MatMul", weights, v),
        lambda: g.op("MatMul", weights, v),
        lambda: g.op("Einsum", weights, v, equation="...ij,...jd->...di"),
        lambda: g.op("MatMul", _turned(g, v, rank), _turned(g, weights, rank)),
    )()
