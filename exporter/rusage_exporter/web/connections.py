"""Clients' connections, with deadlines, and the table that keeps their number bounded."""

from __future__ import annotations

import contextlib
import io
import re
import select
import socket
import threading
import time
from collections.abc import Callable
from http.client import LineTooLong
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import ssl

MAX_REQUEST_BYTES = 2**17
# An evicted connection's thread has nothing left to do but end.
_ENDING_SECONDS = 5.0


class Connection(io.RawIOBase):
    """A socket's own timeout starts again with each byte, which lets a slow client stay forever."""

    def __init__(self, accepted: socket.socket, timeout: float) -> None:
        self.socket = accepted
        # While a reply is being worked out. Closing the socket would not free the thread then.
        self.is_busy = False
        self.is_evicted = False
        self.has_thread = False
        self._timeout = timeout
        self._lock = threading.Lock()
        self.begin()

    def begin(self) -> None:
        """Starts the time for one request, or for one reply."""
        self.began = time.monotonic()
        self._allowance = MAX_REQUEST_BYTES

    @property
    def deadline(self) -> float:
        return self.began + self._timeout

    def readable(self) -> bool:
        return True

    def writable(self) -> bool:
        return True

    def peek(self) -> bytes:
        return self._timed().recv(1, socket.MSG_PEEK)

    def readinto(self, buffer: Any) -> int:
        if self._allowance <= 0:
            raise LineTooLong("request")
        count = self._timed().recv_into(buffer)
        if self.is_evicted:
            # The end of input would pass for the end of the headers, and start a collection.
            raise socket.timeout
        self._allowance -= count
        return count

    def write(self, data: Any) -> int:
        rest = memoryview(data)
        while rest:
            rest = rest[self._timed().send(rest) :]
        return len(data)

    def start_tls(self, context: ssl.SSLContext) -> None:
        with self._lock:
            secure = context.wrap_socket(
                self.socket, server_side=True, do_handshake_on_connect=False
            )
            self.socket = secure
        self._timed()
        secure.do_handshake()

    def evict(self) -> None:
        """From any thread. The connection's own thread then finds it ended."""
        self.is_evicted = True
        with self._lock, contextlib.suppress(OSError):
            # Not SSLSocket's own, which lets a write in progress go on without encryption.
            socket.socket.shutdown(self.socket, socket.SHUT_RDWR)

    def close(self) -> None:
        with self._lock:
            self.socket.close()
        super().close()

    def _timed(self) -> socket.socket:
        remaining = self.deadline - time.monotonic()
        if remaining <= 0 or self.is_evicted:
            raise socket.timeout
        self.socket.settimeout(remaining)
        return self.socket


class Connections:
    """Each has one descriptor and at most one thread, so this bounds both."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._open: set[Connection] = set()
        self._changed = threading.Condition()

    def admit(self, connection: Connection) -> bool:
        """False only if there is no room, and every connection waits for its reply."""
        with self._changed:
            if len(self._open) >= self._most and not self.make_room():
                return False
            self._open.add(connection)
            return True

    def make_room(self) -> bool:
        """Ends the connection that has been quiet for longest, and waits until one is gone."""
        with self._changed:
            count = len(self._open)
            quiet = [each for each in self._open if not (each.is_busy or each.is_evicted)]
            if not quiet:
                return False
            oldest = min(quiet, key=lambda each: each.began)
            if oldest.has_thread:
                oldest.evict()
            else:
                self.release(oldest)
            return self._changed.wait_for(lambda: len(self._open) < count, _ENDING_SECONDS)

    def release(self, connection: Connection) -> None:
        connection.close()
        with self._changed:
            self._open.discard(connection)
            self._changed.notify_all()

    def evict_all(self) -> None:
        with self._changed:
            for connection in self._open:
                connection.evict()


TLS_HANDSHAKE = b"\x16"
_RECORD_HEADER_BYTES = 5
# The longest TLS record. A client that has sent this much gets its thread anyway.
_MAX_FIRST_BYTES = _RECORD_HEADER_BYTES + 2**14
_END_OF_HEADERS = re.compile(rb"\n\r?\n")
_GONE = select.EPOLLRDHUP | select.EPOLLHUP | select.EPOLLERR


class PendingConnections:
    """Where a new connection waits, without a thread, until its first message has arrived whole.

    A thread and a TLS session cost far more than an accept. If each connection got them at once, a
    scrape behind a burst of idle or slow clients would wait for all of theirs. Only the thread
    that accepts may use this.
    """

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
        return connection.socket.recv(_MAX_FIRST_BYTES, socket.MSG_PEEK | socket.MSG_DONTWAIT)
    except OSError:
        return b""


def _is_whole(message: bytes) -> bool:
    if len(message) >= _MAX_FIRST_BYTES:
        return True
    if message.startswith(TLS_HANDSHAKE):
        return len(message) >= _RECORD_HEADER_BYTES + int.from_bytes(message[3:5], "big")
    return _END_OF_HEADERS.search(message) is not None
