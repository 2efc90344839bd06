"""slurmctld's statistics, with its tables of RPCs, from sdiag's text or slurmrestd's JSON."""

from __future__ import annotations

import re
from collections.abc import Iterable

from rusage_exporter.health import Reason, SourceError
from rusage_exporter.schedulers import command
from rusage_exporter.schedulers.client import BY_TYPE, BY_USER, Calls, Load, RpcTable, Statistics
from rusage_exporter.schedulers.slurm import load, rest_values
from rusage_exporter.schedulers.slurm.commands import KEPT_VARIABLES

# Compiled into slurmctld. It records nothing of a type or a user that finds its table full.
_PLACES = {BY_TYPE: 100, BY_USER: 200}
_HEADINGS = {
    "Remote Procedure Call statistics by message type": BY_TYPE,
    "Remote Procedure Call statistics by user": BY_USER,
}
# The list, and each row's id and name.
_JSON_FIELDS = {
    BY_TYPE: ("rpcs_by_message_type", "type_id", "message_type"),
    BY_USER: ("rpcs_by_user", "user_id", "user"),
}
_NO_ROWS = "No RPCs recorded yet."
_SINCE = re.compile(r"Data since .*\(([0-9]{1,19})\)")
# A long name touches the bracket. With the RPC queue on, more fields follow.
_ROW = re.compile(
    r"\( {0,9}([0-9]{1,10})\) count:([0-9]{1,10}) +ave_time:[0-9]+ +total_time:([0-9]{1,20})\b"
)
_NOBODY_UIDS = ("99", "65534")
_MICROSECONDS = 1e6

# An id, a name, calls and microseconds.
_Row = tuple[str, str, int, "int | None"]


def ask_sdiag(timeout: float) -> Statistics:
    output = command.run(["sdiag"], command.clean_environment(*KEPT_VARIABLES), timeout)
    statistics = parse_text(output)
    try:
        statistics.load.queue_limits = load.ask_limits(statistics.load, timeout)
    except SourceError as error:
        statistics.skipped.append(error.stripped())
    return statistics


def parse_text(output: str) -> Statistics:
    """By section, since the rows of pending RPCs look much like these."""
    tables: dict[str, list[_Row | None]] = {}
    since, section = None, None
    for line in output.split("\n"):
        text = line.strip()
        if not line[:1].isspace():
            section = tables.setdefault(_HEADINGS[text], []) if text in _HEADINGS else None
            if stamp := _SINCE.match(text):
                since = int(stamp[1])
        elif section is not None and text not in ("", _NO_ROWS):
            row = _ROW.search(text)
            section.append(row and (row[1], text[: row.start()].strip(), int(row[2]), int(row[3])))
    return _statistics(tables, since, load.parse_text(output), "sdiag")


def parse_json(reply: object) -> Statistics:
    """The `statistics` of /diag."""
    try:
        tables = {
            kind: [_json_row(row, key, name) for row in rest_values.items(reply, listed)]
            for kind, (listed, key, name) in _JSON_FIELDS.items()
            if rest_values.at(reply, listed) is not None
        }
        since = rest_values.number(reply, "req_time_start")
        return _statistics(tables, since, load.parse_json(reply), "slurmrestd's diag")
    except ValueError as error:
        raise SourceError(Reason.MALFORMED, f"slurmrestd's diag: {error}") from error


def _json_row(row: object, id_field: str, name_field: str) -> _Row | None:
    try:
        key, calls = rest_values.digits(row, id_field), rest_values.number(row, "count")
        name, microseconds = (
            rest_values.text(row, name_field),
            rest_values.number(row, "total_time"),
        )
    except ValueError:
        return None
    return None if not key or calls is None else (key, name, calls, microseconds)


def _statistics(
    tables: dict[str, list[_Row | None]], since: int | None, busy: Load, origin: str
) -> Statistics:
    """No message quotes a row, since it may name a user."""
    if not tables:
        raise SourceError(Reason.MALFORMED, f"{origin} has no table of RPCs")
    statistics = Statistics(load=busy)
    for kind, rows in tables.items():
        unreadable = SourceError(
            Reason.MALFORMED, f"{origin}: a row of RPCs by {kind} is unreadable"
        )
        if rows and not any(rows):
            statistics.failures.append(unreadable)
            continue
        statistics.skipped += [unreadable] * rows.count(None)
        fill = min(1, len(rows) / _PLACES[kind])
        statistics.tables["", kind] = RpcTable(_by_id(filter(None, rows)), since, fill)
    return statistics


def _by_id(rows: Iterable[_Row]) -> dict[str, Calls]:
    return {
        key: Calls(_name(key, name), calls, None if taken is None else taken / _MICROSECONDS)
        for key, name, calls, taken in rows
    }


def _name(key: str, name: str) -> str:
    """Slurm calls every uid that it cannot look up "nobody"."""
    return key if not name or (name == "nobody" and key not in _NOBODY_UIDS) else name
