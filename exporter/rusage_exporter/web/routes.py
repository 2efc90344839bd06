"""The routes that both exporters have, and what their own routes are made with."""

from __future__ import annotations

import json
import threading
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Generic, TypeVar

from rusage_exporter import __version__, privacy
from rusage_exporter.web.exposition import Format, Sample
from rusage_exporter.web.server import Reply, Request, Route

_Result = TypeVar("_Result")


class _Turn(Generic[_Result]):
    def __init__(self) -> None:
        self.done = threading.Event()
        self.result: _Result | None = None


class SingleFlight(Generic[_Result]):
    """Every caller gets the result of work that began after its call, so none gets a stale one.

    Those that call while work is under way wait for it to end, and then share the next.
    """

    def __init__(self) -> None:
        self._next: dict[Hashable, _Turn[_Result]] = {}
        self._working = threading.Lock()

    def do(self, key: Hashable, work: Callable[[], _Result]) -> _Result:
        """Callers with equal keys must mean the same work. The first of them does it."""
        own: _Turn[_Result] = _Turn()
        turn = self._next.setdefault(key, own)
        if turn is own:
            with self._working:
                del self._next[key]
                try:
                    turn.result = work()
                finally:
                    turn.done.set()
        turn.done.wait()
        if turn.result is None:
            raise RuntimeError("the collection that this request shared has failed")
        return turn.result


_LANDING_PAGE = """<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<title>rusage-exporter {command}</title>
<h1>rusage-exporter {command}</h1>
<p>Version {version}. An unknown value is absent, never 0.</p>
<ul>
{links}</ul>
</html>
"""


def json_reply(document: object, *, hide_users: bool, omit_unknown: bool = False) -> Reply:
    """All JSON leaves through here. With `omit_unknown`, a key whose value is None is left out."""
    if hide_users:
        document = privacy.anonymous(document)
    if omit_unknown:
        document = _known(document)
    return Reply(json.dumps(document, separators=(",", ":")).encode(), "application/json")


def _known(value: object) -> object:
    if isinstance(value, dict):
        return {key: _known(item) for key, item in value.items() if item is not None}
    return [_known(item) for item in value] if isinstance(value, list) else value


def shared(route: Route) -> Route:
    """Requests that come together, with the same query, get one reply."""
    replies: SingleFlight[Reply] = SingleFlight()
    return lambda request: replies.do(frozenset(request.query.items()), lambda: route(request))


def table(
    command: str,
    metrics: Callable[[Format], bytes],
    own: Mapping[str, Route],
    server_samples: Callable[[], Iterable[Sample]] = tuple,
) -> dict[str, Route]:
    bodies: SingleFlight[bytes] = SingleFlight()

    def serve_metrics(request: Request) -> Reply:
        page_format = Format(request.accept, server_samples)
        body = bodies.do(page_format.content_type, lambda: metrics(page_format))
        return Reply(body, page_format.content_type)

    routes: dict[str, Route] = {
        "/metrics": serve_metrics,
        **own,
        "/-/healthy": lambda request: Reply(b"Healthy\n"),
    }
    # Relative links, which also work behind a proxy that adds a prefix.
    links = "".join(f'<li><a href=".{path}">{path}</a></li>\n' for path in routes)
    page = _LANDING_PAGE.format(command=command, version=__version__, links=links).encode()
    return {**routes, "/": lambda request: Reply(page, "text/html; charset=utf-8")}
