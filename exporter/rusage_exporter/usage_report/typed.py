"""Ids, durations and times as people type them. Each parser raises ValueError with the cause."""

from __future__ import annotations

import calendar
import re
from collections.abc import Sequence
from datetime import date, datetime, timedelta, timezone

from rusage_exporter.controller.listing.states import STATES
from rusage_exporter.outcomes import OUTCOMES

_UNITS = {
    name: seconds
    for names, seconds in {
        "s sec secs second seconds": 1,
        "m min mins minute minutes": 60,
        "h hr hrs hour hours": 3600,
        "d day days": 86400,
        "w week weeks": 7 * 86400,
        "y year years": 365 * 86400,
    }.items()
    for name in names.split()
}
_TERM = r"([0-9]{1,9}(?:\.[0-9]{1,9})?) *([A-Za-z]+) *"
_TIME = re.compile(
    r"([0-9]{4})[-/]([0-9]{1,2})(?:[-/]([0-9]{1,2})"
    r"(?:[T ]([0-9]{1,2}):([0-9]{2})(?::([0-9]{2})(?:[.,][0-9]+)?)?"
    r" ?(Z|UTC|([+-])([0-9]{2}):?([0-5][0-9])?)?)?)?",
    re.IGNORECASE,
)
_MONTHS = [name.lower() for name in calendar.month_name]
# Slurm's short codes, and the words of other schedulers.
_OTHER_WORDS = {
    "r": "running",
    "s": "suspended",
    "cd": "completed",
    "f": "failed",
    "to": "timeout",
    "nf": "node_failure",
    "node_fail": "node_failure",
    "pr": "preempted",
    "oom": "out_of_memory",
    "ca": "cancelled",
    "canceled": "cancelled",
    "removed": "cancelled",
}


def duration(text: str) -> float:
    text = text.strip()
    if text == "0":
        return 0
    if clock := re.fullmatch(r"(?:([0-9]{1,5})-)?([0-9]{1,5}):([0-5][0-9]):([0-5][0-9])", text):
        return sum(int(n) * unit for n, unit in zip(clock.groups("0"), (86400, 3600, 60, 1)))
    terms = re.findall(_TERM, text) if re.fullmatch(f"(?:{_TERM})+", text) else []
    if any(unit == "M" or unit.lower().startswith("mo") for _, unit in terms):
        raise ValueError("months differ in length: give days, or --month. Minutes are m")
    if not terms or any(unit.lower() not in _UNITS for _, unit in terms):
        raise ValueError("expected a duration with its unit, such as 30m, 12h, 7d or 1:30:00")
    return sum(float(number) * _UNITS[unit.lower()] for number, unit in terms)


def moment(text: str, now: float) -> float:
    """A date is its first instant, and a time without a zone is local."""
    text = text.strip()
    word = text.lower()
    if word == "now":
        return now
    if word in ("today", "yesterday"):
        return midnight(date.fromtimestamp(now) - timedelta(days=word == "yesterday"))
    if re.fullmatch(r"@?[0-9]{9,11}(\.[0-9]+)?", text):
        return float(text.lstrip("@"))
    if found := _TIME.fullmatch(text):
        return _from_fields(found)
    ago = re.sub(r"(?i)^(now *)?-| +ago$", "", text)
    if re.match(r"[0-9.]+ *[A-Za-z]|([0-9]+-)?[0-9]+:[0-9]+:[0-9]+$", ago):
        return max(0.0, now - duration(ago))
    raise ValueError("expected a time such as 7d, yesterday, 2026-11-01 or 2026-11-01T08:00")


def _from_fields(found: re.Match[str]) -> float:
    year, month, day, hour, minute, second = (int(it or 0) for it in found.groups()[:6])
    if not 1970 <= year < 3000:
        raise ValueError("expected a year from 1970 to 2999")
    offset = timedelta(hours=int(found[9] or 0), minutes=int(found[10] or 0))
    if offset >= timedelta(days=1):
        raise ValueError("no time zone is a day from UTC")
    zone = timezone(-offset if found[8] == "-" else offset) if found[7] else None
    when = datetime(year, month, day if found[3] else 1, hour, minute, second, tzinfo=zone)
    return max(0.0, when.timestamp())


def month(text: str, now: float) -> tuple[float, float]:
    """A month's name is the latest month of that name."""
    word, today = text.strip().lower(), date.fromtimestamp(now)
    named = re.fullmatch(r"([a-z]{3,9})(?:[ -]([0-9]{4}))?", word)
    numbers = [n for n, name in enumerate(_MONTHS) if named and name.startswith(named[1])]
    if word in ("this", "last"):
        year, index = divmod(today.year * 12 + today.month - 1 - (word == "last"), 12)
        number = index + 1
    elif named and numbers:
        number = numbers[0]
        year = int(named[2] or today.year - (number > today.month))
    elif found := re.fullmatch(r"([0-9]{4})[-/]([0-9]{1,2})", word):
        year, number = int(found[1]), int(found[2])
    else:
        raise ValueError("expected a month such as 2026-11, november, this or last")
    if not 1971 <= year < 3000:
        raise ValueError("expected a year from 1971 to 2999")
    first = date(year, number, 1)
    return midnight(first), midnight(next_month(first))


def next_month(day: date) -> date:
    return (day.replace(day=1) + timedelta(days=31)).replace(day=1)


def midnight(day: date) -> float:
    return datetime(day.year, day.month, day.day).timestamp()


def array(text: str) -> str:
    """Any task names its whole array."""
    if found := re.fullmatch(r"0*([0-9]{1,20})([_.\[]\S*)?", text.strip()):
        return found[1]
    raise ValueError("expected an array's id, such as 123, 123_4, 123.0 or 123[]")


def states(words: Sequence[str]) -> list[str]:
    found: list[str] = []
    for each in words:
        word = each.lower().replace("-", "_")
        word = _OTHER_WORDS.get(word, word)
        if word in ("pending", "pd", "idle"):
            raise ValueError("only jobs that have started are listed; for idle ones, give --idle")
        if word not in (*STATES, "ended"):
            raise ValueError(f"expected ended, or any of {', '.join(STATES)}")
        found += OUTCOMES if word == "ended" else [word]
    return found
