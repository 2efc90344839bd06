"""What one row of the table of schedulers holds."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from rusage_exporter.schedulers.books import Habits
from rusage_exporter.schedulers.layout import Host, JobLayout
from rusage_exporter.schedulers.listing import Client
from rusage_exporter.settings import Settings

if TYPE_CHECKING:
    from rusage_exporter.schedulers.controllers import Pinger, StatisticsReader


class Scheduler(NamedTuple):
    name: str
    layout: Callable[[Host, Settings], JobLayout]
    client: Callable[[Settings, float], Client]
    # Whether `--scheduler auto` should ask it.
    is_present: Callable[[Settings], bool]
    habits: Habits
    daemons: tuple[str, ...]
    # The account that the daemons run as.
    account: str
    # The command that prints the version of the named daemon's installation.
    version_command: Callable[[str], list[str]]
    # The daemon that starts the others, if there is one.
    master: str | None = None
    # The flag whose value tells several daemons of one kind apart.
    instance_flag: str | None = None
    # A child that a daemon starts anew when it re-executes itself.
    companion: str | None = None
    # How to read its RPCs, and to ping its controllers. Each gives None if its tool is missing.
    statistics: Callable[[Settings], StatisticsReader | None] | None = None
    pinger: Callable[[Settings], Pinger | None] | None = None
