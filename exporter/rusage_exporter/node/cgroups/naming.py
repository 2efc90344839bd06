"""Which job is in a cgroup: when to ask its layout, and when a slot has passed to the next job."""

from __future__ import annotations

from rusage_exporter import resources
from rusage_exporter.node.cgroups.cgroup import JobCgroup
from rusage_exporter.node.jobs import REFRESH_SECONDS, Part
from rusage_exporter.resources import Usage
from rusage_exporter.schedulers.layout import JobLocation

# A job's first process is its launcher's copy for a moment, with the launcher's user.
_LAUNCH_SECONDS = 0.1


class Naming:
    """Asking reads every process of the job, so it is done only while it may tell more."""

    __slots__ = ("_named_at_event", "_part", "first_seen")

    def __init__(self, part: Part, now: float) -> None:
        self._part = part
        self.first_seen = now
        # When an event last led to its name. None once a scrape has.
        self._named_at_event: float | None = None

    def ask(self, cgroup: JobCgroup, *, event_time: float | None = None) -> JobLocation:
        location = cgroup.location()
        self._part.identify(location, cgroup.context.procfs, cgroup.modified_at)
        self._named_at_event = event_time
        return location

    @property
    def is_due_at_event(self) -> bool:
        named_at = self._named_at_event
        was_early = named_at is not None and named_at - self.first_seen < _LAUNCH_SECONDS
        return was_early or not self._part.identity.is_complete

    @property
    def is_due_at_refresh(self) -> bool:
        """An event may have come before the job's command was run, and with it its environment."""
        return self._named_at_event is not None or not self._part.identity.is_complete

    def is_urgent(self, now: float) -> bool:
        """A young job is asked at every scrape. One that stays nameless, once a minute."""
        return not self._part.identity.is_complete and now - self.first_seen < REFRESH_SECONDS


class SlotUse:
    """One job's stay in a cgroup that names a slot, and is not always made anew for the next."""

    __slots__ = ("_inherited", "_known_pid", "_part", "_supervisor")

    def __init__(self, part: Part, cgroup: JobCgroup, previous: Usage) -> None:
        """`previous` is the cgroup's last reading before this job."""
        self._part = part
        self._known_pid: int | None = None
        self._supervisor: int | None = None
        # What the jobs before this one used.
        self._inherited: Usage = {}
        before, current = resources.cpu_seconds(previous), resources.cpu_seconds(cgroup.reading)
        if before and current and current >= before:
            kills = {resources.OOM_KILLS: cgroup.oom_kills.total} if cgroup.oom_kills else {}
            self._inherited = {**previous, **kills}

    def note_supervisor(self, location: JobLocation) -> None:
        self._supervisor = self._supervisor or self._part.layout.supervisor_of(location)

    def is_over(self, cgroup: JobCgroup, pids: list[int] | None) -> bool:
        """Each job has a supervisor of its own. Look again only when a known process has gone."""
        has_ended = self._part.end_time is not None
        if not has_ended and (not pids or self._known_pid in pids):
            return False
        self._known_pid = pids[0] if pids else None
        supervisor = self._part.layout.supervisor_of(cgroup.location())
        if supervisor is None or self._supervisor is None:
            return has_ended
        return supervisor != self._supervisor

    def subtract_inherited(self, usage: dict[str, float]) -> None:
        for key, before in self._inherited.items():
            if key in usage and key in resources.COUNTERS:
                usage[key] = max(0, round(usage[key] - before, 6))
            elif key == resources.PEAK and usage.get(key, 0) <= before:
                usage.pop(key, None)
