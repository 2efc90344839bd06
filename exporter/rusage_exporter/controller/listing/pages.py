"""Serves scans a page at a time. One page is made at once, and each takes a bounded effort."""

from __future__ import annotations

import secrets
import threading
import time
from collections.abc import Callable, Iterator
from http import HTTPStatus
from typing import NamedTuple

from rusage_exporter.config.settings import Settings
from rusage_exporter.controller.listing.query import USERS_ARE_HIDDEN, Query
from rusage_exporter.controller.listing.scan import Row, Scan
from rusage_exporter.controller.listing.sums import Sums
from rusage_exporter.health import SourceError
from rusage_exporter.web.routes import json_reply
from rusage_exporter.web.server import Reply, Request

# A page ends with the slice that takes it to this many rows.
PAGE_ROWS = 2000
PAGE_SLICES = 20
# Far fewer than the server's connections, so that a scrape always finds one.
MAX_WAITING = 32
MAX_UNFINISHED = 64
_PATIENCE_SECONDS = 300
_TURNED_OFF = "listing is turned off by --web.disable-listing; `job` still shows one job"


class _Unfinished(NamedTuple):
    query: Query
    scan: Scan
    slices: Iterator[list[Row]]
    asked_at: float


class Pages:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._waiting = threading.Semaphore(MAX_WAITING)
        self._working = threading.Lock()
        # By the token that asks for the next page, oldest first.
        self._unfinished: dict[str, _Unfinished] = {}

    def serve(self, request: Request, begin: Callable[[Query], Scan], *, is_report: bool) -> Reply:
        if self._settings.disable_listing:
            return _refusal(_TURNED_OFF, HTTPStatus.FORBIDDEN)
        if not self._waiting.acquire(blocking=False):
            return _refusal("too many listings wait; try again", HTTPStatus.SERVICE_UNAVAILABLE)
        try:
            with self._working:
                return self._serve(request, begin, is_report=is_report)
        except SourceError as error:
            return _refusal(str(error), HTTPStatus.SERVICE_UNAVAILABLE)
        finally:
            self._waiting.release()

    def forget_abandoned(self) -> None:
        """A scan keeps the runs that were in memory when it began."""
        for token, each in self._unfinished.copy().items():
            if time.monotonic() - each.asked_at > _PATIENCE_SECONDS:
                self._unfinished.pop(token, None)

    def _serve(self, request: Request, begin: Callable[[Query], Scan], *, is_report: bool) -> Reply:
        if "next" in request.query:
            if (found := self._unfinished.pop(request.query["next"], None)) is None:
                return _refusal("that listing has expired; ask again", HTTPStatus.BAD_REQUEST)
            return self._page(found.query, found.scan, found.slices)
        try:
            query = Query.parse(request.query, is_report=is_report)
        except ValueError as error:
            return _refusal(str(error), HTTPStatus.BAD_REQUEST)
        if query.needs_users and self._settings.hide_users:
            return _refusal(USERS_ARE_HIDDEN, HTTPStatus.BAD_REQUEST)
        scan = begin(query)
        return self._page(query, scan, scan.slices())

    def _page(self, query: Query, scan: Scan, slices: Iterator[list[Row]]) -> Reply:
        rows: list[Row] = []
        sums, token = Sums(query.by or ()), None
        for count, found in enumerate(slices, 1):
            rows = rows + found if query.by is None else sums.add(found).rows
            if len(rows) >= PAGE_ROWS or count >= PAGE_SLICES:
                token = secrets.token_hex(16)
                self._unfinished[token] = _Unfinished(query, scan, slices, time.monotonic())
                for oldest in list(self._unfinished)[:-MAX_UNFINISHED]:
                    self._unfinished.pop(oldest, None)
                break
        settings = self._settings
        document = {
            "time_seconds": scan.now,
            "history_start_seconds": scan.history_start,
            "has_state_dir": settings.state_dir is not None,
            "hides_users": settings.hide_users,
            "rows": rows,
            "next": token,
        }
        return json_reply(document, hide_users=settings.hide_users, omit_unknown=True)


def _refusal(message: str, status: HTTPStatus) -> Reply:
    return Reply(f"{message}\n".encode(), status=status)
