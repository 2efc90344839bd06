"""Everything that one poll found."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import NamedTuple

from rusage_exporter.packed_reply import PackedReply
from rusage_exporter.resources import JobKey
from rusage_exporter.schedulers.client import Answer, JobListing


class Poll(NamedTuple):
    time: float
    # On the monotonic clock.
    uptime: float
    # By node name: those that answered this time, and those that have not missed three polls.
    replies: Mapping[str, PackedReply]
    fresh: Collection[str]
    # For each scheduler that is asked. None if it did not answer.
    listings: Mapping[str, JobListing | None]
    # The nodes that there are to poll.
    targets: Collection[str] = ()
    # By how much a node's clock is ahead of `time`'s, for those where it matters.
    skews: Mapping[str, float] = {}
    # Whether a job's series wait for its user's name. They need not where none is published.
    waits_for_users: bool = True

    # The ledger adds the rest.

    # For each scheduler, the nodes that run a job whose id they cannot find.
    with_nameless_jobs: Mapping[str, Collection[str]] = {}
    # By how much `time`'s clock was set forward: since the last poll, and in all.
    clock_step: float = 0.0
    clock_drift: float = 0.0
    # The two polls between which the clock was last set, by the clock as it is now.
    stepped_after: float = 0.0
    stepped_at: float = 0.0
    # When the poll before this one began.
    previous_time: float | None = None

    def time_of(self, answer: Answer) -> float:
        """When the question was put. A slow answer can be older than the poll that uses it."""
        return self.time if answer.asked_at is None else self.time - self.uptime + answer.asked_at

    def is_asked(self, key: JobKey) -> bool:
        """A job from a schedd that is not among those asked will never be listed."""
        if key.scheduler not in self.listings:
            return False
        listing = self.listings[key.scheduler]
        return listing is None or bool(listing.failures) or key.schedd in listing.queues
