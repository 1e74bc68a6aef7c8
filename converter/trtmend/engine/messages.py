"""TensorRT's error messages, without what only its own developers can use."""

from __future__ import annotations

import re

NO_REASON = "it gives no reason"

_NOISE = re.compile(
    r"\[[^\[\]]*\]\s*Error Code 1: Cuda Runtime.*"  # the missing driver, which is not what failed
    r"|^Invalid Node - [^\n]*\n"
    r"|\[\w+\.(?:cpp|h)[:\w ]+\] ?"
    r"|\s*In \w+(?:\(\))? at /[^\s)]+"
    r"|\s*\(See http\S+[^)]*\)",
    re.DOTALL,
)
_WRAPPERS = re.compile(r"^.*?Error Code \d+: [A-Za-z ]+? \((.*)\)\s*$", re.DOTALL)
_INTERNAL_CHECK = re.compile(r"(?:CHECK\((?P<a>.*?)\)|Assertion (?P<b>.*?)) failed\.(?P<words>.*)", re.DOTALL)
_EXPLAINED = (
    re.compile(r'.*? && "([^"]*(?:" "[^"]*)*)"', re.DOTALL),  # condition && "words"
    re.compile(r"Assertion failed: .*?(?<!:): (.+)", re.DOTALL),  # Assertion failed: condition: words
)


def plain(message: str) -> str:
    """The part that is written for people; failing that, the name of the check that failed."""
    text = _NOISE.sub("", message).strip()
    text = _WRAPPERS.sub(r"\1", text)
    if check := _INTERNAL_CHECK.search(text):
        text = check["words"].strip() or f"its internal check `{check['a'] or check['b']}` fails"
    elif explained := next(filter(None, (pattern.fullmatch(text) for pattern in _EXPLAINED)), None):
        text = explained[1].replace('" "', "")
    text = " ".join(text.split())
    return NO_REASON if text in ("", "false") else text
