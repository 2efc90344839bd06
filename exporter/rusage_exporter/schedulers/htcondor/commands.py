"""Lists an HTCondor pool's jobs, one condor_q to a schedd, and its machines."""

from __future__ import annotations

import json
import math
import time
from collections.abc import Callable, Collection, Sequence
from functools import partial

from rusage_exporter.background import fan_out
from rusage_exporter.config.settings import Settings
from rusage_exporter.health import Reason, SourceError
from rusage_exporter.resources import JobKey
from rusage_exporter.schedulers.client import (
    FINISHED,
    PENDING,
    RUNNING,
    Accounting,
    Answer,
    JobListing,
    ListedNode,
    NodeListing,
)
from rusage_exporter.schedulers.htcondor import accounting, ads, runs
from rusage_exporter.schedulers.htcondor.ads import Ad
from rusage_exporter.schedulers.htcondor.layout import HTCondorLayout
from rusage_exporter.state import State

_SLOT_ATTRIBUTES = ("Machine", "MyAddress", "State", "Offline")
# Idle, running, removed, completed, held, transferring output, suspended.
_STATES: dict[float | None, str] = dict(
    enumerate((PENDING, RUNNING, FINISHED, FINISHED, PENDING, RUNNING, RUNNING), 1)
)
_NO_QUEUE_HAS_JOBS = "All queues are empty"
_CONCURRENT_SCHEDDS = 16
# The collector forgets a dead schedd within minutes. One that had jobs is missed for longer.
_MISSED_FOR_SECONDS = 6 * 3600


def add_jobs(listing: JobListing, schedd: str, job_ads: Sequence[Ad]) -> None:
    usable = [(name, ad) for ad in job_ads if (name := ad.job()) and _state(ad)]
    unusable = SourceError(Reason.MALFORMED, f"an ad of {schedd} lacks GlobalJobId or JobStatus")
    if job_ads and not usable:
        listing.failures.append(unusable)
        return
    listing.skipped += [unusable] * (len(job_ads) - len(usable))
    listing.queues.add(schedd)
    for (origin, jobid), ad in usable:
        state = _STATES[ad.positive("JobStatus")]
        listing.counts[state] += 1
        if state == PENDING:
            continue
        job = runs.listed_job(ad, running=state == RUNNING)
        # Grid, local and scheduler universe jobs run in no slot, so no node can measure them.
        if job.nodes or (state == FINISHED and runs.takes_a_slot(ad)):
            listing.jobs[JobKey(HTCondorLayout.scheduler, jobid, origin)] = job


def _state(ad: Ad) -> str | None:
    return _STATES.get(ad.positive("JobStatus"))


def parse_nodes(slot_ads: Sequence[Ad]) -> NodeListing:
    listing = NodeListing()
    for ad in slot_ads:
        machine = ad.text("Machine")
        if machine is None:
            listing.skipped.append(SourceError(Reason.MALFORMED, "a slot's ad lacks Machine"))
            continue
        other_slots = listing.nodes.get(machine, ListedNode(None, up=False))
        usable = not ad.is_true("Offline") and ad.text("State") != "Drained"
        listing.nodes[machine] = ListedNode(ad.host() or machine, up=usable or other_slots.up)
    if listing.skipped and not listing.nodes:
        raise listing.skipped[0]
    return listing


class _KnownSchedds:
    def __init__(self) -> None:
        self.names: Sequence[str] = ()
        self.unresolvable: set[str] = set()
        self.had_jobs_at: dict[str, float] = {}


class HTCondorClient:
    jobs_source, nodes_source, accounting_source = "condor_q", "condor_status", "condor_history"

    def __init__(self, settings: Settings, timeout: float, state: State) -> None:
        self._timeout = timeout
        self._wanted = settings.htcondor_schedds
        self._known = state.keep(_KnownSchedds, per=self._wanted)

    def list_nodes(self) -> NodeListing:
        return parse_nodes(self._query(["condor_status"], _SLOT_ATTRIBUTES))

    def list_jobs(self) -> JobListing:
        schedds = self._known.names = self._wanted or self._pool_schedds()
        if not schedds:
            raise SourceError(Reason.MISSING, "the collector knows no schedd")
        listing = JobListing()
        for schedd, answer in self._ask_each(self._ask_schedd, schedds, listing).items():
            add_jobs(listing, schedd, answer)
            self._known.had_jobs_at[schedd] = time.monotonic() if answer else -math.inf
        for schedd, when in self._known.had_jobs_at.items():
            if schedd not in schedds and time.monotonic() - when < _MISSED_FOR_SECONDS:
                message = f"{schedd} had jobs, and has left the collector"
                listing.failures.append(SourceError(Reason.MISSING, message, schedd))
        return listing

    def read_accounting(
        self, since: float, jobids: Collection[str] = (), until: float | None = None
    ) -> Accounting:
        schedds = self._known.names or self._wanted or self._pool_schedds()
        found = Accounting()
        for schedd, answer in self._ask_each(
            partial(self._ask_history, since), schedds, found
        ).items():
            accounting.add_history(found, schedd, answer)
        return found

    def _ask_each(
        self, ask: Callable[[str], list[Ad]], schedds: Sequence[str], outcome: Answer
    ) -> dict[str, list[Ad]]:
        """The ads of the schedds that answered. The others go into the outcome's failures."""
        # Longer than one command's timeout, so that a hung schedd reports its own cause.
        deadline = time.monotonic() + 2 * self._timeout
        answers = {}
        for schedd, answer in fan_out(ask, schedds, _CONCURRENT_SCHEDDS, deadline).items():
            if isinstance(answer, SourceError):
                outcome.failures.append(answer.of(schedd, schedd))
            else:
                answers[schedd] = answer
        return answers

    def _ask_history(self, since: float, schedd: str) -> list[Ad]:
        # The history is read from its end, and -since stops at the first older job.
        arguments = ["condor_history", "-since", f"EnteredCurrentStatus < {int(since)}"]
        if schedd not in self._known.unresolvable:
            try:
                return self._query([*arguments, "-name", schedd], accounting.ATTRIBUTES)
            except SourceError as error:
                if "Unable to locate" not in error.excerpt:
                    raise
        # With a name that DNS lacks, only this machine's own history can be read. Each ad
        # names its schedd, so another's is not mistaken for this one's.
        return self._query(arguments, accounting.ATTRIBUTES)

    def _pool_schedds(self) -> list[str]:
        schedd_ads = self._query(["condor_status", "-schedd"], ["Name"])
        return sorted({name for ad in schedd_ads if (name := ad.text("Name"))})

    def _ask_schedd(self, schedd: str) -> list[Ad]:
        if schedd not in self._known.unresolvable:
            try:
                return self._query(["condor_q", "-allusers", "-name", schedd], runs.ATTRIBUTES)
            except SourceError as error:
                if "unknown host" not in error.excerpt:
                    raise
                self._known.unresolvable.add(schedd)
        # -name wants a name that DNS knows. -global does not, but it calls a schedd that the
        # collector lacks an empty queue.
        if self._wanted and schedd not in self._pool_schedds():
            raise SourceError(Reason.MISSING, "the collector knows no such schedd")
        constraint = f"Name=={json.dumps(schedd)}"
        arguments = ["condor_q", "-allusers", "-global", "-schedd-constraint", constraint]
        return self._query(arguments, runs.ATTRIBUTES)

    def _query(self, arguments: list[str], attributes: Sequence[str]) -> list[Ad]:
        # JSON, because `-af` does not escape the newlines that users can put in their ads.
        arguments = [*arguments, "-json", "-attributes", ",".join(attributes)]
        output = ads.run_tool(arguments, self._timeout)
        try:
            return [] if output.strip() == _NO_QUEUE_HAS_JOBS else ads.parse_json(output)
        except ValueError as error:
            message = f"{arguments[0]}: {error}"
            raise SourceError(Reason.MALFORMED, message, excerpt=repr(output[:100])) from error
