"""A small HTTP server in which no client can hold a thread, or the process, for long."""

from __future__ import annotations

import contextlib
import errno
import io
import logging
import resource
import socket
import socketserver
import threading
import time
import zlib
from collections.abc import Callable, Mapping
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import TYPE_CHECKING, Any, NamedTuple, cast
from urllib.parse import parse_qsl

from prometheus_client.exposition import gzip_accepted

from rusage_exporter import __version__
from rusage_exporter.config.values import Address
from rusage_exporter.health import Reason, Source, SourceError
from rusage_exporter.web.connections import (
    TLS_HANDSHAKE,
    Connection,
    Connections,
    PendingConnections,
)

if TYPE_CHECKING:
    import ssl

    from rusage_exporter.web.access import Passwords
if TYPE_CHECKING:
    import ssl


class Policy(NamedTuple):
    """By default, everyone, in plain HTTP."""

    context: ssl.SSLContext | None = None
    allows_peer: Callable[[ssl.SSLSocket], bool] | None = None
    passwords: Passwords | None = None
    # For every reply.
    headers: tuple[tuple[str, str], ...] = ()
    has_empty_users: bool = False

    @property
    def warning(self) -> str | None:
        """What to say, after its name, of a file that protects less than it seems to."""
        is_open = self.context is None and self.passwords is None
        if self.has_empty_users:
            outcome = " and anyone may connect" if is_open else ""
            return f"has an empty basic_auth_users, so passwords are off{outcome}"
        return "sets neither TLS nor passwords, so anyone may connect" if is_open else None


log = logging.getLogger(__name__)

# To send a whole request, with the handshake and idle time before it, and again to take the reply.
TIMEOUT_SECONDS = 30.0
MAX_CONNECTIONS = 256
# Neighbouring lines are alike, so a window of 4 KiB packs as well as a larger one that is slower
# to set up.
_GZIP_WINDOW, _GZIP_MEMORY_LEVEL = 16 + 12, 4
_EXHAUSTED = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM)
_PAUSE_SECONDS = 0.1
_NOT_TLS = b"HTTP/1.0 400 Bad Request\r\n\r\nThis server speaks HTTPS, and the request was HTTP.\n"


class Reply(NamedTuple):
    body: bytes
    content_type: str = "text/plain; charset=utf-8"
    status: HTTPStatus = HTTPStatus.OK


class Request(NamedTuple):
    accept: str
    query: Mapping[str, str]


Route = Callable[[Request], Reply]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: Server
    request: Connection

    def setup(self) -> None:
        self.request.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.rfile = io.BufferedReader(self.request)
        self.wfile = cast(io.BufferedIOBase, self.request)

    def handle(self) -> None:
        self._context = self.server.policy().context
        if self._context is not None:
            if self.request.peek() != TLS_HANDSHAKE:
                # Closing with the request unread would discard the answer.
                self.request.read(io.DEFAULT_BUFFER_SIZE)
                self.request.write(_NOT_TLS)
                return
            try:
                self.request.start_tls(self._context)
            except OSError as error:
                self.server.note(Reason.HANDSHAKE, f"{self.client_address[0]}: {error}")
                return
        super().handle()

    def finish(self) -> None:
        """The server closes the connection."""

    def handle_one_request(self) -> None:
        super().handle_one_request()
        self.request.begin()

    def do_GET(self) -> None:
        self.wfile.write(self._send_head())

    def do_HEAD(self) -> None:
        self._send_head()

    def _send_head(self) -> bytes:
        self.request.is_busy = True
        policy = self.server.policy()
        reply = self._refusal(policy) or self._reply()
        body, headers = reply.body, {"X-Content-Type-Options": "nosniff", **dict(policy.headers)}
        if reply.status == HTTPStatus.UNAUTHORIZED:
            headers["WWW-Authenticate"] = 'Basic realm="rusage-exporter"'
        if gzip_accepted(self.headers.get("Accept-Encoding", "")):
            # The fastest level: the CPU belongs to the jobs.
            packer = zlib.compressobj(1, zlib.DEFLATED, _GZIP_WINDOW, _GZIP_MEMORY_LEVEL)
            body = packer.compress(body) + packer.flush()
            headers["Content-Encoding"] = "gzip"
        # A body would be taken for the next request. New TLS settings need a new handshake.
        has_body = self.headers.get("Content-Length", "0") != "0"
        if has_body or "Transfer-Encoding" in self.headers or policy.context is not self._context:
            headers["Connection"] = "close"
        self.request.begin()
        self.request.is_busy = False
        self.send_response(reply.status)
        self.send_header("Content-Type", reply.content_type)
        self.send_header("Content-Length", str(len(body)))
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        return body

    def _refusal(self, policy: Policy) -> Reply | None:
        host, status = self.client_address[0], HTTPStatus.OK
        secure = cast("ssl.SSLSocket", self.request.socket)
        if policy.context is not None and self._context is None:
            status = HTTPStatus.BAD_REQUEST  # TLS was turned on since this client connected
        elif policy.allows_peer is not None and not policy.allows_peer(secure):
            status = HTTPStatus.FORBIDDEN
            self.server.note(Reason.FORBIDDEN, f"{host} has no certificate in client_allowed_sans")
        elif policy.passwords is not None:
            status = policy.passwords.check(self.headers.get("Authorization", ""), host)
            if status != HTTPStatus.OK and "Authorization" in self.headers:
                reason = Reason.UNAUTHORIZED if status == HTTPStatus.UNAUTHORIZED else Reason.LIMIT
                self.server.note(reason, f"{host} gave credentials and got {status.phrase}")
        if status == HTTPStatus.OK:
            return None
        return Reply(f"{status.phrase}\n".encode(), status=status)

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

    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        """Only a route's name is logged, since a client may put a secret anywhere else."""
        path = getattr(self, "path", "").partition("?")[0]
        route = path if path in self.server.routes else "-"
        log.debug("%s %s %d", self.client_address[0], route, code)

    def log_message(self, format: str, *args: Any) -> None:
        pass


class Server(socketserver.ThreadingTCPServer):
    """`routes` and `policy` may be replaced while it serves."""

    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 1024

    def __init__(
        self,
        address: Address,
        routes: Mapping[str, Route],
        timeout: float = TIMEOUT_SECONDS,
        policy: Callable[[], Policy] = Policy,
        source: Source | None = None,
        shed_descriptors: Callable[[], None] = lambda: None,
    ) -> None:
        self._shed_descriptors = shed_descriptors
        self.routes = routes
        self.policy = policy
        self._timeout = timeout
        self._source = source or Source("web")
        # Under a low limit, clients must leave descriptors for the collection.
        descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        self._connections = Connections(min(MAX_CONNECTIONS, descriptors // 2))
        self._pending = PendingConnections(self._start_thread, self._connections.release)
        self._is_stopping, self._stopped = False, threading.Event()
        host = address.host or ("::" if socket.has_dualstack_ipv6() else "0.0.0.0")
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, address.port), _Handler)

    @property
    def address(self) -> Address:
        return Address(*self.socket.getsockname()[:2])

    def note(self, reason: Reason, message: str) -> None:
        """Counts a client that was not served. Each reason is logged once while it lasts."""
        self._source.count(SourceError(reason, message))

    def server_bind(self) -> None:
        if self.address_family == socket.AF_INET6:
            self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        super().server_bind()
        # A client may give up between the poll and the accept.
        self.socket.setblocking(False)
        self._pending.wake_for(self.socket)

    def serve_forever(self, poll_interval: float = 0.5) -> None:
        try:
            while not self._is_stopping:
                if self._pending.wait(poll_interval):
                    self._accept()
        finally:
            self._stopped.set()

    def _accept(self) -> None:
        try:
            accepted, client_address = self.socket.accept()
        except OSError as error:
            if error.errno in _EXHAUSTED:
                self._source.count(SourceError.from_os_error(error, "accepting a connection"))
                # The client still waits, so without room or a pause this loop would spin.
                if not self._connections.make_room():
                    self._shed_descriptors()
                    time.sleep(_PAUSE_SECONDS)
            return
        connection = Connection(accepted, self._timeout)
        if not self._connections.admit(connection):
            self._refuse(connection, "every connection is waiting for its reply")
            return
        try:
            self._pending.add(connection, client_address)
        except OSError as error:
            self._refuse(connection, f"cannot watch a connection: {error.strerror}")

    def _start_thread(self, connection: Connection, client_address: Any) -> None:
        connection.has_thread = True
        try:
            self.process_request(cast(Any, connection), client_address)
        except (RuntimeError, MemoryError) as error:
            self._refuse(connection, f"cannot start a thread: {error}")

    def _refuse(self, connection: Connection, cause: str) -> None:
        self.note(Reason.LIMIT, f"{cause}; a client was turned away")
        self._connections.release(connection)

    def shutdown_request(self, request: Any) -> None:
        self._connections.release(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        log.debug("connection from %s failed", client_address[0], exc_info=True)

    def shutdown(self) -> None:
        self._is_stopping = True
        # This wakes the loop, which then need not poll for the news.
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)
        self._stopped.wait()

    def server_close(self) -> None:
        super().server_close()
        self._pending.close()
        self._connections.evict_all()
