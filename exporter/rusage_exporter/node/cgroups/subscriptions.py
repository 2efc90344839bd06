"""The inotify watches on a cgroup tree, kept within a limit."""

from __future__ import annotations

import errno
from enum import Enum
from typing import NamedTuple

from rusage_exporter.health import Reason, Source, SourceError
from rusage_exporter.kernel import inotify
from rusage_exporter.kernel.cgroup_files import is_populated
from rusage_exporter.kernel.cgroup_tree import children
from rusage_exporter.kernel.inotify import Inotify


class Kind(Enum):
    # A directory in which jobs may appear.
    PARENT = "parent"
    # The cgroup.events of a job.
    JOB = "job"
    # A directory in which a job's steps, or a step's tasks, appear.
    STEPS = "steps"
    # The cgroup.events of a step's tasks.
    TASKS = "tasks"


# How full the table may be when one more is added. A job's own watch matters most.
_SHARES = {Kind.PARENT: 0.9, Kind.JOB: 1.0, Kind.STEPS: 0.75, Kind.TASKS: 0.75}
# Containers make any number of cgroups that are no jobs, and must leave room for those that are.
_PARENTS_SHARE = 0.25


class Target(NamedTuple):
    kind: Kind
    # The cgroup's path below the root. For what is below a job, the job's.
    path: str
    # The rest of the way from the job.
    below: str = ""


class Subscriptions:
    def __init__(self, notifier: Inotify, root: str, limit: int, source: Source) -> None:
        self.root = root
        self._notifier = notifier
        self._limit = limit
        self._source = source
        self._watches: dict[Target, int] = {}
        self._parents = 0
        self.targets: dict[int, Target] = {}

    def __contains__(self, target: Target) -> bool:
        return target in self._watches

    def add(self, target: Target) -> bool | None:
        """Whether it is watched now. None if it is not there."""
        if target in self._watches:
            return True
        is_parent = target.kind is Kind.PARENT
        if len(self._watches) >= self._limit * _SHARES[target.kind] or (
            is_parent and self._parents >= self._limit * _PARENTS_SHARE
        ):
            self._count_limit(f"its share of {self._limit} watches is used up")
            return False
        path, mask = self.root + target.path + target.below, inotify.APPEARED | inotify.LEFT
        if target.kind in (Kind.JOB, Kind.TASKS):
            path, mask = f"{path}/cgroup.events", inotify.MODIFIED
        try:
            watch = self._notifier.add(path, mask)
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENODEV):
                return None
            if error.errno == errno.ENOSPC:
                self._count_limit("the kernel allows no more watches")
            else:
                self._source.count(SourceError.from_os_error(error, path))
            return False
        self._watches[target], self.targets[watch] = watch, target
        self._parents += is_parent
        return True

    def remove(self, target: Target) -> None:
        """Most kernels keep the watch on a removed cgroup's file until it is taken off."""
        watch = self._watches.pop(target, None)
        if watch is not None:
            self._parents -= target.kind is Kind.PARENT
            # A directory that was moved has taken its watch along.
            if self.targets.get(watch) == target:
                del self.targets[watch]
                self._notifier.remove(watch)

    def clear(self) -> None:
        for target in list(self._watches):
            self.remove(target)

    def _count_limit(self, cause: str) -> None:
        remedy = "raise fs.inotify.max_user_watches"
        message = f"{cause}, so some jobs are read only at scrapes; to fix that, {remedy}"
        self._source.count(SourceError(Reason.LIMIT, message))


_MAX_STEPS = 32


class StepFollower:
    """Tells when a job's own processes have ended, where its supervisors share its cgroup.

    Slurm's step daemon leaves the job's cgroup and removes it in the same breath, too fast for a
    reader that starts then. The tasks end well before.
    """

    def __init__(self, job: str, tasks_name: str, subscriptions: Subscriptions) -> None:
        self._job = job
        self._tasks_name = tasks_name
        self._subscriptions = subscriptions
        self._steps: list[str] = []
        # The task cgroups known to have held a process. An empty one may just not have started.
        self._started: set[str] = set()
        self._all_watched = False
        self.stale = True

    def note_activity(self, tasks: str) -> None:
        self._started.add(tasks)

    def follow(self) -> None:
        """Watch first and list second, so that nothing appears unnoticed in between."""
        add = self._subscriptions.add
        watched = bool(add(Target(Kind.STEPS, self._job)))
        names = children(self._subscriptions.root + self._job, _MAX_STEPS + 1)
        steps = [f"/{name}" for name in names[:_MAX_STEPS]]
        for step in set(self._steps).difference(steps):
            self._drop(step)
        for step in steps:
            watched &= all(map(add, self._targets(step)))
        self._steps, self.stale = steps, False
        self._all_watched = watched and len(names) <= _MAX_STEPS

    def forget(self, directory: str) -> None:
        """A cgroup below the job has gone, and another may take its name."""
        self._drop("/" + directory.split("/")[1])
        self.stale = True

    def have_ended(self) -> bool | None:
        """None where there is no telling."""
        cgroups = [f"{step}/{self._tasks_name}" for step in self._steps]
        for cgroup in cgroups:
            if is_populated(self._subscriptions.root + self._job + cgroup):
                self._started.add(cgroup)
                return False
        return (self._all_watched and bool(cgroups) and self._started.issuperset(cgroups)) or None

    def close(self) -> None:
        self._subscriptions.remove(Target(Kind.STEPS, self._job))
        for step in self._steps:
            self._drop(step)

    def _targets(self, step: str) -> tuple[Target, Target]:
        tasks = f"{step}/{self._tasks_name}"
        return Target(Kind.STEPS, self._job, step), Target(Kind.TASKS, self._job, tasks)

    def _drop(self, step: str) -> None:
        for target in self._targets(step):
            self._subscriptions.remove(target)
            self._started.discard(target.below)
