"""The values of flags, as people, trtexec and Polygraphy spell them."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from trtmend.errors import UsageError
from trtmend.options import EVERY

ALL = "*"
_INTEGER = r"-?\d+"
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_TIMES = r"\s*[xX\u00d7*]\s*"
_LIST = r"[\[(][^\[\]()]*[\])]"
_SHAPE = rf"{_LIST}|scalar|{_INTEGER}(?:{_TIMES}{_INTEGER})+|{_INTEGER}(?:\s*,\s*{_INTEGER})*"

# Flags that Polygraphy lets take several words, with what such a word looks like.
_SHAPE_FLAGS = r"--(?:(?:trt-)?(?:min|opt|max)-shapes|(?:min|opt|max)Shapes|(?:input-)?shapes)"
_MULTI_WORD = {
    _SHAPE_FLAGS: rf".+:\s*(?:{_SHAPE})\s*,?",
    "--val-range": rf"(?:.+:)?{_LIST}",
    "--(?:[ar]tol|min-cosine|max-mismatch|top-k|max-length)": rf"(?:.+:)?{_NUMBER}",
}


def repeat_flags(words: Iterable[str]) -> list[str]:
    """`--atol 1e-3 y:0.1` becomes `--atol 1e-3 --atol y:0.1`."""
    result: list[str] = []
    flag, pattern, has_value = "", None, False
    for word in words:
        if result and pattern and has_value and _is_unfinished(result[-1]) and not word.startswith("--"):
            result[-1] += f" {word}"  # an unquoted `x:[1, 3]`
            continue
        if word.startswith("--"):
            flag, equals, _ = word.partition("=")
            pattern = next((value for name, value in _MULTI_WORD.items() if re.fullmatch(name, flag)), None)
            has_value = bool(equals)
        elif pattern and has_value and (re.fullmatch(pattern, word) or re.search(r":\[[^\]]*$", word)):
            result.append(flag)
        elif has_value:
            pattern = None
        else:
            has_value = True
        result.append(word)
    return result


def complete_half_io(words: Sequence[str]) -> list[str]:
    """`--half-io` with no names after it stands for all."""
    return [
        f"{word}={ALL}" if word == "--half-io" and re.fullmatch(r"-.*|.*\.(onnx\w*|engine)", following, re.I) else word
        for word, following in zip(words, [*words[1:], "-"], strict=False)
    ]


def _is_unfinished(word: str) -> bool:
    return word.rfind("[") > word.rfind("]")


def _unquoted(text: str) -> str:
    text = text.strip()
    is_quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" and text[0] not in text[1:-1]
    return text[1:-1] if is_quoted else text


def _entries(
    flag: str, texts: Iterable[str], value: str, example: str, optional_name: bool = False
) -> Iterator[tuple[str, str]]:
    """NAME:VALUE entries. A name may hold colons, so it ends at the first one that a whole value follows."""
    name = r"""(?:('[^']*'|"[^"]*"|.+?)\s*[:=]\s*)""" + ("??" if optional_name else "")
    entry = re.compile(rf"\s*{name}({value})(?:\s*[,;]\s*|\s+|$)", re.DOTALL)
    for text in map(_unquoted, texts):
        position = 0
        while position < len(text) or not text:
            match = entry.match(text, position)
            if match is None:
                raise UsageError(f"{flag} cannot read '{text[position:]}': write it as {example}")
            position = match.end()
            yield _unquoted(match[1] or EVERY), match[2]


def _unique(flag: str, pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in pairs:
        if found.setdefault(name, value) != value:
            raise UsageError(f"{flag} gives '{name or 'all names'}' two different values")
    return found


def _integers(flag: str, text: str) -> list[int]:
    parts = [part for part in re.split(rf"{_TIMES}|[\s,]+", text.strip("[]() ").replace("scalar", "")) if part]
    if not all(re.fullmatch(_INTEGER, part) and len(part) < 19 for part in parts):
        raise UsageError(f"{flag} needs whole numbers, not '{text}'")
    return list(map(int, parts))


def shapes(flag: str, texts: Iterable[str]) -> dict[str, list[int]]:
    return _unique(
        flag, ((name, _integers(flag, shape)) for name, shape in _entries(flag, texts, _SHAPE, "x:1x3x8x8,y:1x4"))
    )


def _spans(flag: str, texts: Iterable[str], item: str, example: str) -> dict[str, list[list[int]]]:
    """NAME=MIN:OPT:MAX. One item stands for all three; of two, the larger is the opt too."""
    entry = re.compile(rf"\s*(.+?)\s*=\s*((?:{item})(?:\s*:\s*(?:{item})){{0,2}})\s*(?:[,;]|\s|$)")
    pairs = []
    for text in map(_unquoted, texts):
        if entry.sub("", text) or not text:
            raise UsageError(f"{flag} cannot read '{text}': write it as {example}")
        for name, span in entry.findall(text):
            items = [_integers(flag, part) for part in span.split(":")]
            pairs.append((_unquoted(name), [*items, items[-1], items[-1]][:3]))
    return _unique(flag, pairs)


def dimensions(texts: Iterable[str]) -> dict[str, list[int] | str]:
    """Each is NAME=MIN:OPT:MAX, or NAME=FORMULA in other dimensions."""
    formulas, spans = [], []
    for text in map(_unquoted, texts):
        if match := re.fullmatch(r"([^=]+)=([^=:,]*[^\W\d][^=:,]*)", text):
            formulas.append((_unquoted(match[1]), _unquoted(match[2])))
        else:
            spans.append(text)
    ranges = _spans("--dim", spans, _INTEGER, "batch=1:2:8")
    return _unique("--dim", [*((name, [size for [size] in span]) for name, span in ranges.items()), *formulas])


def shape_values(texts: Iterable[str]) -> dict[str, list[list[int]]]:
    return _spans("--shape-values", texts, rf"{_LIST}|{_INTEGER}(?:{_TIMES}{_INTEGER})*", "size=8x8:32x32:64x64")


def assignments(texts: Iterable[str]) -> dict[str, Any]:
    pairs = []
    for text in map(_unquoted, texts):
        name, _, value = map(_unquoted, text.rpartition("="))
        spelt = re.sub(_NUMBER, _as_json_number, value.lower().replace("(", "[").replace(")", "]"))
        try:
            items = json.loads(f"[{re.sub(_TIMES, ',', spelt)}]")
        except (ValueError, RecursionError):
            items = []
        if not name or not items:
            raise UsageError(f"--set cannot read '{text}': write it as NAME=true, NAME=0.5 or NAME=[1,2]")
        pairs.append((name, items[0] if len(items) == 1 else items))
    return _unique("--set", pairs)


def _as_json_number(match: re.Match[str]) -> str:
    return repr(int(match[0]) if re.fullmatch(r"[-+]?\d{1,20}", match[0]) else float(match[0]))


def value_ranges(texts: Iterable[str]) -> dict[str, tuple[float, float]]:
    pair = rf"[\[(]\s*{_NUMBER}\s*,\s*{_NUMBER}\s*[\])]"
    entries = _entries("--val-range", texts, pair, "[0,1] or x:[0,255]", optional_name=True)
    return _unique("--val-range", ((name, tuple(map(float, text[1:-1].split(",")))) for name, text in entries))


def tolerances(flag: str, texts: Iterable[str]) -> dict[str, float]:
    entries = _entries(flag, texts, _NUMBER, "1e-3 or logits:1e-3", optional_name=True)
    return _unique(flag, ((name, float(text)) for name, text in entries))


def counts(flag: str, texts: Iterable[str]) -> dict[str, int]:
    entries = _entries(flag, texts, r"\d{1,18}", "8 or NAME:8", optional_name=True)
    return _unique(flag, ((name, int(text)) for name, text in entries))


def names(texts: Iterable[str]) -> list[str]:
    return [name for text in texts for part in _unquoted(text).split(",") if (name := _unquoted(part))]
