"""Whether the heap scans reach the exporter, and why not."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator

from rusage_exporter import schedulers
from rusage_exporter.config.settings import Settings
from rusage_exporter.daemons.finder import DaemonFinder
from rusage_exporter.doctor.survey import Survey
from rusage_exporter.finding import FAIL, OK, SKIP, WARN, Finding
from rusage_exporter.health import SourceError
from rusage_exporter.heap.results import SCANNED_DAEMONS, Obstacle, Result, ResultDirectory

_NAME = "heap.dir"
# Two scans have been missed by then.
_MAX_AGE_MINUTES = 35
_START_TIMER = (
    "run `systemctl enable --now rusage-heap-scan.timer`; if it is on, wait for its next scan "
    "or see `journalctl -u rusage-heap-scan`"
)


def check(settings: Settings, survey: Survey) -> Iterator[Finding]:
    if settings.heap_dir is None:
        return
    directory = ResultDirectory(settings.heap_dir, survey.host.procfs)
    if not os.path.isdir(directory.path):
        yield Finding(_NAME, WARN, f"there is no directory {directory.path}", _START_TIMER)
        return
    slurms = [kind for kind in survey.daemons if kind[1] in SCANNED_DAEMONS]
    finder = DaemonFinder(survey.host, settings)
    try:
        found = finder.find(schedulers.named_daemons(settings) or slurms)
        results = [
            (name, directory.read(process.pid, finder.origin(process).start_ticks))
            for (_, name), processes in found.items()
            for process in processes
        ]
    except SourceError as error:
        yield Finding(_NAME, FAIL, str(error), "let this account read what heap-scan writes there")
        return
    # Any other daemon is scanned only at the admin's request.
    yield _summary([_judge(name, it) for name, it in results if it or name in SCANNED_DAEMONS])


def _judge(name: str, result: Result | None) -> Finding:
    if result is None:
        return Finding(_NAME, WARN, f"{name} has not been scanned since it started", _START_TIMER)
    if isinstance(result.outcome, Obstacle):
        message = f"{name} has no figures: {result.outcome.cause}"
        return Finding(_NAME, WARN, message, result.outcome.fix)
    if (age := (time.time() - result.timestamp) / 60) > _MAX_AGE_MINUTES:
        return Finding(_NAME, WARN, f"{name} was last scanned {age:.0f} minutes ago", _START_TIMER)
    return Finding(_NAME, OK, f"{name} has lost {result.outcome.lost_bytes:,} bytes")


def _summary(findings: list[Finding]) -> Finding:
    if not findings:
        return Finding(_NAME, SKIP, "none of Slurm's daemons runs here")
    shown = [each for each in findings if each.status != OK] or findings
    fixes = dict.fromkeys(each.fix for each in shown if each.fix)
    messages = dict.fromkeys(each.message for each in shown)
    return Finding(_NAME, shown[0].status, "; ".join(messages), "; ".join(fixes) or None)
