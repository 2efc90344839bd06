"""`rusage-exporter heap-scan`."""

from __future__ import annotations

import argparse
import json
import os
import resource
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rusage_exporter.config.settings import Settings
from rusage_exporter.daemons.finder import DaemonFinder
from rusage_exporter.errors import CommandError
from rusage_exporter.heap import memory
from rusage_exporter.heap.results import (
    SCANNED_DAEMONS,
    Figures,
    Obstacle,
    Result,
    ResultDirectory,
    ScanError,
)
from rusage_exporter.heap.scan import scan
from rusage_exporter.kernel.procfs import Process, Procfs, ticks_since_boot
from rusage_exporter.schedulers.layout import Host
from rusage_exporter.schedulers.slurm import SLURM
from rusage_exporter.state import State
from rusage_exporter.text import printable

_ROWS = 20


def run(arguments: argparse.Namespace) -> None:
    # This process is about to hold copies of the cluster's keys.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    settings = Settings()
    host = Host.of(settings, State())
    processes, problems = _choose(host, settings, arguments.daemons, arguments.pids)
    directory = ResultDirectory(arguments.output, host.procfs) if arguments.output else None
    if directory:
        with _writing_to(directory):
            os.makedirs(directory.path, exist_ok=True)
            directory.remove_ended()
    results = []
    for process in processes:
        began = ticks_since_boot()
        results.append(result := _scan(host.procfs, process))
        if directory:
            with _writing_to(directory):
                directory.write(result, began)
        if isinstance(result.outcome, Obstacle):
            problems.append(f"{_title(result)}: {result.outcome.cause}; {result.outcome.fix}")
    if arguments.json:
        print(json.dumps({"daemons": [result.as_json() for result in results]}, indent=2))
    else:
        for result in results:
            if isinstance(result.outcome, Figures):
                print("\n".join(_lines(result, result.outcome)))
    if problems:
        raise CommandError("\n".join(problems))


def _choose(
    host: Host, settings: Settings, names: Sequence[str], pids: Sequence[int]
) -> tuple[list[Process], list[str]]:
    """The processes to scan, and what was asked for in vain."""
    kinds = [(SLURM.name, name) for name in names or ([] if pids else SCANNED_DAEMONS)]
    found = DaemonFinder(host, settings).find(kinds)
    named = {pid: host.procfs.process(pid) for pid in pids}
    processes = [*(p for each in found.values() for p in each), *filter(None, named.values())]
    problems = [
        *(f"{printable(name)} is not running" for name in names if not found[SLURM.name, name]),
        *(f"no process has the id {pid}" for pid, process in named.items() if process is None),
    ]
    if not processes and not problems:
        problems.append(f"none of {', '.join(SCANNED_DAEMONS)} is running; --pid names any process")
    return list({process.pid: process for process in processes}.values()), problems


def _scan(procfs: Procfs, process: Process) -> Result:
    name, timestamp = printable(process.name.removesuffix(SLURM.daemons.suffix)), time.time()
    try:
        with memory.opened(procfs, process) as process_memory:
            outcome: Figures | Obstacle = scan(process_memory)
    except ScanError as error:
        outcome = error.obstacle
    return Result(name, process.pid, round(timestamp, 3), outcome)


@contextmanager
def _writing_to(directory: ResultDirectory) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CommandError(f"--output: {directory.path}: {error.strerror}") from error


def _title(result: Result) -> str:
    return f"{result.daemon} (pid {result.pid})"


def _lines(result: Result, figures: Figures) -> Iterator[str]:
    sampled = f", estimated from 1 page in {figures.one_in}" if figures.one_in > 1 else ""
    yield (
        f"{_title(result)}: {figures.live_bytes:,} bytes live, "
        f"{figures.lost_bytes:,} of them lost{sampled}"
    )
    if figures.lost:
        yield f"{'lost bytes':>15} {'blocks':>12} {'size':>12}  type"
    for each in figures.lost[:_ROWS]:
        yield f"{each.bytes:>15,} {each.blocks:>12,} {each.size:>12,}  {each.type or '-'}"
    if rest := figures.lost[_ROWS:]:
        yield f"{sum(each.bytes for each in rest):>15,} in {len(rest):,} more sizes; see --json"
