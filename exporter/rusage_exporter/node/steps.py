"""Tells when a job's own processes have ended, where its supervisors share its cgroup.

Slurm's step daemon leaves the job's cgroup and removes it in the same breath, too fast for a
reader that starts then. The tasks end well before.
"""

from __future__ import annotations

from rusage_exporter.kernel.cgroup_v2 import is_populated
from rusage_exporter.kernel.subtree import children
from rusage_exporter.node.subscriptions import Kind, Subscriptions, Target

_MOST_STEPS = 32


class Steps:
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
        watched = add(Target(Kind.STEPS, self._job))
        names = children(self._subscriptions.root + self._job, _MOST_STEPS + 1)
        steps = [f"/{name}" for name in names[:_MOST_STEPS]]
        for step in set(self._steps).difference(steps):
            self._drop(step)
        for step in steps:
            watched &= all(map(add, self._targets(step)))
        self._steps, self.stale = steps, False
        self._all_watched = watched and len(names) <= _MOST_STEPS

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
