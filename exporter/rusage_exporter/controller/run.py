"""The totals of one run of a job."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from rusage_exporter import usage
from rusage_exporter.controller import metrics
from rusage_exporter.controller.audit.record import AuditRecord
from rusage_exporter.controller.part_totals import PartTotals
from rusage_exporter.controller.poll import Poll
from rusage_exporter.controller.share import Growth, Share, ShareId
from rusage_exporter.controller.statistics import Peak, TimeWeightedMean
from rusage_exporter.metric import Column
from rusage_exporter.schedulers.listing import ListedJob
from rusage_exporter.usage import highest, sum_known, sum_of_all


class Run:
    def __init__(self) -> None:
        # The scheduler's last word on this run.
        self.listed: ListedJob | None = None
        self.start_time: float | None = None
        self.end_time: float | None = None
        # Whether the scheduler or a fresh node says that it runs.
        self.alive = False
        self.allocated_cpus: float | None = None
        self.allocated_memory: float | None = None
        self.cpu: float | None = None
        self.oom_kills: float | None = None
        self.peak_cpus = Peak()
        self.peak_memory: float | None = None
        self.mean_memory = TimeWeightedMean()
        self.saw_all_memory = self.saw_all_rates = False
        self.cpu_efficiency: float | None = None
        self.parts: dict[ShareId, PartTotals] = {}
        self.audit = AuditRecord()
        self._now: dict[Column, float | None] = {}
        self._last_poll: float | None = None

    def add(self, share_id: ShareId, share: Share, growth: Growth) -> None:
        self.parts.setdefault(share_id, PartTotals(share.seen.node)).add(share, growth)
        self.cpu = sum_known((self.cpu, growth.cpu))
        self.oom_kills = sum_known((self.oom_kills, growth.oom_kills))

    def measure(self, shares: Sequence[Share], poll: Poll, unsure: Collection[str]) -> None:
        """Call once a poll, after the times and `alive` are set and the growth is added.

        The nodes in `unsure` may be running a part of this job under another name.
        """
        running = [share for share in shares if not share.ended]
        records = [share.seen.part.usage for share in running if share.seen.node in poll.fresh]
        coverage = self._coverage(shares, poll, unsure)
        complete = coverage == 1 and len(records) == len(running)
        self._allocate(records if complete else [])
        self._now = {metrics.COVERAGE: coverage}
        if self.end_time is None:
            self._measure_memory(records, poll, complete=complete)
            self._now[metrics.SWAP] = sum_of_all(record.get(usage.SWAP) for record in records)
            self._now[metrics.TASKS] = sum_of_all(record.get(usage.TASKS) for record in records)
        rates = [share.rate for share in shares]
        if self._last_poll is not None and (self.end_time is None or any(rates)):
            self.peak_cpus.add(sum_known(rates), poll.uptime - self._last_poll)
            self.saw_all_rates |= complete and all(share.rate is not None for share in running)
        self._last_poll = poll.uptime
        if self.end_time is None or complete:
            self.cpu_efficiency = self._efficiency(shares) if complete else None

    def _coverage(self, shares: Sequence[Share], poll: Poll, unsure: Collection[str]) -> float:
        """A node whose part has ended owes no more reports. Nor does one that runs no step."""
        if not shares:
            return 0.0
        reporting = {share.seen.node for share in shares}
        owing = {s.seen.node for s in shares if not s.ended and s.seen.node not in poll.fresh}
        listed = self.listed.nodes if self.listed else ()
        idle = [n for n in listed if n in poll.fresh and n not in reporting and n not in unsure]
        # Counted, not matched, so that targets need not have the scheduler's names.
        return min(1.0, (len(reporting - owing) + len(idle)) / max(len(listed), len(reporting)))

    def _allocate(self, records: Sequence[usage.Usage]) -> None:
        if self.listed is not None:
            # No falling back here: a job without a memory request is limited to all of the RAM.
            self.allocated_cpus, self.allocated_memory = self.listed.cpus, self.listed.memory
        else:
            # The highest, because an allocation does not shrink when one node finishes early.
            cpus = sum_of_all(record.get(usage.CPUS) for record in records)
            memory = sum_of_all(record.get(usage.LIMIT) for record in records)
            self.allocated_cpus = highest(self.allocated_cpus, cpus)
            self.allocated_memory = highest(self.allocated_memory, memory)

    def _measure_memory(
        self, records: Sequence[usage.Usage], poll: Poll, *, complete: bool
    ) -> None:
        # Coverage owns up to a silent node. Nothing would to a fresh one that cannot measure.
        used = self._now[metrics.USED] = sum_of_all(map(usage.memory_used, records))
        self.peak_memory = highest(self.peak_memory, used)
        whole = used if complete else None
        self.mean_memory.add(poll.uptime, whole)
        self.saw_all_memory |= whole is not None

    def _efficiency(self, shares: Sequence[Share]) -> float | None:
        if self.start_time is None or not self.allocated_cpus:
            return None
        if any(usage.cpu_seconds(share.seen.part.usage) is None for share in shares):
            return None
        # As of the oldest figure in the sum, so that a missed poll does not read as idleness.
        heard = [share.heard_at for share in shares if not share.ended]
        until = min([*heard, self.end_time or max(share.heard_at for share in shares)])
        return _ratio(self.cpu, (until - self.start_time) * self.allocated_cpus)

    def values(self) -> dict[str, float]:
        mean = self.mean_memory.value
        values = {
            metrics.CPU: self.cpu and round(self.cpu, 6),
            metrics.OOM_KILLS: self.oom_kills,
            metrics.USED_PEAK: self.peak_memory,
            # Rounding must not lift a steady job's mean above its peak.
            metrics.USED_MEAN: mean and min(mean, self.peak_memory or mean),
            metrics.PEAK_CPUS: self.peak_cpus.value,
            metrics.PEAK_DURATION: self.peak_cpus.duration,
            metrics.CPU_EFFICIENCY: self.cpu_efficiency,
            metrics.START: self.start_time,
            metrics.END: self.end_time,
        }
        # A share of the nodes set against the whole allocation would look like waste.
        if self.saw_all_memory:
            values[metrics.MEMORY_EFFICIENCY] = _ratio(self.peak_memory, self.allocated_memory)
        if self.saw_all_rates:
            values[metrics.PEAK_EFFICIENCY] = _ratio(self.peak_cpus.value, self.allocated_cpus)
        if self.end_time is None:
            values.update(self._now)
        if self.alive:
            values[metrics.ALLOCATED_CPUS] = self.allocated_cpus
            values[metrics.ALLOCATED_MEMORY] = self.allocated_memory
        return {column.key: value for column, value in values.items() if value is not None}


def _ratio(amount: float | None, whole: float | None) -> float | None:
    return amount / whole if amount is not None and whole is not None and whole > 0 else None
