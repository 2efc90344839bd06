"""Parsers for the values of flags. Each raises ValueError with a message for the user."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable
from typing import NamedTuple

from rusage_exporter import resources

JOBID = "{jobid}"
_UNIT_SECONDS = {"y": 31536000, "w": 604800, "d": 86400, "h": 3600, "m": 60, "s": 1, "ms": 0.001}
_DURATION = re.compile("".join(f"(?:([0-9]{{1,9}}){unit})?" for unit in _UNIT_SECONDS))
_ADDRESS = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|([A-Za-z0-9_.-]*)):([0-9]+)")
_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]*")


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def duration(text: str) -> float:
    match = _DURATION.fullmatch("0s" if text == "0" else text)
    if not text or match is None:
        raise ValueError("expected a duration such as 500ms, 90s, 5m or 1h30m")
    return sum(int(n) * unit for n, unit in zip(match.groups("0"), _UNIT_SECONDS.values()))


def positive_duration(text: str) -> float:
    seconds = duration(text)
    if not 0 < seconds <= _UNIT_SECONDS["d"]:
        raise ValueError("expected a duration above 0 and up to 1d")
    return seconds


def size(text: str) -> int:
    match = re.fullmatch(
        r"([0-9]{1,15}(?:\.[0-9]{1,9})?) ?(?:([KMGT])(i?))?(B?)", text, re.IGNORECASE
    )
    if match is not None:
        # A bare letter is a power of 1024, as in Slurm and systemd.
        base = 1000 if match[4] and not match[3] else 1024
        amount = int(float(match[1]) * base ** " KMGT".index((match[2] or " ").upper()))
        if amount >= 2**20:
            return amount
    raise ValueError("expected a size of at least 1MiB, such as 500MiB or 4GiB")


def count(text: str) -> int:
    if not re.fullmatch("[0-9]{1,9}", text):
        raise ValueError("expected a whole number, 0 or more")
    return int(text)


def port(text: str) -> int:
    if not re.fullmatch("[0-9]{1,5}", text) or int(text) > 65535:
        raise ValueError("expected a port, up to 65535")
    return int(text)


def boolean(text: str) -> bool:
    return one_of("true", "false", "yes", "no", "on", "off")(text) in ("true", "yes", "on")


def word(text: str) -> str:
    if not text or text.startswith("-") or not text.isprintable() or " " in text:
        raise ValueError("expected a name without spaces")
    return text


def expression(text: str) -> str:
    """Only its scheduler can tell whether it is valid."""
    if not text.strip() or "\0" in text:
        raise ValueError("expected an expression")
    return text


def path(text: str) -> str:
    """Without its last slash, so that "/" is the empty prefix."""
    if not text or "\0" in text:
        raise ValueError("expected a path")
    return text.rstrip("/")


def one_of(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text.lower() not in choices:
            raise ValueError(f"expected one of {', '.join(choices)}")
        return text.lower()

    return parse


def names(text: str) -> frozenset[str]:
    return frozenset(item.strip() for item in text.split(","))


def some_of(*choices: str) -> Callable[[str], frozenset[str]]:
    return lambda text: frozenset(map(one_of(*choices), names(text)))


def address(text: str) -> Address:
    match = _ADDRESS.fullmatch(text)
    if match is None:
        raise ValueError("expected HOST:PORT, [IPV6]:PORT or :PORT")
    return Address(match[1] or match[2], port(match[3]))


def node_target(text: str) -> tuple[str, Address]:
    name, equals, where = (piece.strip() for piece in text.partition("="))
    if not name or not equals or not _ADDRESS.fullmatch(where) or where.startswith(":"):
        raise ValueError("expected NAME=HOST:PORT, such as n1=n1.example.org:10117")
    return name, address(where)


def unit(text: str) -> tuple[str, str]:
    name, _, pattern = (piece.strip() for piece in text.partition("="))
    if not _NAME.fullmatch(name) or pattern.count(JOBID) != 1 or "/" in pattern:
        raise ValueError(f"expected NAME=PATTERN with one {JOBID}, as in 'xce=job-{JOBID}.service'")
    return name, pattern


def daemon(text: str) -> tuple[str, str]:
    """The scheduler's name, which is empty if it is not given, and the process's."""
    scheduler, _, name = (piece.strip() for piece in text.rpartition("="))
    if not name or "/" in name or ("=" in text and not _NAME.fullmatch(scheduler)):
        raise ValueError("expected a process's name without its directory, or SCHEDULER=NAME")
    return scheduler, name


def url(text: str) -> str:
    if not re.fullmatch(r"(?i)https?://(\[[0-9a-f:.]+\]|[\w.-]+)(:[0-9]{1,5})?(/[^\s@?#]*)?", text):
        advice = "; a password belongs in an http_config file" if "@" in text else ""
        raise ValueError(f"expected http://HOST:PORT or https://HOST:PORT{advice}")
    scheme, _, rest = text.partition(":")
    return f"{scheme.lower()}:{rest.rstrip('/')}"


def without_password(text: str) -> str:
    """For messages. It hides all up to the last @, since a password may hold any character."""
    before, _, after = text.rpartition("@")
    if ":" not in before:
        return text
    scheme = re.match(r"\w+://", before)
    return f"{scheme[0] if scheme else ''}***@{after}"


def command_line(text: str) -> tuple[str, ...]:
    words = tuple(shlex.split(text))
    if not words:
        raise ValueError("expected a command")
    return words


def resource(text: str) -> tuple[str, str, float]:
    name, _, meaning = (piece.strip() for piece in text.rpartition("="))
    kind, _, unit_name = (piece.strip() for piece in meaning.partition(":"))
    if not name or kind not in resources.REPORTED:
        raise ValueError(
            f"expected NAME=RESOURCE[:UNIT] with one of {', '.join(resources.REPORTED)}"
        )
    units = resources.REPORTED[kind].units
    if unit_name and unit_name not in units:
        raise ValueError(f"expected a unit of {kind}: {', '.join(units) or 'it has none'}")
    return name, kind, units.get(unit_name, 1)
