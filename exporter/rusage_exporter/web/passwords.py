"""Basic authentication against bcrypt hashes.

A password that was right once is known at no cost from then on, whatever else is being tried.
All others take turns at bcrypt, in a queue of which no one host can fill more than a share.
"""

from __future__ import annotations

import base64
import hmac
import os
import re
import threading
from collections import Counter, deque
from http import HTTPStatus

from rusage_exporter.yaml_file import Value

MOST_WAITING, MOST_WAITING_PER_HOST = 64, 16
_MOST_REMEMBERED_WRONG = 256
# bcrypt reads no further. Its newer releases refuse more, where Go's and htpasswd ignore the rest.
_SIGNIFICANT_BYTES = 72
_HASH = re.compile(r"\$2[aby]\$(0[4-9]|[12][0-9]|3[01])\$[./A-Za-z0-9]{21}[.Oeu][./A-Za-z0-9]{31}")
_KEY = os.urandom(32)


class _Queue:
    def __init__(self) -> None:
        self.turn = threading.Lock()
        self._waiting: Counter[str] = Counter()
        self._lock = threading.Lock()

    def join(self, host: str) -> bool:
        with self._lock:
            is_full = sum(self._waiting.values()) >= MOST_WAITING
            if is_full or self._waiting[host] >= MOST_WAITING_PER_HOST:
                return False
            self._waiting[host] += 1
            return True

    def leave(self, host: str) -> None:
        with self._lock:
            self._waiting -= Counter([host])


class Passwords:
    def __init__(self, users: Value, previous: Passwords | None = None) -> None:
        """Raises ValueError. What `previous` has learnt holds for hashes that are unchanged."""
        try:
            import bcrypt
        except ImportError:
            raise users.error("needs bcrypt: pip install 'rusage-exporter[auth]'") from None
        self._matches = bcrypt.checkpw
        self._hashes = {
            name.encode(errors="replace"): _hash(name, value) for name, value in users.entries()
        }
        self._queue: _Queue = previous._queue if previous else _Queue()
        # Each user's digest, which covers the hash, so that a changed password ends it.
        self._right: dict[bytes, bytes] = dict(previous._right) if previous else {}
        self._wrong: deque[bytes] = deque(maxlen=_MOST_REMEMBERED_WRONG)

    def check(self, authorization: str, host: str) -> HTTPStatus:
        kind, _, encoded = authorization.strip().partition(" ")
        try:
            user, colon, password = base64.b64decode(encoded.strip(), validate=True).partition(b":")
        except ValueError:
            return HTTPStatus.UNAUTHORIZED
        if kind.lower() != "basic" or not colon:
            return HTTPStatus.UNAUTHORIZED
        password = password[:_SIGNIFICANT_BYTES]
        # An unknown user takes as long as a known one, and so names cannot be told by the time.
        hashed = self._hashes.get(user) or next(iter(self._hashes.values()))
        digest = hmac.digest(_KEY, b":".join((user, hashed, password)), "sha256")
        if verdict := self._recall(user, digest):
            return verdict
        if not self._queue.join(host):
            return HTTPStatus.TOO_MANY_REQUESTS
        try:
            with self._queue.turn:
                return self._recall(user, digest) or self._learn(user, password, hashed, digest)
        finally:
            self._queue.leave(host)

    def _recall(self, user: bytes, digest: bytes) -> HTTPStatus | None:
        if user in self._hashes and hmac.compare_digest(self._right.get(user, b""), digest):
            return HTTPStatus.OK
        return HTTPStatus.UNAUTHORIZED if digest in tuple(self._wrong) else None

    def _learn(self, user: bytes, password: bytes, hashed: bytes, digest: bytes) -> HTTPStatus:
        if b"\0" not in password and self._matches(password, hashed) and user in self._hashes:
            self._right[user] = digest
            return HTTPStatus.OK
        self._wrong.append(digest)
        return HTTPStatus.UNAUTHORIZED


def _hash(name: str, value: Value) -> bytes:
    if not name or ":" in name or (" " in name and value.content is None):
        raise value.error("expected 'NAME: HASH', with a space after the colon")
    if not _HASH.fullmatch(value.text().strip()):
        raise value.error("expected a bcrypt hash, as from `htpasswd -nB NAME`, not a password")
    return value.text().strip().encode()
