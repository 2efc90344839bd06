"""A reply of /api/v1/job, as figures or as the text that `job` prints and a mail holds."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from rusage_exporter.job_summary import advice, arrays, display
from rusage_exporter.text import printable


def figures(reply: Mapping[str, Any]) -> dict[str, Any]:
    """Of a reply that has one job, or an array."""
    if "array" in reply:
        return arrays.sum_up(reply)
    job = reply["jobs"][0]
    pending = {"pending": reply["pending"]} if "pending" in reply else {}
    return {**job, **pending, "advice": advice.advise(job)}


def text(reply: Mapping[str, Any]) -> str:
    describe = display.describe_array if "array" in reply else display.describe
    return "\n".join(map(printable, describe(figures(reply))))
