"""One run of a job: what the scheduler and the nodes have said of it, and its totals."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache
from operator import attrgetter
from typing import Optional

from rusage_exporter import resources
from rusage_exporter.controller import metrics
from rusage_exporter.controller.polling.poll import Poll
from rusage_exporter.controller.totals.allocation import Allocation
from rusage_exporter.controller.totals.audit_record import AuditRecord
from rusage_exporter.controller.totals.folds import Peak, TimeWeightedMean, higher, plus
from rusage_exporter.controller.totals.gpus import GPUS, GpuTotals
from rusage_exporter.controller.totals.idleness import Idleness
from rusage_exporter.controller.totals.part import NO_COUNTS, PartHistory, add_up
from rusage_exporter.resources import (
    COUNTED,
    FIGURES,
    TOTALS,
    Figures,
    Fold,
    JobKey,
    sum_known,
    sum_of_all,
)
from rusage_exporter.schedulers.client import OUT_OF_MEMORY, ListedJob

# Its partition, account and user.
Labels = tuple[Optional[str], Optional[str], Optional[str]]

# A sample is up to a scrape old, and a run's end is noticed up to a poll late. Neither is a gap.
MAX_UNSEEN_SECONDS = 150
# Until then, a run that no node has may only be slow to start.
_LAUNCH_SECONDS = 60

NOW, HIGHEST, MEANS = (
    [total for total in TOTALS if total.fold is fold]
    for fold in (Fold.SUM_NOW, Fold.HIGHEST_SUM, Fold.MEAN_SUM)
)
_NOW_AT, _HIGHEST_AT, _MEANS_AT = (
    [FIGURES.index(total.figure) for total in totals] for totals in (NOW, HIGHEST, MEANS)
)
_SUMMED = {*_NOW_AT, *_HIGHEST_AT, *_MEANS_AT}
_MEMORY = FIGURES.index(resources.USED)
_MEMORY_PEAK, _MEMORY_MEAN = _HIGHEST_AT.index(_MEMORY), _MEANS_AT.index(_MEMORY)
_NO_SUMS: Figures = (None,) * len(FIGURES)
_NO_HIGHS: Figures = (None,) * len(HIGHEST)
NO_CREDIT: Figures = (None,) * len(metrics.GROUP_COUNTERS)
_extent_of = attrgetter("cpus", "memory", "gpus", "elapsed", "cpu_seconds", "gpu_seconds", "shift")
_NOBODY: Mapping[str, float] = {}


class Run:
    __slots__ = (
        *("key", "listed", "listed_at", "released_at", "node_user", "info", "parts", "unheard"),
        *("start_time", "end_time", "noticed_at", "mentioned_at", "measured_at", "alive"),
        *("allocation", "counts", "sums", "highs", "means", "peak_cpus", "gpus", "audit"),
        *("measured_cpu_seconds", "allocated_byte_seconds", "used_byte_seconds"),
        *("coverage", "cpu_efficiency", "saw_all_memory", "saw_all_rates", "is_incomplete"),
        *("has_news", "credited", "credited_to", "was_settled", "row", "idleness"),
        *("is_wait_counted", "is_end_counted"),
    )

    def __init__(self, key: JobKey) -> None:
        self.key = key
        # The scheduler's last word, the last poll at which it was listed as running, and by when
        # the scheduler had let it go. A run that only nodes know has none of these.
        self.listed: ListedJob | None = None
        self.listed_at: float | None = None
        self.released_at: float | None = None
        self.node_user: str | None = None
        # The info series' labels, fixed once they are known.
        self.info: Mapping[str, str | None] | None = None
        self.parts: Sequence[PartHistory] = ()
        # For how long each of its nodes that has shown no part could not have shown one.
        self.unheard = _NOBODY
        self.start_time: float | None = None
        self.end_time: float | None = None
        # When its end was noticed, when it was last named, and the last poll that it was in.
        self.noticed_at: float | None = None
        self.mentioned_at = 0.0
        self.measured_at: float | None = None
        # Whether the scheduler or a fresh node says that it runs.
        self.alive = False
        self.allocation = Allocation()

        # The rows of TOTALS, by their folds.
        self.counts, self.sums, self.highs = NO_COUNTS, _NO_SUMS, _NO_HIGHS
        self.means = tuple([TimeWeightedMean() for _ in MEANS])
        self.peak_cpus = Peak()
        self.idleness = Idleness()
        self.gpus: GpuTotals | None = None
        self.audit = AuditRecord()
        # The part of the allocation whose usage is known.
        self.measured_cpu_seconds: float | None = None
        self.allocated_byte_seconds: float | None = None
        self.used_byte_seconds: float | None = None
        self.coverage: float | None = None
        self.cpu_efficiency: float | None = None
        self.saw_all_memory = self.saw_all_rates = self.is_incomplete = False

        # Whether anything has been said of it since it was last measured.
        self.has_news = True
        # How much of `counters` the groups have had, and which of them, as a bit for each label.
        self.credited: Figures | None = NO_CREDIT
        self.credited_to = 0
        self.is_wait_counted = self.is_end_counted = False
        # Whether it has been settled before, and its row in the store if it has one.
        self.was_settled = False
        self.row: int | None = None

    @property
    def cpu(self) -> float | None:
        return self.counts[0]

    @property
    def used_memory(self) -> float | None:
        return self.sums[_MEMORY]

    @property
    def peak_memory(self) -> float | None:
        return self.highs[_MEMORY_PEAK]

    @property
    def idle_seconds(self) -> float | None:
        return self.idleness.value if self.alive and not self.allocation.is_suspended else None

    @property
    def began(self) -> float:
        """Its start, by the clock as it is now set."""
        return (self.start_time or self.mentioned_at) + self.allocation.steps

    @property
    def has_run(self) -> bool:
        """It has none of these when Slurm moves a job's start once its nodes are up."""
        return bool(self.parts or self.allocation.elapsed or self.allocation.is_closed)

    @property
    def nodes(self) -> tuple[str, ...]:
        return self.listed.nodes if self.listed else ()

    @property
    def user(self) -> str | None:
        return (self.listed and self.listed.user) or self.node_user

    @property
    def outcome(self) -> str | None:
        accounted, listed = self.audit.accounted, self.listed
        return (accounted.outcome if accounted else None) or (listed.outcome if listed else None)

    @property
    def labels(self) -> Labels:
        if (listed := self.listed) is None:
            return None, None, self.node_user
        return listed.partition, listed.account, listed.user or self.node_user

    @property
    def counters(self) -> Figures:
        """Its share in each of the groups' counters."""
        allocation, gpus = self.allocation, self.gpus
        return (
            self.counts[0],
            allocation.cpu_seconds,
            self.measured_cpu_seconds,
            self.allocated_byte_seconds,
            self.used_byte_seconds,
            allocation.gpu_seconds,
            gpus.measured_seconds if gpus else None,
            gpus.busy_seconds if gpus else None,
        )

    @property
    def rank(self) -> tuple[float, float, float, JobKey]:
        """Nothing here moves with usage, so the jobs shown change only as jobs come and go."""
        size = self.allocation
        return (-(size.cpus or 0), -(size.memory or 0), self.start_time or 0, self.key)

    def follow(self, listed: ListedJob, asked_at: float, poll: Poll) -> None:
        """Takes the scheduler's word on this run."""
        if self.gpus is not None and listed.gpus is None:
            listing = poll.listings.get(self.key.scheduler)
            if listing is None or not listing.counts_gpus:
                listed = listed._replace(gpus=self.gpus.most_held)
        allocation = self.allocation
        # The accounting mostly says again what the last listing said.
        before = (self.listed, _extent_of(allocation)) if allocation.is_closed else None
        allocation.follow(listed, asked_at, poll)
        if listed.running:
            self.listed_at, self.released_at = poll.time, None
        else:
            self.release(asked_at)
            listed = _filled_in(listed, self.listed)
        self.listed, self.mentioned_at = listed, poll.time
        if before is None or before != (listed, _extent_of(allocation)):
            self.has_news = True
        self.start_time = listed.start_time or self.start_time

    def release(self, when: float) -> None:
        if self.released_at is None:
            self.released_at, self.has_news = when, True

    def follow_clock(self, step: float) -> None:
        """The controller's clock has been set forward by so much, and no time has passed."""
        self.audit.follow_clock(step)
        for part in self.parts:
            part.follow_clock(step)
        for owner, name in (
            *(
                (self, name)
                for name in ("released_at", "noticed_at", "mentioned_at", "measured_at")
            ),
            (self.allocation, "confirmed_at"),
            (self.idleness, "read_at"),
        ):
            if (moment := getattr(owner, name)) is not None:
                setattr(owner, name, moment + step)
        self.allocation.steps += step

    def measure(self, poll: Poll, *, nodes_confirm: bool) -> None:
        """Brings the totals up to date with all that has been said of it."""
        parts, fresh = self.parts, poll.fresh
        running = [part for part in parts if part.end_time is None]
        records = [part.figures for part in running if part.node in fresh]
        self._set_times(poll, is_running=bool(running), is_fresh=bool(records))
        self._cover(poll, running)
        complete = self.coverage == 1 and len(records) == len(running)
        if self.listed is None:
            self._allocate_by_nodes(is_confirmed=nodes_confirm)
        if len(parts) == 1:
            self.counts = parts[0].totals
        elif self._is_empty() and (complete or self.cpu == 0):
            self.counts = (0.0, *NO_COUNTS[1:])
        else:
            self.counts = add_up([NO_COUNTS, *(part.totals for part in parts)])
        if self.measured_at != poll.time:
            self._sample(records, poll, complete=complete)
            self._note_rate(running, poll, complete=complete)
            if self.end_time is None:
                self._note_idleness(poll, complete=complete)
        self._compare_with_allocation(poll, complete=complete)
        if self.info is None:
            self._fix_info(poll)
        self.measured_at = poll.time
        # Until then, a node's silence changes its figures too.
        self.has_news = self.end_time is None or bool(running)

    def _set_times(self, poll: Poll, *, is_running: bool, is_fresh: bool) -> None:
        listed, parts, steps = self.listed, self.parts, self.allocation.steps
        if parts and not (listed and listed.start_time):
            start = min([part.start_time for part in parts]) - steps
            self.start_time = min(self.start_time or start, start)
        is_listed = self.listed_at == poll.time and self.released_at is None
        has_ended = self.released_at is not None or bool(parts and not (is_listed or is_running))
        self.alive = not has_ended and (is_listed or is_fresh)
        if not has_ended:
            self.end_time = self.noticed_at = None
            return
        if self.noticed_at is None:
            self.noticed_at = max(poll.time, self.released_at or 0)
            self.audit.forget_history()
        if listed and listed.end_time:
            self.end_time = listed.end_time
        elif parts and not is_running:
            last = max([part.heard_at for part in parts])
            last = max(last, self.allocation.confirmed_at or 0) if listed else last
            self.end_time = min(last, self.released_at or last)
        else:
            self.end_time = self.released_at

    def _cover(self, poll: Poll, running: Sequence[PartHistory]) -> None:
        """A node whose part has ended owes no more replies. Nor does one that runs no step."""
        parts, listed, fresh = self.parts, self.nodes, poll.fresh
        if len(parts) <= 1 >= len(listed) and not (self.unheard or self._is_empty()):
            self.coverage = 1.0 if parts and (not running or running[0].node in fresh) else 0.0
            return
        reporting = {part.node for part in parts}
        owing = {part.node for part in running if part.node not in fresh}
        # These may be running a part of this job under another name.
        unsure = poll.with_nameless_jobs.get(self.key.scheduler, ())
        others = [node for node in listed if node not in reporting]
        # Counted, not matched, so that targets need not have the scheduler's names.
        if strangers := len(reporting.difference(listed)):
            renamed = set([node for node in others if node not in poll.targets][:strangers])
            others = [node for node in others if node not in renamed]
        # Only a node that answers now can show that a whole run has no process.
        heard = fresh if parts else poll.replies
        unheard = [node for node in others if node not in heard or node in unsure]
        known = len(reporting - owing) + len(others) - len(unheard)
        is_known = parts or self._is_empty()
        self.coverage = min(1.0, known / max(len(listed), len(reporting), 1)) if is_known else 0.0
        if unheard or self.unheard:
            seconds = max(0.0, (self.end_time or poll.time) - (self.measured_at or self.began))
            so_far = {node: self.unheard[node] for node in others if node in self.unheard}
            self.unheard = {**so_far, **{n: so_far.get(n, 0) + seconds for n in unheard}}

    def _is_empty(self) -> bool:
        """Whether it holds its nodes with no process, so that a node without a part is idle."""
        listed, record = self.listed, self.audit.closing
        if self.parts or listed is None or (record and (record.cpu or 0) >= 1):
            return False
        return self.cpu == 0 or (listed.may_be_empty and self.allocation.elapsed >= _LAUNCH_SECONDS)

    def _allocate_by_nodes(self, *, is_confirmed: bool) -> None:
        """Ended parts count too: an allocation does not shrink when one node finishes early."""
        allocation, parts = self.allocation, self.parts
        allocation.cpus = sum_of_all([part.cpus for part in parts])
        allocation.memory = sum_of_all([part.memory_limit for part in parts])
        allocation.gpus = self.gpus.most_held if self.gpus else None
        if is_confirmed and parts:
            until = max([part.heard_at for part in parts])
            allocation.extend(until - self.began, until)

    def add(self, part: PartHistory) -> None:
        """A node that was cut off has held its share for as long as the others."""
        self.parts = (*self.parts, part)
        allocation = self.allocation
        if self.listed is None and allocation.confirmed_at is not None and part.cpus:
            missed = max(0.0, allocation.confirmed_at - part.start_time)
            allocation.cpu_seconds = plus(allocation.cpu_seconds, missed * part.cpus)

    def _sample(self, records: Sequence[Figures], poll: Poll, *, complete: bool) -> None:
        if self.end_time is not None:
            self.sums = _NO_SUMS
            return
        if len(records) == 1:
            sums = records[0]
        else:
            # Coverage owns up to a silent node. Nothing would to a fresh one that cannot measure.
            columns = enumerate(zip(*records or [_NO_SUMS]))
            sums = tuple([sum_of_all(it) if at in _SUMMED else None for at, it in columns])
        self.sums = sums
        self.highs = tuple([higher(high, sums[at]) for high, at in zip(self.highs, _HIGHEST_AT)])
        self.saw_all_memory |= complete and sums[_MEMORY] is not None
        allocation = self.allocation
        # What a suspended job holds is neither used nor allocated.
        is_whole = complete and not allocation.is_suspended
        for mean, at in zip(self.means, _MEANS_AT):
            area, seconds = mean.add(poll.uptime, sums[at] if is_whole else None)
            if at == _MEMORY and seconds and allocation.memory:
                self.used_byte_seconds = (self.used_byte_seconds or 0) + area
                given = seconds * allocation.memory
                self.allocated_byte_seconds = (self.allocated_byte_seconds or 0) + given
        for record in records:
            if record[GPUS] is not None and self.gpus is None:
                self.gpus = GpuTotals()
        if self.gpus is not None:
            self.gpus.measure(records, poll.uptime, allocation.gpus, is_whole=is_whole)

    def _note_rate(self, running: Sequence[PartHistory], poll: Poll, *, complete: bool) -> None:
        rates = [part.rate if part.polled_at == poll.time else None for part in self.parts]
        if self.measured_at is not None and (self.end_time is None or any(rates)):
            rate = rates[0] if len(rates) == 1 else sum_known(rates)
            self.peak_cpus.add(rate, poll.time - self.measured_at)
            if complete and not self.saw_all_rates:
                self.saw_all_rates = all(
                    part.rate is not None and part.polled_at == poll.time for part in running
                )
        if self.end_time is not None and not running:
            self.peak_cpus.end_stretch()

    def _note_idleness(self, poll: Poll, *, complete: bool) -> None:
        is_measured = complete and None not in [part.counts[0] for part in self.parts]
        # Only the scheduler can tell an idle job from a suspended one.
        is_listed = self.listed is None or self.listed_at == poll.time
        self.idleness.measure(
            self.parts,
            self.cpu if is_measured else None,
            poll,
            may_work=is_listed and not self.allocation.is_suspended,
            uses_gpus=self.gpus is not None and self.gpus.are_busy,
        )

    def _compare_with_allocation(self, poll: Poll, *, complete: bool) -> None:
        """Like by like: each node's share counts for the time over which its usage is known."""
        allocation, until = self.allocation, self.known_until(poll.time)
        unseen = self._unseen(until)
        if self.end_time is None:
            self.is_incomplete = False
        else:
            latest = self.may_have_run_until(poll.time)
            gaps = unseen if latest == until else self._unseen(latest)
            self.is_incomplete = self.cpu is None or max(gaps, default=0) > MAX_UNSEEN_SECONDS
        if not allocation.cpus:
            self.cpu_efficiency = None
            return
        share = allocation.cpus / max(len(unseen), len(self.nodes), 1)
        whole = allocation.cpu_seconds
        if whole is not None:
            measured = 0.0
            if self.cpu is not None:
                confirmed = min(until, allocation.confirmed_at or until)
                measured = whole - share * sum(self._unseen(confirmed) if any(unseen) else ())
            self.measured_cpu_seconds = max(self.measured_cpu_seconds or 0.0, measured)
        if complete and None not in [part.totals[0] for part in self.parts]:
            over = allocation.projected(until, self.began) - share * sum(unseen)
            self.cpu_efficiency = _ratio(self.cpu, over)
        elif complete or self.end_time is None:
            self.cpu_efficiency = None

    def known_until(self, now: float) -> float:
        """Its end, or else the present, by the controller's clock."""
        if self.end_time is None:
            for part in self.parts:
                if part.heard_at > now:
                    now = part.heard_at
            return now
        if self.listed and self.listed.end_time:
            # The scheduler's clock need not have been set with this one. Its elapsed time holds.
            allocation = self.allocation
            return self.end_time + allocation.steps - allocation.shift
        return self.end_time

    def may_have_run_until(self, now: float) -> float:
        """Later than `known_until` where only a part's absence tells of its end."""
        if self.end_time is None or (self.listed and self.listed.end_time):
            return self.known_until(now)
        last = max([self.end_time, *[part.end_time or now for part in self.parts]])
        return min(last, self.released_at or last)

    def _unseen(self, until: float) -> list[float]:
        """For each part, and each node that may have had one."""
        found = []
        for part in self.parts:
            seconds = part.unseen(until)
            found.append(seconds and min(seconds, max(0.0, until - self.began)))
        return [*found, *self.unheard.values()] if self.unheard else found

    def _fix_info(self, poll: Poll) -> None:
        """A scheduler that is asked will yet name the account, unless the run is over."""
        is_asked = poll.is_asked(self.key)
        has_user = self.user or not poll.waits_for_users
        if self.listed or (has_user and (not is_asked or self.end_time is not None)):
            self.info = info_labels(self.labels, self.listed.array_id if self.listed else None)

    def values(self) -> dict[str, float]:
        """Its series, by their names."""
        allocation, has_ended = self.allocation, self.end_time is not None
        values: dict[str, float | None] = {
            **{it.name: count and round(count, 6) for it, count in zip(COUNTED, self.counts)},
            **{total.name: high for total, high in zip(HIGHEST, self.highs)},
            **{total.name: mean.value for total, mean in zip(MEANS, self.means)},
            **{total.name: self.sums[at] for total, at in zip(NOW, _NOW_AT)},
            metrics.PEAK_CPUS.key: self.peak_cpus.value,
            metrics.PEAK_DURATION.key: self.peak_cpus.duration,
            metrics.CPU_EFFICIENCY.key: self.cpu_efficiency,
            metrics.IDLE.key: self.idle_seconds,
            metrics.START.key: self.start_time,
            metrics.END.key: self.end_time,
            metrics.COVERAGE.key: None if has_ended else self.coverage,
        }
        # Rounding must not lift a steady job's mean above its peak.
        if (mean := self.means[_MEMORY_MEAN].value) and self.peak_memory:
            values[MEANS[_MEMORY_MEAN].name] = min(mean, self.peak_memory)
        # A share of the nodes set against the whole allocation would look like waste.
        if self.saw_all_memory:
            values[metrics.MEMORY_EFFICIENCY.key] = _ratio(self.peak_memory, allocation.memory)
        if self.saw_all_rates:
            values[metrics.PEAK_EFFICIENCY.key] = _ratio(self.peak_cpus.value, allocation.cpus)
        if has_ended and OUT_OF_MEMORY in (self.outcome or ""):
            values[metrics.ACCOUNTED_OOM.key] = 1
        if self.alive:
            values.update(self.sizes())
        if self.gpus is not None:
            values.update(self.gpus.values(has_ended=has_ended))
        return {name: value for name, value in values.items() if value is not None}

    def sizes(self) -> dict[str, float | None]:
        return {
            metrics.ALLOCATED_CPUS.key: self.allocation.cpus,
            metrics.ALLOCATED_MEMORY.key: self.allocation.memory,
            metrics.ALLOCATED_GPUS.key: self.allocation.gpus if self.listed else None,
        }


@lru_cache(maxsize=4096)
def info_labels(labels: Labels, array_id: str | None) -> Mapping[str, str | None]:
    """One copy for the many jobs of one user, account and partition."""
    partition, account, user = labels
    return {"user": user, "account": account, "partition": partition, "array_id": array_id}


def _filled_in(last: ListedJob, earlier: ListedJob | None) -> ListedJob:
    """The record of an ended run can lack what the listing had. Its names stay those counted."""
    if earlier is None:
        return last
    return ListedJob(
        running=False,
        user=earlier.user or last.user,
        account=earlier.account or last.account,
        partition=earlier.partition or last.partition,
        array_id=earlier.array_id or last.array_id,
        het_id=earlier.het_id or last.het_id,
        qos=last.qos or earlier.qos,
        nodes=max(last.nodes, earlier.nodes, key=len),
        start_time=earlier.start_time or last.start_time,
        end_time=last.end_time or earlier.end_time,
        time_limit=last.time_limit or earlier.time_limit,
        wait=earlier.wait if last.wait is None else last.wait,
        outcome=last.outcome or earlier.outcome,
        reason=earlier.reason or last.reason,
    )


def _ratio(amount: float | None, whole: float | None) -> float | None:
    return amount / whole if amount is not None and whole is not None and whole > 0 else None
