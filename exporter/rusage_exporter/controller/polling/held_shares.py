"""Tells a job's empty cgroup on a node that it holds from one that an ended job has left."""

from __future__ import annotations

from collections.abc import Collection

from rusage_exporter.packed_reply import PackedReply
from rusage_exporter.resources import JobKey

# Prologues run between the making of the cgroups and the first process. A cgroup that is older
# than this is of an earlier run.
_MAX_PROLOGUE_SECONDS = 3600


class HeldShares:
    def __init__(self) -> None:
        # By node: the start of each job with processes there, of those that hold an empty cgroup.
        self._running: dict[str, dict[JobKey, float]] = {}

    def admit(self, replies: dict[str, PackedReply], fresh: Collection[str]) -> None:
        """Adds a held cgroup to its reply's parts, if a fresh node has processes of its job."""
        holding = {node: reply.job_keys() for node, reply in replies.items() if reply.held}
        wanted = {keys[index] for node, keys in holding.items() for index in replies[node].held}
        self._running = {node: jobs for node, jobs in self._running.items() if node in fresh}
        if not wanted and not self._running:
            return
        for node, reply in replies.items():
            keys = reply.job_keys()
            times = [(keys[it], *reply.lifetime(it)) for it in reply.parts if keys[it] in wanted]
            self._running.pop(node, None)
            if holders := {key: start for key, start, end in times if end is None}:
                self._running[node] = holders
        starts: dict[JobKey, float] = {}
        for jobs in self._running.values():
            starts.update({key: min(start, starts.get(key, start)) for key, start in jobs.items()})
        for node, keys in holding.items():
            reply = replies[node]
            if admitted := [
                it
                for it in reply.held
                if keys[it] in starts
                and reply.lifetime(it)[0] > starts[keys[it]] - _MAX_PROLOGUE_SECONDS
            ]:
                replies[node] = reply._replace(parts=[*reply.parts, *admitted])
