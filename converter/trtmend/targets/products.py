"""The two products, and the releases of each that the facts cover."""

from __future__ import annotations

from dataclasses import dataclass

Version = tuple[int, ...]


@dataclass(frozen=True)
class Product:
    name: str  # as --backend spells it
    title: str
    oldest: Version
    newest: Version
    assumed: Version  # where no version is asked for, and none is installed


TENSORRT = Product("tensorrt", "TensorRT", oldest=(10, 3), newest=(11, 2), assumed=(10, 3))
RTX = Product("rtx", "TensorRT-RTX", oldest=(1, 4), newest=(1, 7), assumed=(1, 7))
PRODUCTS = {product.name: product for product in (TENSORRT, RTX)}


def spelt(version: Version) -> str:
    return ".".join(map(str, version))
