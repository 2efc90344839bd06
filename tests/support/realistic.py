"""A store that is fed with many one-node Slurm jobs, whose figures are as wide as real ones."""

import contextlib
import random
import sqlite3
import time
from pathlib import Path

from rusage_exporter import packed_reply, resources
from rusage_exporter.controller.history.store import FILE_NAME, Store
from rusage_exporter.controller.polling.poll import Poll
from rusage_exporter.controller.totals.audit_record import AGREES, by_resource
from rusage_exporter.controller.totals.ledger import Ledger
from rusage_exporter.protocol import NodeReply, PartReading
from rusage_exporter.schedulers.client import AccountedUsage, Accounting, JobListing, ListedJob

GIB = 2**30


def _io(name):
    lines = Path("/proc/self/io").read_text().splitlines()
    return int(dict(line.split(": ") for line in lines)[name])


def written():
    """By this process, to files and sockets."""
    return _io("wchar")


def read():
    return _io("rchar")


def used_bytes(directory):
    """Less the free pages, which the next rows will take."""
    with contextlib.closing(sqlite3.connect(Path(directory, FILE_NAME))) as db:
        pages, free, size = (
            db.execute(f"PRAGMA {name}").fetchone()[0]
            for name in ("page_count", "freelist_count", "page_size")
        )
    return (pages - free) * size


class Site:
    """Its polls began a week ago. Job ids count up from `FIRST`."""

    FIRST = 31_000_000

    def __init__(self, directory):
        self.store, self.ledger = Store(str(directory)), Ledger()
        self.retention, self.max_size = 1e9, 4 * GIB
        self.now, self.uptime = time.time() - 7 * 86400, 3_000_000.123
        self.jobs, self.started, self._chance = {}, 0, random.Random(1)

    def start(self, count):
        choose = self._chance.randrange
        for number in range(self.FIRST + self.started, self.FIRST + self.started + count):
            user, node = choose(2000), f"node{choose(1000):04}"
            listed = ListedJob(
                *(True, f"user{user:04}", f"project{user % 300:03}", "standard"),
                *(f"{number // 99 * 99}_{number % 99}" if number % 3 == 0 else None, 16, 64 * GIB),
                *((node,), int(self.now) - choose(40_000)),
                qos="normal",
                time_limit=172_800,
                wait=choose(90_000),
            )
            self.jobs[resources.JobKey("slurm", str(number))] = listed
        self.started += count

    def end(self):
        for key, job in self.jobs.items():
            end = int(self.now) + self._chance.randrange(1, 50)
            usage = AccountedUsage(
                (end - job.start_time) * 14.123, 9 * GIB + 1024, 9 * GIB + 4096, None, True
            )
            self.jobs[key] = job._replace(
                running=False, end_time=end, outcome="COMPLETED", accounted=usage
            )

    def poll(self):
        self.now, self.uptime = self.now + 60.001, self.uptime + 60.001
        self.ledger = ledger = self.store.attach(self.ledger)
        replies = {}
        for key, job in self.jobs.items():
            node = job.nodes[0]
            reply = NodeReply(f"{node}/boot-{node}:/", self.now, self.uptime, [], "0123abcd-1234")
            replies.setdefault(node, reply).parts.append(self._reading(key, job))
        replies = {node: packed_reply.of(reply) for node, reply in replies.items()}
        listings = {"slurm": JobListing(jobs=dict(self.jobs), queues={""})}
        poll = ledger.update(Poll(self.now, self.uptime, replies, set(replies), listings))
        ended = [pair for pair in self.jobs.items() if not pair[1].running]
        ledger.take_accounting("slurm", Accounting(runs=ended), poll)
        # What the audit leaves on a run.
        for run in ledger.runs:
            run.audit.accounted, run.audit.audited_cpu = run.audit.closing, run.cpu
            run.audit.verdicts, run.audit.best_held = by_resource(AGREES, AGREES), 9 * GIB
        ledger.finish_poll(poll)
        self.jobs = {key: job for key, job in self.jobs.items() if job.running}
        self.save()

    def save(self):
        self.store.save(self.ledger, self.retention, self.max_size)

    def _reading(self, key, job):
        seconds, choose = (job.end_time or self.now) - job.start_time, self._chance.randrange
        usage = {
            resources.CPU_USER: round(seconds * 13.987654, 6),
            resources.CPU_SYSTEM: round(seconds * 0.123457, 6),
            resources.IO_READ: int(seconds * 1e6) + 1,
            resources.IO_WRITTEN: int(seconds * 3e5) + 1,
            resources.OOM_KILLS: 0,
            resources.PEAK: 20 * GIB,
        }
        if job.running:
            for name in (resources.RSS, resources.SHMEM, resources.CACHE):
                usage[name] = choose(4 * GIB, 6 * GIB)
            usage.update({resources.SWAP: choose(GIB), resources.TASKS: 20})
            usage.update({resources.CPUS: job.cpus, resources.LIMIT: job.memory})
        return PartReading(
            *(*key, True, False, job.user, f"/job_{key.jobid}", key.jobid, job.start_time + 0.37),
            *(job.end_time and job.end_time - 0.21, usage, not job.running),
        )
