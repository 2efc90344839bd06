"""The forms that values take in the output of Slurm's commands.

No error quotes its value, which in a shifted row may be a user's name.
"""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterable
from functools import lru_cache

_NO_VALUE = {"", "N/A", "NONE", "None", "Unknown", "UNLIMITED", "NOT_SET", "INVALID", "(null)"}
_SIZE = re.compile(r"([0-9]{1,20}(?:\.[0-9]+)?)([KMGTP]?)")
_UP_TO_MINUTES = re.compile(r"(?:(?:([0-9]{1,20})-)?([0-9]{1,20}):)?([0-9]{1,20})")
_SECONDS = re.compile(r"[0-9]{2}(?:\.[0-9]+)?")
WHOLE_SECONDS = {f"{number:02}": number for number in range(60)}
# A million CPUs for three years. Slurm's "no value", printed as a duration, is far above it.
MAX_CPU_SECONDS = 1e14
_SPAN = re.compile(r"([0-9]{1,10})(?:-([0-9]{1,10})(?::([1-9][0-9]{0,9}))?)?")
_HOST = re.compile(r"(?:[^,\[\]\s]|\[[^\[\]]+\])+")
_GPUS_ON_NODE = re.compile(r"(?:^|,)gpu(?::[^:,()]+)??(?::(?=[0-9]+\(IDX)|\(CNT:)([0-9]{1,6})[()]")
_MAX_HOSTS = 200_000
_MAX_HOST = 255


def text(raw: str) -> str | None:
    return None if raw in _NO_VALUE else raw


def whole(raw: str) -> int | None:
    return int(raw) if raw.isdigit() and raw.isascii() and len(raw) < 12 else None


def epoch(raw: str) -> float | None:
    """A time printed under SLURM_TIME_FORMAT=%s. Slurm keeps "never" as 0."""
    return (int(raw) or None) if raw.isdigit() and raw.isascii() and len(raw) < 12 else None


def size(raw: str) -> float | None:
    """Bytes, from a TRES memory figure. 0 means "all of the node's", which is no known size."""
    match = _SIZE.fullmatch(raw)
    if match is None:
        return None
    return _bytes(match[1], match[2] or "M") or None


def used_size(raw: str) -> float | None:
    """Bytes, from one of sacct's usage figures. There a bare number is bytes, and 0 is a figure."""
    if raw.isdigit() and raw.isascii() and len(raw) <= 20:
        return int(raw)
    if raw in _NO_VALUE:
        return None
    match = _SIZE.fullmatch(raw)
    if match is None:
        raise ValueError("expected a size")
    return _bytes(match[1], match[2] or " ")


def _bytes(number: str, unit: str) -> float:
    return round(float(number) * (1 << 10 * " KMGTP".index(unit)))


def duration(raw: str) -> float | None:
    """Seconds, from `MM:SS`, `MM:SS.mmm`, `HH:MM:SS` or `D-HH:MM:SS`."""
    head, _, tail = raw.rpartition(":")
    seconds: float | None = WHOLE_SECONDS.get(tail)
    if seconds is None:
        if raw in _NO_VALUE:
            return None
        if not _SECONDS.fullmatch(tail):
            raise ValueError("expected a duration")
        seconds = float(tail)
    total = whole_minutes(head) + seconds
    return total if total < MAX_CPU_SECONDS else None


# Over a week's worth.
@lru_cache(maxsize=2**14)
def whole_minutes(raw: str) -> int:
    """In seconds."""
    match = _UP_TO_MINUTES.fullmatch(raw)
    if match is None:
        raise ValueError("expected a duration")
    days, hours, minutes = map(int, match.groups("0"))
    return ((days * 24 + hours) * 60 + minutes) * 60


def duration_if_any(raw: str) -> float | None:
    """For a field that a record can do without."""
    try:
        return duration(raw)
    except ValueError:
        return None


def tres(raw: str) -> dict[str, str]:
    """The amounts in a list such as `cpu=1,mem=400M`."""
    return dict(item.partition("=")[::2] for item in raw.split(","))


def used_memory(raw: str) -> float | None:
    """Bytes, from a list of usage such as `cpu=00:01:00,mem=2048K`."""
    _, found, rest = f",{raw}".rpartition(",mem=")
    return used_size(rest.partition(",")[0]) if found else None


def allocation(raw: str) -> tuple[float | None, float | None, float | None]:
    """CPUs, bytes and GPUs from `tres-alloc`, which is already the total over the job's nodes."""
    amounts = tres(raw)
    # These are the same GPUs again, but a site may track only its types.
    by_type = sum(_count(n) or 0 for name, n in amounts.items() if name.startswith("gres/gpu:"))
    gpus = _count(amounts.get("gres/gpu", "")) or by_type or None
    return _count(amounts.get("cpu", "")), size(amounts.get("mem", "")), gpus


def gpus_in_detail(nodes: Iterable[str]) -> int | None:
    """From each node's entry in `gres_detail`, such as `gpu:a100:2(IDX:0-1),nic:1(IDX:0)`."""
    return sum(int(count) for entry in nodes for count in _GPUS_ON_NODE.findall(entry)) or None


def _count(raw: str) -> int | None:
    return int(raw) if re.fullmatch("[1-9][0-9]{0,9}", raw) else None


def _span(raw: str) -> range:
    match = _SPAN.fullmatch(raw)
    if match is None or int(match[2] or match[1]) < int(match[1]):
        raise ValueError("expected a range of numbers")
    return range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1))


def array_size(raw: str) -> int:
    """How many tasks a pending array's line stands for, as in `1-50`, `1,4-9:2` or `1-50%5`."""
    spans = raw.strip("[]").partition("%")[0]
    return sum(len(_span(span)) for span in spans.split(","))


def hosts(raw: str) -> tuple[str, ...]:
    """Expand a host list such as `gpu1,rack[1-2]n[01-03,07]`."""
    patterns = _HOST.findall(raw)
    if ",".join(patterns) != raw:
        raise ValueError("expected a host list")
    names: list[str] = []
    for pattern in patterns:
        # Splitting leaves literal text at the even places and ranges at the odd ones.
        pieces = re.split(r"[\[\]]", pattern)
        count = math.prod(array_size(ranges) for ranges in pieces[1::2])
        if len(names) + count > _MAX_HOSTS:
            raise ValueError(f"a host list names more than {_MAX_HOSTS} hosts")
        choices = [_numbers(p) if index % 2 else [p] for index, p in enumerate(pieces)]
        # Before they are made: a long name in many copies would take all memory.
        if sum(max(map(len, choice)) for choice in choices) > _MAX_HOST:
            raise ValueError(f"a host's name is over {_MAX_HOST} characters")
        names += map("".join, itertools.product(*choices))
    return tuple(names)


def _numbers(ranges: str) -> list[str]:
    return [
        str(number).zfill(len(span.partition("-")[0]))
        for span in ranges.split(",")
        for number in _span(span)
    ]
