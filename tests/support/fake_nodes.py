"""Nodes that say exactly what a test wants, good HTTP or not."""

import contextlib
import socket
import threading
import time

from rusage_exporter import protocol
from rusage_exporter.config.values import Address
from rusage_exporter.web.routes import json_reply


def encode_reply(reply):
    return json_reply(protocol.document(reply), hide_users=False).body


def http_reply(*parts, ahead=0):
    now = protocol.NodeReply("m", time.time() + ahead, time.monotonic(), list(parts))
    body = encode_reply(now)
    return b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)


class FakeNode:
    """`reply` gives the bytes to send. While it is None, the node takes requests and hangs."""

    def __init__(self, reply=http_reply, tls=None, address=("127.0.0.1", 0)):
        self.reply, self.requests = reply, []
        self._tls, self._hanging = tls, []
        self._listener = socket.create_server(address)
        self.address = Address(*self._listener.getsockname())
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._thread.join()
        for each in (self._listener, *self._hanging):
            each.close()

    def _serve(self):
        with contextlib.suppress(OSError):
            while True:
                self._answer(self._listener.accept()[0])

    def _answer(self, connection):
        with contextlib.suppress(OSError):
            if self._tls:
                connection = self._tls.wrap_socket(connection, server_side=True)
            self.requests.append(connection.recv(4096))
            if self.reply is None:
                self._hanging.append(connection.dup())
            else:
                connection.sendall(self.reply())
        connection.close()
