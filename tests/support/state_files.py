"""State files to begin with, faults to put them through, and an exporter to read them."""

import contextlib
import resource
import signal
import sqlite3
import time
from collections import defaultdict

import pytest

from rusage_exporter import packed_reply
from rusage_exporter.controller import metrics
from rusage_exporter.controller.history.store import FILE_NAME, Store
from rusage_exporter.controller.polling.poll import Poll
from rusage_exporter.controller.totals.ledger import Ledger
from rusage_exporter.protocol import NodeReply, PartReading
from rusage_exporter.resources import JobKey
from rusage_exporter.schedulers.client import AccountedUsage, Accounting, JobListing, ListedJob
from rusage_exporter.text import valid_text
from tests.support import upgrade_story as story
from tests.support.exporters import summary
from tests.support.machine import FIXTURES


def from_fixture(name, directory):
    directory.mkdir(exist_ok=True)
    with contextlib.closing(sqlite3.connect(directory / FILE_NAME)) as db:
        db.executescript((FIXTURES / name).read_text(encoding="utf-8"))
    return directory / FILE_NAME


def execute(path, statement):
    with contextlib.closing(sqlite3.connect(path)) as db, db:
        return db.execute(statement).fetchall()


@contextlib.contextmanager
def room_for(size):
    """No file can be written beyond that size, as on a full disk, but for this process alone."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


def _flat(value, path=""):
    if not isinstance(value, (dict, list)):
        return {path: value}
    pairs = value.items() if isinstance(value, dict) else enumerate(value)
    return {at: it for key, item in pairs for at, it in _flat(item, f"{path}/{key}").items()}


def assert_has(found, expected, but=()):
    """Every value that is expected, at any depth. More may have been added since."""
    found = _flat(found)
    expected = {
        path: pytest.approx(it, rel=1e-13, abs=1e-6) if isinstance(it, float) else it
        for path, it in _flat(expected).items()
        if not path.endswith(but)
    }
    assert {path: found.get(path) for path in expected} == expected


class StoryExporter:
    """A ledger and its store, on the clock of `upgrade_story`."""

    def __init__(self, directory, monkeypatch):
        self._directory, self.at = str(directory), story.BEFORE[-1]
        monkeypatch.setattr(time, "time", lambda: story.T0 + self.at)
        self.store, self.ledger = Store(self._directory), Ledger()

    @property
    def errors(self):
        return {**self.store.source.state().errors, **self.ledger.source.state().errors}

    def close(self):
        self.store.close()

    def attach(self):
        self.ledger = self.store.attach(self.ledger)

    def save(self):
        self.store.save(self.ledger, retention=1e9, max_size=2**30)

    def restart(self):
        self.close()
        self.store, self.ledger = Store(self._directory), Ledger()
        self.attach()

    def answers(self):
        """What /api/v1/job says of every job, by its id."""
        jobs = defaultdict(list)
        for run in (*self.store.find("", is_prefix=True), *self.ledger.runs):
            jobs[run.key.jobid].append(run)
        return {jobid: summary(runs) for jobid, runs in jobs.items()}

    def counters(self):
        return {
            (*key, name): value
            for key, group in self.ledger.groups.groups.items()
            for name, value in zip(metrics.GROUP_COUNTERS, group.counters)
            if value is not None
        }

    def poll(self, at, *, accounting=False):
        self.at = at
        self.attach()
        now, uptime = story.T0 + at, story.uptime(at)
        replies = {
            node: packed_reply.of(
                NodeReply(story.machine(node), now, uptime, list(map(_reading, parts)))
            )
            for node, parts in story.parts(at).items()
        }
        listings = {"slurm": JobListing(queues={""}), "htcondor": JobListing(queues={story.SCHEDD})}
        for key, run in story.listing(at).items():
            listings[key[0]].jobs[JobKey(*key)] = ListedJob(**story.listed(run, at))
        poll = self.ledger.update(Poll(now, uptime, replies, set(replies), listings, set(replies)))
        for name in listings if accounting else ():
            self.ledger.take_accounting(name, Accounting(runs=list(_records(name, at))), poll)
        self.ledger.finish_poll(poll)
        self.save()


def _reading(fields):
    return PartReading(*(valid_text(it) if isinstance(it, str) else it for it in fields))


def _records(scheduler, at):
    for run in story.RUNS:
        key = JobKey(*story.key_of(run))
        if key.scheduler == scheduler and story.has_ended(run, at):
            usage = AccountedUsage(story.cpu_of(run, at) * len(run["nodes"]), 2**30, final=True)
            yield key, ListedJob(**story.listed(run, at), accounted=usage)
