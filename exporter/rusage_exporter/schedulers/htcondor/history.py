"""Reads what has been added to a schedd's history, in calls of bounded size and number.

A history can only be scanned from its end, and is not in order of time: a job that was left in the
queue is added when it goes, with its old times. So a scan stops at a record that has been read,
and never at a time.
"""

from __future__ import annotations

import json
import math
import time
from collections.abc import Callable
from typing import NamedTuple

from rusage_exporter.health import Reason, SourceError
from rusage_exporter.schedulers.htcondor.ads import Ad

PAGE = 10_000
# In one reading of one schedd.
MAX_CALLS = 6
# Records scanned: without one to stop at, and at the very most. A scan does some 10,000 a second.
BLIND_SCAN, MAX_SCAN = 20_000, 200_000
_MAX_TIMEOUTS = 2
_CLOCK_SLACK = 60
_TIME = "EnteredCurrentStatus"
# Removing an array that never ran can add a million records.
_HAS_RUN = "JobCurrentStartDate > 0"


class _Span(NamedTuple):
    """The records after `stop` whose times are in a range."""

    stop: str | None
    since: float
    until: float = math.inf
    timeouts: int = 0


class Bookmark(NamedTuple):
    # The GlobalJobId of the last record that was there at the last reading.
    newest: str | None = None
    # What a full page has left unread, the next to read last, and how many records lie above that.
    backlog: tuple[_Span, ...] = ()
    depth: int = 0
    was_too_slow: bool = False


class Reading:
    """`ask` runs condor_history with these further arguments. `take` is given each page."""

    def __init__(
        self,
        bookmark: Bookmark,
        ask: Callable[[list[str]], list[Ad]],
        take: Callable[[list[Ad]], None],
    ) -> None:
        self.bookmark = bookmark
        self._ask, self._take = ask, take

    def read_latest(self, since: float) -> None:
        """`since` matters only without a bookmark."""
        before = self.bookmark
        span = _Span(before.newest, 0 if before.newest else since)
        is_safe = before.newest is not None and not before.was_too_slow
        try:
            page = self._page(span, MAX_SCAN if is_safe else BLIND_SCAN)
        except SourceError as error:
            self.bookmark = before._replace(was_too_slow=error.reason == Reason.TIMEOUT)
            raise
        top = page or ([] if before.newest else self._ask(["-match", "1", "-scanlimit", "1"]))
        newest = next((ad.text("GlobalJobId") for ad in top if ad.job()), before.newest)
        depth = (before.depth if before.backlog else 0) + len(page)
        self.bookmark = Bookmark(newest, (*_rest(span, page), *before.backlog), depth)

    def read_backlog(self) -> None:
        """One call. The oldest backlog goes first, before new records bury it."""
        *others, span = self.bookmark.backlog
        depth = self.bookmark.depth
        try:
            page = self._page(span, MAX_SCAN if span.stop else min(depth + BLIND_SCAN, MAX_SCAN))
        except SourceError as error:
            # It lies too deep to be reached in time, and will only sink further.
            if error.reason == Reason.TIMEOUT:
                again = span._replace(timeouts=span.timeouts + 1)
                others += [again] if again.timeouts < _MAX_TIMEOUTS else []
                self.bookmark = self.bookmark._replace(backlog=tuple(others))
            raise
        rest = _rest(span, page)
        depth += len(page) if rest else 0
        self.bookmark = self.bookmark._replace(backlog=(*others, *rest), depth=depth)

    def _page(self, span: _Span, scan: int) -> list[Ad]:
        terms = [_HAS_RUN, f"{_TIME} >= {int(span.since)}"]
        terms += [f"{_TIME} < {int(span.until)}"] if span.until < math.inf else []
        arguments = ["-constraint", " && ".join(terms), "-scanlimit", str(scan)]
        # One second cannot be split. It holds no more ends than there were running jobs.
        arguments += [] if _is_one_second(span) else ["-match", str(PAGE)]
        if span.stop is not None:
            arguments += ["-since", f"GlobalJobId == {json.dumps(span.stop, ensure_ascii=False)}"]
        page = self._ask(arguments)
        self._take(page)
        return page


def _is_one_second(span: _Span) -> bool:
    return span.until - int(span.since) <= 1


def _rest(span: _Span, page: list[Ad]) -> list[_Span]:
    """Both halves of a span that filled its page. Late records can hide newer ones of the upper."""
    times = sorted(filter(None, (ad.positive(_TIME) for ad in page)))
    if len(times) < PAGE or _is_one_second(span):
        return []
    middle = int(max(times[PAGE // 10], int(span.since) + 1))
    # What comes from now on is for the next bookmark. The schedd's clock may be ahead.
    until = min(span.until, int(max(times[-1], time.time())) + _CLOCK_SLACK)
    return [_Span(span.stop, span.since, middle), _Span(span.stop, middle, until)]
