"""One HTTP request and its reply, on a socket that never blocks.

requests needs a thread for each node that hangs, and asyncio 256 KiB for each TLS connection.
Only the waiting is done here: http.client reads the reply once all of it has come.
"""

from __future__ import annotations

import errno
import http.client
import io
import os
import select
import socket
import ssl
from collections.abc import Callable, Generator, Mapping, Sequence
from functools import partial
from typing import NamedTuple, TypeVar, cast

from rusage_exporter.config.values import Address
from rusage_exporter.controller.polling.resolver import Endpoint
from rusage_exporter.health import Reason, SourceError

# Some 25,000 jobs on one node.
MAX_REPLY_BYTES = 16 * 2**20
CONNECT_SECONDS, SILENCE_SECONDS = 3.0, 10.0
_CHUNK = 2**16
_ADVICE = {
    400: "; if it expects TLS, give --node.http.config.file a tls_config",
    401: "; give --node.http.config.file a password that it accepts",
    403: "; its client_allowed_sans must name this exporter's certificate",
}
_Result = TypeVar("_Result")


class NodeRequest(NamedTuple):
    """What every node is asked."""

    path: Callable[[Address], str]
    headers: Mapping[str, str]
    tls: ssl.SSLContext | None


class Wait(NamedTuple):
    descriptor: int
    events: int
    seconds: float


# It yields what it waits for, and has TimeoutError thrown in if that does not come.
Steps = Generator[Wait, None, _Result]


def exchange(
    request: NodeRequest, address: Address, endpoints: Sequence[Endpoint], received: bytearray
) -> Steps[bytes]:
    """The body of a good reply. Anything else raises SourceError."""
    try:
        connection = yield from _connect_to_any(endpoints)
        try:
            if request.tls is not None:
                connection = request.tls.wrap_socket(
                    connection, server_hostname=address.host, do_handshake_on_connect=False
                )
                yield from _when_ready(connection, connection.do_handshake, select.POLLIN)
            yield from _send(connection, _encode(request, address))
            yield from _receive(connection, received)
        finally:
            connection.close()
    except OSError as error:
        raise _explain(error) from error
    return _body(received)


def _connect_to_any(endpoints: Sequence[Endpoint]) -> Steps[socket.socket]:
    for endpoint in endpoints[:-1]:
        try:
            return (yield from _connect(*endpoint))
        except OSError:
            continue
    return (yield from _connect(*endpoints[-1]))


def _connect(family: int, where: tuple[str, int]) -> Steps[socket.socket]:
    connection = socket.socket(family, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
    try:
        # Otherwise the request would wait for the handshake's last packet to be acknowledged.
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        code = connection.connect_ex(where)
        if code == errno.EINPROGRESS:
            yield Wait(connection.fileno(), select.POLLOUT, CONNECT_SECONDS)
            code = connection.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
        if code:
            raise OSError(code, os.strerror(code))
    except BaseException:
        connection.close()
        raise
    return connection


def _when_ready(
    connection: socket.socket, call: Callable[[], _Result], events: int
) -> Steps[_Result]:
    while True:
        try:
            return call()
        except ssl.SSLWantReadError:
            wanted = select.POLLIN
        except ssl.SSLWantWriteError:
            wanted = select.POLLOUT
        except BlockingIOError:
            wanted = events
        yield Wait(connection.fileno(), wanted, SILENCE_SECONDS)


def _encode(request: NodeRequest, address: Address) -> bytes:
    # A node's name is the scheduler's text, and must not add lines to the request.
    host = str(address).encode("unicode_escape").decode()
    headers = {"Host": host, "Connection": "close", "Accept-Encoding": "identity"}
    lines = (f"{name}: {value}\r\n" for name, value in {**headers, **request.headers}.items())
    return f"GET {request.path(address)} HTTP/1.1\r\n{''.join(lines)}\r\n".encode()


def _send(connection: socket.socket, request: bytes) -> Steps[None]:
    while request:
        sent = yield from _when_ready(connection, partial(connection.send, request), select.POLLOUT)
        request = request[sent:]


def _receive(connection: socket.socket, received: bytearray) -> Steps[None]:
    """Until the node closes, which also leaves TIME_WAIT on its side and this one's ports free."""
    read = partial(connection.recv, _CHUNK)
    while chunk := (yield from _when_ready(connection, read, select.POLLIN)):
        received += chunk
        if len(received) > MAX_REPLY_BYTES:
            raise SourceError(Reason.TOO_LARGE, f"reply over {MAX_REPLY_BYTES} bytes")
        if len(received) > _CHUNK:
            # A node that floods takes turns with the others. A socket is always fit for writing.
            yield Wait(connection.fileno(), select.POLLIN | select.POLLOUT, SILENCE_SECONDS)


class _Recording(io.BytesIO):
    """Stands in for the socket that http.client expects."""

    def makefile(self, mode: str) -> _Recording:
        return self


def _body(received: bytearray) -> bytes:
    if not received:
        raise SourceError(
            Reason.UNREACHABLE, "it closed without a reply; does it expect TLS?", "closed"
        )
    reply = http.client.HTTPResponse(cast(socket.socket, _Recording(received)), method="GET")
    try:
        reply.begin()
        if reply.status != http.client.OK:
            message = f"HTTP {reply.status}{_ADVICE.get(reply.status, '')}"
            raise SourceError(Reason.HTTP_STATUS, message, str(reply.status // 100))
        return reply.read()
    except (http.client.HTTPException, ValueError, OverflowError) as error:
        raise SourceError(
            Reason.MALFORMED, f"not a whole HTTP reply ({type(error).__name__})"
        ) from error


def _explain(error: OSError) -> SourceError:
    if isinstance(error, TimeoutError):
        return SourceError(Reason.TIMEOUT, "no answer in time")
    if isinstance(error, ssl.SSLError):
        return SourceError(Reason.TLS, str(error))
    if error.errno in (errno.EMFILE, errno.ENFILE):
        return SourceError(
            Reason.DESCRIPTORS, f"{error.strerror}; raise this exporter's LimitNOFILE"
        )
    return SourceError(Reason.UNREACHABLE, error.strerror or str(error))
