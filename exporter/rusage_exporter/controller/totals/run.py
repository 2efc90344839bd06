"""The totals of one run of a job."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from rusage_exporter import resources
from rusage_exporter.controller import metrics
from rusage_exporter.controller.polling.poll import Poll
from rusage_exporter.controller.totals.audit_record import AuditRecord
from rusage_exporter.controller.totals.folds import Peak, TimeWeightedMean, higher, plus
from rusage_exporter.controller.totals.part import Gains, PartHistory, PartTotals
from rusage_exporter.metric import Column
from rusage_exporter.resources import Usage, sum_known, sum_of_all
from rusage_exporter.schedulers.client import ListedJob


class GpuTotals:
    """Only a run that has GPUs has these."""

    __slots__ = (
        *("allocated", "most_held", "energy", "peak_memory", "mean_utilization"),
        *("polls", "blind_polls", "_held", "_memory", "_utilization"),
    )

    def __init__(self) -> None:
        self.allocated: float | None = None
        self.most_held: float | None = None
        self.energy: float | None = None
        self.peak_memory: float | None = None
        self.mean_utilization = TimeWeightedMean()
        # Polls at which it held GPUs, and those of them at which one had no utilisation.
        self.polls = self.blind_polls = 0
        # As of the last poll.
        self._held: float | None = None
        self._memory: float | None = None
        self._utilization: float | None = None

    def measure(self, records: Sequence[Usage], uptime: float, *, complete: bool) -> None:
        """`records` are those of the running parts on fresh nodes. Some may have no GPU."""
        records = [record for record in records if record.get(resources.GPUS)]
        self._held = sum_known(record[resources.GPUS] for record in records)
        self._memory = sum_of_all(record.get(resources.GPU_MEMORY) for record in records)
        ratios = [
            (record.get(resources.GPU_UTILIZATION), record[resources.GPUS]) for record in records
        ]
        busy = sum_of_all(ratio and ratio * count for ratio, count in ratios)
        self._utilization = busy / self._held if busy is not None and self._held else None
        self.most_held = higher(self.most_held, self._held)
        self.peak_memory = higher(self.peak_memory, self._memory)
        self.mean_utilization.add(uptime, self._utilization if complete else None)
        if records:
            self.polls += 1
            self.blind_polls += self._utilization is None

    def values(self, *, has_ended: bool, alive: bool) -> dict[Column, float | None]:
        values = {
            metrics.GPU_ENERGY: self.energy and round(self.energy, 6),
            metrics.GPU_MEMORY_PEAK: self.peak_memory,
        }
        # On a shared GPU a job has a figure mostly while it is idle, which would look like waste.
        if 2 * self.blind_polls <= self.polls:
            values[metrics.GPU_UTILIZATION_MEAN] = self.mean_utilization.value
        if not has_ended:
            values[metrics.GPUS], values[metrics.GPU_MEMORY] = self._held, self._memory
            values[metrics.GPU_UTILIZATION] = self._utilization
        if alive:
            values[metrics.ALLOCATED_GPUS] = self.allocated
        return values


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

    def add(self, part: PartHistory, gains: Gains) -> None:
        part.totals = part.totals or PartTotals(part.seen.node)
        part.totals.add(part.seen, gains)
        self.cpu = plus(self.cpu, gains.cpu)
        self.oom_kills = plus(self.oom_kills, gains.oom_kills)
        if gains.gpu_energy is not None or resources.GPUS in part.seen.reading.usage:
            self.gpus = self.gpus or GpuTotals()
            self.gpus.energy = plus(self.gpus.energy, gains.gpu_energy)

    @property
    def began(self) -> float | None:
        """Its start, by the clock as it is now set."""
        return None if self.start_time is None else self.start_time + self.clock_shift

    def measure(self, parts: Sequence[PartHistory], poll: Poll, unsure: Collection[str]) -> None:
        """Call once a poll, after the times and `alive` are set and the growth is added.

        The nodes in `unsure` may be running a part of this job under another name.
        """
        running = [part for part in parts if not part.ended]
        records = [part.seen.reading.usage for part in running if part.seen.node in poll.fresh]
        self.coverage = self._coverage(parts, poll, unsure)
        complete = self.is_complete = self.coverage == 1 and len(records) == len(running)
        self._allocate(records if complete else [])
        self.used_memory = None
        if self.end_time is None:
            self._measure_memory(records, poll, complete=complete)
            self._swap = sum_of_all([record.get(resources.SWAP) for record in records])
            self._tasks = sum_of_all([record.get(resources.TASKS) for record in records])
            if self.gpus is not None:
                self.gpus.measure(records, poll.uptime, complete=complete)
        rates = [part.rate for part in parts]
        if self._last_poll is not None and (self.end_time is None or any(rates)):
            self.peak_cpus.add(sum_known(rates), poll.uptime - self._last_poll)
            self.saw_all_rates |= complete and all(part.rate is not None for part in running)
        if self.end_time is not None and not running:
            self.peak_cpus.end_stretch()
        self._last_poll = poll.uptime
        if self.end_time is None or complete:
            self.cpu_efficiency = self._efficiency(parts) if complete else None

    def _coverage(self, parts: Sequence[PartHistory], poll: Poll, unsure: Collection[str]) -> float:
        """A node whose part has ended owes no more reports. Nor does one that runs no step."""
        if not parts:
            return 0.0
        reporting = {part.seen.node for part in parts}
        owing = {s.seen.node for s in parts if not s.ended and s.seen.node not in poll.fresh}
        listed = self.listed.nodes if self.listed else ()
        idle = [n for n in listed if n in poll.fresh and n not in reporting and n not in unsure]
        # Counted, not matched, so that targets need not have the scheduler's names.
        return min(1.0, (len(reporting - owing) + len(idle)) / max(len(listed), len(reporting)))

    def _allocate(self, records: Sequence[resources.Usage]) -> None:
        if self.listed is not None:
            # No falling back here: a job without a memory request is limited to all of the RAM.
            self.allocated_cpus, self.allocated_memory = self.listed.cpus, self.listed.memory
            if self.listed.gpus:
                self.gpus = self.gpus or GpuTotals()
                self.gpus.allocated = self.listed.gpus
        else:
            # The highest, because an allocation does not shrink when one node finishes early.
            cpus = sum_of_all(record.get(resources.CPUS) for record in records)
            memory = sum_of_all(record.get(resources.LIMIT) for record in records)
            self.allocated_cpus = higher(self.allocated_cpus, cpus)
            self.allocated_memory = higher(self.allocated_memory, memory)

    def _measure_memory(
        self, records: Sequence[resources.Usage], poll: Poll, *, complete: bool
    ) -> None:
        # Coverage owns up to a silent node. Nothing would to a fresh one that cannot measure.
        used = self.used_memory = sum_of_all(map(resources.memory_used, records))
        self.peak_memory = higher(self.peak_memory, used)
        whole = used if complete else None
        self.mean_memory.add(poll.uptime, whole)
        self.saw_all_memory |= whole is not None

    def _efficiency(self, parts: Sequence[PartHistory]) -> float | None:
        if (began := self.began) is None or not self.allocated_cpus:
            return None
        if any(resources.cpu_seconds(part.seen.reading.usage) is None for part in parts):
            return None
        # As of the oldest figure in the sum, so that a missed poll does not read as idleness.
        heard = [part.heard_at for part in parts if not part.ended]
        until = min([*heard, self.end_time or max(part.heard_at for part in parts)])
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
