"""What a scheduler's controller daemons say of themselves: who is up, and what they were asked."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from rusage_exporter.schedulers.books import Answer

BY_TYPE, BY_USER = "type", "user"


class Calls(NamedTuple):
    """One row of a daemon's table. `seconds` is None where the daemon gives no time."""

    name: str
    calls: int
    seconds: float | None


class RpcTable(NamedTuple):
    # By an id that outlasts the name: a user's name comes and goes with the directory service.
    rows: Mapping[str, Calls]
    # It changes whenever the table is cleared, and may change when it is not.
    since: float | None
    # The share of its places that are taken, if their number is fixed.
    fill: float | None = None


@dataclass
class Statistics(Answer):
    # By schedd ("" for a scheduler with one queue), and by BY_TYPE or BY_USER.
    tables: dict[tuple[str, str], RpcTable] = field(default_factory=dict)
    # The jobs in the memory of each schedd on this host.
    local_jobs: dict[str, float] = field(default_factory=dict)


class StatisticsReader(NamedTuple):
    source: str
    read: Callable[[], Statistics]


class Controller(NamedTuple):
    # Several names with commas between them, where other software moves the daemon about.
    host: str
    up: bool


class Pinger(NamedTuple):
    source: str
    # The daemon that stands by on a backup.
    daemon: str
    # Every configured controller, in the order in which they take charge.
    ping: Callable[[], list[Controller]]
