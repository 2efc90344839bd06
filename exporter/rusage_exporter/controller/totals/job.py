"""One job id: decides which of its runs each listing, record and reading is about."""

from __future__ import annotations

import math
from collections.abc import Sequence
from operator import attrgetter
from typing import Protocol

from rusage_exporter.controller.polling.poll import Poll
from rusage_exporter.controller.totals.part import (
    START_SLACK,
    PartHistory,
    Sighting,
    tell_twins_apart,
)
from rusage_exporter.controller.totals.run import Run
from rusage_exporter.resources import JobKey
from rusage_exporter.schedulers.client import AccountedUsage, ListedJob

# How far a node's clock may lag the scheduler's before a new run's part looks like an old one.
_CLOCK_SLACK = 30.0
# A job's cgroup also holds what the scheduler itself uses to run it.
_NEARLY_ALL = 0.99
_MAX_CLOCK_ERROR, _CLEAN_UP_SECONDS = 7500, 120
_BY_UPTIME = attrgetter("uptime")


class Past(Protocol):
    """What a job needs of the ledger."""

    def settled_runs(self, key: JobKey) -> list[Run]:
        """Those that are not open."""

    def reopen(self, run: Run) -> None: ...

    def is_before_history(self, end_time: float) -> bool:
        """Whether a run that ended then is not known to be uncounted."""

    def note_move(self, source: Run, target: Run) -> None:
        """Usage that the groups have had for one run has turned out to be another's."""


class Job:
    __slots__ = ("_settled", "key", "runs")

    def __init__(self, key: JobKey, *, may_have_settled: bool = True) -> None:
        self.key = key
        # The open ones, oldest first.
        self.runs: list[Run] = []
        # Fetched when the open ones do not explain something, and dropped at the end of the poll.
        self._settled: Sequence[Run] | None = None if may_have_settled else ()

    def forget_settled(self) -> None:
        self._settled = None

    def take_listed(self, listed: ListedJob, asked_at: float, poll: Poll, past: Past) -> None:
        last = self.runs[-1] if self.runs else None
        if last and last.listed and last.listed.start_time == listed.start_time is not None:
            run: Run | None = last
        elif not listed.running and not tells_its_end(listed, poll):
            # As while a requeued job is cleaned up after: it only says that the last run is over.
            return self.release(asked_at)
        else:
            run = self._run_of(listed, poll, past)
        # A listing can be older than the record that closed the run.
        if run is not None and not run.allocation.is_closed:
            self._open(run, past).follow(listed, asked_at, poll)
            if listed.running and len(self.runs) > 1:
                self.release(min(asked_at, run.began), but=run)
        return None

    def take_record(
        self, record: ListedJob, asked_at: float, poll: Poll, past: Past, *, may_do: bool = False
    ) -> None:
        """`may_do` lets a record that may lack early steps be the last, if it lacks no usage."""
        run = self._run_of(record, poll, past)
        for each in self.runs:
            each.audit.is_named = True
        if run is None or run.audit.is_closed:
            return
        if (usage := record.accounted) is not None and usage.final:
            run.audit.closing = usage
        elif may_do and usage is not None and _has_all_of(run, usage):
            run.audit.closing = usage._replace(final=True)
        elif run.audit.is_recorded:
            return
        run.audit.is_recorded = True
        # Its steps show whether a run without a part was truly idle.
        run.has_news |= not run.parts
        # Slurm never closes the steps that ran through a resize.
        run.audit.will_stay_open = record.allocation is not None
        self._open(run, past).follow(record, asked_at, poll)

    def release(self, asked_at: float, but: Run | None = None) -> None:
        """The scheduler had none of them running then. An older listing unsays no newer one."""
        for run in self.runs:
            if run is not but and run.listed is not None and run.released_at is None:
                confirmed_at = run.allocation.confirmed_at or 0
                if but is not None or asked_at >= confirmed_at:
                    run.release(max(asked_at, confirmed_at))

    def take_sightings(self, sightings: Sequence[Sighting], poll: Poll, past: Past) -> None:
        """Those of known cgroups come first, since they say which runs were still going."""
        if len(sightings) == 1 and self._takes_only_part(sightings[0], poll, past):
            return
        known = {part.place: (run, part) for run in self.runs for part in run.parts}
        if len(self.runs) > 1:
            known = self._latest_parts(self.runs)
        for each in sightings:
            if each.place not in known or known[each.place][1].incarnation != each.incarnation:
                latest = self._latest_parts(self._all_runs(past)).values()
                tell_twins_apart(sightings, [part for _, part in latest])
                break
        if len(sightings) > 1:
            sightings = _once_each(sightings)
        if any(sighting.is_forgeable for sighting in sightings):
            sightings = self._believable(sightings, len({*known, *(s.place for s in sightings)}))
        left = [each for each in sightings if not self._continues(each, known, poll, past)]
        self._note_vanished(poll)
        if left:
            known = self._latest_parts(self._all_runs(past))
        for sighting in sorted(left, key=_in_order):
            if not self._continues(sighting, known, poll, past):
                self._begin(sighting, known, poll, past)

    def _takes_only_part(self, sighting: Sighting, poll: Poll, past: Past) -> bool:
        """A short cut for most jobs: one run, in one cgroup that is new or as it last was."""
        if len(self.runs) != 1 or sighting.is_forgeable:
            return False
        run = self.runs[0]
        if not run.parts:
            is_own = sighting.end_time is None and run.listed and not self._settled_runs(past)
            if not (is_own and _holds(run, run.began, sighting.start_time, sighting)):
                return False
            part = PartHistory(sighting.node, sighting.place)
            part.begin(sighting)
            run.add(part)
        else:
            part = run.parts[0]
            if (
                len(run.parts) > 1
                or part.place != sighting.place
                or part.incarnation != sighting.incarnation
                or part.node_start != sighting.node_start
                or part.uptime >= sighting.uptime
            ):
                return False
        self._advance(run, part, sighting, poll)
        return True

    def _continues(
        self, sighting: Sighting, known: dict[int, tuple[Run, PartHistory]], poll: Poll, past: Past
    ) -> bool:
        """Takes the reading if it is of a known cgroup, and says whether it is dealt with."""
        if sighting.place not in known:
            return False
        run, part = known[sighting.place]
        if part.has_outlived(sighting):
            if sighting.end_time is None and part.polled_at != poll.time:
                # A repeated reply: the part has not gone, and nothing else is news.
                part.polled_at, part.rate = poll.time, None
            return True
        if part.is_replaced_by(sighting):
            return False
        self._advance(self._open(run, past), part, sighting, poll)
        return True

    @staticmethod
    def _advance(run: Run, part: PartHistory, sighting: Sighting, poll: Poll) -> None:
        part.advance(sighting, poll.time, poll.previous_time)
        run.node_user = run.node_user or sighting.user
        run.mentioned_at, run.has_news = poll.time, True

    def _note_vanished(self, poll: Poll) -> None:
        for run in self.runs:
            for part in run.parts:
                if part.end_time is None and part.polled_at != poll.time:
                    reply = poll.replies.get(part.node)
                    if reply is not None and not reply.more:
                        part.vanish(poll.time)
                        run.has_news = True

    def _begin(
        self, sighting: Sighting, known: dict[int, tuple[Run, PartHistory]], poll: Poll, past: Past
    ) -> None:
        run = self._run_for(sighting, poll, past)
        run = self._open(run, past) if run else self._new_run(sighting.start_time, poll, past)
        part = None
        if sighting.place in known:
            earlier = known[sighting.place][1]
            if earlier.end_time is None:
                earlier.vanish(sighting.start_time)
                known[sighting.place][0].has_news = True
            part = next((each for each in run.parts if each.place == sighting.place), None)
        is_new = part is None
        part = part or PartHistory(sighting.node, sighting.place)
        part.begin(sighting)
        self._advance(run, part, sighting, poll)
        if is_new:
            run.add(part)
        known[sighting.place] = run, part

    def _run_for(self, sighting: Sighting, poll: Poll, past: Past) -> Run | None:
        """The run that was going when this cgroup began. Where clocks disagree, by either."""
        runs = self._all_runs(past)
        starts = {sighting.start_time, sighting.node_start}
        fits = [
            (abs(start - began), index)
            for index, run in enumerate(runs)
            for began in {run.began, run.start_time or run.began}
            for start in starts
            if _holds(run, began, start, sighting)
        ]
        fitting = runs[min(fits)[1]] if fits else None
        if fits and (sighting.end_time is None or min(fits)[0] <= _CLOCK_SLACK):
            return fitting
        last = runs[-1] if runs else None
        if last is None or (last.listed is None and sighting.end_time is None):
            return last if last and _last_alive(last, sighting) == math.inf else None
        for run in runs if sighting.end_time else ():
            if _lacks(run, sighting, is_lone=len(runs) == 1):
                return run
        run = max(reversed(runs), key=lambda each: _time_shared(each, sighting))
        if run is fitting or _time_shared(run, sighting) <= _CLOCK_SLACK:
            return fitting
        # A wrong clock could explain its age, but not its being on another machine.
        replies = [poll.replies.get(node) for node in run.nodes]
        is_elsewhere = all(it and it.boot != sighting.boot for it in replies)
        return fitting if replies and is_elsewhere else run

    def _run_of(self, listed: ListedJob, poll: Poll, past: Past) -> Run | None:
        """The run that the scheduler means, made if it is new. None if it must not be counted."""
        start, end = listed.start_time, None if listed.running else listed.end_time
        if start is None:
            # As while a job's nodes boot. Its start will follow.
            last = self.runs[-1] if self.runs else None
            if last is not None and (last.end_time is None or not listed.running):
                return last
            return self._new_run(None, poll, past) if listed.running else None
        if run := _listed_from(self.runs, start):
            return run
        others = self._all_runs(past)
        if listed.running and not others:
            return self._new_run(start, poll, past)
        if run := _listed_from(others, start):
            return run
        if not listed.running and any(_was_listed_at(run, start) for run in others):
            return None  # another form of a run that is known, such as its half after a resize
        unlisted = [run for run in others if not run.listed and _overlaps(run, start, end)]
        if len(others) == 1 and not others[0].listed and _is_alike(others[0], start, end):
            unlisted = others
        if unlisted:
            found = self._open(unlisted[0], past)
        elif listed.running or (end and listed.nodes and not past.is_before_history(end)):
            found = self._new_run(start, poll, past)
        else:
            return None
        for run in others:
            if run is not found:
                self._take_parts(run, found, start, end, past, whole=run in unlisted)
        found.start_time = start
        self.runs.sort(key=_start_of)
        return found

    def _take_parts(
        self, source: Run, target: Run, start: float, end: float | None, past: Past, *, whole: bool
    ) -> None:
        """A node can show a new run before the scheduler does, or a wide one in several pieces."""
        if not whole:
            # Never from a later run, whose published counters would fall.
            if not source.listed or _start_of(source) > start:
                return
            start -= min(_CLOCK_SLACK, (start - _start_of(source)) / 2)
        span, starts = (start, (end or math.inf) + START_SLACK), (_start_of(source), start)
        moved = [p for p in source.parts if whole or span[0] <= _began(p, starts) <= span[1]]
        if not moved:
            return
        self._open(source, past)
        taken = {part.place: part for part in target.parts}
        for each in moved:
            part = each if whole or each.carried[0] is None else each.split_off()
            if part is each:
                source.parts = [other for other in source.parts if other is not each]
            taken[part.place] = part.joined(taken[part.place]) if part.place in taken else part
        target.parts, target.node_user = list(taken.values()), source.node_user
        source.has_news = target.has_news = True
        past.note_move(source, target)
        if whole:
            self.runs.remove(source)

    def _settled_runs(self, past: Past) -> Sequence[Run]:
        if self._settled is None:
            self._settled = past.settled_runs(self.key)
        return self._settled

    def _all_runs(self, past: Past) -> list[Run]:
        settled = self._settled_runs(past)
        return sorted([*settled, *self.runs], key=_start_of) if settled else self.runs[:]

    def _open(self, run: Run, past: Past) -> Run:
        if self._settled and run in self._settled:
            self._settled = [each for each in self._settled if each is not run]
            past.reopen(run)
            self.runs = sorted([*self.runs, run], key=_start_of)
        return run

    def _new_run(self, start: float | None, poll: Poll, past: Past) -> Run:
        run = Run(self.key)
        run.start_time, run.mentioned_at = start, poll.time
        if earlier := self._all_runs(past):
            run.audit.earlier_lines = earlier[-1].audit.lines
        self.runs = sorted([*self.runs, run], key=_start_of) if self.runs else [run]
        return run

    @staticmethod
    def _latest_parts(runs: Sequence[Run]) -> dict[int, tuple[Run, PartHistory]]:
        pairs = [(run, part) for run in runs for part in run.parts]
        return {it[1].place: it for it in sorted(pairs, key=lambda pair: pair[1].uptime)}

    def _believable(self, sightings: Sequence[Sighting], places: int) -> list[Sighting]:
        """An id from a file that users can write must not add their usage to another's job."""
        last = self.runs[-1] if self.runs else None
        known = {part.place for part in last.parts} if last else ()
        return [
            each
            for each in sightings
            if not each.is_forgeable
            or (
                each.user == last.listed.user
                if last and last.listed
                else places == 1 or each.place in known
            )
        ]


def _has_all_of(run: Run, usage: AccountedUsage) -> bool:
    """Whether a record has the CPU time that the nodes measured, and the memory that was held."""
    if run.is_incomplete or not (run.cpu and usage.cpu and usage.memory):
        return False
    return (
        all(part.is_final for part in run.parts)
        and usage.cpu >= _NEARLY_ALL * run.cpu
        and (usage.memory_ceiling or usage.memory) >= _NEARLY_ALL * (run.audit.best_held or 0)
    )


def _in_order(sighting: Sighting) -> tuple[float, float, int]:
    return sighting.end_time or math.inf, sighting.start_time, sighting.place


def _start_of(run: Run) -> float:
    return run.start_time or run.mentioned_at


def _listed_from(runs: Sequence[Run], start: float) -> Run | None:
    for run in runs:
        if run.listed and abs((run.listed.start_time or start) - start) <= START_SLACK:
            return run
    return None


def _began(part: PartHistory, starts: Sequence[float]) -> float:
    """By the controller's clock or its node's, whichever agrees better with the scheduler's."""
    readings = (part.start_time, part.start_time + part.skew)
    return min(readings, key=lambda moment: min(abs(moment - start) for start in starts))


def tells_its_end(listed: ListedJob, poll: Poll) -> bool:
    if listed.running or listed.start_time is None or listed.end_time is None:
        return False
    return listed.end_time <= poll.time + _CLOCK_SLACK + max(0.0, -poll.clock_drift)


def _once_each(sightings: Sequence[Sighting]) -> list[Sighting]:
    """A running cgroup counts once, however many names or exporters it is reached through."""
    running: dict[int, Sighting] = {}
    for sighting in sorted(sightings, key=lambda each: each.node):
        if sighting.end_time is None:
            running.setdefault(sighting.place, sighting)
    ended = [sighting for sighting in sightings if sighting.end_time is not None]
    return sorted([*ended, *running.values()], key=_BY_UPTIME)


def _was_listed_at(run: Run, moment: float) -> bool:
    since = _start_of(run)
    return bool(run.listed) and since < moment < since + run.allocation.elapsed - START_SLACK


def _overlaps(run: Run, start: float, end: float | None) -> bool:
    """Whether a run that only nodes know was going in the scheduler's period."""
    last = max((p.heard_at if p.end_time else math.inf for p in run.parts), default=0.0)
    return any(
        run.began + skew <= (end or math.inf) + START_SLACK
        and (last + skew > start + START_SLACK or run.began + skew >= start - START_SLACK)
        for skew in {0.0, *(part.skew for part in run.parts)}
    )


def _is_alike(run: Run, start: float, end: float | None) -> bool:
    """Where the scheduler's clock is neither the node's nor this one, only the length compares.

    Where the node's clock was set while the job ran, only the end does.
    """
    until = run.listed.end_time if run.listed and not run.listed.running else run.end_time
    if end is None or until is None or abs(run.began - start) > _MAX_CLOCK_ERROR:
        return False
    return min(abs(until - end), abs(until - _start_of(run) - (end - start))) <= _CLEAN_UP_SECONDS


def _lacks(run: Run, ended: Sighting, *, is_lone: bool) -> bool:
    """Whether it is the run's part by one of its times, where a clock has spoilt the others."""
    if run.listed is None or any(part.node == ended.node for part in run.parts):
        return False
    if abs(ended.node_start - _start_of(run)) <= START_SLACK:
        return True
    ends_with = run.end_time and abs((ended.end_time or 0) - run.end_time) <= _CLEAN_UP_SECONDS
    return is_lone and bool(ends_with or _is_alike(run, ended.start_time, ended.end_time))


def _holds(run: Run, began: float, start: float, sighting: Sighting) -> bool:
    """Whether a cgroup that began at `start` is of this run."""
    end = math.inf if sighting.end_time is None else sighting.end_time - sighting.start_time + start
    if run.listed is None:
        return start < _last_alive(run, sighting) - START_SLACK and end > began + START_SLACK
    if start < began - _CLOCK_SLACK or end < began:
        return False
    if run.released_at is None:
        return True
    if run.listed.end_time is not None:
        return start <= run.listed.end_time + began - _start_of(run) + START_SLACK / 2
    last = max(_last_alive(run, sighting), run.allocation.confirmed_at or 0)
    return start <= min(last, run.released_at)


def _time_shared(run: Run, sighting: Sighting) -> float:
    """For how long the cgroup existed while the scheduler had the run going."""
    if run.listed is None:
        return 0.0
    if sighting.end_time is None:
        return math.inf if run.released_at is None else 0.0
    began, end = run.began, run.released_at or math.inf
    if run.listed.end_time is not None:
        began, end = _start_of(run), run.listed.end_time
    return min(end, sighting.end_time) - max(began, sighting.start_time)


def _last_alive(run: Run, sighting: Sighting) -> float:
    """A part on a silent node may well run on. One whose place has been taken does not."""
    last = 0.0
    for part in run.parts:
        if part.end_time is None and part.place != sighting.place:
            return math.inf
        last = max(last, part.heard_at)
    return last
