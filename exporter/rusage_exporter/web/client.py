"""What a client presents and whom it trusts, from a file in Prometheus's http_config format."""

from __future__ import annotations

import base64
import codecs
import re
import ssl
import warnings
from functools import cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple

from rusage_exporter.config import yaml_file
from rusage_exporter.errors import UsageError
from rusage_exporter.web import tls
from rusage_exporter.web.watched import Watch, Watched

if TYPE_CHECKING:
    import requests

MAX_SECRET_BYTES = 2**16
_SECRET_KEYS = ("basic_auth", "authorization", "bearer_token", "bearer_token_file")
_KEYS = ("tls_config", *_SECRET_KEYS, "follow_redirects", "enable_http2")
_UNSUPPORTED_KEYS = (
    *("oauth2", "http_headers", "proxy_url", "no_proxy"),
    *("proxy_from_environment", "proxy_connect_header"),
)
_TLS_KEYS = (
    *("ca", "ca_file", "cert", "cert_file", "key", "key_file"),
    *("server_name", "insecure_skip_verify", "min_version", "max_version"),
)


class _Loaded(NamedTuple):
    context: ssl.SSLContext | None
    authorization: str | None


class Credentials:
    """Threads may share it. Every file is read again when it changes; a bad change is logged."""

    def __init__(self, watched: Watched[_Loaded]) -> None:
        self._watched = watched
        self.scheme = "http" if watched.get().context is None else "https"

    @classmethod
    def load(cls, path: str | None, url: str | None = None) -> Credentials:
        """Raises UsageError with a message for the user. None gives no credentials.

        `url` is where they will be shown, if the user has chosen its scheme.
        """
        credentials = cls(Watched(partial(_read, path)))
        if url is not None and credentials.scheme == "https" and not url.startswith("https:"):
            raise UsageError(f"{path} has a tls_config, but {url} is not https://")
        return credentials

    def ssl_context(self) -> ssl.SSLContext:
        """It applies `server_name` by itself. Without a `ca_file`, it trusts the system's."""
        return self._watched.get().context or _system_context()

    def headers(self) -> dict[str, str]:
        authorization = self._watched.get().authorization
        return {} if authorization is None else {"Authorization": authorization}

    def session(self) -> requests.Session:
        """It ignores proxy variables, ~/.netrc and any `verify`, and follows no redirect."""
        from rusage_exporter.web.session import Session

        return Session(self.ssl_context, self.headers)


class _Context(ssl.SSLContext):
    """Checks certificates against one name, if it has one, whatever address was dialled."""

    server_name: str | None = None

    def wrap_socket(self, sock: Any, *args: Any, **keys: Any) -> ssl.SSLSocket:
        return super().wrap_socket(sock, *args, **self._named(keys))

    def wrap_bio(self, *args: Any, **keys: Any) -> ssl.SSLObject:
        return super().wrap_bio(*args, **self._named(keys))

    def _named(self, keys: dict[str, Any]) -> dict[str, Any]:
        return {**keys, "server_hostname": self.server_name} if self.server_name else keys


@cache
def _system_context() -> ssl.SSLContext:
    return _context({}, str)


def _read(path: str | None, watch: Watch, previous: _Loaded | None) -> _Loaded:
    if path is None:
        return _Loaded(None, None)
    keys = yaml_file.read(watch(path)).mapping(_KEYS, _UNSUPPORTED_KEYS)
    if "follow_redirects" in keys and keys["follow_redirects"].boolean():
        raise keys["follow_redirects"].error("only false is supported")
    if "enable_http2" in keys:
        # It only permits HTTP/2, so HTTP/1.1 satisfies either value.
        keys["enable_http2"].boolean()
    context = None
    if "tls_config" in keys:
        context = _context(keys["tls_config"].mapping(_TLS_KEYS), watch)
    if previous is not None and (previous.context is None) != (context is None):
        raise UsageError(f"{path}: adding or removing tls_config takes a SIGHUP or a restart")
    return _Loaded(context, _authorization(keys, watch))


def _context(keys: tls.Keys, watch: Watch) -> ssl.SSLContext:
    context = _Context(ssl.PROTOCOL_TLS_CLIENT)
    tls.limit_versions(context, keys)
    tls.load_identity(context, keys, watch)
    if not tls.load_authority(context, keys, "ca", watch):
        context.load_default_certs()
    if "server_name" in keys:
        context.server_name = keys["server_name"].text().strip()
        if not re.fullmatch(r"([\w-]{1,63}\.)*[\w:-]{1,63}", context.server_name, re.ASCII):
            raise keys["server_name"].error("expected a host name")
    if "insecure_skip_verify" in keys and keys["insecure_skip_verify"].boolean():
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
        warnings.filterwarnings("ignore", "Unverified HTTPS request")
    return context


def _authorization(keys: tls.Keys, watch: Watch) -> str | None:
    given = [key for key in _SECRET_KEYS if key in keys]
    if not given:
        return None
    section = keys[given[-1]]
    if len(given) > 1:
        raise section.error(f"give only one of {' and '.join(given)}")
    if "basic_auth" in keys:
        inner = section.mapping(("username", "username_file", "password", "password_file"))
        user = _secret(inner, "username", watch)
        if not user or ":" in user:
            raise section.error("needs a username, without a colon")
        pair = f"{user}:{_secret(inner, 'password', watch) or ''}"
        return f"Basic {base64.b64encode(pair.encode(errors='surrogateescape')).decode()}"
    kind, name = "Bearer", "bearer_token"
    if "authorization" in keys:
        keys, name = section.mapping(("type", "credentials", "credentials_file")), "credentials"
        kind = keys["type"].text().strip() if "type" in keys else kind
        if kind.lower() == "basic" or not re.fullmatch(r"[\w-]+", kind, re.ASCII):
            raise keys["type"].error("expected one word, such as Bearer; for Basic, use basic_auth")
    token = (_secret(keys, name, watch) or "").strip()
    # requests would quote a header value that it cannot send.
    if not re.fullmatch(r"[ -~]+", token):
        raise section.error(f"needs {name}, as one line of ASCII")
    return f"{kind} {token}"


def _secret(keys: tls.Keys, name: str, watch: Watch) -> str | None:
    text, file = tls.text_or_file(keys, name)
    if file is None:
        return None if text is None else text.text()
    content = tls.read_named_file(file, watch, MAX_SECRET_BYTES + 1)
    if len(content) > MAX_SECRET_BYTES:
        raise file.error(f"{file.path()}: larger than {MAX_SECRET_BYTES} bytes")
    content = content.removeprefix(codecs.BOM_UTF8).strip()
    if not content:
        raise file.error(f"{file.path()} is empty")
    return content.decode(errors="surrogateescape")
