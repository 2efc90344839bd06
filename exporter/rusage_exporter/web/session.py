"""A requests session that takes its trust and its credentials from one place only."""

from __future__ import annotations

import re
import ssl
from collections.abc import Callable, Mapping
from typing import Any

import requests
from requests.adapters import HTTPAdapter


class Session(requests.Session):
    def __init__(
        self, context: Callable[[], ssl.SSLContext], headers: Callable[[], Mapping[str, str]]
    ) -> None:
        super().__init__()
        # A site's proxy variables are for the internet, not for its own machines.
        self.trust_env = False
        self._own_headers = headers
        self.mount("https://", _Adapter(context))

    def prepare_request(self, request: requests.Request) -> requests.PreparedRequest:
        prepared = super().prepare_request(request)
        prepared.headers.update(self._own_headers())
        return prepared

    def get_redirect_target(self, resp: requests.Response) -> None:
        """A redirect could show a secret to another host. The caller sees its status instead."""


def explain_tls_failure(url: str, error: requests.exceptions.SSLError) -> str:
    """For a command's user. requests wraps OpenSSL's few words in layers of its own."""
    cause = re.search(r"\[\w+: \w+\] ([^(]*)", str(error))
    return (
        f"{url}: TLS failed: {cause[1].strip() if cause else 'the connection was closed'}. "
        "--http.config.file names the authority and your certificate"
    )


def explain_redirect(url: str, reply: requests.Response) -> str:
    target = reply.headers["Location"].partition("?")[0]
    return f"{url} redirects to {target:.200}; no redirect is followed, so give the final address"


class _Adapter(HTTPAdapter):
    def __init__(self, context: Callable[[], ssl.SSLContext]) -> None:
        super().__init__()
        self._context = context

    def cert_verify(self, conn: Any, url: str, verify: Any, cert: Any) -> None:
        """The stock one would add the public authorities to a context that names its own."""
        context = self._context()
        conn.conn_kw["ssl_context"] = context
        conn.cert_reqs = context.verify_mode
        conn.ca_certs = conn.ca_cert_dir = None
