from __future__ import annotations

import json

from trtmend.results import Report


def render(report: Report) -> str:
    # JSON has no infinity, which is the error where only one side is a number; it becomes a string.
    portable = json.loads(json.dumps(report.to_dict()), parse_constant=str)
    return json.dumps(portable, indent=2) + "\n"
