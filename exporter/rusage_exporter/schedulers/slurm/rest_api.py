"""Gets a list from slurmrestd, in an API version that both sides know."""

from __future__ import annotations

import base64
import codecs
import json
import logging
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from http import HTTPStatus
from typing import NamedTuple

import requests

from rusage_exporter.background import fan_out
from rusage_exporter.health import Reason, SourceError
from rusage_exporter.schedulers.slurm import rest_values
from rusage_exporter.schedulers.slurm.rest_stream import ReplyStream
from rusage_exporter.text import valid_text
from rusage_exporter.web.client import Credentials

log = logging.getLogger(__name__)

# Some 500,000 jobs. Only one record of it is held at a time.
MAX_REPLY_BYTES = 4 * 2**30
# The N of v0.0.N, in the order tried: the known ones from the newest, then later ones.
VERSIONS = (*range(45, 37, -1), *range(46, 61))
_REFUSED_STATUSES = (
    HTTPStatus.UNAUTHORIZED,
    HTTPStatus.FORBIDDEN,
    HTTPStatus.NETWORK_AUTHENTICATION_REQUIRED,
)
# Slurm's error numbers.
_BAD_CREDENTIAL = (1007, 9008)
_UNSPECIFIED, _NO_DATABASE, _NOTHING_FOUND = -1, 7000, 9003
# Where a reply is not under the name that was asked for.
_KEYS = {"diag": "statistics", "ping": "pings"}

Parameters = Mapping[str, Sequence[str]]
Query = Callable[[int], Parameters]
# Makes of a record the little that is needed of it.
Keep = Callable[[object], object]
_RELEASE = re.compile(r"([0-9]{2})\.([0-9]{2})\.([0-9]{1,4})")


class Reply(NamedTuple):
    records: list[object]
    version: int
    # When slurmctld made the list, by its own clock. From v0.0.40 on.
    made_at: int | None


class RestApi:
    """Threads may share it: each request has its own connection."""

    def __init__(
        self, url: str, token_file: str, user: str | None, timeout: float, credentials: Credentials
    ) -> None:
        self._credentials = credentials
        self._url = url
        self._token_file = token_file
        self._user = user
        self._timeout = timeout
        self.versions: dict[str, int] = {}
        # Slurm's, as of the last reply.
        self.release: tuple[int, ...] | None = None
        self._in_flight: set[tuple[str, str]] = set()

    def get(self, plugin: str, name: str, query: Query) -> list[object]:
        """The records of /PLUGIN/VERSION/NAME. `query` gives a version's parameters."""
        return self.get_reply(plugin, name, query).records

    def get_reply(
        self, plugin: str, name: str, query: Query, keep: Keep = lambda record: record
    ) -> Reply:
        deadline, endpoint = time.monotonic() + self._timeout, (plugin, _key(name))

        def ask(_: object) -> Reply:
            # A reply that trickles outlasts any socket timeout. It gets one thread at most.
            if endpoint in self._in_flight:
                raise SourceError(
                    Reason.TIMEOUT, "slurmrestd is still answering an earlier request"
                )
            self._in_flight.add(endpoint)
            try:
                return self._negotiate(plugin, name, query, keep, deadline)
            finally:
                self._in_flight.discard(endpoint)

        answer = fan_out(ask, [endpoint], 1, deadline)[endpoint]
        if isinstance(answer, SourceError):
            raise answer
        return answer

    def _negotiate(
        self, plugin: str, name: str, query: Query, keep: Keep, deadline: float
    ) -> Reply:
        # The request is its own probe, since a 404 never reaches slurmctld. The specification
        # at /openapi/v3 is megabytes long, and /ping answers 200 to an expired token.
        known, key = self.versions.get(plugin), _key(name)
        for version in sorted(VERSIONS, key=lambda version: version != known):
            path, token = f"/{plugin}/v0.0.{version}/{name}", read_token(self._token_file)
            with self._fetch(path, query(version), token, deadline) as (status, stream):
                body, document = stream.beginning, stream.document(key, keep)
            if status == HTTPStatus.NOT_FOUND and rest_values.at(document, key) is None:
                continue
            listed = self._accept(status, body, document, key, token)
            if release := _RELEASE.match(
                rest_values.text_if_any(document, "meta", "slurm", "release")
            ):
                self.release = tuple(map(int, release.groups()))
            if version != known:
                log.debug("slurmrestd: using %s", path)
                self.versions[plugin] = version
            return Reply(listed, version, rest_values.number_if_any(document, "last_update"))
        raise SourceError(
            Reason.API_VERSION,
            f"{self._url} has no /{plugin}/ API from v0.0.{min(VERSIONS)} to v0.0.{max(VERSIONS)}",
        )

    def _accept(
        self, status: int, body: str, document: object, name: str, token: str
    ) -> list[object]:
        """A refusal comes with an empty list, so the list is the last thing to look at."""
        reported = rest_values.at(document, "errors")
        errors = reported if isinstance(reported, list) else [reported] if reported else []
        if errors and all(map(_is_empty_result, errors)):
            return []
        if status == HTTPStatus.OK and not errors:
            listed = rest_values.at(document, name)
            if name == _KEYS["diag"] and isinstance(listed, dict):
                return [listed]
            if not isinstance(listed, list):
                message = f"slurmrestd sent no list of {name}"
                raise SourceError(Reason.MALFORMED, message, excerpt=f"{body!r:.200}")
            return listed
        said = f"HTTP {status}: {'; '.join(map(_describe, errors[:3])) or body[:200]!r:.400}"
        numbers = [rest_values.at(error, "error_number") for error in errors]
        if status in _REFUSED_STATUSES or any(number in _BAD_CREDENTIAL for number in numbers):
            fault = "has expired" if has_expired(token) else "was refused"
        elif errors and has_expired(token):
            fault = "has expired"
        elif _UNSPECIFIED in numbers or _NO_DATABASE in numbers:
            # 22.05, and every version's accounting, answer both causes in the same words.
            raise SourceError(
                Reason.REFUSED, "the token is wrong or the daemon is down", excerpt=said
            )
        elif status == HTTPStatus.REQUEST_URI_TOO_LONG:
            raise SourceError(Reason.TOO_LARGE, "the request was too long", excerpt=said)
        else:
            reason = Reason.REFUSED if errors else Reason.HTTP_STATUS
            raise SourceError(reason, "slurmrestd gave an error", excerpt=said)
        raise SourceError(
            Reason.UNAUTHORIZED, f"the token in {self._token_file} {fault}", excerpt=said
        )

    @contextmanager
    def _fetch(
        self, path: str, query: Parameters, token: str, deadline: float
    ) -> Iterator[tuple[int, ReplyStream]]:
        headers = {"Accept": "application/json", "X-SLURM-USER-TOKEN": token}
        if self._user:
            headers["X-SLURM-USER-NAME"] = self._user
        try:
            # This session shows the token to neither a proxy nor the target of a redirect.
            with (
                self._credentials.session() as session,
                session.get(
                    self._url + path,
                    params=query,
                    headers=headers,
                    timeout=_remaining(deadline),
                    stream=True,
                ) as reply,
            ):
                yield reply.status_code, ReplyStream(_chunks(reply, deadline), token)
        except requests.RequestException as error:
            # A body that stalls is raised as a connection error.
            _remaining(deadline)
            cause = _root_cause(error).replace(token, "TOKEN")
            raise SourceError(Reason.UNREACHABLE, f"{self._url}: {cause!r:.200}") from None


def _key(name: str) -> str:
    return "jobs" if name.startswith("job/") else _KEYS.get(name, name)


def _chunks(reply: requests.Response, deadline: float) -> Iterator[str]:
    size, decoder = 0, codecs.getincrementaldecoder("utf-8")("replace")
    for chunk in reply.iter_content(2**18):
        size += len(chunk)
        if size > MAX_REPLY_BYTES:
            raise SourceError(Reason.TOO_LARGE, f"reply over {MAX_REPLY_BYTES} bytes")
        _remaining(deadline)
        yield decoder.decode(chunk)


def _remaining(deadline: float) -> float:
    remaining = deadline - time.monotonic()
    if remaining <= 0:
        raise SourceError(Reason.TIMEOUT, "slurmrestd gave no answer in time")
    return remaining


def _is_empty_result(error: object) -> bool:
    """Older versions call it an error when no job has ended."""
    number, source = (rest_values.at(error, key) for key in ("error_number", "source"))
    return number == _NOTHING_FOUND and source == "slurmdb_jobs_get"


def _describe(error: object) -> str:
    parts = (rest_values.at(error, key) for key in ("description", "error"))
    return ": ".join(str(part) for part in parts if part)


def _root_cause(error: BaseException) -> str:
    """requests wraps "Connection refused" in three layers of object addresses."""
    while (inner := error.__cause__ or error.__context__) is not None:
        error = inner
    return str(error)


_MAX_TOKEN_BYTES = 2**16
# requests would quote a header value that it cannot send, so nothing but a JWT gets that far.
_TOKEN_FILE = re.compile(rb"(?:export +)?(?:SLURM_JWT=)?([\w=-]+\.[\w=-]+\.[\w=-]+)")


def read_token(path: str) -> str:
    """No message quotes the token, or the file that holds it."""
    try:
        with open(path, "rb") as file:
            content = file.read(_MAX_TOKEN_BYTES)
    except OSError as error:
        raise SourceError.from_os_error(error, path) from error
    match = _TOKEN_FILE.fullmatch(content.strip())
    if match is None:
        raise SourceError(
            Reason.UNAUTHORIZED, f"{path} holds no token as `scontrol token` prints it"
        )
    return match[1].decode()


def _claim(token: str, name: str) -> object:
    try:
        payload = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
    except ValueError:
        return None
    return rest_values.at(payload, name)


def has_expired(token: str) -> bool:
    """By the token's own word. It only explains a refusal, since clocks may differ."""
    expires = _claim(token, "exp")
    return isinstance(expires, (int, float)) and expires <= time.time()


def user_of_token(path: str) -> str | None:
    try:
        token = read_token(path)
    except SourceError:
        return None
    user = _claim(token, "sun") or _claim(token, "username")
    return valid_text(user) if isinstance(user, str) else None
