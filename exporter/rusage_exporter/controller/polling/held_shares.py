"""Tells a job's empty cgroup on a node that it holds from one that an ended job has left."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from rusage_exporter.protocol import NodeReply
from rusage_exporter.resources import JobKey

# Prologues run between the making of the cgroups and the first process. A cgroup that is older
# than this is of an earlier run.
_MAX_PROLOGUE_SECONDS = 3600


class HeldShares:
    def __init__(self) -> None:
        # By node: the start of each job with processes there, of those that hold an empty cgroup.
        self._running: dict[str, dict[JobKey, float]] = {}

    def admit(self, replies: Mapping[str, NodeReply], fresh: Collection[str]) -> None:
        """Adds a held cgroup to its reply's parts, if a fresh node has processes of its job."""
        wanted = {part.key for reply in replies.values() for part in reply.held}
        self._running = {node: jobs for node, jobs in self._running.items() if node in fresh}
        if not wanted and not self._running:
            return
        for node, reply in replies.items():
            jobs = {p.key: p.start_time for p in reply.parts if p.end_time is None}
            self._running.pop(node, None)
            if holders := {key: jobs[key] for key in wanted & jobs.keys()}:
                self._running[node] = holders
        starts: dict[JobKey, float] = {}
        for jobs in self._running.values():
            starts.update({key: min(start, starts.get(key, start)) for key, start in jobs.items()})
        for reply in replies.values():
            reply.parts.extend(
                part
                for part in reply.held
                if part.key in starts and part.start_time > starts[part.key] - _MAX_PROLOGUE_SECONDS
            )
