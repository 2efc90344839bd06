"""What the demo prints. Its live table is read back from Prometheus."""

from __future__ import annotations

import shutil
import subprocess
import sys
import textwrap
import time
from collections.abc import Mapping, Sequence

import requests

from rusage_exporter.config.values import Address
from rusage_exporter.controller import metrics
from rusage_exporter.daemons import sampler
from rusage_exporter.demo import monitoring
from rusage_exporter.demo.cluster import EXPORTER, JOBS
from rusage_exporter.demo.webhook import Notification
from rusage_exporter.demo.workloads import HOURS_BETWEEN_RESTARTS, MIB

# A terminal's table is redrawn in place. In a file or a pipe, tables pile up.
_SECONDS_BETWEEN_LOGGED_TABLES = 15
# The rules ignore the first two, and then want growth in more than one half hour.
_HOURS_UNTIL_LEAK_PAGES = 3
# By then, the jobs have run for long enough to have efficiencies.
_SECONDS_UNTIL_LISTINGS = 20
_COLUMNS = (
    ("CPU TIME", metrics.CPU, 1, "{:.1f} s"),
    ("RECORDED", metrics.ACCOUNTED_CPU, 1, "{:.1f} s"),
    ("CPU EFF", metrics.CPU_EFFICIENCY, 1, "{:.0%}"),
    ("MEMORY", metrics.USED, MIB, "{:.0f} MiB"),
    ("PEAK", metrics.USED_PEAK, MIB, "{:.0f} MiB"),
    ("MEM EFF", metrics.MEMORY_EFFICIENCY, 1, "{:.0%}"),
)


class Display:
    def __init__(self, prometheus: Address, controller: Address) -> None:
        self._controller, self._has_listed = controller, False
        self._prometheus = prometheus
        self._started = time.monotonic()
        self._next_table = 0.0
        self._lines_shown = 0
        self._told: dict[frozenset[tuple[str, str]], str] = {}

    def introduce(self, addresses: Mapping[str, str], speedup: int) -> None:
        for name, url in addresses.items():
            print(f"{name:<13} {url}")
        hour = 3600 / speedup
        paragraphs = (
            f"Every window of the rules is {speedup} times shorter: an hour takes {hour:g} s. "
            "Growth is given for such an hour, and the time left by the clock. The dashboards are "
            "shortened too: import them into a Grafana that can reach this Prometheus.",
            "The scheduler records 0 for every job, which pages first. Its daemon leaks, which "
            f"pages in about {_HOURS_UNTIL_LEAK_PAGES * hour:.0f} s, once it has warmed up. "
            "The demo pages at the first evidence; by default that makes a ticket. "
            f"A restart every {HOURS_BETWEEN_RESTARTS * hour:g} s does not end that alert.",
            'A "-" is unknown: job 4 asked for no memory to measure against. '
            "Ctrl-C stops everything.",
        )
        print(
            "", *(textwrap.fill(text, 88) for text in paragraphs), sep="\n", end="\n\n", flush=True
        )

    def update(self, notifications: Sequence[Notification]) -> None:
        elapsed = time.monotonic() - self._started
        lines = [
            line
            for each in filter(self._is_news, notifications)
            for line in _describe(each, elapsed)
        ]
        if elapsed >= _SECONDS_UNTIL_LISTINGS and not self._has_listed:
            lines += self._listings()
        table = self._table(elapsed) if sys.stdout.isatty() or elapsed >= self._next_table else []
        if sys.stdout.isatty():
            width = shutil.get_terminal_size().columns
            table = [line[: width - 1] for line in table]
            sys.stdout.write(f"\x1b[{self._lines_shown}F\x1b[J" if self._lines_shown else "")
            self._lines_shown = len(table)
        elif table:
            self._next_table = elapsed + _SECONDS_BETWEEN_LOGGED_TABLES
            table.append("")
        sys.stdout.writelines(f"{line}\n" for line in (*lines, *table))
        sys.stdout.flush()

    def _listings(self) -> list[str]:
        """The real commands, as the reader can type them in another terminal."""
        lines = []
        for command in ("jobs", "report"):
            # The nodes also find any real job on this machine.
            words = [command, "--scheduler=xce", "--state=running"]
            words.append(f"--controller.url=http://{self._controller}")
            result = subprocess.run(
                [*EXPORTER, *words], capture_output=True, text=True, check=False
            )
            if result.returncode:
                return []
            lines += [f"$ rusage-exporter {' '.join(words)}", *result.stdout.splitlines(), ""]
        self._has_listed = True
        return lines

    def _is_news(self, notification: Notification) -> bool:
        """Alertmanager repeats a group's older alerts with each new one."""
        alert = frozenset(notification.labels.items())
        before, self._told[alert] = self._told.get(alert), notification.status
        return before != notification.status

    def _table(self, elapsed: float) -> list[str]:
        wanted = '{__name__=~"rusage_cluster_job_.+|rusage_daemon_anon_bytes", scheduler="xce"}'
        try:
            series = monitoring.query(self._prometheus, wanted)
        except requests.RequestException:
            series = []
        if not series:
            return []
        values = {(labels["__name__"], labels.get("jobid")): value for labels, value in series}
        headings = "".join(f"{heading:>9}" for heading, *_ in _COLUMNS)
        lines = [f"{'JOB':<17}{'NODES':<6}{headings}"]
        for jobid, job in JOBS.items():
            cells = (
                _cell(values.get((column.metric.name, jobid)), unit, form)
                for _, column, unit, form in _COLUMNS
            )
            row = "".join(f"{cell:>9}" for cell in cells)
            lines.append(f"{jobid} {job.what:<15}{','.join(job.nodes):<6}{row}")
        held = _cell(values.get((sampler.DAEMON_ANON.name, None)), MIB, "{:.0f} MiB")
        return [*lines, f"After {elapsed:.0f} s the daemon holds {held}."]


def _cell(value: float | None, unit: int, form: str) -> str:
    return "-" if value is None else form.format(value / unit)


def _describe(notification: Notification, elapsed: float) -> list[str]:
    receiver, status, labels, annotations = notification
    return [
        f"{receiver.upper()} after {elapsed:.0f} s: {labels['alertname']} is {status}",
        f"  {annotations['summary']}",
        *textwrap.wrap(annotations["description"], 88, initial_indent="  ", subsequent_indent="  "),
        "",
    ]
