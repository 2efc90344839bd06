"""Whether this exporter speaks for the cluster, or stands by beside a backup controller."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Sequence

from rusage_exporter.controller.daemon_finder import DaemonFinder
from rusage_exporter.health import Source, SourceError
from rusage_exporter.kernel.procfs import Procfs
from rusage_exporter.metric import Metric
from rusage_exporter.schedulers import this_host
from rusage_exporter.schedulers.controllers import Controller, Pinger
from rusage_exporter.settings import Settings

log = logging.getLogger(__name__)

ACTIVE = Metric(
    "rusage_controller_active",
    "0 beside a controller that is not in charge, where only this host's daemons are published.",
    ("scheduler",),
)


class Role:
    def __init__(
        self, scheduler: str, pinger: Pinger, ask_cluster: Callable[[], object], settings: Settings
    ) -> None:
        """`ask_cluster` is any question that only a controller in charge answers."""
        self.source = Source(pinger.source)
        self.source.hide_users = settings.hide_users
        # None until it is known. A ping that fails leaves it as it was.
        self.active: bool | None = None
        self.may_publish = False
        self._kind = (scheduler, pinger.daemon)
        self._ping = pinger.ping
        self._ask_cluster = ask_cluster
        self._rootfs = settings.rootfs
        self._finder = DaemonFinder(Procfs(settings.procfs, Source("procfs")), settings)
        self._leader: str | None = None
        self._was_chosen = False
        self._lock = threading.Lock()

    def take_over(self, previous: Role) -> None:
        """So that a reload while nobody is in charge does not change who publishes."""
        self.active, self.may_publish = previous.active, previous.may_publish
        self._leader, self._was_chosen = previous._leader, previous._was_chosen

    def check(self) -> None:
        with self._lock, self.source.attempt():
            try:
                self._take(self._is_chosen(self._ping()))
            finally:
                # Beside a daemon that may be a backup, no totals are better than doubled ones.
                self.may_publish = not self._runs_here() if self.active is None else self.active

    def _take(self, chosen: bool) -> None:
        # Stepping down at once and up a poll later gives the other exporter time to step down.
        active = chosen and (self._was_chosen or self.active is None)
        if active != self.active and (self.active is not None or not active):
            log.info("%s: %s", self._kind[0], "taking over" if active else "standing by")
        self.active, self._was_chosen = active, chosen

    def _is_chosen(self, controllers: Sequence[Controller]) -> bool:
        own = [each.host for each in controllers if self._is_this_host(each.host)]
        if not own:
            if len(controllers) > 1 and self._runs_here():
                self.active = None
                raise SourceError("unknown_host", self._advice(controllers))
            return True  # a login node, or the only controller under another name
        leader = self._follow_leader(controllers)
        return leader in own and ("," not in leader or self._runs_here())

    def _follow_leader(self, controllers: Sequence[Controller]) -> str:
        """While nobody is in charge, it is still whoever last was."""
        hosts, first = [each.host for each in controllers], _first_up(controllers)
        leader = self._leader if self._leader is not None and self._leader in hosts else hosts[0]
        if first is not None and first != leader and (first == hosts[0] or self._took_over(first)):
            leader = first
        self._leader = leader
        return leader

    def _took_over(self, backup: str) -> bool:
        """A backup answers pings while it waits, and the primary may only be restarting."""
        try:
            self._ask_cluster()
        except SourceError:
            return False
        return _first_up(self._ping()) == backup

    def _is_this_host(self, hosts: str) -> bool:
        return any(this_host.is_named(name, self._rootfs) for name in hosts.split(","))

    def _runs_here(self) -> bool:
        try:
            return bool(self._finder.find([self._kind])[self._kind])
        except SourceError:
            return False

    def _advice(self, controllers: Sequence[Controller]) -> str:
        return (
            f"{self._kind[1]} runs here, but {this_host.names(self._rootfs)[-1]} is none of "
            f"{', '.join(each.host for each in controllers)}, so it may be a backup; "
            "give a container its host's name, or the host's /etc/hostname under --path.rootfs"
        )


def _first_up(controllers: Sequence[Controller]) -> str | None:
    return next((each.host for each in controllers if each.up), None)
