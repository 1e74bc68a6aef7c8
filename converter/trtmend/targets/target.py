"""One version of one product, for which a model is repaired."""

from __future__ import annotations

import re
from dataclasses import dataclass

from trtmend.errors import UsageError
from trtmend.targets import operators
from trtmend.targets.fact import Fact, Span
from trtmend.targets.plugins import BUNDLED
from trtmend.targets.products import PRODUCTS, TENSORRT, Product, Version, spelt

_SPELLING = re.compile(r"(?:tensorrt[-_](?=rtx))?(tensorrt|rtx)(?:[-_ =]*v?(\d{1,4})(?:\.(\d{1,4}))?(?:\.\d+)*)?")


@dataclass(frozen=True)
class Target:
    product: Product
    version: Version  # major and minor

    @classmethod
    def named(cls, backend: str) -> Target:
        """Without a version in `backend`, the product's assumed one."""
        product, version = read_backend(backend)
        return cls(product, version or product.assumed)

    @property
    def name(self) -> str:
        return self.product.name

    @property
    def label(self) -> str:
        """As --backend spells it."""
        return f"{self.name}-{spelt(self.version)}"

    @property
    def title(self) -> str:
        return self.product.title

    def __str__(self) -> str:
        return f"{self.title} {spelt(self.version)}"

    def span(self, fact: Fact) -> Span:
        span: Span = getattr(fact, self.name)
        return span

    def has(self, fact: Fact) -> bool:
        return self.span(fact).covers(max(self.product.oldest, min(self.version, self.product.newest)))

    def lacking(self, fact: Fact) -> str:
        """Who lacks it, as the subject of a sentence."""
        since = self.span(fact).since
        if since and self.version < since:
            return f"{self.title} before {spelt(since)}"
        return self.title if fact.holds_for_standard else "TensorRT"

    def parses(self, op: str) -> bool:
        fact = operators.IN_SOME_PARSERS.get(op)
        return self.has(fact) if fact else op in operators.IN_EVERY_PARSER

    @property
    def is_served_by_triton(self) -> bool:
        return self.product is TENSORRT

    def bundles(self, plugin: str) -> bool:
        return self.product is TENSORRT and plugin in BUNDLED and BUNDLED[plugin].covers(self.version)

    def refuses_type(self, op: str, type_name: str) -> bool:
        fact = operators.TYPE_GAPS.get((op, type_name))
        return fact is not None and not self.has(fact)

    @property
    def notes(self) -> list[str]:
        if self.version <= self.product.newest:
            return []
        newest = spelt(self.product.newest)
        return [f"{self} is newer than any that trtmend knows, and is taken to do what {newest} does."]


def read_backend(backend: str) -> tuple[Product, Version | None]:
    """The product and version in `tensorrt`, `rtx-1.7` or `tensorrt-10.3.0.30`."""
    found = _SPELLING.fullmatch(str(backend).strip().lower())
    if found is None:
        raise UsageError(
            f"unknown back end '{backend}'; choose from auto, tensorrt, rtx, or a version: tensorrt-10.3, rtx-1.7"
        )
    product = PRODUCTS[found[1]]
    version = (int(found[2]), int(found[3] or 0)) if found[2] else None
    if version and version < product.oldest:
        oldest = Target(product, product.oldest)
        raise UsageError(f"{Target(product, version)} is too old: the oldest that trtmend repairs for is {oldest}")
    return product, version
