"""Nodes that leave, on purpose or not: from the schedulers' listings to the bundled alerts."""

import json

import pytest

from rusage_exporter.controller.rpcs import RpcCollector
from rusage_exporter.resources import JobKey
from rusage_exporter.schedulers.client import (
    NODES,
    JobListing,
    ListedJob,
    ListedNode,
    NodeListing,
    Restriction,
)
from rusage_exporter.schedulers.htcondor.commands import HTCondorClient
from rusage_exporter.schedulers.slurm.commands import SlurmClient
from rusage_exporter.web.server import Request
from tests.support.exporters import Controller
from tests.support.fake_nodes import FakeNode
from tests.support.timeline import Timeline

SIZE, TWO = 20, (1, 2)
PAGE = "RusageClusterNodesStale"
CLIENTS = {"slurm": SlurmClient, "htcondor": HTCondorClient}


def host(number):
    return f"127.0.0.{number}"


class Scheduler:
    def __init__(self, name, domain=""):
        self.name, self.domain, self.busy = name, domain, ()
        self.restrictions = []
        self.nodes = {n: ListedNode(host(n), up=True) for n in range(1, SIZE + 1)}

    def drop(self, numbers):
        self.nodes = {n: node for n, node in self.nodes.items() if n not in numbers}

    def mark(self, numbers, **state):
        self.nodes.update({n: ListedNode(host(n), **state) for n in numbers})

    def list_nodes(self):
        nodes = {f"n{n}{self.domain}": it for n, it in self.nodes.items()}
        return NodeListing(nodes=nodes, restrictions=self.restrictions)

    def list_jobs(self):
        jobs = {
            JobKey(self.name, str(n)): ListedJob(running=True, nodes=(f"n{n}{self.domain}",))
            for n in self.busy
        }
        return JobListing(jobs=jobs, queues={""})


class Site(Timeline):
    """Prometheus finds the nodes by /sd, or has a fixed list, as the exporter then has too."""

    def __init__(self, directory, monkeypatch, is_static):
        super().__init__(directory, monkeypatch)
        self._monkeypatch, self._is_static, self.labels = monkeypatch, is_static, {}
        monkeypatch.setattr(RpcCollector, "collect", lambda *arguments: None)
        self.machines = {1: FakeNode()}
        self.port = self.machines[1].address.port
        self.machines.update(
            {n: FakeNode(address=(host(n), self.port)) for n in range(2, SIZE + 1)}
        )
        self.targets = {f"n{n}": n for n in self.machines} if is_static else {}

    def start(self, *schedulers):
        for each in schedulers:
            for question in ("list_nodes", "list_jobs"):
                answer = staticmethod(getattr(each, question))
                self._monkeypatch.setattr(CLIENTS[each.name], question, answer)
        given = [f"--node.target={name}={host(n)}:{self.port}" for name, n in self.targets.items()]
        names = ",".join(each.name for each in schedulers)
        self._flags = (f"--scheduler={names}", "--collect=jobs", f"--node.port={self.port}", *given)
        self.restart()
        self.run(3)
        return schedulers[0]

    def restart(self):
        self.controller = Controller(*self._flags)

    def power_off(self, numbers):
        for number in list(numbers):
            self.machines.pop(number).__exit__()

    def run(self, minutes):
        for _ in range(minutes):
            self.scrape(self.controller.poll(), **self.labels)
            reply = self.controller.exporter.routes()["/sd"](Request("", {}))
            if reply.status == 200 and not self._is_static:
                self.targets = {
                    group["labels"]["node"]: int(group["targets"][0].split(":")[0].split(".")[3])
                    for group in json.loads(reply.body)
                }
            for name, n in self.targets.items():
                self.add("up", n in self.machines, job="rusage-node", instance=host(n), node=name)
            self.minute += 1


@pytest.fixture(params=["discovered", "static"])
def site(request, tmp_path, monkeypatch):
    made = Site(tmp_path, monkeypatch, request.param == "static")
    yield made
    made.power_off(made.machines)


@pytest.mark.parametrize("leaving", [TWO, range(1, SIZE + 1)], ids=["two", "all"])
@pytest.mark.parametrize("restart_after", [None, 0, 5])
def test_p5_idle_machines_leave_in_silence(site, leaving, restart_after):
    pool = site.start(Scheduler("htcondor"))
    pool.drop(leaving)
    site.power_off(leaving)
    if restart_after is not None:
        site.run(restart_after)
        site.restart()
    site.run(30)
    site.expect()
    site.check()
    served = json.loads(site.controller.exporter.routes()["/sd"](Request("", {})).body)
    assert len(served) == len(site.targets) in (SIZE, SIZE - len(leaving))


def test_machines_that_leave_as_their_last_jobs_end_were_not_lost(site):
    pool = site.start(Scheduler("htcondor"))
    pool.busy = TWO
    site.run(2)
    pool.drop(TWO)
    site.power_off(TWO)
    site.run(1)  # the schedd is a moment behind the collector
    pool.busy = ()
    site.run(20)
    site.expect()
    site.check()


@pytest.mark.parametrize("restart_after", [None, 0, 12])
def test_machines_that_vanish_with_jobs_page_until_they_return(site, restart_after):
    pool = site.start(Scheduler("htcondor"))
    pool.busy = TWO
    site.run(1)
    pool.drop(TWO)
    site.power_off(TWO)
    for minute in range(35):
        if minute == restart_after:
            site.restart()
        # Their leases have run out.
        pool.busy = TWO if minute < 10 else ()
        site.run(1)
    site.expect(PAGE, throughout=27)
    pool.mark(TWO, up=True)
    site.machines.update({n: FakeNode(address=(host(n), site.port)) for n in TWO})
    site.run(6)
    site.expect_all_clear()
    site.check()


def test_dead_machines_whose_jobs_are_requeued_before_their_ads_expire(site):
    pool = site.start(Scheduler("htcondor"))
    pool.busy = TWO
    site.power_off(TWO)
    site.run(5)
    pool.busy = ()
    site.run(10)
    pool.drop(TWO)
    site.run(15)
    site.expect(PAGE, throughout=22)
    site.check()


def test_nodes_that_the_scheduler_has_lost_page_until_they_are_drained(site):
    slurm = site.start(Scheduler("slurm"))
    site.power_off(TWO)
    slurm.mark(TWO, up=False, lost=True)
    site.run(10)
    site.restart()
    site.run(5)
    site.expect(PAGE, throughout=7)
    slurm.mark(TWO, up=False)
    site.run(2)
    site.expect_all_clear()
    site.check()


def test_nodes_that_failed_with_jobs_and_are_then_drained_and_deleted(site):
    slurm = site.start(Scheduler("slurm"))
    slurm.busy = TWO
    site.power_off(TWO)
    site.run(4)
    slurm.busy = ()
    slurm.mark(TWO, up=False)
    site.run(1)
    slurm.drop(TWO)
    site.run(15)
    site.expect()
    site.check()


def test_a_pool_that_withholds_its_machines_is_not_empty(site):
    pool = site.start(Scheduler("htcondor"))
    pool.restrictions = [Restriction("ALLOW_READ", NODES)]
    pool.drop(pool.nodes)
    site.power_off(TWO)
    site.run(15)
    site.expect(PAGE)
    site.check()
    assert site.controller.scrape().find("scheduler_nodes") == []


def test_one_lost_machine_is_a_ticket(site):
    pool = site.start(Scheduler("htcondor"))
    pool.busy = (1,)
    pool.drop(pool.busy)
    site.power_off(pool.busy)
    site.run(25)
    site.expect("RusageNodeExporterDown", throughout=14)
    site.check()


def test_jobs_that_name_machines_nobody_has_seen_raise_nothing(site):
    site.start(Scheduler("htcondor")).busy = range(100, 110)
    site.run(15)
    site.expect()
    site.check()


@pytest.mark.parametrize(("state", "alerts"), [({}, ()), ({"lost": True}, (PAGE,))])
def test_p20_the_controllers_target_has_a_node_label(site, state, alerts):
    site.labels = {"node": "head"}
    site.start(Scheduler("slurm")).mark(range(1, 6), up=False, **state)
    site.power_off(range(1, 6))
    site.run(15)
    site.expect(*alerts)
    site.check()


@pytest.mark.parametrize("domain", ["", ".example.org"])
@pytest.mark.parametrize(("busy", "alerts"), [((), ()), (range(1, 6), (PAGE,))])
def test_p20_one_of_two_schedulers_turns_machines_off(site, domain, busy, alerts):
    pool = Scheduler("htcondor", domain)
    site.start(Scheduler("slurm"), pool).mark(range(1, 6), up=False)
    pool.busy = busy
    site.power_off(range(1, 6))
    site.run(15)
    site.expect(*alerts)
    site.check()


def test_a_machine_that_leaves_one_of_two_schedulers_is_still_in_service(site):
    pool = Scheduler("htcondor", ".example.org")
    site.start(Scheduler("slurm"), pool)
    assert site.controller.scrape().by("state", "cluster_nodes") == {"fresh": SIZE, "silent": 0}
    pool.drop(TWO)
    site.power_off(TWO)
    site.run(15)
    site.expect(PAGE)
    site.check()
