"""Whether this exporter speaks for the cluster, or stands by beside a backup controller."""

from __future__ import annotations

import logging
import threading
from collections.abc import Mapping, Sequence

from rusage_exporter.config.settings import Settings
from rusage_exporter.daemons.finder import DaemonFinder
from rusage_exporter.daemons.sampler import DAEMON_OFF
from rusage_exporter.health import Reason, Source, SourceError
from rusage_exporter.kernel import this_host
from rusage_exporter.metric import Metric
from rusage_exporter.schedulers.client import Client, ControllerStatus, Pinger
from rusage_exporter.schedulers.layout import Host
from rusage_exporter.schedulers.scheduler import Intent, Remote
from rusage_exporter.state import State
from rusage_exporter.web.exposition import Sample

log = logging.getLogger(__name__)

ACTIVE = Metric(
    "rusage_controller_active",
    "0 beside a controller that is not in charge, where only this host's daemons are published.",
    ("scheduler",),
)


class _Standing:
    """It outlives a reload, so that one while nobody is in charge does not change who publishes."""

    def __init__(self) -> None:
        # None until it is known. A ping that fails leaves it as it was.
        self.active: bool | None = None
        self.may_publish = False
        self.leader: str | None = None
        self.was_chosen = False
        # Whether other software has moved the daemon from here to a host where it answers.
        self.is_moved = False


class Leadership:
    """Over all the schedulers that are asked: one standby among them withholds everything."""

    def __init__(self, settings: Settings, state: State, asked: Mapping[str, Remote]) -> None:
        self._without_backups = [name for name, remote in asked.items() if remote.pinger is None]
        self._failovers = {
            name: Failover(name, pinger, remote.connect(settings, state), settings, state)
            for name, remote in asked.items()
            if remote.pinger and (pinger := remote.pinger(settings))
        }

    @property
    def may_publish(self) -> bool:
        return all(each.standing.may_publish for each in self._failovers.values())

    @property
    def sources(self) -> list[Source]:
        return [each.source for each in self._failovers.values()]

    def check(self) -> bool:
        """Pings the controllers, and gives `may_publish`."""
        for each in self._failovers.values():
            each.check()
        return self.may_publish

    def samples(self) -> list[Sample]:
        active: dict[str, bool | None] = dict.fromkeys(self._without_backups, self.may_publish)
        active.update({name: each.standing.active for name, each in self._failovers.items()})
        samples: list[Sample] = [(ACTIVE, {"scheduler": name}, it) for name, it in active.items()]
        for scheduler, each in self._failovers.items():
            if each.standing.is_moved:
                labels = {"scheduler": scheduler, "daemon": each.daemon}
                samples.append((DAEMON_OFF, {**labels, "cause": Intent.REPLACED.value}, 1))
        return samples


class Failover:
    """Follows which of one scheduler's controllers is in charge."""

    def __init__(
        self, scheduler: str, pinger: Pinger, client: Client, settings: Settings, state: State
    ) -> None:
        self.source = state.keep(Source, pinger.source)
        self.standing = state.keep(_Standing, per=scheduler)
        self.daemon = pinger.daemon
        self._kind = (scheduler, pinger.daemon)
        self._ping = pinger.ping
        # Any question that only a controller in charge answers.
        self._ask_cluster = client.list_nodes
        self._rootfs = settings.rootfs
        # Not the sampler's, which another thread uses.
        self._finder = DaemonFinder(Host.of(settings, State()), settings)
        self._lock = threading.Lock()

    def check(self) -> None:
        with self._lock, self.source.attempt():
            controllers: Sequence[ControllerStatus] = ()
            try:
                controllers = self._ping()
                self._take(self._is_chosen(controllers))
            finally:
                shared = (each.host for each in controllers if each.up and "," in each.host)
                is_shared = any(map(self._is_this_host, shared))
                self.standing.is_moved = is_shared and not self._runs_here()
                # Beside a daemon that may be a backup, no totals are better than doubled ones.
                self.standing.may_publish = (
                    not self._runs_here() if self.standing.active is None else self.standing.active
                )

    def _take(self, chosen: bool) -> None:
        # Stepping down at once and up a poll later gives the other exporter time to step down.
        active = chosen and (self.standing.was_chosen or self.standing.active is None)
        if active != self.standing.active and (self.standing.active is not None or not active):
            log.info("%s: %s", self._kind[0], "taking over" if active else "standing by")
        self.standing.active, self.standing.was_chosen = active, chosen

    def _is_chosen(self, controllers: Sequence[ControllerStatus]) -> bool:
        own = [each.host for each in controllers if self._is_this_host(each.host)]
        if not own:
            if len(controllers) > 1 and self._runs_here():
                self.standing.active = None
                raise SourceError(Reason.UNKNOWN_HOST, self._advice(controllers))
            return True  # a login node, or the only controller under another name
        leader = self._follow_leader(controllers)
        return leader in own and ("," not in leader or self._runs_here())

    def _follow_leader(self, controllers: Sequence[ControllerStatus]) -> str:
        """While nobody is in charge, it is still whoever last was."""
        hosts, first = [each.host for each in controllers], _first_up(controllers)
        last = self.standing.leader
        leader = last if last is not None and last in hosts else hosts[0]
        if first is not None and first != leader and (first == hosts[0] or self._took_over(first)):
            leader = first
        self.standing.leader = leader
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

    def _advice(self, controllers: Sequence[ControllerStatus]) -> str:
        return (
            f"{self._kind[1]} runs here, but {this_host.names(self._rootfs)[-1]} is none of "
            f"{', '.join(each.host for each in controllers)}, so it may be a backup; "
            "give a container its host's name, or the host's /etc/hostname under --path.rootfs"
        )


def _first_up(controllers: Sequence[ControllerStatus]) -> str | None:
    return next((each.host for each in controllers if each.up), None)
