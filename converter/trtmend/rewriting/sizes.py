"""Symbolic sizes as graph values."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import partial

from trtmend.model import dims, types
from trtmend.model.dims import Atom, Dim
from trtmend.model.graph import Tensor
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.exits import Declined
from trtmend.targets.forms import MAX_RANK


def size_value(b: Builder, dim: Dim, near: Iterable[Tensor] = (), known: Mapping[Dim, Value] | None = None) -> Value:
    """`dim` as an int64 scalar, from `known` values and the shapes of the model's inputs and the tensors `near`."""
    places: dict[Dim, Callable[[], Value]] = {}
    for tensor in (*near, *b.model_inputs):
        x = b.value(tensor)
        if tensor.elements is not None and tensor.rank == 1 and tensor.dtype == types.INT64:
            places |= {element: partial(b.gather, x, position) for position, element in enumerate(tensor.elements)}
        if tensor.elements is not None and tensor.rank == 0 and tensor.dtype == types.INT64:
            places[tensor.elements.item()] = partial(b.value, tensor)
        if tensor.shape and len(tensor.shape) <= MAX_RANK and tensor.dtype not in types.UNBINDABLE:
            places |= {length: partial(b.dim, x, axis) for axis, length in enumerate(tensor.shape)}

    def of_dim(dim: Dim) -> Value:
        if known and dim in known:
            return known[dim]
        if isinstance(dim, dims.Expr) and dim in places:
            return places[dim]()
        parts = [
            b.product([of_atom(atom) for atom in monomial]) * factor for monomial, factor in dims.terms(dim).items()
        ]
        return sum(parts[1:], parts[0]) if parts else b.constant(0, types.INT64)

    def of_atom(atom: Atom) -> Value:
        alone = dims.Expr({(atom,): 1})
        if alone in places or alone in (known or {}):
            return of_dim(alone)
        if not atom.args:
            raise Declined("a size that it needs cannot be computed from the input shapes")
        if atom.kind == "scaled":
            length, numerator, denominator = atom.args
            assert isinstance(numerator, int) and isinstance(denominator, int)
            return b.floor(of_dim(length).cast(types.FLOAT) * (numerator / denominator)).cast(types.INT64)
        x, y = of_dim(atom.args[0]), of_dim(atom.args[-1])
        if atom.kind == "floordiv":
            y = y if y.constant is not None else b.where(b.equal(y, 0), 1, y)
            return x / y if dims.bounds(atom.args[0])[0] >= 0 else (x - x % y) / y
        return {
            "mod": lambda: x % y,
            "min": lambda: b.minimum(x, y),
            "max": lambda: b.maximum(x, y),
            "broadcast": lambda: b.where(b.equal(x, 1), y, x),
            "is_zero": lambda: b.where(b.equal(x, 0), 1, 0),
            "is_negative": lambda: b.where(x < 0, 1, 0),
        }[atom.kind]()

    return of_dim(dim)
