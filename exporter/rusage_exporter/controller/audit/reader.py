"""Reads a scheduler's accounting in questions of bounded size, and a bounded number of them."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Collection, Iterable
from typing import NamedTuple

from rusage_exporter.controller.totals.run import Run
from rusage_exporter.health import Reason, SourceError
from rusage_exporter.resources import JobKey
from rusage_exporter.schedulers.client import Accounting, Client, NoAccountingError
from rusage_exporter.schedulers.scheduler import AccountingPolicy

log = logging.getLogger(__name__)

# Each reading goes back this far before the last, for records that came late. A start that only
# a node knows can be late by as much, after a long prolog.
OVERLAP_SECONDS = 600
# After an outage, as far back as the nodes keep ended jobs by default.
_MAX_BACKLOG_SECONDS = 86400
# The budget of one reading, beside the call for the latest period.
BACKLOG_CALLS, CALLS_BY_ID = 3, 8
# All of a reading is in memory at once, so it ends with the call that takes it past this.
_MAX_RUNS = 100_000
# The longest period in one question, and the shortest that failures reduce it to.
MAX_PERIOD, _MIN_PERIOD = 3600, 300
_LATEST_PERIOD = 900
# The latest period reaches this far ahead, in case the scheduler's clock does.
_CLOCK_ERROR = 3600
_MIN_IDS = 50
# After this many readings without a failure, questions may be twice as large again.
_READINGS_TO_GROW = 6


class _Awaited(NamedTuple):
    start: float
    # What to ask for it by.
    name: str
    has_partial_record: bool = True


class _Pass:
    """One walk through the backlog, oldest first.

    Records reach the accounting in order, but can be hours late. So a period that has been read is
    known to be whole only if a later record was there before: the `witness`.
    """

    def __init__(self, position: float, witness: float, *, is_repeat: bool) -> None:
        self.position, self.witness, self.is_repeat = position, witness, is_repeat


class AccountingReader:
    """Asks for all that has ended since the last reading, and for the runs that are awaited."""

    def __init__(self, policy: AccountingPolicy) -> None:
        self._policy = policy
        self._wanted: tuple[dict[JobKey, _Awaited], float, bool] = ({}, math.inf, False)
        # Whether the scheduler has said that it keeps no accounting.
        self.is_off = False
        # The latest end in any record so far.
        self._newest = self._read_from = 0.0
        self._pass: _Pass | None = None
        # The reading in which each awaited run was last asked for, so that all get their turn.
        self._turns: dict[JobKey, int] = {}
        # Runs that a period has cut in two, and that have yet to be asked for by id.
        self._cut_off: dict[JobKey, _Awaited] = {}
        self._readings = self._changed_at = 0
        self._period, self._ids = MAX_PERIOD, policy.max_ids

    @property
    def has_records(self) -> bool:
        return self._newest > 0

    def wait_for(self, runs: Iterable[Run], since: float, *, has_worked: bool) -> None:
        # From the latest, so that of a job's runs the earliest start stands.
        awaited = {
            run.key: _Awaited(
                run.start_time or since,
                _name(run.key, run.listed.array_id if run.listed else None),
                run.audit.is_recorded,
            )
            for run in reversed(list(runs))
        }
        self._wanted = awaited, since, has_worked

    def read(self, client: Client) -> Accounting:
        (awaited, since, has_worked), now = self._wanted, time.time()
        self._wanted = {}, since, has_worked
        self._begin_reading(since)
        since = min(max(since, now - _MAX_BACKLOG_SECONDS), now)
        is_backlog = bool(self._policy.max_ids) and now - since + OVERLAP_SECONDS > self._period
        start = now - min(self._period, _LATEST_PERIOD) if is_backlog else since - OVERLAP_SECONDS
        try:
            answer = self._ask(client, start, now + _CLOCK_ERROR if is_backlog else None)
        except NoAccountingError as error:
            if has_worked and not error.is_certain:
                raise
            if not self.is_off:
                log.info("%s: there is no audit, because %s", client.accounting_source, error)
            self.is_off = True
            return Accounting()
        self.is_off, answer.read_from = False, self._read_from
        older = {}
        if self._policy.max_ids:
            whole_from = start + OVERLAP_SECONDS / 2
            older = {key: it for key, it in awaited.items() if it.start < whole_from}
        answer.asked_for = frozenset(key for key in awaited if key not in older)
        if len(older) > CALLS_BY_ID * self._batch_size(client):
            # Most records lack nothing, which the nodes' figures show. The rest are asked for next.
            answer.is_overloaded = True
            for key, _ in answer.runs:
                if key in older and not older[key].has_partial_record:
                    del older[key]
        try:
            if is_backlog:
                answer.read_until = 0
                self._read_backlog(client, answer, since, start)
            else:
                self._pass = None
                if self._policy.max_ids:
                    # Not by the answers below, which may hold a record that came meanwhile.
                    answer.read_until = self._newest
            self._read_by_id(client, answer, {**older, **self._cut_off})
        except SourceError as error:
            answer.failures.append(error.stripped())
        return answer

    def _begin_reading(self, since: float) -> None:
        if since < self._read_from:
            self._pass = None  # the stored ledger has taken the place of a new one
        self._read_from = since
        self._readings += 1
        if self._readings - self._changed_at > _READINGS_TO_GROW:
            self._changed_at = self._readings
            self._period = min(2 * self._period, MAX_PERIOD)
            self._ids = min(2 * self._ids, self._policy.max_ids)

    def _read_backlog(self, client: Client, answer: Accounting, since: float, end: float) -> None:
        for call in range(BACKLOG_CALLS):
            walk = self._pass
            has_news = walk is not None and self._newest > max(since, walk.witness)
            if walk is None or (has_news and (walk.is_repeat or walk.position > walk.witness)):
                since = max(since, answer.read_until or 0)
                walk = _Pass(since - OVERLAP_SECONDS, self._newest, is_repeat=False)
            self._pass = walk
            # On an idle cluster there is only a small chance of a late record.
            if (call and walk.is_repeat) or len(answer.runs) >= _MAX_RUNS:
                return
            walk.position = max(walk.position, since - OVERLAP_SECONDS)
            until = min(walk.position + self._period, end)
            if walk.position < until:
                _include(answer, self._ask(client, walk.position, until))
            walk.position = until
            if until >= end:
                # The latest period was read after the witness had come, or brought it.
                answer.read_until = walk.witness
                again = max(since, walk.witness) - OVERLAP_SECONDS
                self._pass = _Pass(again, walk.witness, is_repeat=True)
                return
            answer.read_until = min(until, walk.witness)

    def _read_by_id(
        self, client: Client, answer: Accounting, older: dict[JobKey, _Awaited]
    ) -> None:
        turns = self._turns = {key: self._turns.get(key, 0) for key in older}
        waiting = sorted(older, key=lambda key: (turns[key], older[key].start))
        for _ in range(CALLS_BY_ID):
            if not waiting or len(answer.runs) >= 2 * _MAX_RUNS:
                return
            size = self._batch_size(client)
            batch, waiting = waiting[:size], waiting[size:]
            turns.update(dict.fromkeys(batch, self._readings))
            earliest = min(older[key].start for key in batch) - OVERLAP_SECONDS
            names = [older[key].name for key in batch]
            _include(answer, self._ask(client, earliest, None, names), is_first=True)
            answer.asked_for = answer.asked_for.union(batch)
            for key in batch:
                self._cut_off.pop(key, None)

    def _batch_size(self, client: Client) -> int:
        return min(self._ids, getattr(client, "max_ids", self._ids))

    def _ask(
        self, client: Client, since: float, until: float | None, jobids: Collection[str] = ()
    ) -> Accounting:
        try:
            if until is None:
                answer = client.read_accounting(since, jobids)
            else:
                answer = client.read_accounting(since, jobids, until)
        except SourceError as error:
            if error.reason in (Reason.TIMEOUT, Reason.TOO_LARGE):
                self._changed_at = self._readings
                if jobids:
                    self._ids = max(min(self._ids, len(jobids)) // 2, _MIN_IDS)
                else:
                    period = min(min(until or math.inf, time.time()) - since, self._period)
                    self._period = max(int(period / 2), _MIN_PERIOD)
            raise
        if not jobids and len(self._cut_off) < _MAX_RUNS:
            # Their starts are unknown. By id, all of history is a small question.
            self._cut_off.update({k: _Awaited(0, _name(k, it)) for k, it in answer.cut_off.items()})
        ends = (run.end_time or 0 for _, run in answer.runs)
        self._newest = max(self._newest, min(max(ends, default=0), time.time()))
        return answer


def _name(key: JobKey, task: str | None) -> str:
    """One task has its array's id for its own, and that id would fetch all the others too."""
    return task if task and task.startswith(f"{key.jobid}_") else key.jobid


def _include(answer: Accounting, more: Accounting, *, is_first: bool = False) -> None:
    """The records asked for by id go first, since only they are sure to have all of a run."""
    answer.runs = [*more.runs, *answer.runs] if is_first else [*answer.runs, *more.runs]
    answer.skipped += more.skipped
    answer.failures += more.failures
