"""Stacked bars of hours that were used, unused and not measured. The page gives the colours."""

from __future__ import annotations

import math
from collections.abc import Sequence
from html import escape
from typing import NamedTuple

from rusage_exporter.usage_report.answer import Row
from rusage_exporter.usage_report.columns import hours

KINDS = {"used": "used", "unused": "allocated and unused", "unmeasured": "not measured"}
_WIDTH, _HEIGHT = 920, 230
_LEFT, _RIGHT, _TOP, _BOTTOM = 72, 905, 10, 200
_MAX_LABELS = 12


class Bar(NamedTuple):
    label: str
    # Seconds, for each of KINDS.
    parts: Sequence[float]
    is_before_history: bool = False

    @classmethod
    def of(cls, label: str, row: Row, resource: str) -> Bar:
        measured = row.get(f"measured_allocated_{resource}_seconds", 0)
        used = row.get("cpu_seconds" if resource == "cpu" else "busy_gpu_seconds", 0)
        unused = row.get("unused_cpu_seconds", 0) if resource == "cpu" else measured - used
        unmeasured = row.get(f"allocated_{resource}_seconds", 0) - measured
        return cls(label, [max(0, it) for it in (used, unused, unmeasured)])

    @property
    def title(self) -> str:
        said = [f"{hours(it)} h {word}" for it, word in zip(self.parts, KINDS.values()) if it]
        return escape(f"{self.label}: {', '.join(said)}")


def ranking(bars: Sequence[Bar]) -> str:
    """In HTML, where the browser cuts a name that is too long."""
    most = max(sum(bar.parts) for bar in bars) or 1
    lines = []
    for bar in bars:
        parts = "".join(
            f'<i class="{kind}" style="width:{85 * part / most:.2f}%"></i>'
            for kind, part in zip(KINDS, bar.parts)
        )
        amount = hours(sum(bar.parts)) if any(bar.parts) else "-"
        lines.append(
            f'<bdi>{escape(bar.label)}</bdi><div title="{bar.title}">{parts}{amount}</div>'
        )
    return f'<div class="ranking">{"".join(lines)}</div>'


def over_time(caption: str, bars: Sequence[Bar]) -> str:
    most = max(sum(bar.parts) for bar in bars) / 3600 or 1
    power = 10.0 ** math.floor(math.log10(most / 5))
    step = next(n * power for n in (1, 2, 5, 10, 20) if n * power >= most / 5)
    levels = math.ceil(most / step)
    scale, room = (_BOTTOM - _TOP) / (levels * step), (_RIGHT - _LEFT) / len(bars)
    drawn = [f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{escape(caption)}">']
    if unknown := sum(bar.is_before_history for bar in bars):
        drawn.append(_box("unknown", _LEFT, _TOP, unknown * room, _BOTTOM - _TOP))
    for level in range(levels + 1):
        y = _BOTTOM - level * step * scale
        drawn.append(f'<path d="M{_LEFT} {y:.1f}H{_RIGHT}"/>')
        drawn.append(_text(_LEFT - 8, y + 4, "end", f"{level * step:,.10g}"))
    for number, bar in enumerate(bars):
        middle, y, width = _LEFT + (number + 0.5) * room, float(_BOTTOM), min(60, 0.8 * room)
        drawn.append(f"<g><title>{bar.title}</title>")
        for kind, part in zip(KINDS, bar.parts):
            y -= (height := part / 3600 * scale)
            drawn.append(_box(kind, middle - width / 2, y, width, height) if height else "")
        drawn.append("</g>")
        if number % math.ceil(len(bars) / _MAX_LABELS) == 0:
            drawn.append(_text(middle, _BOTTOM + 18, "middle", bar.label))
    return "".join([*drawn, "</svg>"])


def _box(kind: str, x: float, y: float, width: float, height: float) -> str:
    size = f'width="{width:.1f}" height="{height:.1f}"'
    return f'<rect class="{kind}" x="{x:.1f}" y="{y:.1f}" {size}/>'


def _text(x: float, y: float, anchor: str, text: str) -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(text)}</text>'
