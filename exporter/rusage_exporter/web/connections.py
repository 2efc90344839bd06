"""Clients' connections, with deadlines, and the table that keeps their number bounded."""

from __future__ import annotations

import contextlib
import io
import socket
import threading
import time
from http.client import LineTooLong
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import ssl

MOST_REQUEST_BYTES = 2**17
# An ousted connection's thread has nothing left to do but end.
_ENDING_SECONDS = 5.0


class Connection(io.RawIOBase):
    """A socket's own timeout starts again with each byte, which lets a slow client stay forever."""

    def __init__(self, accepted: socket.socket, timeout: float) -> None:
        self.socket = accepted
        # While a reply is being worked out. Closing the socket would not free the thread then.
        self.is_busy = False
        self.is_ousted = False
        self.has_thread = False
        self._timeout = timeout
        self._lock = threading.Lock()
        self.begin()

    def begin(self) -> None:
        """Starts the time for one request, or for one reply."""
        self.began = time.monotonic()
        self._allowance = MOST_REQUEST_BYTES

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
        if self.is_ousted:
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

    def oust(self) -> None:
        """From any thread. The connection's own thread then finds it ended."""
        self.is_ousted = True
        with self._lock, contextlib.suppress(OSError):
            # Not SSLSocket's own, which lets a write in progress go on without encryption.
            socket.socket.shutdown(self.socket, socket.SHUT_RDWR)

    def close(self) -> None:
        with self._lock:
            self.socket.close()
        super().close()

    def _timed(self) -> socket.socket:
        remaining = self.deadline - time.monotonic()
        if remaining <= 0 or self.is_ousted:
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
            quiet = [each for each in self._open if not (each.is_busy or each.is_ousted)]
            if not quiet:
                return False
            oldest = min(quiet, key=lambda each: each.began)
            if oldest.has_thread:
                oldest.oust()
            else:
                self.release(oldest)
            return self._changed.wait_for(lambda: len(self._open) < count, _ENDING_SECONDS)

    def release(self, connection: Connection) -> None:
        connection.close()
        with self._changed:
            self._open.discard(connection)
            self._changed.notify_all()

    def oust_all(self) -> None:
        with self._changed:
            for connection in self._open:
                connection.oust()
