"""The totals of one run of a job."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from rusage_exporter import usage
from rusage_exporter.controller import metrics
from rusage_exporter.controller.audit.record import AuditRecord
from rusage_exporter.controller.gpu_totals import GpuTotals
from rusage_exporter.controller.part_totals import Growth, PartTotals
from rusage_exporter.controller.poll import Poll
from rusage_exporter.controller.share import Share
from rusage_exporter.controller.statistics import Peak, TimeWeightedMean, higher, plus
from rusage_exporter.schedulers.listing import ListedJob
from rusage_exporter.usage import sum_known, sum_of_all


class Run:
    __slots__ = (
        *("listed", "start_time", "end_time", "clock_shift", "alive"),
        *("allocated_cpus", "allocated_memory", "cpu", "oom_kills", "peak_cpus", "peak_memory"),
        *("mean_memory", "saw_all_memory", "saw_all_rates", "cpu_efficiency", "audit"),
        *("coverage", "is_complete", "used_memory", "_swap", "_tasks", "_last_poll", "gpus"),
    )

    def __init__(self) -> None:
        # The scheduler's last word on this run.
        self.listed: ListedJob | None = None
        self.start_time: float | None = None
        self.end_time: float | None = None
        # By how much the clock was set forward while it ran, which is no time that it ran for.
        self.clock_shift = 0.0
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
        self.gpus: GpuTotals | None = None
        self.audit = AuditRecord()
        # As of the last poll.
        self.coverage: float | None = None
        self.is_complete = False
        self.used_memory: float | None = None
        self._swap: float | None = None
        self._tasks: float | None = None
        self._last_poll: float | None = None

    def add(self, share: Share, growth: Growth) -> None:
        share.totals = share.totals or PartTotals(share.seen.node)
        share.totals.add(share.seen, growth)
        self.cpu = plus(self.cpu, growth.cpu)
        self.oom_kills = plus(self.oom_kills, growth.oom_kills)
        if growth.gpu_energy is not None or usage.GPUS in share.seen.part.usage:
            self.gpus = self.gpus or GpuTotals()
            self.gpus.energy = plus(self.gpus.energy, growth.gpu_energy)

    @property
    def began(self) -> float | None:
        """Its start, by the clock as it is now set."""
        return None if self.start_time is None else self.start_time + self.clock_shift

    def measure(self, shares: Sequence[Share], poll: Poll, unsure: Collection[str]) -> None:
        """Call once a poll, after the times and `alive` are set and the growth is added.

        The nodes in `unsure` may be running a part of this job under another name.
        """
        running = [share for share in shares if not share.ended]
        records = [share.seen.part.usage for share in running if share.seen.node in poll.fresh]
        self.coverage = self._coverage(shares, poll, unsure)
        complete = self.is_complete = self.coverage == 1 and len(records) == len(running)
        self._allocate(records if complete else [])
        self.used_memory = None
        if self.end_time is None:
            self._measure_memory(records, poll, complete=complete)
            self._swap = sum_of_all([record.get(usage.SWAP) for record in records])
            self._tasks = sum_of_all([record.get(usage.TASKS) for record in records])
            if self.gpus is not None:
                self.gpus.measure(records, poll.uptime, complete=complete)
        rates = [share.rate for share in shares]
        if self._last_poll is not None and (self.end_time is None or any(rates)):
            self.peak_cpus.add(sum_known(rates), poll.uptime - self._last_poll)
            self.saw_all_rates |= complete and all(share.rate is not None for share in running)
        if self.end_time is not None and not running:
            self.peak_cpus.end_stretch()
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
            if self.listed.gpus:
                self.gpus = self.gpus or GpuTotals()
                self.gpus.allocated = self.listed.gpus
        else:
            # The highest, because an allocation does not shrink when one node finishes early.
            cpus = sum_of_all(record.get(usage.CPUS) for record in records)
            memory = sum_of_all(record.get(usage.LIMIT) for record in records)
            self.allocated_cpus = higher(self.allocated_cpus, cpus)
            self.allocated_memory = higher(self.allocated_memory, memory)

    def _measure_memory(
        self, records: Sequence[usage.Usage], poll: Poll, *, complete: bool
    ) -> None:
        # Coverage owns up to a silent node. Nothing would to a fresh one that cannot measure.
        used = self.used_memory = sum_of_all(map(usage.memory_used, records))
        self.peak_memory = higher(self.peak_memory, used)
        whole = used if complete else None
        self.mean_memory.add(poll.uptime, whole)
        self.saw_all_memory |= whole is not None

    def _efficiency(self, shares: Sequence[Share]) -> float | None:
        if (began := self.began) is None or not self.allocated_cpus:
            return None
        if any(usage.cpu_seconds(share.seen.part.usage) is None for share in shares):
            return None
        # As of the oldest figure in the sum, so that a missed poll does not read as idleness.
        heard = [share.heard_at for share in shares if not share.ended]
        until = min([*heard, self.end_time or max(share.heard_at for share in shares)])
        return _ratio(self.cpu, (until - began) * self.allocated_cpus)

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
            values[metrics.COVERAGE], values[metrics.USED] = self.coverage, self.used_memory
            values[metrics.SWAP], values[metrics.TASKS] = self._swap, self._tasks
        if self.alive:
            values[metrics.ALLOCATED_CPUS] = self.allocated_cpus
            values[metrics.ALLOCATED_MEMORY] = self.allocated_memory
        if self.gpus is not None:
            values.update(self.gpus.values(has_ended=self.end_time is not None, alive=self.alive))
        return {column.key: value for column, value in values.items() if value is not None}


def _ratio(amount: float | None, whole: float | None) -> float | None:
    return amount / whole if amount is not None and whole is not None and whole > 0 else None
