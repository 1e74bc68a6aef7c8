"""Several shape profiles, spelt as in trtexec: the shape flags after `--profile N` belong to that profile.

The parser forgets the order of flags, so each profile's flags are packed into the value of its `--profile` first.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping

from trtmend.errors import UsageError


def pack(words: Iterable[str], shape_flags: Mapping[str, str]) -> list[str]:
    """`shape_flags` gives the parameter's name for each spelling."""
    others: list[str] = []
    profiles: list[tuple[str, dict[str, list[str]]]] = []
    remaining = iter(words)
    for word in remaining:
        flag, equals, value = word.partition("=")
        if flag == "--profile":
            profiles.append((value if equals else next(remaining, ""), {}))
        elif profiles and flag in shape_flags:
            profiles[-1][1].setdefault(shape_flags[flag], []).append(value if equals else next(remaining, ""))
        else:
            others.append(word)
    return [*others, *(f"--profile={json.dumps(profile)}" for profile in profiles)]


def unpack(packed: Iterable[str]) -> list[dict[str, list[str]]]:
    profiles = list(map(json.loads, packed))
    numbers = [str(number) for number in range(len(profiles))]
    if sorted(number for number, _ in profiles) != sorted(numbers):
        raise UsageError(f"give each --profile once, numbered {', '.join(numbers)}")
    return [dict(profiles)[number] for number in numbers]
