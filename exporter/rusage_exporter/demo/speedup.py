"""Shortens every window of the bundled rules, routing and dashboards by one factor."""

from __future__ import annotations

import re
from typing import Any

from rusage_exporter.config import values

# A duration that is a word of its own, or stands in `[2d:5m]`; not the end of a rule's name.
_DURATION = re.compile(r"(?<![\w.])[0-9]+[smhdw](?!\w)")
# PromQL's arithmetic has no durations, so rules write spans there as multiples of these.
_HOUR_OR_DAY = re.compile(r"(?<![\w.])(?:3600|86400)(?![\w.])")
_KEYS_WITH_DURATIONS = {
    "expr",
    "for",
    "keep_firing_for",
    "interval",
    "step",
    "group_wait",
    "group_interval",
    "repeat_interval",
    "resolve_timeout",
}


def shorten(text: str, factor: int) -> str:
    def divide(match: re.Match[str]) -> str:
        return f"{max(1, round(values.duration(match[0]) * 1000 / factor))}ms"

    text = _HOUR_OR_DAY.sub(lambda match: f"{int(match[0]) / factor:g}", text)
    return _DURATION.sub(divide, text)


def shorten_document(node: Any, factor: int) -> Any:
    """A parsed rule file, Alertmanager configuration or dashboard."""
    if isinstance(node, list):
        return [shorten_document(item, factor) for item in node]
    if isinstance(node, dict):
        return {
            key: shorten(value, factor)
            if key in _KEYS_WITH_DURATIONS
            else shorten_document(value, factor)
            for key, value in node.items()
        }
    return node
