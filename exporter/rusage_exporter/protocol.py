"""The body of a node's /api/v1/jobs, which the node writes and the controller reads."""

from __future__ import annotations

import json
import math
import re
import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import urlencode

from rusage_exporter.resources import TOTALLED, JobKey, Usage
from rusage_exporter.text import valid_text

ROUTE = "/api/v1/jobs"
_VERSION = 1
_NUMBERS = (int, float)
_MAX_NUMBER = 2**64
# The kernel's limit for a path.
_MAX_TEXT = 4096


class NewerFormatError(ValueError):
    pass


class PartReading(NamedTuple):
    """One cgroup of a job, or its one set of processes. A machine can hold several."""

    scheduler: str
    jobid: str
    schedd: str
    # False where `jobid` is only the cgroup's name.
    identified: bool
    # True where the id comes from a file that the job's owner can write.
    forgeable: bool
    user: str | None
    # Where on the machine it is. Two exporters that see one cgroup give the same place.
    place: str
    # Differs for a cgroup that was removed and made again. Empty where there is no cgroup.
    incarnation: str
    start_time: float
    end_time: float | None
    usage: Usage
    # For an ended part: whether `usage` was read at its end, and is no earlier sample.
    final: bool = False
    # For an ended part, from nodes that keep them: when it ended, and when `usage` was read, on
    # the clock of the reply's `uptime`.
    end_uptime: float | None = None
    read_uptime: float | None = None

    @property
    def key(self) -> JobKey:
        return JobKey(self.scheduler, self.jobid, self.schedd)


class NodeReply(NamedTuple):
    machine: str
    time: float
    # Seconds on the machine's monotonic clock, for rates that no delay or clock step distorts.
    uptime: float
    parts: list[PartReading]
    # From a node that was given a query and keeps ended parts: the next query's `after`.
    cursor: str | None = None
    # Whether more ended parts are waiting. A job that has any of those may be missing from `parts`.
    more: bool = False
    # Cgroups with no process. Each is a part only while its job runs on another node.
    held: Sequence[PartReading] = ()


def query(after: str | None, within: float, limit: int) -> str:
    """Asks for the running parts, and at most `limit` ended ones that follow the cursor.

    Without a cursor that the node knows, those that ended in the last `within` seconds follow.
    """
    return urlencode({"after": after or "", "within": math.ceil(within), "limit": limit})


class Query(NamedTuple):
    after: str
    within: float
    limit: int


def parse_query(values: Mapping[str, str]) -> Query | None:
    """None if nothing was asked. A value that is left out sets no bound. Raises ValueError."""
    if values.keys().isdisjoint(Query._fields):
        return None
    within, limit = (values.get(name, str(_MAX_NUMBER)) for name in ("within", "limit"))
    if not re.fullmatch(r"[0-9]{1,20}(\.[0-9]{1,20})?", within):
        raise ValueError(f"within: expected seconds, 0 or more, found {within[:40]!r}")
    if not re.fullmatch("[0-9]{1,20}", limit):
        raise ValueError(f"limit: expected a whole number, 0 or more, found {limit[:40]!r}")
    return Query(values.get("after", ""), float(within), int(limit))


def document(reply: NodeReply) -> dict[str, object]:
    body = {"version": _VERSION, **reply._asdict(), "parts": list(map(_part_document, reply.parts))}
    if reply.cursor is None:
        del body["cursor"], body["more"]
    if body.pop("held"):
        body["held"] = list(map(_part_document, reply.held))
    return body


def _part_document(part: PartReading) -> dict[str, object]:
    found = part._asdict()
    # Only these: an older controller needs `user` and `end_time` even where they are null.
    for key in ("end_uptime", "read_uptime"):
        if found[key] is None:
            del found[key]
    return found


def decode(raw: bytes) -> NodeReply:
    """Raises ValueError. Unknown keys are ignored, so that a newer node can add some."""
    try:
        body = json.loads(raw)
        if (version := _number(body["version"])) != _VERSION:
            kind = NewerFormatError if version > _VERSION else ValueError
            raise kind(f"reply version {version:g}; this release reads {_VERSION}")
        return NodeReply(
            _text(body["machine"]),
            _number(body["time"]),
            _number(body["uptime"]),
            [_decode_part(part) for part in body["parts"]],
            cursor=None if body.get("cursor") is None else _text(body["cursor"]),
            more=body.get("more") is True,
            held=tuple(map(_decode_part, body.get("held", ()))),
        )
    except (KeyError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(f"not a node's reply ({error!r})") from error


def _decode_part(part: dict[str, Any]) -> PartReading:
    user, end_time = part["user"], part["end_time"]
    end_uptime, read_uptime = part.get("end_uptime"), part.get("read_uptime")
    return PartReading(
        sys.intern(_text(part["scheduler"])),
        _text(part["jobid"]),
        sys.intern(_text(part["schedd"])),
        part["identified"] is True,
        part["forgeable"] is not False,
        None if user is None else sys.intern(_text(user)),
        _text(part["place"]),
        _text(part["incarnation"]),
        _number(part["start_time"]),
        None if end_time is None else _number(end_time),
        _decode_usage(part["usage"]),
        part.get("final") is True,
        None if end_uptime is None else _number(end_uptime),
        None if read_uptime is None else _number(read_uptime),
    )


class _SharedKeys:
    """The attribute dicts of one class share their keys (PEP 412), which halves their size."""


def _decode_usage(found: dict[str, Any]) -> Usage:
    """Only what some total is made of, since a controller holds this for every running job."""
    keys, usage = found.keys(), vars(_SharedKeys())
    for key in TOTALLED:
        if key in keys:
            value = usage[key] = found[key]
            if type(value) not in _NUMBERS or not 0 <= value <= _MAX_NUMBER:
                _number(value)
    return usage


def _text(value: object) -> str:
    if not isinstance(value, str) or len(value) > _MAX_TEXT:
        raise ValueError(f"expected text of at most {_MAX_TEXT} characters")
    # As a label has it, so that two names which would print alike cannot be two series.
    return value if value.isascii() else valid_text(value)


def _number(value: Any) -> float:
    # NaN fails the comparison too.
    if type(value) not in _NUMBERS or not 0 <= value <= _MAX_NUMBER:
        found = f"{value!r:.40}" if type(value) in (int, float) else type(value).__name__
        raise ValueError(f"expected a number that is not negative, found {found}")
    number: float = value
    return number
