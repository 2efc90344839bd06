"""Text for people: other people's words made safe, and amounts written out."""

from __future__ import annotations

import time
from collections.abc import Iterable

_BYTE_UNITS = ("B", "KiB", "MiB", "GiB", "TiB")
_MAX_NAMED = 5


def printable(text: str) -> str:
    """Job owners and remote daemons must not forge a line of the log, or steer a terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def valid_text(text: str) -> str:
    """File names and JSON strings need not be UTF-8, and one bad label costs the whole scrape."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def short_host(name: str) -> str:
    return name.partition(".")[0].lower()


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(items: Iterable[str], separator: str = ", ") -> str:
    """A list that still fits a line when a thousand nodes are down."""
    distinct = list(dict.fromkeys(items))
    rest = len(distinct) - _MAX_NAMED
    return separator.join(distinct[:_MAX_NAMED]) + (f" and {rest} more" if rest > 0 else "")


def size(amount: float) -> str:
    """A measurement, in the units in which memory is requested."""
    return f"{amount / 2**20:.1f} MiB" if amount < 2**30 else f"{amount / 2**30:.2f} GiB"


def duration(seconds: float) -> str:
    """A measurement, as schedulers print it."""
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}"


def byte_unit(amount: float) -> tuple[int, str]:
    power = sum(abs(amount) >= 999.5 * 1024**n for n in range(len(_BYTE_UNITS) - 1))
    return 1024**power, _BYTE_UNITS[power]


def rough_size(amount: float) -> str:
    """An estimate, to no more digits than it has."""
    scale, unit = byte_unit(amount)
    return f"{amount / scale:.3g} {unit}"


def rough_duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    if seconds < 90 * 60:
        return f"{seconds / 60:.0f} min"
    if seconds < 48 * 3600:
        return f"{round(seconds / 3600, 1):g} hours"
    return f"{round(seconds / 86400, 1):g} days"


def local_time(epoch: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(epoch))


def utc_time(epoch: float) -> str:
    """For a reader who is somewhere else, as that of a ticket is."""
    return time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(epoch))
