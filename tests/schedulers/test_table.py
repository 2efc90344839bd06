"""A scheduler is one row of the table: nothing else in the package needs to know it."""

import json
import re
from collections import Counter

import pytest

from rusage_exporter import bundle, logs, schedulers
from rusage_exporter.cli.main import main
from rusage_exporter.finding import OK, Finding
from rusage_exporter.job_summary.advice import advise
from rusage_exporter.job_summary.display import describe
from rusage_exporter.resources import JobKey
from rusage_exporter.schedulers.client import (
    AccountedUsage,
    Accounting,
    JobListing,
    ListedJob,
    ListedNode,
    NodeListing,
)
from rusage_exporter.schedulers.layout import JobLayout
from rusage_exporter.schedulers.scheduler import AccountingPolicy, Daemons, Remote, Scheduler
from rusage_exporter.state import State
from tests.support.exporters import Controller, serving, settings
from tests.support.machine import BOOT_TIME, GIB, MIB


class AcmeLayout(JobLayout):
    scheduler = "acme"
    remedy = "set cgroups=on in acme.conf"

    def __init__(self, host, settings):
        self._host = host

    def is_job(self, path):
        return path.startswith("/acme/run-")

    def identify(self, location):
        uid = self._host.first_ordinary_uid(location.processes)
        return self._host.identity(location.name.removeprefix("run-"), uid, cpus=None)


class AcmeClient:
    jobs_source, nodes_source, accounting_source = "acmeq", "acmenodes", "acmeacct"

    def list_jobs(self):
        job = ListedJob(True, "alice", "physics", "fast", None, 2, GIB, ("n1",), BOOT_TIME + 50)
        jobs = {JobKey("acme", "7"): job._replace(accounted=AccountedUsage(cpu=0, memory=0))}
        return JobListing(jobs=jobs, counts=Counter(running=1), queues={""})

    def list_nodes(self):
        return NodeListing(nodes={"n1": ListedNode("127.0.0.1", up=True)})

    def read_accounting(self, since, jobids=()):
        return Accounting()


ACME = Scheduler(
    name="acme",
    title="Acme",
    layout=AcmeLayout,
    remote=Remote(
        connect=lambda settings, state: AcmeClient(),
        is_present=lambda settings: True,
        policy=AccountingPolicy(grace=60, sampling=60, records_every_run=True),
    ),
    daemons=Daemons(watched=("acmed",), head="acmed"),
    checks=lambda checkup: [Finding("acme.licence", OK, f"asked: {checkup.is_asked}")],
    memory_request="-m {}",
)


@pytest.fixture
def acme(machine, served_node, monkeypatch):
    """One of its jobs on a node, beside its daemon. Gives the controller's flags."""
    monkeypatch.setattr(schedulers, "SCHEDULERS", [*schedulers.SCHEDULERS, ACME])
    machine.usage("acme/run-7", cpu=42, anon=200 * MIB)
    machine.members("acme/run-7", 70)
    machine.process(70, "work", uid=42001, cgroup="acme/run-7")
    machine.process(5, "acmed")
    return [*machine.flags, "--scheduler=acme", f"--node.port={served_node(machine).port}"]


def test_made_up_scheduler_on_the_node(acme, machine, node):
    page = node(machine).scrape()
    assert page.value("job_cpu_seconds_total", scheduler="acme", jobid="7", mode="user") == 42
    assert page.users() == {"7": "alice"}


def test_made_up_scheduler_in_the_totals_and_in_job(acme, capsys):
    with Controller(*acme) as controller, serving(controller.exporter.routes()) as address:
        page = controller.poll()
        assert main(["job", "7", f"--controller.url=http://{address}"]) == 0
        (found,) = controller.find("7")
    assert page.by("partition", "partition_cpu_seconds_total", scheduler="acme") == {"fast": 42}
    assert page.value("daemon_up", scheduler="acme", daemon="acmed") == 1
    assert page.value("source_up", source="acmeacct") == 1
    assert page.value("audit_jobs", scheduler="acme", resource="memory", verdict="zero") == 1
    text = capsys.readouterr().out
    assert "Acme recorded 0.0 MiB, although the job used some" in text
    advice = {**advise(found), "memory_per_node_bytes": 240 * 2**20}
    assert "(-m 240)" in "\n".join(describe({**found, "advice": advice}))


def test_made_up_scheduler_in_doctor_and_help(acme, machine, capsys, monkeypatch):
    monkeypatch.setattr(logs, "set_up", lambda settings: None)
    (machine.cgroups / "acme/run-7/memory.stat").unlink()
    main(["doctor", "--json", *acme])
    checks = {each["name"]: each for each in json.loads(capsys.readouterr().out)["checks"]}
    assert "a compute node (acme) and a controller" in checks["machine"]["message"]
    assert checks["jobs.fallback"]["fix"] == AcmeLayout.remedy
    assert checks["acme.jobs"]["message"] == "acmeq answers: 1 job running"
    assert checks["acme.licence"]["message"] == "asked: True"
    assert checks["nodes.reachable"]["status"] == "ok"
    with pytest.raises(SystemExit):
        main(["controller", "--help"])
    assert "slurm, htcondor, acme or none" in " ".join(capsys.readouterr().out.split())


def sources(question, wanted=lambda remote: True):
    """By every way in which each scheduler can be asked."""
    ways = ([], ["--slurm.rest.url=http://localhost:1", "--slurm.rest.token-file=unused"])
    return {
        getattr(remote.connect(settings("controller", *flags), State()), f"{question}_source")
        for _, remote in schedulers.askable().values()
        for flags in ways
        if wanted(remote)
    }


def faulty_lists():
    """A list that has one scheduler's source for a question must have every scheduler's."""
    complete = {question: [sources(question)] for question in ("jobs", "nodes", "accounting")}
    # Only where every run gets a record does silence show that the accounting is down.
    complete["accounting"].append(sources("accounting", lambda it: it.policy.records_every_run))
    lists = [
        (path.name, set(names.split("|")))
        for path in bundle.files()
        for names in re.findall(r'source[=!]~?\\?"([\w|]+)', (bundle.root() / path).read_text())
    ]
    assert {"alertmanager.yml", "freshness.rules.yml", "data-quality.json"} <= dict(lists).keys()
    return {
        (name, question)
        for name, listed in lists
        for question, choices in complete.items()
        if listed & choices[0] not in (set(), *choices)
    }


def test_rules_and_dashboards_list_every_schedulers_sources():
    assert faulty_lists() == set()


def test_a_scheduler_that_the_rules_and_dashboards_lack_is_noticed(monkeypatch):
    monkeypatch.setattr(schedulers, "SCHEDULERS", [*schedulers.SCHEDULERS, ACME])
    expected = {("alertmanager.yml", "jobs"), ("freshness.rules.yml", "jobs")}
    assert faulty_lists() >= {*expected, ("data-quality.json", "accounting")}
