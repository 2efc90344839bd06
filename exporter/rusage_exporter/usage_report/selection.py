"""Which runs the flags ask for."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from rusage_exporter.controller.listing.query import NAMES
from rusage_exporter.errors import UsageError
from rusage_exporter.text import printable, rough_duration, valid_text
from rusage_exporter.usage_report import typed

_Given = TypeVar("_Given")
_Parsed = TypeVar("_Parsed")
_DEFAULT_SECONDS = 7 * 86400


class Selection(NamedTuple):
    # None for all of history, and for the present.
    since: float | None
    until: float | None
    # As the routes take them.
    filters: dict[str, str]

    @classmethod
    def of(cls, arguments: argparse.Namespace, now: float) -> Selection:
        filters = {}
        for name in NAMES:
            if given := getattr(arguments, name):
                filters[name] = ",".join(parsed(f"--{name}", items, given))
        if arguments.array is not None:
            filters["array"] = parsed("--array", typed.array, arguments.array)
        if arguments.state:
            states = parsed("--state", lambda it: typed.states(items(it)), arguments.state)
            filters["state"] = ",".join(states)
        if arguments.idle is not None:
            # Every job has been idle for 0 s.
            filters["idle"] = str(max(1, parsed("--idle", typed.duration, arguments.idle)))
        since, until = _period(arguments, now)
        if since is None and filters.keys().isdisjoint(("array", "idle")):
            since = max(0.0, (now if until is None else until) - _DEFAULT_SECONDS)
        if since is not None and since > now:
            raise UsageError("the period has not begun")
        if until is not None and (since or 0) >= until:
            raise UsageError("--since must be before --until; a date means the start of that day")
        return cls(since, None if until == now else until, filters)

    @property
    def query(self) -> dict[str, str]:
        times = {"since": self.since, "until": self.until}
        return {**self.filters, **{key: repr(it) for key, it in times.items() if it is not None}}

    @property
    def description(self) -> str:
        """Empty where every run is asked for."""
        said = [
            f"idle for {rough_duration(float(value))} or more"
            if name == "idle"
            else f"{name} {value.replace(',', ' or ')}"
            for name, value in self.filters.items()
        ]
        return printable(", ".join(said))


def _period(arguments: argparse.Namespace, now: float) -> tuple[float | None, float | None]:
    if arguments.month is not None:
        if arguments.since is not None or arguments.until is not None:
            raise UsageError("give either --month, or --since and --until")
        return parsed("--month", lambda text: typed.month(text, now), arguments.month)
    since, until = (
        None if text is None else parsed(flag, lambda it: typed.moment(it, now), text)
        for flag, text in (("--since", arguments.since), ("--until", arguments.until))
    )
    return since, until


def items(given: Sequence[str]) -> list[str]:
    """Of a flag that can be repeated, and takes commas."""
    found = [valid_text(item.strip()) for text in given for item in text.split(",")]
    # An unset variable in a script must not ask for everyone's jobs.
    if not all(found):
        raise ValueError("expected a name, or several with commas between them")
    return list(dict.fromkeys(found))


def parsed(flag: str, parse: Callable[[_Given], _Parsed], given: _Given) -> _Parsed:
    try:
        return parse(given)
    except ValueError as error:
        found = ",".join(given) if isinstance(given, list) else given
        raise UsageError(f"{flag} {found!r}: {error}") from error
