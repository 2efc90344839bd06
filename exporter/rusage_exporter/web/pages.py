"""The routes that both exporters have."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping

from rusage_exporter import __version__
from rusage_exporter.web.exposition import Format, Sample
from rusage_exporter.web.server import Reply, Request, Route
from rusage_exporter.web.sharing import Shared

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


def shared(route: Route) -> Route:
    """Requests that come together, with the same query, get one reply."""
    replies: Shared[Reply] = Shared()
    return lambda request: replies.do(frozenset(request.query.items()), lambda: route(request))


def routes(
    command: str,
    metrics: Callable[[Format], bytes],
    own: Mapping[str, Route],
    server_samples: Callable[[], Iterable[Sample]] = tuple,
) -> dict[str, Route]:
    bodies: Shared[bytes] = Shared()

    def serve_metrics(request: Request) -> Reply:
        page_format = Format(request.accept, server_samples)
        body = bodies.do(page_format.content_type, lambda: metrics(page_format))
        return Reply(body, page_format.content_type)

    table: dict[str, Route] = {
        "/metrics": serve_metrics,
        **own,
        "/-/healthy": lambda request: Reply(b"Healthy\n"),
    }
    # Relative links, which also work behind a proxy that adds a prefix.
    links = "".join(f'<li><a href=".{path}">{path}</a></li>\n' for path in table)
    page = _LANDING_PAGE.format(command=command, version=__version__, links=links).encode()
    return {**table, "/": lambda request: Reply(page, "text/html; charset=utf-8")}
