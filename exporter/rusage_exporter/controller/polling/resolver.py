"""Looks host names up in the background, and remembers the answers."""

from __future__ import annotations

import ipaddress
import socket
import threading
import time
from collections import deque
from collections.abc import Iterable
from typing import Any, NamedTuple

from rusage_exporter.background import start_thread
from rusage_exporter.config.values import Address
from rusage_exporter.health import Reason, SourceError

# An address family, and an address of that family.
Endpoint = tuple[int, Any]

_REMEMBERED_SECONDS = 600.0
_USUAL_THREADS = 16
# A look-up that has taken this long is taken to hang, and another thread takes its thread's place.
_STUCK_SECONDS = 0.1


class _Entry(NamedTuple):
    found: list[Endpoint] | SourceError
    # When to look again.
    due: float


class Resolver:
    """getaddrinfo cannot be interrupted, so each look-up that hangs holds a thread: one a name."""

    def __init__(self, max_threads: int) -> None:
        self._max_threads = max_threads
        self._entries: dict[Address, _Entry] = {}
        self._waiting: deque[Address] = deque()
        self._began: dict[Address, float] = {}
        self._threads = 0
        # Those that this poll waits for, and whose look-up has ended.
        self._awaited: set[Address] = set()
        self._settled: list[Address] = []
        self._lock = threading.Lock()

    def begin(self, addresses: Iterable[Address]) -> list[Address]:
        """Starts a poll, and returns those that need no waiting for. It forgets all others."""
        ready, new, again, now = [], [], [], time.monotonic()
        with self._lock:
            entries, self._entries = self._entries, {}
            self._awaited, self._settled = set(), []
            for address in addresses:
                entry = entries.get(address) or _literal(address)
                if entry is None:
                    new.append(address)
                else:
                    self._entries[address] = entry
                    if entry.due <= now:
                        again.append(address)
                # An old answer serves until there is a new one, so polls outlast a name server.
                if entry is None or isinstance(entry.found, SourceError):
                    self._awaited.add(address)
                else:
                    ready.append(address)
            self._waiting = deque(each for each in (*new, *again) if each not in self._began)
        return ready

    def tend(self) -> list[Address]:
        """Call often. Returns the awaited addresses whose look-up has ended since the last call."""
        with self._lock:
            lately = time.monotonic() - _STUCK_SECONDS
            stuck = sum(began < lately for began in self._began.values())
            wanted = min(_USUAL_THREADS + 2 * stuck, self._max_threads)
            for _ in range(min(wanted - self._threads, len(self._waiting))):
                if start_thread(self._work, "resolver") is None:
                    break  # the threads that there are go on
                self._threads += 1
            settled, self._settled = self._settled, []
        return settled

    def endpoints(self, address: Address) -> list[Endpoint]:
        found = self._entries[address].found
        if isinstance(found, SourceError):
            raise found.stripped()
        return found

    def doubt(self, address: Address) -> None:
        """A node that does not answer may have moved."""
        with self._lock:
            entry = self._entries.get(address)
            if entry is not None and entry.due != float("inf"):
                self._entries[address] = entry._replace(due=0)

    def _work(self) -> None:
        while (address := self._take()) is not None:
            entry = _look_up(address)
            with self._lock:
                del self._began[address]
                if address in self._awaited:
                    self._settled.append(address)
                    self._entries[address] = entry
                elif not isinstance(entry.found, SourceError):
                    self._entries[address] = entry

    def _take(self) -> Address | None:
        with self._lock:
            if not self._waiting:
                self._threads -= 1
                return None
            address = self._waiting.popleft()
            self._began[address] = time.monotonic()
            return address


def _literal(address: Address) -> _Entry | None:
    try:
        version = ipaddress.ip_address(address.host).version
    except ValueError:
        return None
    if "%" in address.host:
        return None  # only getaddrinfo turns a zone's name into its number
    return _Entry([(socket.AF_INET if version == 4 else socket.AF_INET6, address)], float("inf"))


def _look_up(address: Address) -> _Entry:
    try:
        if "\0" in address.host:
            raise ValueError("not a host name")  # getaddrinfo would look up what stands before it
        found = socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        return _Entry(
            SourceError(Reason.UNREACHABLE, f"its name does not resolve: {cause}", "name"), 0
        )
    endpoints: list[Endpoint] = [(family, where) for family, _, _, _, where in found]
    return _Entry(endpoints, time.monotonic() + _REMEMBERED_SECONDS)
