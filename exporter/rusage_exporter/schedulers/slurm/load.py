"""slurmctld's queues, threads and scheduling cycles, from sdiag's text or slurmrestd's JSON."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple

from rusage_exporter.schedulers.client import Load
from rusage_exporter.schedulers.slurm import configuration, rest_values


class _Figure(NamedTuple):
    json_field: str
    # The heading above sdiag's line, if that is indented, and the line's label.
    heading: str
    label: str


_DBD_QUEUE = "dbd_agent"
_THREADS = _Figure("server_thread_count", "", "Server thread count")
_QUEUES = {
    "agent": _Figure("agent_queue_size", "", "Agent queue size"),
    _DBD_QUEUE: _Figure("dbd_agent_queue_size", "", "DBD Agent queue size"),
}
_CYCLES = {
    "main": _Figure("schedule_cycle_last", "Main schedule statistics", "Last cycle"),
    "backfill": _Figure("bf_cycle_last", "Backfilling stats", "Last cycle"),
}
_LINE = re.compile(r"(\s*)([A-Za-z ]+): +([0-9]{1,10})\s*")
_COUNT = re.compile(r"[1-9][0-9]{0,9}")
_MICROSECONDS = 1e6
# A tenth of the least MaxDBDMsgs that Slurm accepts. Below it, the limit is not worth a call.
_LONG_QUEUE = 1000


def parse_text(output: str) -> Load:
    """By section, since both schedulers have a `Last cycle`."""
    found: dict[tuple[str, str], int] = {}
    heading = ""
    for line in output.split("\n"):
        if not line[:1].isspace():
            # A unit or a warning may follow in brackets.
            heading = line.partition("(")[0].strip()
        if match := _LINE.fullmatch(line):
            found[heading if match[1] else "", match[2]] = int(match[3])
    return _load(lambda figure: found.get((figure.heading, figure.label)))


def parse_json(reply: object) -> Load:
    return _load(lambda figure: rest_values.number_if_any(reply, figure.json_field))


def _load(read: Callable[[_Figure], int | None]) -> Load:
    return Load(
        queued={name: size for name, it in _QUEUES.items() if (size := read(it)) is not None},
        # Slurm says 0 until a cycle has ended, and for backfill again from midnight. The count of
        # cycles cannot tell, because midnight clears it and leaves the last main cycle.
        cycle_seconds={
            name: taken / _MICROSECONDS for name, it in _CYCLES.items() if (taken := read(it))
        },
        threads=read(_THREADS),
    )


def ask_limits(load: Load, timeout: float) -> dict[str, float]:
    """sdiag does not tell at what length slurmctld discards what it holds for slurmdbd."""
    if load.queued.get(_DBD_QUEUE, 0) < _LONG_QUEUE:
        return {}
    limit = configuration.of_controller(timeout).get("MAXDBDMSGS", "")
    return {_DBD_QUEUE: int(limit)} if _COUNT.fullmatch(limit) else {}
