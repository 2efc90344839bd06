"""The open runs, and the counters that they and all settled runs add up to.

Each poll goes through `update`, `take_accounting` and `finish_poll`, and through the last two
again if `take_held_back` has anything. Nothing that is said twice counts twice: a run remembers
what it has been credited with, and a settled one is looked up whenever something is said that the
open ones do not explain.
"""

from __future__ import annotations

import heapq
import math
import secrets
import sys
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import filterfalse
from operator import attrgetter
from typing import NamedTuple, Optional

from rusage_exporter.controller import metrics
from rusage_exporter.controller.polling.poll import Poll
from rusage_exporter.controller.totals.groups import Groups
from rusage_exporter.controller.totals.job import Job, tells_its_end
from rusage_exporter.controller.totals.part import Sighting
from rusage_exporter.controller.totals.run import Run
from rusage_exporter.controller.totals.tallies import Tallies
from rusage_exporter.health import Source
from rusage_exporter.kernel.clock import StepDetector
from rusage_exporter.packed_reply import PackedReply
from rusage_exporter.resources import JobKey
from rusage_exporter.schedulers.client import Accounting, JobListing, ListedJob

# How long an ended run waits for its nodes and its record, and counts in the audit's verdicts.
RECENT_SECONDS = 3600
# With more ended runs than this waiting, the oldest settle. What comes later amends them.
MAX_WAITING = 100_000
# With more jobs than this replaced in one poll, the old ones may leave before the new ones come.
_MANY_REPLACED = 5000
# How long a run that has not ended stays open while nothing names it.
SILENCE_SECONDS = 6 * 3600
# The two clocks are not read at one instant.
_MIN_CLOCK_STEP = 5.0
_NAMES = [column.key for column in metrics.TOTALS]


# A node, an index in its reply, and the job's next such. Unpacked, all would be too large.
_Seen = tuple[str, int, Optional["_Seen"]]
_Sightings = dict[JobKey, _Seen]


class Lingering(NamedTuple):
    """What is left of a settled run for as long as it has series."""

    rank: tuple[float, float, float, JobKey]
    info: Mapping[str, str | None] | None
    figures: Sequence[float]
    noticed_at: float
    closed_at: float | None

    @classmethod
    def of(cls, run: Run) -> Lingering:
        values = shown_values(run)
        figures = array("d", [values.get(name, math.nan) for name in _NAMES])
        return cls(run.rank, run.info, figures, run.noticed_at or 0, run.audit.closed_at)

    @classmethod
    def omitted(cls, run: Run) -> Lingering:
        """Of a run that will only be counted among those beyond --jobs.limit."""
        return cls(
            (0, 0, run.start_time or 0, run.key), None, (), run.noticed_at or 0, run.audit.closed_at
        )


def shown_values(job: Run | Lingering) -> dict[str, float]:
    if isinstance(job, Lingering):
        return {name: it for name, it in zip(_NAMES, job.figures) if not math.isnan(it)}
    values = job.values()
    if (record := job.audit.accounted) is not None:
        names = (metrics.ACCOUNTED_CPU.key, metrics.ACCOUNTED_MEMORY.key)
        values.update({name: it for name, it in zip(names, record) if isinstance(it, (int, float))})
    return values


class Ledger:
    def __init__(self, linger: float = 0, source: Source | None = None) -> None:
        self.linger, self.jobs_limit = linger, sys.maxsize
        self.source = source or Source("nodes")
        # The store's look-ups: which of some jobs may have settled runs, and one job's.
        self.stored_among: Callable[[list[JobKey]], Collection[JobKey]] = set
        self.stored_runs: Callable[[JobKey], list[Run]] = lambda key: []

        # From here on, all is stored.
        self.jobs: dict[JobKey, Job] = {}
        self.groups = Groups()
        self.tallies = Tallies()
        self.missed: Counter[str] = Counter()
        # Settled runs, by the minute in which their end was noticed, scheduler and verdicts.
        self.verdicts: Counter[tuple[int, str, str, str]] = Counter()
        # By node: how far its ended parts have been fetched.
        self.cursors: dict[str, str] = {}
        # By node: when it last had nothing more to say.
        self.caught_up_at: dict[str, float] = {}
        # By scheduler: how far its accounting has been read.
        self.accounted_until: dict[str, float] = {}
        # It tells the store whether its contents are this ledger's, or another exporter's.
        self.author = secrets.token_hex(8)
        # A run that ended before the first is not this ledger's to count. One that ended before
        # the second may have been counted, and its row has gone.
        self.began_at: float | None = None
        self.forgotten_until = 0.0
        self.polled_at: float | None = None
        # By how much the clock has been set in all, and when it last was.
        self.clock_drift = self.stepped_after = self.stepped_at = 0.0

        # For the store to take: settled runs, and the rows of those that are open again.
        self.unsaved: dict[JobKey, list[Run]] = {}
        self.reopened: set[tuple[int, str]] = set()
        # The latest end among the runs that it has handed to a store.
        self.saved_until = 0.0
        # Those whose stored open row could not be read.
        self.unreadable: set[JobKey] = set()

        self._held_back: tuple[list[JobKey], _Sightings] | None = None
        self._lingering: dict[JobKey, Lingering] = {}
        self._moves: list[tuple[Run, Run]] = []
        self._nameless: dict[str, set[str]] = defaultdict(set)
        # By who said it: the hashes of what it last said of ended runs, which it will repeat.
        self._said: dict[Hashable, Sequence[int]] = {}
        self._clock = StepDetector(_MIN_CLOCK_STEP)

    @property
    def runs(self) -> list[Run]:
        return [run for job in self.jobs.values() for run in job.runs]

    def update(self, poll: Poll) -> Poll:
        """Takes the listings and the nodes' replies, and gives the poll with what it adds to it."""
        poll = self._complete(poll)
        sightings = self._sightings(poll)
        starting: list[JobKey] = []
        to_prune: list[JobListing] = []
        for name, listing in poll.listings.items():
            if listing is not None:
                jobs = listing.jobs.items()
                starting += [key for key, it in jobs if it.running and key not in self.jobs]
                keys = [key for key, it in jobs if not it.running and tells_its_end(it, poll)]
                # Also with none, so that only what the listing before this one said is a repeat.
                news = self._news(name, ((key, listing.jobs[key]) for key in keys))
                self._add_jobs(key for key, _ in news)
                if keys:
                    to_prune.append(listing)
        self._add_jobs(filterfalse(set(starting).__contains__, sightings))
        ending = self._take(self.jobs.values(), sightings, poll)
        # Like the accounting's records, they are let go of once they are taken.
        for listing in to_prune:
            jobs = listing.jobs.items()
            listing.jobs = {k: it for k, it in jobs if it.running or not tells_its_end(it, poll)}
        self._held_back = starting, sightings
        if not self._are_mostly_replaced(min(ending, len(starting))):
            self.take_held_back(poll)
        return poll

    def take_held_back(self, poll: Poll) -> bool:
        """Takes the new jobs that `update` left, and says whether there were any."""
        if self._held_back is None:
            return False
        (starting, sightings), self._held_back = self._held_back, None
        self._add_jobs(starting)
        self._take(map(self.jobs.__getitem__, starting), sightings, poll)
        # Only now has all that the nodes said been taken.
        for node, reply in poll.replies.items():
            if reply.cursor is not None:
                self.cursors[node] = reply.cursor
            if not reply.more:
                self.caught_up_at[node] = poll.time
        return True

    def take_accounting(self, scheduler: str, answer: Accounting, poll: Poll) -> None:
        """Its runs are let go of, so one answer is taken once."""
        runs, answer.runs = answer.runs[::-1], []
        records = (runs.pop() for _ in range(len(runs)))
        asked_at, until = poll.time_of(answer), self.accounted_until.get(scheduler, 0)
        for key, record in self._news((scheduler, Accounting), records) if runs else ():
            job = self.jobs.get(key) or self.jobs.setdefault(key, Job(key))
            with self.source.contained():
                job.take_record(record, asked_at, poll, self, may_do=answer.is_overloaded)
                self._measure(job, poll)
            job.forget_settled()
            until = max(until, record.end_time or 0)
        if answer.read_from > max(self.accounted_until.get(scheduler, 0), self.began_at or 0):
            return  # it was asked for a ledger that had read further
        if answer.read_until is not None:
            until = max(self.accounted_until.get(scheduler, 0), answer.read_until)
        # By the scheduler's own clock, unless this one is behind it.
        if until and (answer.read_until or not answer.failures):
            self.accounted_until[scheduler] = min(until, asked_at)

    def finish_poll(self, poll: Poll) -> None:
        """Credits the groups, and settles the runs of which nothing more will be heard."""
        unnamed = not poll.waits_for_users
        for source, target in self._moves:
            # One run's parts can have gone to several, or on from one to the next.
            runs = self.jobs[source.key].runs
            targets = [*(it for it in runs if it.listed and it not in (source, target)), target]
            self.groups.move(source, targets, is_whole=source not in runs, with_unnamed=unnamed)
        self._moves = []
        patience, settled = self._patience(poll.time), []
        for job in self.jobs.values():
            job.forget_settled()
            for run in job.runs[:]:
                is_due = not run.alive and self._is_due(run, poll, patience)
                if is_due:
                    self._close(run, job, poll)
                if is_due or run.measured_at == poll.time:
                    if self.unreadable and run.key in self.unreadable:
                        # Until a node is heard, its usage has yet to be counted out.
                        if run.parts or is_due:
                            self.unreadable.remove(run.key)
                        run.credited, run.is_wait_counted = None, True
                        run.is_end_counted |= run.end_time is not None
                    self.groups.credit(run, with_unnamed=unnamed)
                    self.tallies.count(run, is_settling=is_due)
                if is_due:
                    job.runs.remove(run)
                    if run.has_run:
                        settled.append(run)
                elif run.end_time is None:
                    self.groups.gauge(run, with_unnamed=unnamed)
        self._settle(settled, poll)
        self.jobs = {key: job for key, job in self.jobs.items() if job.runs}
        unlisted = {name for name, found in poll.listings.items() if not found or found.failures}
        self.groups.finish_poll(poll.time, unlisted)
        self.tallies.forget_all_but(self.groups.groups)
        self._forget(poll)

    def shown(self, now: float) -> tuple[list[Run | Lingering], list[Run | Lingering]]:
        """Each job's latest run: those that run or linger, and those with only a late record."""
        latest: dict[JobKey, Run | Lingering] = dict(self._lingering)
        for key, job in self.jobs.items():
            if key not in latest or latest[key].rank[2] <= (job.runs[-1].start_time or now):
                latest[key] = job.runs[-1]
        current, late, since = [], [], now - self.linger
        for each in latest.values():
            if each.noticed_at is None or min(each.noticed_at, now) > since:
                current.append(each)
            elif ((each.audit if isinstance(each, Run) else each).closed_at or since) > since:
                late.append(each)
        return current, late

    def busy_nodes(self) -> set[str]:
        """Nodes that may still have something to say, even if they are drained or down."""
        busy: set[str] = set()
        for job in self.jobs.values():
            for run in job.runs:
                busy.update([part.node for part in run.parts if part.end_time is None])
                if run.noticed_at is not None:
                    busy.update(self._owing(run))
        return busy

    def settled_runs(self, key: JobKey) -> list[Run]:
        stored = [run for run in self.stored_runs(key) if (run.row, key.jobid) not in self.reopened]
        return [*stored, *self.unsaved.get(key, ())]

    def reopen(self, run: Run) -> None:
        if run.row is not None:
            self.reopened.add((run.row, run.key.jobid))
        else:
            self.unsaved[run.key].remove(run)
        if self.verdicts[_verdicts_of(run)] > 0:
            self.verdicts[_verdicts_of(run)] -= 1
        run.row = None
        if (shown := self._lingering.get(run.key)) and shown.rank[2] == (run.start_time or 0):
            del self._lingering[run.key]

    def let_linger(self, run: Run, *, is_omitted: bool = False) -> None:
        """Keeps a settled run's series, unless a later run of the job has them."""
        shown = self._lingering.get(run.key)
        if shown is None or shown.rank[2] <= (run.start_time or 0):
            self._lingering[run.key] = Lingering.omitted(run) if is_omitted else Lingering.of(run)

    def is_before_history(self, end_time: float) -> bool:
        return end_time <= self.forgotten_until or end_time < (self.began_at or 0) - 1

    def note_move(self, source: Run, target: Run) -> None:
        self._moves.append((source, target))

    def _are_mostly_replaced(self, replaced: int) -> bool:
        """Holding the old and the new doubles the memory. A second pass repeats those that stay."""
        return replaced > max(_MANY_REPLACED, len(self.jobs) // 4)

    def _patience(self, now: float) -> float:
        waiting = [run.noticed_at for run in self.runs if run.noticed_at is not None]
        if len(waiting) <= MAX_WAITING:
            return RECENT_SECONDS
        # Those that this poll noticed always get one more.
        return min(RECENT_SECONDS, max(1.0, now - sorted(waiting)[-MAX_WAITING - 1]))

    def _complete(self, poll: Poll) -> Poll:
        if step := self._clock.step_at(poll.time, poll.uptime):
            self._follow_clock(step)
            self.stepped_after, self.stepped_at = self.polled_at or 0.0, poll.time
        for scheduler, nodes in list(self._nameless.items()):
            nodes.difference_update(poll.replies)
            if not nodes:
                del self._nameless[scheduler]
        self.began_at = min(self.began_at or poll.time, poll.time)
        previous, self.polled_at = self.polled_at, poll.time
        return poll._replace(
            with_nameless_jobs=self._nameless,
            clock_step=step,
            clock_drift=self.clock_drift,
            stepped_after=self.stepped_after,
            stepped_at=self.stepped_at,
            previous_time=previous,
        )

    def _follow_clock(self, step: float) -> None:
        self.clock_drift += step
        self.polled_at = self.polled_at and self.polled_at + step
        self.groups.follow_clock(step)
        for run in self.runs:
            run.follow_clock(step)
        self.caught_up_at = {node: when + step for node, when in self.caught_up_at.items()}
        self._lingering = {
            key: it._replace(
                noticed_at=it.noticed_at + step, closed_at=it.closed_at and it.closed_at + step
            )
            for key, it in self._lingering.items()
        }
        minutes = round(step / 60)
        self.verdicts = Counter({(k[0] + minutes, *k[1:]): n for k, n in self.verdicts.items()})

    def _sightings(self, poll: Poll) -> _Sightings:
        found: _Sightings = {}
        for node, reply in poll.replies.items():
            for scheduler in reply.nameless:
                self._nameless[scheduler].add(node)
            keys = reply.job_keys()
            # What follows a cursor comes once. Anything else may have been counted before.
            indexes: Iterable[int] = reply.parts
            if reply.cursor is None or node not in self.cursors:
                indexes = self._uncounted(node, reply, keys, poll)
            elif self.caught_up_at.get(node, 0) <= self.forgotten_until:
                indexes = self._after_absence(node, reply, keys, poll)
            for index in indexes:
                found[keys[index]] = node, index, found.get(keys[index])
        return found

    def _uncounted(
        self, node: str, reply: PackedReply, keys: list[JobKey], poll: Poll
    ) -> Iterator[int]:
        """The nodes of earlier releases send an ended part for as long as it lingers."""
        before, said = set(self._said.pop((node, PackedReply), ())), array("q")
        for index in reply.parts:
            if reply.lifetime(index)[1] is not None:
                it = Sighting(node, reply, index, poll.skews.get(node, 0.0))
                said.append(form := hash((keys[index], it.place, it.node_end, it.figures)))
                if form in before or self._is_forgotten(keys[index], it):
                    continue
            yield index
        if said and reply.cursor is None:
            self._said[node, PackedReply] = said

    def _after_absence(
        self, node: str, reply: PackedReply, keys: list[JobKey], poll: Poll
    ) -> Iterator[int]:
        """What it showed before it fell silent has been counted, and that row may have gone."""
        heard_at = self.caught_up_at.get(node, math.inf)
        for index in reply.parts:
            it = Sighting(node, reply, index, poll.skews.get(node, 0.0))
            if it.start_time > heard_at or not self._is_forgotten(keys[index], it):
                yield index

    def _is_forgotten(self, key: JobKey, part: Sighting) -> bool:
        if part.end_time is None or part.end_time > self.forgotten_until:
            return False
        kept = [run for run in self.settled_runs(key) if (run.end_time or 0) >= part.start_time]
        runs = [*kept, *(self.jobs[key].runs if key in self.jobs else ())]
        return not any(run.began < part.end_time for run in runs)

    def _news(
        self, speaker: Hashable, ended: Iterable[tuple[JobKey, ListedJob]]
    ) -> Iterator[tuple[JobKey, ListedJob]]:
        """It only saves look-ups in the store."""
        before, said = set(self._said.get(speaker, ())), array("q")
        for pair in ended:
            key, it = pair
            whole = hash((key, it.start_time, it.end_time))
            # A record that was final comes again as a lower bound, once the window has moved on.
            is_final = whole in before or (it.accounted is not None and it.accounted.final)
            said.append(form := whole if is_final else hash(pair))
            # What ended before the first poll is taken only once a node has shown its usage.
            if form not in before or (it.end_time or math.inf) < (self.began_at or 0):
                yield pair
        self._said[speaker] = said

    def _add_jobs(self, keys: Iterable[JobKey]) -> None:
        new = [key for key in keys if key not in self.jobs]
        stored = self.stored_among(new)
        for key in new:
            self.jobs[key] = Job(key, may_have_settled=key in stored or key in self.unsaved)

    def _take(self, jobs: Iterable[Job], sightings: _Sightings, poll: Poll) -> int:
        """What the listings and the nodes say of these jobs. Returns how many have ended."""
        listed = {name: (it, poll.time_of(it)) for name, it in poll.listings.items() if it}
        replies, skews, ended = poll.replies, poll.skews, 0
        for job in jobs:
            try:
                if (key := job.key).scheduler in listed:
                    listing, asked_at = listed[key.scheduler]
                    if (said := listing.jobs.get(key)) is not None:
                        job.take_listed(said, asked_at, poll, self)
                    # A line that could not be read may have been this job's.
                    elif key.schedd in listing.queues and not listing.skipped:
                        job.release(asked_at)
                seen, following = [], sightings.pop(key, None)
                while following is not None:
                    node, index, following = following
                    seen.append(Sighting(node, replies[node], index, skews.get(node, 0.0)))
                seen.reverse()
                job.take_sightings(seen, poll, self)
                self._measure(job, poll)
                ended += bool(job.runs) and job.runs[-1].end_time is not None
            except Exception as error:
                self.source.count_fault(error)
        return ended

    @staticmethod
    def _measure(job: Job, poll: Poll) -> None:
        for run in job.runs:
            if run.has_news:
                run.measure(poll, nodes_confirm=run.listed is None and not poll.is_asked(job.key))

    def _owing(self, run: Run) -> Iterator[str]:
        """Its nodes that have not said all that they know since its end was noticed."""
        told = {part.node for part in run.parts if part.end_time is not None}
        since, caught_up_at = run.noticed_at or 0, self.caught_up_at
        return (n for n in run.nodes if n not in told and caught_up_at.get(n, 0) < since)

    def _is_due(self, run: Run, poll: Poll, patience: float) -> bool:
        if run.end_time is None or run.noticed_at is None:
            return poll.time - run.mentioned_at >= SILENCE_SECONDS
        running = [part for part in run.parts if part.end_time is None]
        if any(part.node in poll.fresh for part in running):
            return False  # it is left over, and still uses what its owner is to be charged for
        if poll.time - run.noticed_at >= patience:
            return True
        if running or run.audit.is_awaited:
            return False
        if run.released_at is None and poll.is_asked(run.key):
            listing = poll.listings[run.key.scheduler]
            if run.listed or not listing or listing.failures:
                return False
            if poll.time_of(listing) < run.end_time:
                return False
        # A drained node is polled again only because of this run, from the next poll on.
        is_new = run.noticed_at >= poll.time
        return not any(is_new or node in poll.targets for node in self._owing(run))

    @staticmethod
    def _close(run: Run, job: Job, poll: Poll) -> None:
        """Where the scheduler will never say when a run ended, its nodes have the last word."""
        allocation = run.allocation
        if run.end_time is None:
            run.end_time = max(run.began, run.mentioned_at)
            run.noticed_at, run.is_incomplete = poll.time, True
        elif not (allocation.is_closed or allocation.is_suspended or run.audit.is_unanswered):
            if run.listed is None and not any(other.listed for other in job.runs):
                run.measure(poll, nodes_confirm=True)
            elif run.released_at is not None and run.parts and allocation.confirmed_at is not None:
                last = min(run.end_time, max(part.heard_at for part in run.parts))
                if last > allocation.confirmed_at:
                    allocation.extend(allocation.elapsed + last - allocation.confirmed_at, last)
                    run.measure(poll, nodes_confirm=False)

    def _settle(self, runs: Iterable[Run], poll: Poll) -> None:
        # By when their series go. Of those that go together, only the first can ever be shown.
        cohorts: dict[Hashable, list[Run]] = defaultdict(list)
        for run in runs:
            if run.cpu is None and run.released_at is not None and not run.was_settled:
                self.missed[run.key.scheduler] += 1
            run.was_settled = True
            self.unsaved.setdefault(run.key, []).append(run)
            self.verdicts[_verdicts_of(run)] += 1
            if max(run.noticed_at or 0, run.audit.closed_at or 0) > poll.time - self.linger:
                cohorts[run.noticed_at, run.audit.closed_at].append(run)
        for cohort in cohorts.values():
            first = set(heapq.nsmallest(self.jobs_limit, cohort, key=attrgetter("rank")))
            for run in cohort:
                self.let_linger(run, is_omitted=run not in first)

    def _forget(self, poll: Poll) -> None:
        since = poll.time - self.linger
        self._lingering = {
            key: it
            for key, it in self._lingering.items()
            if it.noticed_at > since or (it.closed_at or since) > since
        }
        minute = (poll.time - RECENT_SECONDS) // 60
        self.verdicts = Counter({key: n for key, n in self.verdicts.items() if key[0] > minute})
        # A node that comes back without its cursor repeats itself, which does no harm.
        for node in [n for n, at in self.caught_up_at.items() if poll.time - at > 7 * 86400]:
            del self.caught_up_at[node]
            self.cursors.pop(node, None)
            self._said.pop((node, PackedReply), None)


def _verdicts_of(run: Run) -> tuple[int, str, str, str]:
    verdicts = run.audit.verdicts
    return int((run.noticed_at or 0) // 60), run.key.scheduler, verdicts["cpu"], verdicts["memory"]
