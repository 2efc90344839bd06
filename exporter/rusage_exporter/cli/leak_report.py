"""`rusage-exporter leak-report`."""

from __future__ import annotations

import argparse
import re
import sys
import time
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import TypeVar

from rusage_exporter.config import values
from rusage_exporter.errors import CommandError, UsageError
from rusage_exporter.leak_report import evidence, history, markdown, page, summary
from rusage_exporter.leak_report.history import History
from rusage_exporter.leak_report.prometheus import Prometheus, QueryError
from rusage_exporter.text import printable, rough_duration, utc_time
from rusage_exporter.web.client import Credentials

T = TypeVar("T")

_SHORTEST, _LONGEST = 60, 366 * 86400
_MAX_LISTED = 10
_RFC_3339 = re.compile(r"(\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d)?)(?:\.\d+)?(Z|[+-]\d\d:\d\d)")


def run(arguments: argparse.Namespace) -> None:
    url = _flag("--prometheus.url", values.url, arguments.url)
    span = _flag("--since", _span, arguments.since)
    until = int(time.time())
    if arguments.until is not None:
        until = _flag("--until", _moment, arguments.until)
    credentials = Credentials.load(arguments.http_config_file, url)
    try:
        with credentials.session() as session:
            prometheus = Prometheus(url, session)
            surveyed = history.survey(prometheus, {}, until, span)
            if not surveyed:
                raise CommandError(
                    f"{url} has no rusage_daemon_anon_bytes in the {rough_duration(span)} before "
                    f"{utc_time(until)}. Does it scrape `rusage-exporter controller`?"
                )
            wanted = _wanted(surveyed, arguments)
            found = evidence.of_most_grown(prometheus, wanted)
    except QueryError as error:
        raise CommandError(printable(str(error))) from error
    others = [each.daemon for each in wanted if each.daemon != found.history.daemon]
    blocks = summary.compose(found, others, until, mask_users=arguments.mask_users)
    by_name = "html" if (arguments.output or "").lower().endswith((".html", ".htm")) else "markdown"
    is_page = (arguments.format or by_name) == "html"
    _write(page.render(blocks) if is_page else markdown.render(blocks), arguments.output)


def _flag(name: str, parse: Callable[[str], T], text: str) -> T:
    try:
        return parse(text)
    except ValueError as error:
        raise UsageError(f"{name}: {error}") from error


def _span(text: str) -> float:
    seconds = values.duration(text)
    if not _SHORTEST <= seconds <= _LONGEST:
        raise ValueError("expected a duration from 1m to 1y")
    return seconds


def _moment(text: str) -> int:
    if re.fullmatch(r"[0-9]{1,10}(\.[0-9]+)?", text):
        return int(float(text))
    if (match := _RFC_3339.fullmatch(text.upper())) is None:
        raise ValueError("expected epoch seconds, or a time and zone such as 2026-01-31T18:00:00Z")
    return int(datetime.fromisoformat(match[1] + match[2].replace("Z", "+00:00")).timestamp())


def _wanted(surveyed: Sequence[History], arguments: argparse.Namespace) -> list[History]:
    here = [
        each
        for each in surveyed
        if arguments.cluster in (None, each.daemon.cluster)
        and arguments.instance in (None, each.daemon.instance)
    ]
    wanted = [each for each in here if arguments.daemon in (None, each.daemon.daemon)]
    wanted = wanted or [each for each in here if arguments.daemon == each.daemon.kind]
    if not wanted:
        choices = [
            " ".join(f"--{name} {value}" for name in names if (value := getattr(each.daemon, name)))
            for names in [("daemon", "instance", "cluster")]
            for each in surveyed[:_MAX_LISTED]
        ]
        more = ["and more"] if len(surveyed) > _MAX_LISTED else []
        lines = ["no daemon in that time matches. Prometheus has:", *choices, *more]
        raise CommandError("\n  ".join(map(printable, lines)))
    return wanted


def _write(text: str, path: str | None) -> None:
    """As UTF-8 whatever the locale, which is what the page declares."""
    if path in (None, "-"):
        sys.stdout.buffer.write(text.encode())
        return
    try:
        with open(str(path), "wb") as file:
            file.write(text.encode())
    except OSError as error:
        raise CommandError(printable(f"cannot write {path}: {error.strerror}")) from error
