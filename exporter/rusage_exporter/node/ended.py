"""The final figures of ended parts, kept until a controller exporter can fetch them.

Entries are numbered in the order of their ends. A controller holds its own place among them, so
nothing is kept here for any controller, and fetching removes nothing.
"""

from __future__ import annotations

import json
import os
import re
import sys
import zlib
from array import array
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from rusage_exporter.protocol import PartReading, Query

# The promise is 15 MiB. The rest is for the gaps in the heap, and for making a reply.
_MAX_BYTES = 9 * 2**20
# Entries are much alike, so together they pack to a fraction of their size.
_BLOCK_BYTES = 32 * 2**10
# Of entries in one reply, which is then a small part of the 16 MiB that a controller reads.
_PAGE_BYTES = 256 * 2**10
# A block's own object, and the allocator's headers.
_BLOCK_OVERHEAD = 256


class Page(NamedTuple):
    parts: list[PartReading]
    cursor: str
    more: bool


class _Block:
    """Neighbouring entries. What is needed to choose among them can be read without unpacking."""

    __slots__ = ("ends", "fetched", "first", "is_packed", "jobs", "text")

    def __init__(self, first: int) -> None:
        self.first = first
        self.ends = array("d")
        # The hash of each one's job. Two that collide only make a running part wait for a poll.
        self.jobs = array("q")
        self.fetched = bytearray()
        # A line of JSON for each.
        self.text = b""
        self.is_packed = False

    @property
    def stop(self) -> int:
        return self.first + len(self.ends)

    @property
    def size(self) -> int:
        pieces = (self.ends, self.jobs, self.fetched, self.text)
        return _BLOCK_OVERHEAD + sum(map(sys.getsizeof, pieces))

    def append(self, part: PartReading, end: float) -> None:
        self.text += json.dumps(part, separators=(",", ":")).encode() + b"\n"
        self.ends.append(end)
        self.jobs.append(hash(part.key))
        self.fetched.append(False)
        if len(self.text) >= _BLOCK_BYTES:
            self.text, self.is_packed = zlib.compress(self.text), True

    def lines(self) -> list[bytes]:
        return (zlib.decompress(self.text) if self.is_packed else self.text).splitlines()


class EndedParts:
    """`now` is by the exporter's monotonic clock, and is never below an earlier one."""

    def __init__(self) -> None:
        self.retention = 0.0
        # Those that no controller had fetched, by cause.
        self.dropped = {"age": 0, "size": 0}
        # Tells this process's cursors from those of an earlier one, or of another node.
        self._epoch = os.urandom(6).hex()
        self._blocks: deque[_Block] = deque()
        # The numbers of the oldest entry that is held, and of the next to come.
        self._first = self._next = 0
        self._size = 0

    def __len__(self) -> int:
        return self._next - self._first

    def add(self, part: PartReading, now: float) -> None:
        self.expire(now)
        blocks = self._blocks
        if not blocks or blocks[-1].is_packed:
            blocks.append(_Block(self._next))
        else:
            self._size -= blocks[-1].size
        blocks[-1].append(part._replace(end_uptime=now), now)
        self._size += blocks[-1].size
        self._next += 1
        while self._size > _MAX_BYTES:
            self._drop(blocks[0].stop, "size")

    def expire(self, now: float) -> None:
        while self._blocks:
            block = self._blocks[0]
            stop = block.first + bisect_right(block.ends, now - self.retention)
            if stop <= self._first:
                return
            self._drop(stop, "age")

    def fetch(self, query: Query, running: Iterable[PartReading], now: float) -> Page:
        """Ended parts, and then those running ones that would overtake no entry of their job."""
        self.expire(now)
        position = max(self._first, self._start(query, now))
        parts: list[PartReading] = []
        room = _PAGE_BYTES
        for block, index, line in self._entries(position):
            if len(parts) >= query.limit or room <= 0:
                break
            parts.append(PartReading(*json.loads(line)))
            block.fetched[index] = True
            room -= len(line)
        position += len(parts)
        more = position < self._next
        parts += self._not_waiting(list(running), position) if more else running
        return Page(parts, f"{self._epoch}-{position}", more)

    def _start(self, query: Query, now: float) -> int:
        own = re.fullmatch(f"{self._epoch}-([0-9]{{1,20}})", query.after)
        if own and int(own[1]) <= self._next:
            return int(own[1])
        since = now - query.within
        recent = (b.first + bisect_left(b.ends, since) for b in self._blocks if b.ends[-1] >= since)
        return next(recent, self._next)

    def _from(self, position: int) -> Iterator[tuple[_Block, int]]:
        """Each block with entries from there on, and the index of the first of those."""
        return ((b, max(0, position - b.first)) for b in self._blocks if b.stop > position)

    def _entries(self, position: int) -> Iterator[tuple[_Block, int, bytes]]:
        for block, start in self._from(position):
            for index, line in enumerate(block.lines()[start:], start):
                yield block, index, line

    def _not_waiting(self, running: list[PartReading], position: int) -> list[PartReading]:
        clear = {hash(part.key) for part in running}
        for block, start in self._from(position):
            clear.difference_update(block.jobs[start:])
        return [part for part in running if hash(part.key) in clear]

    def _drop(self, stop: int, cause: str) -> None:
        """Those of the oldest block that are numbered below `stop`."""
        block = self._blocks[0]
        self.dropped[cause] += block.fetched.count(0, self._first - block.first, stop - block.first)
        self._first = stop
        if stop == block.stop:
            self._size -= self._blocks.popleft().size
