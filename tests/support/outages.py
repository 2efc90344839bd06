"""Outages too large or too varied to stage, as the series that they leave.

Each outage is a cluster of its own, and all run at once. One page carries every series, `up`
included, and moves on by a minute at each scrape. As in life, the effects of a cause set in at
different times, and outlast it.
"""

from rusage_exporter import bundle
from tests.support import paging
from tests.support.paging import Message, once

BEGIN, END, LAST = 5, 38, 62
# Longer than the group interval, so that an effect which is left unmuted gets sent.
LAG = 7


class Cluster:
    """A healthy cluster at one minute, with a job on each node."""

    def __init__(self, name, minute):
        self.name, self.minute, self.size = name, minute, 4
        self.controller_up = self.slurmctld_up = self.totals = True
        self.backup = None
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

    def lines(self):
        for n in range(self.size):
            yield from self._node(n)
        yield self._line("up", self.controller_up, job="rusage-controller", instance="ctl")
        if self.controller_up:
            yield from self._controller("ctl", self.backup != "in charge", self.slurmctld_up)
        if self.backup:
            yield self._line("up", 1, job="rusage-controller", instance="spare")
            yield from self._controller("spare", self.backup == "in charge", True)

    def _line(self, name, value, **labels):
        pairs = ",".join(f'{k}="{v}"' for k, v in {"cluster": self.name, **labels}.items())
        return f"{name}{{{pairs}}} {float(value)}\n"

    def _node(self, n):
        target = {"job": "rusage-node", "instance": f"n{n}:10117", "node": f"n{n}"}
        yield self._line("up", n not in self.dead, **target)
        if n not in self.dead:
            job, seen = {**target, "scheduler": "slurm", "jobid": n}, n not in self.blind
            yield self._line("rusage_node_jobs", 1, scheduler="slurm", **target)
            yield self._line("rusage_job_cpu_seconds_total", 60 * seen, mode="user", **job)
            yield self._line(
                "rusage_job_memory_rss_bytes", 2**30 * (seen or not self.blind_to_memory), **job
            )

    def _controller(self, instance, active, daemon_up):
        def line(name, value, **labels):
            target = {"job": "rusage-controller", "instance": instance}
            return self._line(f"rusage_{name}", value, **target, **labels)

        slurm = {"scheduler": "slurm"}
        yield line("daemon_up", daemon_up, daemon="slurmctld", **slurm)
        if self.backup:
            yield line("controller_active", active, **slurm)
        for source in ("squeue", "sinfo", "sacct", "sdiag", "nodes"):
            yield line("source_up", active and source not in self.failing, source=source)
        if not active:
            return
        yield line("cluster_nodes", len(self.silent), state="silent")
        yield line("cluster_nodes", self.size - len(self.silent), state="fresh")
        for resource in ("cpu", "memory"):
            zero = 40 * (resource in self.zero_books)
            for verdict, jobs in (("zero", zero), ("agrees", 40 - zero)):
                yield line("audit_jobs", jobs, resource=resource, verdict=verdict, **slurm)
        for n in range(self.size):
            if "sinfo" not in self.failing:
                yield line("scheduler_node_up", n not in self.off, node=f"n{n}", **slurm)
            if self.totals and n not in self.off:
                yield line("cluster_job_coverage_ratio", n not in self.silent, jobid=n, **slurm)
            if self.totals and n not in self.silent:
                seen, job = n not in self.blind, {"jobid": n, **slurm}
                yield line("cluster_job_cpu_seconds_total", seen, **job)
                yield line("cluster_job_memory_used_bytes", seen or not self.blind_to_memory, **job)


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


class Script:
    def __init__(self):
        self.minute = 0

    def page(self):
        self.minute += 1
        lines = []
        for name, (play, _) in OUTAGES.items():
            cluster = Cluster(name, self.minute)
            play(cluster)
            lines += cluster.lines()
        return "".join(lines)

    def play(self, children, site, alertmanager):
        """Gives the address of the Prometheus that watches."""
        site.page = self.page
        job = {"job_name": "script", "honor_labels": True}
        job["static_configs"] = paging.targets([site.address])
        rules = [paging.shortened_rules(children, path) for path in bundle.rule_files()]
        return paging.start_prometheus(children, [job], rules, alertmanager)
