"""The controller's ledger, fed with made-up polls that are 60 s apart."""

from unittest import mock

from rusage_exporter import packed_reply, resources
from rusage_exporter.controller.history.store import Store
from rusage_exporter.controller.polling.poll import Poll
from rusage_exporter.controller.snapshot import Snapshot
from rusage_exporter.controller.totals.ledger import Ledger
from rusage_exporter.protocol import NodeReply, PartReading
from rusage_exporter.schedulers.client import JobListing, ListedJob
from rusage_exporter.web.exposition import Format
from tests.support.page import OPENMETRICS, Page

T0 = 1_700_000_000
KEY = resources.JobKey("slurm", "7")
LISTED = ListedJob(True, "alice", "physics", "batch", None, 8, 1000, ("a", "b"), T0)
FAILED = object()


def part(cpu, memory=100, *, start=0, end=None, cgroup="1", jobid="7", **more):
    values = {
        resources.CPU_USER: cpu,
        resources.CPU_SYSTEM: 0,
        resources.OOM_KILLS: more.pop("kills", 0),
    }
    if end is None:
        values.update(
            {resources.RSS: memory - 10, resources.SHMEM: 10, resources.SWAP: 5, resources.TASKS: 3}
        )
        values.update({resources.CACHE: 9999, resources.CPUS: 4, resources.LIMIT: 500})
    ended = None if end is None else T0 + end
    report = PartReading(
        "slurm", jobid, "", True, False, "alice", f"/{jobid}", cgroup, T0 + start, ended, values
    )
    return report._replace(**more)


class Cluster:
    """`listed` is the scheduler's word on job 7. With no scheduler, `asked` is False."""

    def __init__(self, *, asked=True, limit=10, auditor=None, key=KEY, directory=None):
        self.auditor, self.key, self.asked, self.limit = auditor, key, asked, limit
        self.directory, self.store = directory and str(directory), None
        self.restart()
        self.listed, self.elapsed, self.answered_at = LISTED, 0, {}
        # By how much the controller's clock, and each node's, has been set forward.
        self.ahead, self.nodes_ahead = 0, {}
        self.machine = "{}"

    def restart(self):
        if self.store is not None:
            self.store.close()
        self.store = Store(self.directory)
        self.ledger = self.store.attach(Ledger(linger=300))
        self.ledger.jobs_limit = self.limit

    def runs(self):
        """Of job 7, open and settled."""
        return [
            *self.ledger.settled_runs(self.key),
            *(r for r in self.ledger.runs if r.key == self.key),
        ]

    def poll(self, **parts):
        """A node that is not named is silent."""
        self.elapsed += 60
        now, ledger = T0 + self.elapsed, self.ledger
        replies = {
            node: packed_reply.of(
                NodeReply(
                    self.machine.format(node),
                    now + self.nodes_ahead.get(node, 0),
                    self.elapsed,
                    list(found) if isinstance(found, list) else [found],
                )
            )
            for node, found in parts.items()
        }
        self.answered_at.update(dict.fromkeys(replies, now))
        fresh = {node for node, when in self.answered_at.items() if now - when < 180}
        listing = JobListing(
            jobs={self.key: self.listed} if self.listed else {}, queues={self.key.schedd}
        )
        listings = (
            {self.key.scheduler: None if self.listed is FAILED else listing} if self.asked else {}
        )
        now += self.ahead
        skews = {node: it.time - now for node, it in replies.items() if it.time != now}
        poll = ledger.update(Poll(now, self.elapsed, replies, fresh, listings, "abc", skews))
        samples = self.auditor.review(ledger, poll) if self.auditor else []
        ledger.finish_poll(poll)
        # The store expires by the clock, and these polls are years ago.
        with mock.patch("time.time", return_value=now):
            self.store.save(ledger, retention=1e9, max_size=2**30)
        assert not ledger.source.state().errors
        assert not self.store.source.state().errors
        current, late = ledger.shown(now)
        snapshot = Snapshot(current, self.limit, (), [*samples, *ledger.groups.samples()], late)
        page_format = Format(OPENMETRICS)
        self.page = Page(page_format.page(snapshot.write(page_format), []))
        prefix = "rusage_cluster_job_"
        return {
            s.name[len(prefix) :]: s.value for s in self.page.samples if s.name.startswith(prefix)
        }
