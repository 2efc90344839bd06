"""The formats that cgroup files share. Each parser raises ValueError on anything else."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from rusage_exporter.usage import Usage

# v1 spells "unlimited" as 2^63 less a page, and the page size varies.
_UNLIMITED = 2**62
_MOST_DIGITS = 20


class CgroupFile(NamedTuple):
    """A file of a job's cgroup, and how to read it."""

    controller: str
    name: str
    # The resource that makes this file the choice over a later one in the table.
    provides: str
    parse: Callable[[bytes], Usage]
    # Whether it stays open between scrapes.
    held: bool = True


def number(raw: bytes) -> int:
    text = raw.strip()
    # int() alone would take signs and underscores, which no kernel prints.
    if not text.isdigit() or len(text) > _MOST_DIGITS:
        raise ValueError(f"expected a number, found {text[:40]!r}")
    return int(text)


def limit(raw: bytes) -> int | None:
    if raw.strip() in (b"max", b"-1"):
        return None
    value = number(raw)
    return None if value >= _UNLIMITED else value


def optional_field(raw: bytes, key: bytes) -> int | None:
    """The value on the line that starts with `key`, which ends in its space.

    Searching is far cheaper than splitting memory.stat's 60 lines for three of them.
    """
    if raw.startswith(key):
        start = len(key)
    else:
        start = raw.find(b"\n" + key) + 1
        if not start:
            return None
        start += len(key)
    end = raw.find(b"\n", start)
    return number(raw[start:end] if end >= 0 else raw[start:])


def field(raw: bytes, key: bytes) -> int:
    value = optional_field(raw, key)
    if value is None:
        raise ValueError(f"no {key.decode().strip()} line in {raw[:40]!r}")
    return value


def cpu_list_size(raw: bytes) -> int | None:
    """How many CPUs `0-3,8` names. An empty list means "inherit", which is no allocation."""
    if not raw.strip():
        return None
    count = 0
    for span in raw.split(b","):
        first, dash, last = span.partition(b"-")
        low = number(first)
        high = number(last) if dash else low
        if high < low:
            raise ValueError(f"CPU range {span!r} runs backwards")
        count += high - low + 1
    return count


def single(key: str) -> Callable[[bytes], Usage]:
    return lambda raw: {key: number(raw)}


def single_limit(key: str) -> Callable[[bytes], Usage]:
    def parse(raw: bytes) -> Usage:
        value = limit(raw)
        return {} if value is None else {key: value}

    return parse
