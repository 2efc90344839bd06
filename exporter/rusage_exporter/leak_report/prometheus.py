"""Range queries, cut to fit Prometheus's limits."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Optional

import requests

from rusage_exporter.web.session import explain_redirect, explain_tls_failure

Values = list[Optional[float]]
Key = tuple[str, ...]

# Prometheus refuses more than 11,000 points for each series.
_POINTS_PER_QUERY = 5000
_FEWEST_POINTS_PER_QUERY = 50
_TIMEOUT = 150  # Past Prometheus's own two minutes, so that its message arrives.


class QueryError(Exception):
    pass


class _TooManySamplesError(QueryError):
    pass


@dataclass(frozen=True)
class Grid:
    """Evenly spaced times, in epoch seconds."""

    start: float
    step: int
    size: int

    @classmethod
    def ending(cls, end: float, span: float, step: float) -> Grid:
        whole = max(1, math.ceil(step))
        steps = int(span // whole)
        return cls(end - steps * whole, whole, steps + 1)

    def time(self, index: int) -> float:
        return self.start + index * self.step

    def index(self, when: float) -> int:
        """Of the nearest time, as if the grid had no ends."""
        return round((when - self.start) / self.step)

    @property
    def end(self) -> float:
        return self.time(self.size - 1)


def selector(labels: Mapping[str, str]) -> str:
    # PromQL reads JSON's escapes, apart from surrogate pairs.
    pairs = (f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in labels.items())
    return "{" + ",".join(pairs) + "}"


class Prometheus:
    def __init__(self, url: str, session: requests.Session) -> None:
        self._url = url
        self._session = session

    def series(
        self, metric: str, labels: Mapping[str, str], by: Key, grid: Grid, pick: str = "last"
    ) -> dict[Key, Values]:
        """The `last` or the `max` sample of each step, and None where the step had none.

        A bare selector would repeat a sample for five minutes, and so hide gaps. `max` joins
        series that differ only in other labels, such as those of two replicas.
        """
        samples = f"{pick}_over_time({metric}{selector(labels)}[{grid.step}s])"
        query = f"max by ({', '.join(by)}) ({samples})"
        found: dict[Key, Values] = {}
        first, points = 0, _POINTS_PER_QUERY
        while first < grid.size:
            last = min(first + points, grid.size) - 1
            try:
                _place(self._ask(query, grid, first, last), by, grid, found)
            except _TooManySamplesError:
                points = (last - first + 1) // 2
                if points < _FEWEST_POINTS_PER_QUERY:
                    raise
            except (ValueError, LookupError, TypeError, AttributeError) as error:
                raise QueryError(f"{self._url} does not answer as Prometheus does") from error
            else:
                first = last + 1
        return found

    def _ask(self, query: str, grid: Grid, first: int, last: int) -> Any:
        parameters = {
            "query": query,
            "start": f"{grid.time(first):.3f}",
            "end": f"{grid.time(last):.3f}",
            "step": str(grid.step),
        }
        url = f"{self._url}/api/v1/query_range"
        try:
            reply = self._session.get(url, params=parameters, timeout=_TIMEOUT)
        except requests.exceptions.SSLError as error:
            raise QueryError(explain_tls_failure(self._url, error)) from error
        except requests.RequestException as error:
            raise QueryError(f"no answer from {self._url}; is --prometheus.url right?") from error
        if reply.is_redirect:
            raise QueryError(explain_redirect(self._url, reply))
        if reply.ok:
            return reply.json()["data"]["result"]
        status = f"{self._url} answered {reply.status_code}"
        if reply.status_code in (requests.codes.unauthorized, requests.codes.forbidden):
            raise QueryError(f"{status}; give credentials that it accepts in --http.config.file")
        try:
            cause = str(reply.json()["error"])[:300]
        except (ValueError, KeyError, TypeError) as error:
            raise QueryError(f"{status}; is --prometheus.url right?") from error
        kind = _TooManySamplesError if "too many samples" in cause else QueryError
        raise kind(f"{status}: {cause}")


def _place(rows: Iterable[Any], by: Key, grid: Grid, found: dict[Key, Values]) -> None:
    for row in rows:
        key = tuple(str(row["metric"].get(name, "")) for name in by)
        values = found.setdefault(key, [None] * grid.size)
        for when, text in row["values"]:
            # A caching proxy may move the times to multiples of the step.
            index = grid.index(when)
            if 0 <= index < grid.size and math.isfinite(value := float(text)):
                values[index] = value
