"""Outages too large or too varied to stage, as the series that they leave.

Each outage is a cluster of its own, and all run at once. As in life, the effects of a cause set in
at different times, and outlast it. Prometheus gets every series in advance, `up` included. On a
busy machine a scrape could time out, or land between two rules, and so change the story.
"""

import collections
import time

from rusage_exporter import bundle
from tests.support import paging, remote_write
from tests.support.paging import Message, once

BEGIN, END, LAST = 5, 38, 62
# Longer than the group interval, so that an effect which is left unmuted gets sent.
LAG = 7
# Seconds in which Prometheus takes the series in.
LEAD = 5


class Cluster:
    """A healthy cluster at one minute, with a job on each node."""

    def __init__(self, name, minute):
        self.name, self.minute, self.size = name, minute, 4
        self.controller_up = self.slurmctld_up = self.totals = True
        self.backup = None
        self.backlog = 0
        self.blind_to_memory = False
        self.failing, self.zero_books = set(), set()
        self.dead = self.silent = self.off = self.blind = ()

    def during(self, after=0, lag=0):
        return BEGIN + after <= self.minute < END + lag

    def fail(self, **delays):
        """Each source fails after its delay, and all but squeue recover late."""
        for source, after in delays.items():
            if self.during(after, lag=0 if source == "squeue" else LAG):
                self.failing.add(source)

    def samples(self):
        for n in range(self.size):
            yield from self._node(n)
        yield self._sample("up", self.controller_up, job="rusage-controller", instance="ctl")
        if self.controller_up:
            yield from self._controller("ctl", self.backup != "in charge", self.slurmctld_up)
        if self.backup:
            yield self._sample("up", 1, job="rusage-controller", instance="spare")
            yield from self._controller("spare", self.backup == "in charge", True)

    def _sample(self, name, value, **labels):
        labels.update(__name__=name, cluster=self.name)
        return tuple((label, str(text)) for label, text in labels.items()), float(value)

    def _node(self, n):
        target = {"job": "rusage-node", "instance": f"n{n}:10117", "node": f"n{n}"}
        yield self._sample("up", n not in self.dead, **target)
        if n not in self.dead:
            job, seen = {**target, "scheduler": "slurm", "jobid": n}, n not in self.blind
            yield self._sample("rusage_node_jobs", 1, scheduler="slurm", **target)
            yield self._sample("rusage_job_cpu_seconds_total", 60 * seen, mode="user", **job)
            yield self._sample(
                "rusage_job_memory_rss_bytes", 2**30 * (seen or not self.blind_to_memory), **job
            )

    def _controller(self, instance, active, daemon_up):
        def sample(name, value, **labels):
            target = {"job": "rusage-controller", "instance": instance}
            return self._sample(f"rusage_{name}", value, **target, **labels)

        slurm = {"scheduler": "slurm"}
        yield sample("daemon_up", daemon_up, daemon="slurmctld", **slurm)
        if self.backup:
            yield sample("controller_active", active, **slurm)
        for source in ("squeue", "sinfo", "sacct", "sdiag", "nodes"):
            yield sample("source_up", active and source not in self.failing, source=source)
        if not active:
            return
        yield sample("scheduler_queue_messages", self.backlog, queue="dbd_agent", **slurm)
        yield sample("cluster_nodes", len(self.silent), state="silent")
        yield sample("cluster_nodes", self.size - len(self.silent), state="fresh")
        for resource in ("cpu", "memory"):
            zero = 40 * (resource in self.zero_books)
            for verdict, jobs in (("zero", zero), ("agrees", 40 - zero)):
                yield sample("audit_jobs", jobs, resource=resource, verdict=verdict, **slurm)
        for n in range(self.size):
            if "sinfo" not in self.failing:
                yield sample("scheduler_node_up", n not in self.off, node=f"n{n}", **slurm)
            if self.totals and n not in self.off:
                yield sample("cluster_job_coverage_ratio", n not in self.silent, jobid=n, **slurm)
            if self.totals and n not in self.silent:
                seen, job = n not in self.blind, {"jobid": n, **slurm}
                yield sample("cluster_job_cpu_seconds_total", seen, **job)
                yield sample(
                    "cluster_job_memory_used_bytes", seen or not self.blind_to_memory, **job
                )


OUTAGES = {}


def outage(*expected):
    def register(play):
        OUTAGES[play.__name__] = (play, [message for each in expected for message in each])

    return register


@outage(once("page", "RusageControllerExporterDown"))
def dead_controller_exporter(c):
    c.controller_up, c.totals = not c.during(), not c.during(lag=LAG)
    c.off = c.dead = c.silent = (0, 1)


@outage(once("ticket", "RusageNodeExporterDown"))
def dead_node_exporter(c):
    c.dead = (0,) if c.during() else ()
    c.silent = (0,) if c.during(3, lag=1) else ()


@outage(once("page", "RusageDaemonDown"))
def dead_slurmctld(c):
    c.slurmctld_up = not c.during()
    c.fail(squeue=0, sinfo=0, sdiag=1, sacct=5)
    c.off = c.dead = c.silent = (0, 1)


@outage(once("page", "RusageControllerSourceStale"))
def hung_scheduler(c):
    c.fail(sinfo=0, squeue=1, sdiag=2, sacct=5)


@outage(once("page", "RusageAccountingAlwaysZero"))
def zero_books(c):
    c.zero_books = {name for name, after in (("cpu", 0), ("memory", LAG)) if c.during(after)}


@outage(once("page", "RusageAccountingBacklog"))
def stuck_database(c):
    c.backlog = 6000 * c.during(1)
    c.zero_books = {"cpu", "memory"} if c.during(2, lag=LAG) else set()
    c.fail(sacct=0)


@outage(
    [Message("page", "firing", {"RusageAccountingAlwaysZero"})],
    once("page", "RusageAccountingBacklog"),
)
def missing_records_are_not_called_found_when_their_backlog_pages(c):
    c.backlog = 6000 * c.during(22)
    c.zero_books = {"cpu"} if c.during() else set()


@outage(once("page", "RusageClusterNodesStale"))
def five_hundred_nodes(c):
    c.size = 520
    c.dead = {n for n in range(500) if c.during(0 if n < 5 else 1, lag=LAG if n < 20 else 0)}
    c.silent = {n for n in range(500) if c.during(3, lag=LAG)}


@outage(once("page", "RusageClusterCpuAlwaysZero", "RusageClusterMemoryAlwaysZero")[:1])
def nodes_that_stay_blind_to_both(c):
    c.blind, c.blind_to_memory = range(3), True


@outage(once("page", "RusageClusterCpuAlwaysZero"))
def blind_nodes(c):
    c.blind = [n for n in range(3) if c.during(n, lag=0 if n else LAG)]


@outage(once("page", "RusageNodeReportsStale"))
def firewall_before_the_controller(c):
    c.failing = {"nodes"} if c.during() else set()
    c.silent = range(4) if c.during(2) else ()


@outage(once("page", "RusageNoData"))
def prometheus_cut_off(c):
    c.controller_up = not c.during(lag=2)
    c.dead = range(4) if c.during(1) else ()


@outage(once("page", "RusageDaemonDown"))
def failover(c):
    c.slurmctld_up = not c.during()
    c.backup = "in charge" if c.during(2) else "standing by"
    c.failing = {"squeue", "sinfo"} if c.during() and not c.during(2) else set()


@outage()
def backup_standing_by(c):
    c.backup = "standing by"


@outage()
def half_the_cluster_powered_down(c):
    c.size = 20
    c.off = c.dead = c.silent = range(10) if c.during() else ()


@outage([Message("ticket", "firing", {"RusageNodeExporterDown"})], once("page", "RusageNoData"))
def open_ticket_is_not_closed_by_a_wider_outage(c):
    c.controller_up = not c.during(15)
    c.dead = range(4) if c.during(15) else (0,)


def _series():
    series = collections.defaultdict(lambda: [None] * (LAST + 1))
    for name, (play, _) in OUTAGES.items():
        for minute in range(LAST + 1):
            cluster = Cluster(name, minute)
            play(cluster)
            for labels, value in cluster.samples():
                series[labels][minute] = value
    return {labels: tuple(values) for labels, values in series.items()}


class Script:
    """Every outage, at a minute a second, before a Prometheus of its own."""

    def __init__(self, children, alertmanager):
        series = _series()
        rules = [paging.shortened_rules(children, path) for path in bundle.rule_files()]
        # The last minute stands for as long as the tests take.
        flags = ("--web.enable-remote-write-receiver", "--query.lookback-delta=1h")
        self.prometheus = paging.start_prometheus(children, [], rules, alertmanager, flags)
        self._end = remote_write.write(self.prometheus, series, LEAD) + LAST

    def wait(self):
        time.sleep(max(0, self._end - time.time()))
