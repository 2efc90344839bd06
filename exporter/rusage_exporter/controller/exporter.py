"""The controller exporter. Threads collect, and a scrape serves what they left."""

from __future__ import annotations

import json
import threading
import time
from collections.abc import Callable
from functools import partial
from http import HTTPStatus

from rusage_exporter.controller import summary
from rusage_exporter.controller.daemons import DaemonCollector
from rusage_exporter.controller.job_collector import JobCollector
from rusage_exporter.health import Source, SourceError
from rusage_exporter.settings import Settings
from rusage_exporter.web.exposition import Format, Sample, own_samples
from rusage_exporter.web.server import Reply, Request, Route

# Reading /proc costs the scheduler nothing, and a runaway daemon should not wait for a poll.
_LONGEST_DAEMON_INTERVAL = 15.0


class ControllerExporter:
    def __init__(self, settings: Settings) -> None:
        self._interval = settings.poll_interval
        self._daemons = DaemonCollector(settings) if "daemons" in settings.collect else None
        self._jobs = JobCollector(settings) if "jobs" in settings.collect else None

    def start(self) -> None:
        if self._daemons is not None:
            _repeat(self._daemons.collect, min(self._interval, _LONGEST_DAEMON_INTERVAL))
        if self._jobs is not None:
            _repeat(partial(self._jobs.collect, patience=self._interval / 3), self._interval)

    def collect_once(self) -> None:
        if self._jobs is not None:
            self._jobs.collect(patience=None)
        if self._daemons is not None:
            self._daemons.collect(wait_for_versions=True)

    def close(self) -> None:
        if self._jobs is not None:
            self._jobs.close()

    def routes(self) -> dict[str, Route]:
        return {} if self._jobs is None else {summary.ROUTE: partial(_find_job, self._jobs)}

    def metrics(self, page_format: Format) -> bytes:
        written: list[bytes] = []
        samples: list[Sample] = []
        sources: list[Source] = []
        if self._daemons is not None:
            samples += self._daemons.samples
            sources.append(self._daemons.source)
        if self._jobs is not None:
            snapshot = self._jobs.snapshot
            written = snapshot.write(page_format)
            samples += [*snapshot.samples, *self._jobs.listings.samples()]
            sources += self._jobs.sources
        return page_format.page(written, [*samples, *own_samples("controller", sources)])


def _find_job(jobs: JobCollector, request: Request) -> Reply:
    if not request.query.get("id"):
        return Reply(b"Name a job: ?id=123\n", status=HTTPStatus.BAD_REQUEST)
    try:
        found = jobs.find(request.query["id"], *map(request.query.get, ("scheduler", "schedd")))
    except SourceError as error:
        return Reply(f"{error}\n".encode(), status=HTTPStatus.SERVICE_UNAVAILABLE)
    return Reply(json.dumps({"jobs": found}).encode(), "application/json")


def _repeat(action: Callable[[], None], interval: float) -> None:
    def loop() -> None:
        while True:
            started = time.monotonic()
            action()
            time.sleep(max(interval / 10, started + interval - time.monotonic()))

    threading.Thread(target=loop, daemon=True).start()
