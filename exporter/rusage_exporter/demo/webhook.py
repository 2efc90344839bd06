"""Receives Alertmanager's notifications."""

from __future__ import annotations

import json
import threading
from collections import deque
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple


class Notification(NamedTuple):
    receiver: str
    status: str
    labels: dict[str, str]
    annotations: dict[str, str]


class _Handler(BaseHTTPRequestHandler):
    timeout = 10
    server: Webhook

    def do_POST(self) -> None:
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.received.extend(
            Notification(message["receiver"], a["status"], a["labels"], a["annotations"])
            for a in message["alerts"]
        )
        self.send_response(HTTPStatus.OK)
        self.end_headers()

    def log_message(self, format: str, *args: Any) -> None:
        pass


class Webhook(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/"
        self.received: deque[Notification] = deque()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def server_close(self) -> None:
        self.shutdown()
        super().server_close()

    def take(self) -> list[Notification]:
        return [self.received.popleft() for _ in range(len(self.received))]
