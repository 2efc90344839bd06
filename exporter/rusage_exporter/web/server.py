"""A small HTTP server in which no client can hold a thread, or the process, for long."""

from __future__ import annotations

import contextlib
import io
import logging
import socket
import socketserver
import threading
import time
import zlib
from collections.abc import Callable, Mapping
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from prometheus_client.exposition import gzip_accepted

from rusage_exporter import __version__
from rusage_exporter.settings import Address

log = logging.getLogger(__name__)

# To send a whole request, idle time before it included, and again to take the whole reply.
TIMEOUT_SECONDS = 30.0
MOST_CONNECTIONS = 256
_GZIP_WINDOW = 16 + zlib.MAX_WBITS


class Reply(NamedTuple):
    body: bytes
    content_type: str = "text/plain; charset=utf-8"
    status: HTTPStatus = HTTPStatus.OK


class Request(NamedTuple):
    accept: str
    query: Mapping[str, str]


Route = Callable[[Request], Reply]


class _DeadlineReader(io.RawIOBase):
    """A socket's own timeout starts again with each byte, which lets a slow client stay forever."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self.deadline = 0.0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        remaining = self.deadline - time.monotonic()
        if remaining <= 0:
            raise socket.timeout
        self._connection.settimeout(remaining)
        return self._connection.recv_into(buffer)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Server

    def setup(self) -> None:
        super().setup()
        self.rfile.close()
        self._reader = _DeadlineReader(self.connection)
        self.rfile = io.BufferedReader(self._reader)

    def handle_one_request(self) -> None:
        self._reader.deadline = time.monotonic() + self.server.connection_timeout
        self.server.note_request(self.connection)
        super().handle_one_request()

    def do_GET(self) -> None:
        self.wfile.write(self._send_head())

    def do_HEAD(self) -> None:
        self._send_head()

    def _send_head(self) -> bytes:
        self.server.note_request(self.connection)
        reply = self._reply()
        body = reply.body
        self.connection.settimeout(self.server.connection_timeout)
        self.send_response(reply.status)
        self.send_header("Content-Type", reply.content_type)
        self.send_header("X-Content-Type-Options", "nosniff")
        if gzip_accepted(self.headers.get("Accept-Encoding", "")):
            # The fastest level: the CPU belongs to the jobs.
            packer = zlib.compressobj(1, zlib.DEFLATED, _GZIP_WINDOW)
            body = packer.compress(body) + packer.flush()
            self.send_header("Content-Encoding", "gzip")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return body

    def _reply(self) -> Reply:
        path, _, query = self.path.partition("?")
        route = self.server.routes.get(path)
        if route is None:
            return Reply(b"Not found\n", status=HTTPStatus.NOT_FOUND)
        try:
            return route(Request(self.headers.get("Accept", ""), dict(parse_qsl(query))))
        except Exception:
            log.exception("%s failed", path)
            return Reply(b"Internal error: see the log\n", status=HTTPStatus.INTERNAL_SERVER_ERROR)

    def version_string(self) -> str:
        return f"rusage-exporter/{__version__}"

    def log_message(self, format: str, *args: Any) -> None:
        log.debug("%s %r", self.client_address[0], format % args)


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 128

    def __init__(
        self, address: Address, routes: Mapping[str, Route], timeout: float = TIMEOUT_SECONDS
    ) -> None:
        self.routes = routes
        self.connection_timeout = timeout
        # In the order of their last request.
        self._connections: dict[socket.socket, None] = {}
        self._lock = threading.Lock()
        host = address.host or ("::" if socket.has_dualstack_ipv6() else "0.0.0.0")
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, address.port), _Handler)

    @property
    def address(self) -> Address:
        return Address(*self.socket.getsockname()[:2])

    def server_bind(self) -> None:
        if self.address_family == socket.AF_INET6:
            self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        super().server_bind()

    def note_request(self, connection: socket.socket) -> None:
        """When connections run out, the one that has been quiet for longest makes room."""
        with self._lock:
            self._connections.pop(connection, None)
            self._connections[connection] = None
            if len(self._connections) > MOST_CONNECTIONS:
                oldest = next(iter(self._connections))
                del self._connections[oldest]
                with contextlib.suppress(OSError):
                    oldest.shutdown(socket.SHUT_RDWR)

    def shutdown_request(self, request: Any) -> None:
        with self._lock:
            self._connections.pop(request, None)
        super().shutdown_request(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        log.debug("connection from %s failed", client_address[0], exc_info=True)
