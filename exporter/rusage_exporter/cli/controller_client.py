"""How a command finds the controller exporter, and asks it."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import requests

from rusage_exporter.config import values
from rusage_exporter.config.settings import DEFAULT_URL, URL_FILE, URL_VARIABLE
from rusage_exporter.errors import CommandError, UsageError
from rusage_exporter.text import printable
from rusage_exporter.web.client import Credentials
from rusage_exporter.web.session import explain_redirect, explain_tls_failure

_FLAG = "--controller.url"


def find_url(given: str | None) -> tuple[str, str]:
    """The address, and the setting to correct if it is wrong."""
    if given is not None:
        text, origin = given, _FLAG
    elif text := os.environ.get(URL_VARIABLE, "").strip():
        origin = URL_VARIABLE
    elif text := _site_url():
        origin = URL_FILE
    else:
        return DEFAULT_URL, f"{_FLAG}, {URL_VARIABLE} or {URL_FILE}"
    try:
        return values.url(text), origin
    except ValueError as error:
        raise UsageError(f"{origin}: {error}") from error


def _site_url() -> str:
    try:
        text = Path(URL_FILE).read_text(encoding="utf-8-sig", errors="replace")
    except (FileNotFoundError, NotADirectoryError):
        return ""
    except OSError as error:
        raise UsageError(f"{URL_FILE}: {error.strerror}; give {_FLAG}") from error
    return " ".join(word for line in text.splitlines() for word in line.partition("#")[0].split())


class ControllerClient:
    def __init__(self, url: str | None, http_config_file: str | None) -> None:
        self.url, self._origin = find_url(url)
        self._credentials = Credentials.load(http_config_file, self.url)

    def get(self, route: str, query: Mapping[str, str | None], timeout: float = 30) -> Any:
        """The reply's JSON, or None if it is not JSON. Raises CommandError with the cause."""
        url, codes = self.url, requests.codes
        try:
            with self._credentials.session() as session:
                reply = session.get(url + route, params=query, timeout=timeout)
        except requests.exceptions.SSLError as error:
            raise CommandError(explain_tls_failure(url, error)) from error
        except requests.RequestException as error:
            raise CommandError(f"no answer from {url}; is {self._origin} right?") from error
        if reply.is_redirect:
            raise CommandError(printable(explain_redirect(url, reply)))
        if reply.status_code == codes.forbidden and "--web.disable-listing" in reply.text:
            raise CommandError(printable(f"{url}: {reply.text.strip()[:300]}"))
        if reply.status_code in (codes.unauthorized, codes.forbidden):
            raise CommandError(f"{url} refused access. Give credentials with --http.config.file")
        if reply.status_code in (codes.service_unavailable, codes.bad_request):
            raise CommandError(printable(f"{url}: {reply.text.strip()[:300]}"))
        if reply.status_code >= codes.too_many_requests:
            raise CommandError(f"{url} answered with status {reply.status_code}; try again")
        try:
            return reply.json()
        except ValueError:
            return None
