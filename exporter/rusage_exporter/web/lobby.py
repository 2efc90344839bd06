"""Where a new connection waits, without a thread, until its first message has arrived whole.

A thread and a TLS session cost far more than an accept. If each connection got them at once, a
scrape that came behind a burst of idle or slow clients would wait for all of theirs.
"""

from __future__ import annotations

import re
import select
import socket
import time
from collections.abc import Callable
from typing import Any

from rusage_exporter.web.connections import Connection

TLS_HANDSHAKE = b"\x16"
_RECORD_HEADER_BYTES = 5
# The longest TLS record. A client that has sent this much gets its thread anyway.
_MOST_BYTES = _RECORD_HEADER_BYTES + 2**14
_END_OF_HEADERS = re.compile(rb"\n\r?\n")
_GONE = select.EPOLLRDHUP | select.EPOLLHUP | select.EPOLLERR


class Lobby:
    """Only the thread that accepts may use it."""

    def __init__(
        self, serve: Callable[[Connection, Any], None], release: Callable[[Connection], None]
    ) -> None:
        self._serve = serve
        self._listener: int | None = None
        self._release = release
        self._epoll = select.epoll()
        # By descriptor, oldest first, each with its client's address.
        self._waiting: dict[int, tuple[Connection, Any]] = {}

    def wake_for(self, listener: socket.socket) -> None:
        self._listener = listener.fileno()
        self._epoll.register(listener, select.EPOLLIN)

    def add(self, connection: Connection, client_address: Any) -> None:
        descriptor = connection.socket.fileno()
        # By the edge, since what has arrived stays unread.
        self._epoll.register(descriptor, select.EPOLLIN | select.EPOLLRDHUP | select.EPOLLET)
        self._waiting.pop(descriptor, None)  # one that was closed to make room
        self._waiting[descriptor] = connection, client_address

    def wait(self, seconds: float) -> bool:
        """Sleeps until anything happens, and serves who is ready. True if the listener is ready."""
        happened = dict(self._epoll.poll(min(seconds, self._end_overdue())))
        for descriptor, events in happened.items():
            if descriptor not in self._waiting:
                continue
            if _is_whole(_arrived(self._waiting[descriptor][0])):
                self._epoll.unregister(descriptor)
                self._serve(*self._waiting.pop(descriptor))
            elif events & _GONE:
                self._release(self._waiting.pop(descriptor)[0])
        return self._listener in happened

    def close(self) -> None:
        while self._waiting:
            self._release(self._waiting.popitem()[1][0])
        self._epoll.close()

    def _end_overdue(self) -> float:
        """The seconds until the next one is due."""
        while self._waiting:
            oldest = next(iter(self._waiting))
            if (remaining := self._waiting[oldest][0].deadline - time.monotonic()) > 0:
                return remaining
            self._release(self._waiting.pop(oldest)[0])
        return float("inf")


def _arrived(connection: Connection) -> bytes:
    try:
        return connection.socket.recv(_MOST_BYTES, socket.MSG_PEEK | socket.MSG_DONTWAIT)
    except OSError:
        return b""


def _is_whole(message: bytes) -> bool:
    if len(message) >= _MOST_BYTES:
        return True
    if message.startswith(TLS_HANDSHAKE):
        return len(message) >= _RECORD_HEADER_BYTES + int.from_bytes(message[3:5], "big")
    return _END_OF_HEADERS.search(message) is not None
