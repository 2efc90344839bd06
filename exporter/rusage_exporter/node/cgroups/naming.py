"""Which job is in a cgroup: when to ask its layout, and when a slot has passed to the next job."""

from __future__ import annotations

from enum import Enum, auto

from rusage_exporter import resources
from rusage_exporter.kernel.procfs import Process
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

    def trust(self) -> None:
        """The job was long under way at the event, which has then told all that a scrape would."""
        self._named_at_event = None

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


class Tenant(Enum):
    """Who is in a slot's cgroup that has processes."""

    SAME = auto()
    NEXT = auto()
    # Only what an earlier job left behind.
    NONE = auto()


class SlotUse:
    """One job's stay in a cgroup that names a slot, and is not always made anew for the next."""

    __slots__ = ("_inherited", "_is_mixed", "_known_pid", "_part", "supervisor")

    def __init__(self, part: Part, cgroup: JobCgroup, previous: Usage) -> None:
        """`previous` is the cgroup's last reading before this job."""
        self._part = part
        self._known_pid: int | None = None
        self.supervisor: Process | None = None
        # Whether the counters hold an earlier job's usage, of an unknown amount.
        self._is_mixed = False
        # What the jobs before this one used.
        self._inherited: Usage = {}
        before, current = resources.cpu_seconds(previous), resources.cpu_seconds(cgroup.reading)
        if before and current and current >= before:
            kills = {resources.OOM_KILLS: cgroup.oom_kills.total} if cgroup.oom_kills else {}
            self._inherited = {**previous, **kills}

    def note_supervisor(self, location: JobLocation) -> None:
        if self.supervisor is None and (found := self._part.layout.supervisor_of(location)):
            self.supervisor = found
            has_leftovers = location.processes[0].start_ticks < found.start_ticks
            self._is_mixed = has_leftovers and not self._inherited

    def tenant(self, cgroup: JobCgroup, pids: list[int] | None) -> Tenant:
        """Each job has a supervisor of its own. Look again only when a known process has gone."""
        has_ended, own = self._part.end_time is not None, self.supervisor
        is_supervised = own is None or cgroup.context.procfs.exists(own.pid)
        if not has_ended and (not pids or (is_supervised and self._known_pid in pids)):
            return Tenant.SAME
        self._known_pid = pids[0] if pids else None
        location = cgroup.location()
        found = self._part.layout.supervisor_of(location)
        if found is not None and own is not None:
            is_same = (found.pid, found.start_ticks) == (own.pid, own.start_ticks)
            return Tenant.SAME if is_same else Tenant.NEXT
        # A process that cannot be killed stays in the slot's cgroup from job to job.
        youngest = location.processes[-1] if location.processes else None
        if own and youngest and youngest.start_ticks < own.start_ticks:
            return Tenant.NONE
        return Tenant.NEXT if has_ended else Tenant.SAME

    def subtract_inherited(self, usage: dict[str, float]) -> None:
        if self._is_mixed:
            for key in (*resources.COUNTERS, resources.PEAK):
                usage.pop(key, None)
        for key, before in self._inherited.items():
            if key in usage and key in resources.COUNTERS:
                usage[key] = max(0, round(usage[key] - before, 6))
            elif key == resources.PEAK and usage.get(key, 0) <= before:
                usage.pop(key, None)
