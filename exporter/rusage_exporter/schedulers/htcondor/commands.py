"""Asks an HTCondor pool's own schedds for their queues and histories, and lists its machines."""

from __future__ import annotations

import contextlib
import json
import time
from collections import Counter
from collections.abc import Collection, Sequence
from functools import partial

from rusage_exporter.background import fan_out
from rusage_exporter.config.settings import Settings
from rusage_exporter.health import Reason, SourceError
from rusage_exporter.schedulers.client import (
    FINISHED,
    JOBS,
    NODES,
    RECORDS,
    Accounting,
    JobListing,
    NodeListing,
    Restriction,
)
from rusage_exporter.schedulers.htcondor import accounting, ads, history, queue, runs
from rusage_exporter.schedulers.htcondor.ads import Ad
from rusage_exporter.schedulers.htcondor.attendance import Attendance, is_refusal
from rusage_exporter.schedulers.htcondor.machines import Machines
from rusage_exporter.schedulers.htcondor.pool import (
    Pool,
    Schedd,
    masters_of_schedds,
    negotiators,
)
from rusage_exporter.state import State

_CONCURRENT_QUEUES, _CONCURRENT_HISTORIES = 16, 8
_SECURITY = "ALLOW_READ or SEC_READ_*"
# What a schedd that keeps its history from us says, and the setting that makes it so.
_NO_HISTORY = {
    "Remote history has been disabled": "HISTORY_HELPER_MAX_CONCURRENCY=0",
    "HISTORY undefined": "an empty HISTORY",
}


class _KnownSchedds:
    def __init__(self) -> None:
        # Those to ask, as of the last listing. None before the first.
        self.asked: dict[str, Schedd] | None = None
        self.closed_to_us: set[str] = set()
        self.unresolvable: set[str] = set()
        self.with_finished_jobs: set[str] = set()
        self.bookmarks: dict[str, history.Bookmark] = {}
        self.since = 0.0


class HTCondorClient:
    jobs_source, nodes_source, accounting_source = "condor_q", "condor_status", "condor_history"

    def __init__(self, settings: Settings, timeout: float, state: State) -> None:
        self._timeout = timeout
        self._wanted = settings.htcondor_schedds
        self._known = state.keep(_KnownSchedds, per=self._wanted)
        self._pool = state.keep(Pool)
        self._machines = state.keep(Machines, settings.htcondor_machines)
        self._attendance = state.keep(Attendance, settings.state_dir)

    def list_nodes(self) -> NodeListing:
        try:
            listing = self._machines.read(self._timeout)
        except SourceError as error:
            return NodeListing(restrictions=[self._closed_collector(error, NODES)])
        try:
            cycles = negotiators(self._timeout)
            listing.negotiators = len(cycles)
            listing.negotiation_seconds = max((it for it in cycles if it is not None), default=None)
        except SourceError as error:
            listing.skipped.append(error.stripped())
        return listing

    def list_jobs(self) -> JobListing:
        known = self._known
        self._attendance.recall()
        try:
            pool = self._pool.schedds(self._timeout)
        except SourceError as error:
            restriction, known.asked = self._closed_collector(error, JOBS), {}
            return JobListing(restrictions=[restriction])
        asked = known.asked = self._choose(pool)
        # Longer than one command's timeout, so that a hung schedd reports its own cause.
        deadline = time.monotonic() + 2 * self._timeout
        answers = fan_out(partial(self._ask_queue, pool), list(asked), _CONCURRENT_QUEUES, deadline)
        self._wait_for_machines()
        listing, closed = JobListing(), set()
        for name, answer in answers.items():
            if not isinstance(answer, SourceError):
                totals, job_ads = answer
                counts = queue.add_totals(listing, totals)
                queue.add_jobs(listing, name, job_ads, partial(self._is_here, asked[name]))
                self._attendance.note_answer(name, has_jobs=any(counts.values()))
                note = known.with_finished_jobs
                (note.add if counts[FINISHED] else note.discard)(name)
            elif self._attendance.is_closed_to_us(name, asked[name].ad, answer):
                closed.add(name)
                cause = _SECURITY if is_refusal(answer) else "the firewall"
                listing.restrictions.append(Restriction(f"{cause} of schedd {name}", JOBS))
            else:
                listing.failures.append(answer.of(name, name))
        known.closed_to_us = closed
        self._attendance.finish(asked, foreign=pool.keys() - asked.keys())
        for name in [] if self._wanted else self._attendance.missed(pool):
            message = f"{name} has left the collector, and had jobs or was failing"
            listing.failures.append(SourceError(Reason.MISSING, message, name))
        if not asked and not (pool and self._has_only_machines()):
            raise SourceError(Reason.MISSING, "the collector knows no schedd of this pool")
        return listing

    def _closed_collector(self, error: SourceError, hides: str) -> Restriction:
        """Raises the error, unless it is the refusal of a pool that has never let us in."""
        if self._attendance.knows_any or not is_refusal(error):
            raise error
        return Restriction(f"{_SECURITY} of the collector", hides)

    def _choose(self, pool: dict[str, Schedd]) -> dict[str, Schedd]:
        if self._wanted:
            return {name: pool.get(name, Schedd(Ad({}), is_own=True)) for name in self._wanted}
        return {name: schedd for name, schedd in sorted(pool.items()) if schedd.is_own}

    def _has_only_machines(self) -> bool:
        """All the jobs of such a pool flock to it."""
        return not self._attendance.knows_any and not masters_of_schedds(self._timeout)

    def _wait_for_machines(self) -> None:
        # The listing of nodes reports its own failure.
        with contextlib.suppress(SourceError):
            self._machines.wait(self._timeout)

    def _is_here(self, schedd: Schedd, ad: Ad) -> bool:
        """Whether the job's present or last run is on this pool's machines with an exporter."""
        pool, slots = runs.remote_pool(ad), runs.slots(ad)
        is_in_pool = self._pool.is_called(pool) if pool else schedd.is_own
        return is_in_pool and not (slots and all(map(self._machines.is_left_out, slots)))

    def _ask_queue(self, pool: Collection[str], schedd: str) -> tuple[Counter[str], list[Ad]]:
        counts = queue.parse_totals(self._condor_q(pool, schedd, ["-totals"], ()))
        return counts, self._condor_q(
            pool, schedd, ["-constraint", queue.active()], runs.ATTRIBUTES
        )

    def _condor_q(
        self, pool: Collection[str], schedd: str, arguments: list[str], attributes: Sequence[str]
    ) -> list[Ad]:
        ask = partial(ads.query, attributes=attributes, timeout=self._timeout)
        if schedd not in self._known.unresolvable:
            try:
                return ask(["condor_q", "-allusers", "-name", schedd, *arguments])
            except SourceError as error:
                if "unknown host" not in error.excerpt:
                    raise
                self._known.unresolvable.add(schedd)
        # -name wants a name that DNS knows. -global does not, but it calls a schedd that the
        # collector lacks an empty queue.
        if schedd not in pool:
            raise SourceError(Reason.MISSING, "the collector knows no such schedd")
        which = ["-global", "-schedd-constraint", f"Name=={json.dumps(schedd)}"]
        return ask(["condor_q", "-allusers", *which, *arguments])

    def read_accounting(
        self, since: float, jobids: Collection[str] = (), until: float | None = None
    ) -> Accounting:
        known = self._known
        if (asked := known.asked) is None:
            asked = self._choose(self._pool.schedds(self._timeout))
        # As when the stored ledger replaces the one in memory, and lacks what was read for that.
        bookmarks = known.bookmarks if since >= known.since else {}
        self._wait_for_machines()
        deadline = time.monotonic() + history.MAX_CALLS * self._timeout

        def ask(name: str) -> tuple[Accounting, history.Bookmark]:
            bookmark = bookmarks.get(name, history.Bookmark())
            return self._ask_history(name, asked[name], bookmark, since, deadline)

        names = [name for name in asked if name not in known.closed_to_us]
        found, kept = Accounting(), {name: bookmarks[name] for name in bookmarks.keys() & asked}
        # A bookmark moves only with an answer that came in time, or its records would be lost.
        for name, answer in fan_out(ask, names, _CONCURRENT_HISTORIES, deadline).items():
            if isinstance(answer, SourceError):
                found.failures.append(answer.of(name, name))
                continue
            part, kept[name] = answer
            found.runs += part.runs
            found.skipped += part.skipped
            found.failures += part.failures
            found.restrictions += part.restrictions
        known.bookmarks, known.since = kept, since
        if any(bookmark.backlog for bookmark in kept.values()):
            # After a restart, the backlog must be found again.
            found.read_until = 0
        return found

    def _ask_history(
        self, name: str, schedd: Schedd, bookmark: history.Bookmark, since: float, deadline: float
    ) -> tuple[Accounting, history.Bookmark]:
        found = Accounting()
        records = accounting.Records(found, name, partial(self._is_here, schedd))
        ask = partial(self._condor_history, name, schedd.ad.text("MyAddress"))
        reading = history.Reading(bookmark, ask, records.add)
        try:
            if name in self._known.with_finished_jobs:
                left = ["-constraint", queue.completed(since), "-limit", str(history.PAGE)]
                records.add(self._condor_q([name], name, left, accounting.ATTRIBUTES))
            reading.read_latest(since)
            for _ in range(history.MAX_CALLS - 1):
                if reading.bookmark.backlog and time.monotonic() + self._timeout < deadline:
                    reading.read_backlog()
        except SourceError as error:
            if setting := next((s for t, s in _NO_HISTORY.items() if t in error.excerpt), None):
                found.restrictions.append(Restriction(f"{setting} of schedd {name}", RECORDS))
            else:
                found.failures.append(error.of(name, name))
        return found, reading.bookmark

    def _condor_history(self, schedd: str, address: str | None, arguments: list[str]) -> list[Ad]:
        ask = partial(ads.query, attributes=accounting.ATTRIBUTES, timeout=self._timeout)
        if address is None or schedd not in self._known.unresolvable:
            try:
                return ask(["condor_history", "-name", schedd, *arguments])
            except SourceError as error:
                if address is None or "Unable to locate" not in error.excerpt:
                    raise
                self._known.unresolvable.add(schedd)
        return ask(["condor_history", "-name", address, *arguments])
