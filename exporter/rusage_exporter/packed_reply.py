"""The form in which a controller asks for a node's reply, and holds it.

Texts are in columns, and numbers in rows of little-endian doubles, with NaN for unknown. Against
the plain form, that takes a fraction of the time to read and of the memory to hold.
"""

from __future__ import annotations

import base64
import marshal
import math
import struct
import sys
import zlib
from array import array
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import repeat
from operator import attrgetter
from typing import Any, NamedTuple

from rusage_exporter import privacy, protocol
from rusage_exporter.protocol import NodeReply, PartReading
from rusage_exporter.resources import FIGURES, JobKey, figures_of

# Added to the query. A node that does not know it answers in the plain form.
PARAMETER, FORM = "form", "packed"
_TEXTS = ("scheduler", "jobid", "schedd", "user", "place", "incarnation")
# They follow the figures in each row.
_FACTS = ("start_time", "end_time", "end_uptime", "read_uptime", "final", "forgeable")
_NAMES = [*FIGURES, *_FACTS]
_ROW = struct.Struct(f"<{len(_NAMES)}d")
_START = _NAMES.index("start_time")
_facts_of = attrgetter(*_FACTS)
_as_key = partial(tuple.__new__, JobKey)


class PackedReply(NamedTuple):
    # Which boot of which machine.
    boot: str
    time: float
    uptime: float
    cursor: str | None
    more: bool
    # The schedulers that have a running job there whose id the node cannot find.
    nameless: Sequence[str]
    # The indexes, into what follows, of its parts and of its cgroups with no process.
    parts: Sequence[int]
    held: Sequence[int]
    # The columns of `job_keys`, which as objects would take several times the room.
    key_columns: bytes
    users: Sequence[str | None]
    places: Sequence[int]
    incarnations: Sequence[int]
    rows: bytes

    def job_keys(self) -> list[JobKey]:
        return list(map(_as_key, zip(*marshal.loads(self.key_columns))))

    def row(self, index: int) -> list[Any]:
        """The FIGURES, and then the _FACTS. None is unknown, and every 0 is one object."""
        row = _ROW.unpack_from(self.rows, index * _ROW.size)
        return [(it or 0) if it == it else None for it in row]

    def lifetime(self, index: int) -> tuple[float, float | None]:
        start, end = self.row(index)[_START : _START + 2]
        return start, end


def boot_of(machine: str) -> str:
    """The same under any host name or cgroup mount."""
    return machine.partition("/")[2].partition(":")[0] or machine


def place_ids(boot: str, places: Sequence[str]) -> list[int]:
    """The same with and without --hide-users. They are stored, so they are fixed."""
    import hashlib  # Here, since it takes memory that a node has no use for.

    # No path holds a NUL, and one search of them all is far quicker than one for each.
    joined = "\0".join(places)
    if privacy.shown(joined, hide_users=True) != joined:
        places = [privacy.shown(place, hide_users=True) for place in places]
    digests = [hashlib.blake2b(f"{boot}\0{it}".encode(), digest_size=6).digest() for it in places]
    return [int.from_bytes(digest, "big") >> 1 for digest in digests]


def incarnation_ids(incarnations: Iterable[str]) -> list[int]:
    """0 for a part that has no cgroup."""
    return [zlib.crc32(it.encode()) >> 1 or bool(it) for it in incarnations]


def document(reply: NodeReply) -> dict[str, object]:
    held = [part for part in reply.held if part.identified]
    parts = [*(part for part in reply.parts if part.identified), *held]
    nameless = {p.scheduler for p in reply.parts if not p.identified and p.end_time is None}
    packed = {
        **{name: list(map(attrgetter(name), parts)) for name in _TEXTS},
        "names": _NAMES,
        "rows": base64.b64encode(b"".join(map(_packed_row, parts))).decode(),
        "held": len(held),
        "nameless": sorted(nameless),
    }
    return {**protocol.document(reply._replace(parts=[], held=())), FORM: packed}


def _packed_row(part: PartReading) -> bytes:
    facts = [math.nan if it is None else it for it in _facts_of(part)]
    return _ROW.pack(*figures_of(part.usage, math.nan), *facts)


def decode(raw: bytes) -> PackedReply:
    """Of either form. Raises ValueError."""
    return protocol.parsed(raw, _from_either_form)


def of(reply: NodeReply) -> PackedReply:
    return _from_document(document(reply))


def _from_either_form(body: Mapping[str, Any]) -> PackedReply:
    return _from_document(body) if FORM in body else of(protocol.from_document(body))


def _from_document(body: Mapping[str, Any]) -> PackedReply:
    head, packed = protocol.from_document(body), body[FORM]
    count, held, boot = len(packed["jobid"]), packed["held"], boot_of(head.machine)
    if type(held) is not int or not 0 <= held <= count:
        raise ValueError("expected no more held cgroups than jobs")
    schedulers, jobids, schedds, places, incarnations = [
        _texts(packed[name], count) for name in _TEXTS if name != "user"
    ]
    return PackedReply(
        boot,
        head.time,
        head.uptime,
        head.cursor,
        head.more,
        tuple(map(protocol.text, packed["nameless"])),
        range(count - held),
        range(count - held, count),
        marshal.dumps((list(map(sys.intern, schedulers)), jobids, list(map(sys.intern, schedds)))),
        _users(packed["user"], count),
        array("q", place_ids(boot, places)),
        array("q", incarnation_ids(incarnations)),
        _rows(base64.b64decode(packed["rows"]), packed["names"], count),
    )


def _texts(column: object, count: int) -> list[str]:
    if not isinstance(column, list) or len(column) != count:
        raise ValueError(f"expected a column of {count} texts")
    joined = "".join(column)
    is_plain = joined.isascii() and len(joined) <= protocol.MAX_TEXT
    return column if is_plain else list(map(protocol.text, column))


def _users(column: Any, count: int) -> list[str | None]:
    """With --hide-users the whole column is null."""
    names = list(repeat("", count)) if column is None else [it or "" for it in column]
    return [sys.intern(name) or None for name in _texts(names, count)]


def _rows(rows: bytes, names: Sequence[str], count: int) -> bytes:
    """In this release's order. A neighbouring one may have other figures."""
    width = len(names)
    if len(rows) != 8 * width * count:
        raise ValueError(f"expected {count} rows of {width} numbers")
    values = struct.unpack(f"<{width * count}d", rows)
    if names != _NAMES:
        found = (dict(zip(names, values[n * width : (n + 1) * width])) for n in range(count))
        ordered = (_ROW.pack(*map(row.get, _NAMES, repeat(math.nan))) for row in found)
        return _rows(b"".join(ordered), _NAMES, count)
    if count:
        # Both pass over NaN, provided that it does not come first.
        protocol.number(min(0.0, *values))
        protocol.number(max(0.0, *values))
        protocol.number(sum(values[_START::width]) / count)
    return rows
