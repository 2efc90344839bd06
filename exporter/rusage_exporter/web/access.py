"""Who may connect: --web.config.file, in the format of Prometheus's exporter-toolkit."""

from __future__ import annotations

import base64
import contextlib
import hmac
import ipaddress
import os
import re
import ssl
import threading
from collections import Counter, deque
from functools import partial
from http import HTTPStatus

from rusage_exporter.config import yaml_file
from rusage_exporter.config.yaml_file import Value
from rusage_exporter.errors import UsageError
from rusage_exporter.web import tls
from rusage_exporter.web.server import Policy
from rusage_exporter.web.watched import Watch, Watched

_KEYS = ("tls_server_config", "http_server_config", "basic_auth_users")
_TLS_KEYS = (
    *("cert", "cert_file", "key", "key_file", "client_ca", "client_ca_file"),
    *("client_auth_type", "client_allowed_sans", "min_version", "max_version"),
    *("cipher_suites", "prefer_server_cipher_suites"),
)
# Go's other two types take a certificate without checking it, which Python's ssl cannot do.
_CLIENT_AUTH = {
    "NoClientCert": ssl.CERT_NONE,
    "VerifyClientCertIfGiven": ssl.CERT_OPTIONAL,
    "RequireAndVerifyClientCert": ssl.CERT_REQUIRED,
}
# Go's names for the suites that it holds to be secure, to OpenSSL's.
_CIPHERS = {
    f"TLS_ECDHE_{key}_WITH_{go}": f"ECDHE-{key}-{openssl}"
    for key in ("ECDSA", "RSA")
    for go, openssl in (
        ("AES_128_GCM_SHA256", "AES128-GCM-SHA256"),
        ("AES_256_GCM_SHA384", "AES256-GCM-SHA384"),
        ("CHACHA20_POLY1305_SHA256", "CHACHA20-POLY1305"),
        ("AES_128_CBC_SHA", "AES128-SHA"),
        ("AES_256_CBC_SHA", "AES256-SHA"),
    )
}
# As in Go, these may be listed and are always on.
_TLS13_CIPHERS = (
    "TLS_AES_128_GCM_SHA256",
    "TLS_AES_256_GCM_SHA384",
    "TLS_CHACHA20_POLY1305_SHA256",
)
_HEADERS = {
    "Content-Security-Policy": (),
    "Strict-Transport-Security": (),
    "X-Content-Type-Options": ("nosniff",),
    "X-Frame-Options": ("deny", "sameorigin"),
    "X-XSS-Protection": (),
}
_SAN_KINDS = ("DNS", "IP Address", "email", "URI")


def watch_file(path: str) -> Watched[Policy]:
    """Raises UsageError with a message for the user."""
    return Watched(partial(_read, path))


def _read(path: str, watch: Watch, previous: Policy | None) -> Policy:
    keys = yaml_file.read(watch(path)).mapping(_KEYS, unsupported=("rate_limit",))
    policy = Policy()
    if "tls_server_config" in keys:
        policy = _tls_policy(keys["tls_server_config"], watch)
    if "http_server_config" in keys:
        policy = policy._replace(headers=_headers(keys["http_server_config"]))
    if "basic_auth_users" in keys and any(keys["basic_auth_users"].entries()):
        known = previous.passwords if previous else None
        policy = policy._replace(passwords=Passwords(keys["basic_auth_users"], known))
    elif "basic_auth_users" in keys:
        policy = policy._replace(has_empty_users=True)
    # A file that is caught half written must not open the door.
    if previous is not None and (lost := _protections(previous) - _protections(policy)):
        raise UsageError(f"{path}: turning off {min(lost)} takes a SIGHUP or a restart")
    return policy


def _protections(policy: Policy) -> set[str]:
    present = {
        "TLS": policy.context,
        "client certificates": policy.context and policy.context.verify_mode == ssl.CERT_REQUIRED,
        "client_allowed_sans": policy.allows_peer,
        "passwords": policy.passwords,
    }
    return {name for name, is_on in present.items() if is_on}


def _tls_policy(section: Value, watch: Watch) -> Policy:
    keys = section.mapping(_TLS_KEYS, unsupported=("curve_preferences",))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.options |= ssl.OP_NO_RENEGOTIATION
    if not tls.load_identity(context, keys, watch):
        raise section.error("needs cert_file and key_file")
    tls.limit_versions(context, keys)
    _choose_ciphers(context, keys)
    if "client_auth_type" in keys:
        context.verify_mode = _CLIENT_AUTH[keys["client_auth_type"].choice(_CLIENT_AUTH)]
    verifies = context.verify_mode != ssl.CERT_NONE
    has_authority = tls.load_authority(context, keys, "client_ca", watch)
    if verifies and not has_authority:
        raise keys["client_auth_type"].error("needs client_ca_file")
    for key in ("client_ca", "client_ca_file", "client_allowed_sans"):
        if key in keys and not verifies:
            raise keys[key].error("needs client_auth_type: RequireAndVerifyClientCert")
    if "client_allowed_sans" not in keys:
        return Policy(context)
    names = {_canonical(item.text()) for item in keys["client_allowed_sans"].items()}
    if not names:
        raise keys["client_allowed_sans"].error("needs a name, or no client could connect")
    return Policy(context, partial(_has_name, names))


def _choose_ciphers(context: ssl.SSLContext, keys: tls.Keys) -> None:
    preference = keys.get("prefer_server_cipher_suites")
    if preference is not None and not preference.boolean():
        context.options &= ~ssl.OP_CIPHER_SERVER_PREFERENCE
    items = keys["cipher_suites"].items() if "cipher_suites" in keys else []
    chosen = [item.choice([*_CIPHERS, *_TLS13_CIPHERS]) for item in items]
    if older := [_CIPHERS[name] for name in chosen if name in _CIPHERS]:
        try:
            context.set_ciphers(":".join(older))
        except ssl.SSLError:
            raise keys["cipher_suites"].error("this system's OpenSSL has none of them") from None
    elif chosen:
        # No suite of TLS 1.2 is allowed.
        context.minimum_version = ssl.TLSVersion.TLSv1_3


def _has_name(allowed: set[str], connection: ssl.SSLSocket) -> bool:
    names = (connection.getpeercert() or {}).get("subjectAltName", ())
    return any(name[0] in _SAN_KINDS and _canonical(str(name[1])) in allowed for name in names)


def _canonical(name: str) -> str:
    """An IPv6 address has many spellings."""
    with contextlib.suppress(ValueError):
        return str(ipaddress.ip_address(name.strip()))
    return name.strip()


def _headers(section: Value) -> tuple[tuple[str, str], ...]:
    keys = section.mapping(("http2", "headers"))
    if "http2" in keys:
        # Every client that would use HTTP/2 also speaks HTTP/1.1.
        keys["http2"].boolean()
    headers = []
    for name, value in (keys["headers"].mapping(_HEADERS) if "headers" in keys else {}).items():
        if value.content and (text := value.text().strip()):
            if not re.fullmatch(r"[ -~]+", text):
                raise value.error("expected one line of ASCII")
            headers.append((name, value.choice(_HEADERS[name]) if _HEADERS[name] else text))
    return tuple(headers)


MAX_WAITING, MAX_WAITING_PER_HOST = 64, 16
_MAX_REMEMBERED_WRONG = 256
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
            is_full = sum(self._waiting.values()) >= MAX_WAITING
            if is_full or self._waiting[host] >= MAX_WAITING_PER_HOST:
                return False
            self._waiting[host] += 1
            return True

    def leave(self, host: str) -> None:
        with self._lock:
            self._waiting -= Counter([host])


class Passwords:
    """Basic authentication against bcrypt hashes.

    A password that was right once is known at no cost from then on, whatever else is being tried.
    All others take turns at bcrypt, in a queue of which no one host can fill more than a share.
    """

    def __init__(self, users: Value, previous: Passwords | None = None) -> None:
        """Raises UsageError. What `previous` has learnt holds for hashes that are unchanged."""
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
        self._wrong: deque[bytes] = deque(maxlen=_MAX_REMEMBERED_WRONG)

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
