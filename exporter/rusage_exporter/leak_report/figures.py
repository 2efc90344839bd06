"""Numbers and times for people, to no more digits than an estimate has."""

from __future__ import annotations

import time

_UNITS = ("B", "KiB", "MiB", "GiB", "TiB")


def byte_unit(amount: float) -> tuple[int, str]:
    power = sum(abs(amount) >= 999.5 * 1024**n for n in range(len(_UNITS) - 1))
    return 1024**power, _UNITS[power]


def size(amount: float) -> str:
    scale, unit = byte_unit(amount)
    return f"{amount / scale:.3g} {unit}"


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    if seconds < 90 * 60:
        return f"{seconds / 60:.0f} min"
    if seconds < 48 * 3600:
        return f"{round(seconds / 3600, 1):g} hours"
    return f"{round(seconds / 86400, 1):g} days"


def moment(epoch: float) -> str:
    """In UTC, since the reader of a ticket is somewhere else."""
    return time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(epoch))


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
