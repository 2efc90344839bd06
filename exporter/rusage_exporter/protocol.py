"""A node's /api/v1/jobs: its query, and the plain form of its reply, which every release has."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote

from rusage_exporter.resources import CPU_SYSTEM, CPU_USER, FIGURES, SHMEM, JobKey, Usage
from rusage_exporter.text import valid_text

ROUTE = "/api/v1/jobs"
_VERSION = 1
_NUMBERS = (int, float)
_MAX_NUMBER = 2**64
# The kernel's limit for a path.
MAX_TEXT = 4096
# The usage that a controller's figures are made of.
_READ = {*FIGURES, CPU_USER, CPU_SYSTEM, SHMEM}
_Reply = TypeVar("_Reply")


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
    return f"after={quote(after or '', safe='')}&within={math.ceil(within)}&limit={limit}"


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
    return parsed(raw, from_document)


def parsed(raw: bytes, read: Callable[[Any], _Reply]) -> _Reply:
    """What `read` makes of a reply of this version. Raises ValueError."""
    try:
        body = json.loads(raw)
        if (version := number(body["version"])) != _VERSION:
            kind = NewerFormatError if version > _VERSION else ValueError
            raise kind(f"reply version {version:g}; this release reads {_VERSION}")
        return read(body)
    except (KeyError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(f"not a node's reply ({error!r})") from error


def from_document(body: Mapping[str, Any]) -> NodeReply:
    return NodeReply(
        text(body["machine"]),
        number(body["time"]),
        number(body["uptime"]),
        list(map(_decode_part, body["parts"])),
        cursor=None if body.get("cursor") is None else text(body["cursor"]),
        more=body.get("more") is True,
        held=tuple(map(_decode_part, body.get("held", ()))),
    )


def _decode_part(part: dict[str, Any]) -> PartReading:
    user, end_time = part["user"], part["end_time"]
    end_uptime, read_uptime = part.get("end_uptime"), part.get("read_uptime")
    return PartReading(
        text(part["scheduler"]),
        text(part["jobid"]),
        text(part["schedd"]),
        part["identified"] is True,
        part["forgeable"] is not False,
        None if user is None else text(user),
        text(part["place"]),
        text(part["incarnation"]),
        number(part["start_time"]),
        None if end_time is None else number(end_time),
        {key: number(value) for key, value in part["usage"].items() if key in _READ},
        part.get("final") is True,
        None if end_uptime is None else number(end_uptime),
        None if read_uptime is None else number(read_uptime),
    )


def text(value: object) -> str:
    if not isinstance(value, str) or len(value) > MAX_TEXT:
        raise ValueError(f"expected text of at most {MAX_TEXT} characters")
    # As a label has it, so that two names which would print alike cannot be two series.
    return value if value.isascii() else valid_text(value)


def number(value: Any) -> float:
    # NaN fails the comparison too.
    if type(value) not in _NUMBERS or not 0 <= value <= _MAX_NUMBER:
        found = f"{value!r:.40}" if type(value) in (int, float) else type(value).__name__
        raise ValueError(f"expected a number that is not negative, found {found}")
    checked: float = value
    return checked
