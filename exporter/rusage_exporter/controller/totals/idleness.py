"""For how long a run has been seen to do next to nothing, since it last did some work."""

from __future__ import annotations

from collections.abc import Sequence

from rusage_exporter.controller.polling.poll import Poll
from rusage_exporter.controller.totals.part import PartHistory

# Of one CPU, on each node. A share of the allocation would call a wide job's serial phase idle.
_WORKING = 0.05
# The mean over a longer gap could hide real work, so a gap is allowed no more CPU time than this.
_LONGEST_MEAN_SECONDS = 300


class Idleness:
    __slots__ = ("cpu", "is_known", "read_at", "seconds", "was_watched")

    def __init__(self) -> None:
        # It outlasts a gap or a suspension, which add nothing to it.
        self.seconds: float | None = None
        self.is_known = False
        # Whether at the last poll it was measured, and free to work.
        self.was_watched = False
        # The run's CPU time when all its nodes were last read together.
        self.cpu: float | None = None
        self.read_at: float | None = None

    @property
    def value(self) -> float | None:
        return self.seconds if self.is_known else None

    def measure(
        self,
        parts: Sequence[PartHistory],
        cpu: float | None,
        poll: Poll,
        *,
        may_work: bool,
        uses_gpus: bool,
    ) -> None:
        """`cpu` is None unless every node is covered. `may_work` rules out a suspension."""
        rates = [
            it.rate if it.polled_at == poll.time else None for it in parts if it.end_time is None
        ]
        self.is_known = cpu is not None
        was_watched, self.was_watched = self.was_watched, self.is_known and may_work
        is_working = uses_gpus or any(rate and rate >= _WORKING for rate in rates)
        is_read = all(it.polled_at == poll.time for it in parts if it.end_time is None)
        if cpu is not None and is_read:
            if self.cpu is not None and self.read_at is not None and not is_working:
                seconds = max(0.0, poll.time - self.read_at)
                is_steady = self.read_at == poll.previous_time and None not in rates
                nodes = max(1, len(rates)) if is_steady else 1
                allowed = _WORKING * nodes * min(seconds, _LONGEST_MEAN_SECONDS)
                is_working = cpu - self.cpu > allowed or _has_lost_usage(parts, self.read_at)
                if is_steady and was_watched and may_work:
                    self.seconds = round((self.seconds or 0) + seconds, 3)
            self.cpu, self.read_at = cpu, poll.time
        if is_working:
            self.seconds, self.is_known = 0.0, True


def _has_lost_usage(parts: Sequence[PartHistory], since: float) -> bool:
    return any((part.end_time or 0) > since and not part.is_final for part in parts)
