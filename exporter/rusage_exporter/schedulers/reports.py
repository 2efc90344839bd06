"""Any scheduler's own accounting, as JSON lines from a file or a command."""

from __future__ import annotations

import contextlib
import difflib
import io
import json
import math
import os
import re
import stat
from collections import Counter, defaultdict
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, NamedTuple, Optional, TextIO

from rusage_exporter.config.settings import Settings
from rusage_exporter.health import Reason, SourceError
from rusage_exporter.resources import REPORTED, JobKey, sum_known
from rusage_exporter.schedulers import command
from rusage_exporter.schedulers.client import AccountedUsage, Answer

_AUDITED = ("cpu", "memory")
_LINE_KEYS = frozenset(("scheduler", "jobid", "schedd", "host", "usages"))
_USAGE_KEYS = frozenset(("resname", "value"))
# As --unit takes it. No job has any other.
_SCHEDULER = re.compile(r"[a-z0-9_][a-z0-9_.-]*")
_KINDS: dict[type, str] = {str: "text", list: "a list", dict: "an object"}
MAX_FILE_BYTES = 256 * 2**20
MAX_LINE_BYTES = 2**16
MAX_BAD_LINES = 100_000
# Unknown names become labels, and bad lines become log lines.
_MAX_UNKNOWN_NAMES, _MAX_NAME_LENGTH, _MAX_LINES_LOGGED = 50, 64, 20

# A name in reports, in lower case, to its resource and the size of its unit.
Vocabulary = dict[str, tuple[str, float]]
# A host to the CPU time and memory of its line.
Lines = dict[str, list[Optional[float]]]


@dataclass
class Reports(Answer):
    # Each job's last line for each host. Schedulers' names are in lower case.
    lines: dict[JobKey, Lines] = field(default_factory=dict)
    # How many current reports carry each (scheduler, name) that nothing maps.
    unknown: Counter[tuple[str, str]] = field(default_factory=Counter)

    def lines_of(self, key: JobKey) -> Lines:
        key = key._replace(scheduler=key.scheduler.lower())
        return self.lines.get(key) or self.lines.get(key._replace(schedd=""), {})


def add_up(lines: Lines) -> AccountedUsage:
    cpu, memory = (sum_known(line[index] for line in lines.values()) for index in (0, 1))
    return AccountedUsage(cpu, memory)


class _Line(NamedTuple):
    key: JobKey
    host: str
    amounts: dict[str, float]
    unknown: set[str]


def vocabulary(settings: Settings) -> Vocabulary:
    names: Vocabulary = {
        alias: (resource, 1) for resource, row in REPORTED.items() for alias in row.aliases
    }
    return {**names, **{n.lower(): (kind, unit) for n, kind, unit in settings.reports_resources}}


def parse(text: Iterable[str], origin: str, names: Vocabulary) -> Reports:
    """The last line for a job and host wins. Raises SourceError for a flood of bad lines."""
    reports = Reports()
    latest: dict[JobKey, dict[str, _Line]] = defaultdict(dict)
    for number, raw in enumerate(text, 1):
        if content := raw.strip().removeprefix("\ufeff"):
            try:
                line = _parse_line(content, names)
                latest[line.key][line.host] = line
            except (ValueError, RecursionError) as error:
                _skip(reports.skipped, f"{origin} line {number}: {error}", number)
    if reports.skipped and not latest:
        reports.failures.append(reports.skipped.pop(0))
    for key, hosts in latest.items():
        lines = hosts.values()
        reports.lines[key] = {it.host: [*map(it.amounts.get, _AUDITED)] for it in lines}
        reports.unknown.update((key.scheduler, name) for line in lines for name in line.unknown)
    reports.unknown = Counter(dict(reports.unknown.most_common(_MAX_UNKNOWN_NAMES)))
    reports.skipped += (_explain_unknown(*pair, names) for pair in reports.unknown)
    return reports


def _skip(skipped: list[SourceError], message: str, number: int) -> None:
    if len(skipped) >= MAX_BAD_LINES:
        raise SourceError(Reason.MALFORMED, f"over {MAX_BAD_LINES} bad lines, such as {skipped[0]}")
    subject = str(number) if len(skipped) < _MAX_LINES_LOGGED else "more"
    skipped.append(SourceError(Reason.MALFORMED, message, subject))


def _explain_unknown(scheduler: str, name: str, names: Vocabulary) -> SourceError:
    (nearest,) = difflib.get_close_matches(name.lower(), names, n=1, cutoff=0)
    message = (
        f"{scheduler} reports {name!r}, which nothing maps; the nearest known name is "
        f"{nearest!r}; add it with --reports.resource"
    )
    return SourceError(Reason.UNKNOWN_RESOURCE, message, name)


def _parse_line(content: str, names: Vocabulary) -> _Line:
    """No message quotes the line's text, which may name a user."""
    if len(content.encode(errors="replace")) > MAX_LINE_BYTES:
        raise ValueError(f"longer than {MAX_LINE_BYTES} bytes")
    try:
        record = _object(json.loads(content, object_pairs_hook=_fields), _LINE_KEYS)
    except json.JSONDecodeError as error:
        advice = "; write each object whole on a line of its own" if content[0] in "[{" else ""
        raise ValueError(f"not JSON at column {error.colno}: {error.msg}{advice}") from error
    scheduler, jobid = _name(record, "scheduler").lower(), _name(record, "jobid")
    if not _SCHEDULER.fullmatch(scheduler):
        raise ValueError("scheduler must be a name of ASCII letters, digits, '_', '.' and '-'")
    schedd = _name(record, "schedd") if record.get("schedd") else ""
    line = _Line(JobKey(scheduler, jobid, schedd), _name(record, "host"), {}, set())
    if not isinstance(record.get("usages"), list):
        raise ValueError("usages must be a list")
    for entry in (_object(item, _USAGE_KEYS) for item in record["usages"]):
        name = _name(entry, "resname")
        if name.lower() not in names:
            line.unknown.add(name[:_MAX_NAME_LENGTH])
            continue
        resource, unit = names[name.lower()]
        if resource in _AUDITED and entry.get("value") is not None:
            # Where both vocabularies name one resource, the one that is never filled in is 0.
            amount = _amount(name, entry["value"]) * unit
            line.amounts[resource] = max(amount, line.amounts.get(resource, 0))
    return line


def _fields(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for typed, value in pairs:
        key = typed.strip().lower()
        if key in fields and key in _LINE_KEYS | _USAGE_KEYS:
            raise ValueError(f"{key} is set twice")
        fields[key] = value
    return fields


def _kind(value: object) -> str:
    return _KINDS.get(type(value)) or json.dumps(value)[:40]


def _object(value: object, known: frozenset[str]) -> dict[str, Any]:
    """Further keys are the site's own business, unless one looks like a missing one misspelt."""
    if not isinstance(value, dict):
        raise ValueError(f"expected an object, found {_kind(value)}")
    for key in sorted(value.keys() - known):
        if (meant := _meant(key[:_MAX_NAME_LENGTH], known)) and meant not in value:
            raise ValueError(f"unknown key {key!r}; did you mean {meant}?")
    return value


@lru_cache(maxsize=256)
def _meant(key: str, known: frozenset[str]) -> str | None:
    return next(iter(difflib.get_close_matches(key, known, n=1, cutoff=0.8)), None)


def _name(record: dict[str, Any], key: str) -> str:
    value = record.get(key)
    # No fractions: as a number, HTCondor's 12.10 would be 12.1.
    if type(value) not in (str, int) or not str(value).strip():
        found = "nothing" if value is None or isinstance(value, str) else _kind(value)
        raise ValueError(f"{key} must be text in quotes, found {found}")
    return str(value).strip()


def _amount(name: str, value: Any) -> float:
    try:
        amount = float(value) if type(value) in (int, float, str) else math.nan
    except (ValueError, OverflowError):
        amount = math.nan
    if not 0 <= amount < 2**64:
        raise ValueError(f"{name} must be a number from 0 to 2^64, found {_kind(value)}")
    return amount


class ReportReader:
    def __init__(self, settings: Settings, timeout: float) -> None:
        self._settings = settings
        self._timeout = timeout
        self._names = vocabulary(settings)

    def read(self) -> Reports:
        if self._settings.reports_file is not None:
            path = self._settings.reports_file
            with contextlib.closing(_file_lines(path)) as lines:
                return parse(lines, path, self._names)
        # The site's own command, unlike a scheduler's, may need any of the environment.
        arguments = self._settings.reports_command or ()
        with command.stream(arguments, os.environ, self._timeout) as output:
            return parse(output, arguments[0], self._names)


def _file_lines(path: str) -> Generator[str, None, None]:
    try:
        with open(path, "rb", opener=lambda *_: os.open(path, os.O_RDONLY | os.O_NONBLOCK)) as file:
            status = os.fstat(file.fileno())
            if not stat.S_ISREG(status.st_mode):
                raise SourceError(Reason.UNREADABLE, f"{path} is not a regular file")
            if status.st_size > MAX_FILE_BYTES:
                raise SourceError(
                    Reason.TOO_LARGE, f"{path} is over {MAX_FILE_BYTES} bytes; rotate it"
                )
            is_utf16 = file.peek(2)[:2] in (b"\xff\xfe", b"\xfe\xff")
            with io.TextIOWrapper(file, "utf-16" if is_utf16 else "utf-8", "replace") as text:
                yield from _short_lines(text)
    except OSError as error:
        raise SourceError.from_os_error(error, path) from error


def _short_lines(text: TextIO) -> Iterator[str]:
    """Of a line that is too long, only enough is held to show that it is."""
    read = partial(text.readline, 2 * MAX_LINE_BYTES)
    for line in iter(read, ""):
        rest = line
        while rest and not rest.endswith("\n"):
            rest = read()
        yield line
