import pytest

from rusage_exporter.schedulers.client import ListedNode
from rusage_exporter.schedulers.htcondor import ads, machines
from tests.support.exporters import Controller
from tests.support.machine import MIB


def running(schedd, jobid="1.0", **attributes):
    ad = {"GlobalJobId": f"{schedd}#{jobid}#1", "JobStatus": 2, "Owner": "alice"}
    return {**ad, "RemoteHost": "slot1_1@w1", "RequestCpus": 1, **attributes}


@pytest.fixture
def poll(commands):
    def ask(*answers, schedds=("a", "b"), flags=()):
        commands.condor(
            "condor_status", (["-schedd"], [{"Name": name} for name in schedds]), ([], [])
        )
        commands.condor("condor_q", *answers)
        return Controller("--scheduler=htcondor", "--collect=jobs", *flags).poll()

    return ask


def test_same_id_on_two_schedds(poll):
    page = poll((["a"], [running("a")]), (["b"], [running("b", RequestCpus=4)]))
    assert page.by("schedd", "cluster_job_allocated_cpus", jobid="1.0") == {"a": 1, "b": 4}
    assert page.value("scheduler_jobs", state="running") == 2


def test_gpus_are_those_provisioned_in_each_slot(poll):
    wide = running("a", "2.0", GPUsProvisioned=2, AllRemoteHosts="slot1@w1,slot1@w2")
    page = poll((["a"], [running("a", GPUsProvisioned=0), wide]), schedds=["a"])
    assert page.by("jobid", "cluster_job_allocated_gpus") == {"2.0": 4}


def test_no_output_is_an_empty_queue(poll):
    page = poll(([], []))
    assert (page.value("source_up", source="condor_q"), page.total("scheduler_jobs")) == (1, 0)


def test_schedd_that_fails_costs_the_counts_and_not_the_others_jobs(poll):
    page = poll((["a"], [running("a")]), (["b"], "Failed to fetch ads"))
    assert (page.value("source_up", source="condor_q"), page.total("scheduler_jobs")) == (0, None)
    assert page.by("schedd", "cluster_job_info") == {"a": 1}


def test_only_the_named_schedds_are_asked(poll):
    page = poll((["a"], [running("a")]), (["b"], "Failed"), flags=["--htcondor.schedd=a"])
    assert page.value("scheduler_jobs", state="running") == 1


def test_pool_without_a_schedd_is_not_an_empty_queue(poll):
    page = poll(([], []), schedds=())
    assert (page.value("source_up", source="condor_q"), page.total("scheduler_jobs")) == (0, None)


@pytest.mark.parametrize(("wanted", "jobs"), [("a", 1), ("misspelt", None)])
def test_schedd_whose_name_is_not_in_dns(poll, wanted, jobs):
    answers = [(["-name"], "Error: unknown host"), (['Name=="a"'], [running("a")]), ([], [])]
    page = poll(*answers, flags=[f"--htcondor.schedd={wanted}"])
    assert page.total("scheduler_jobs") == jobs


@pytest.mark.parametrize("output", ["-- Schedd: a", '[{\\"x\\": 1}]', "[1]", "["])
def test_nonsense(commands, output):
    commands.condor("condor_status", ([], []))
    commands.shell("condor_q", f'echo "{output}"')
    page = Controller("--scheduler=htcondor", "--collect=jobs", "--htcondor.schedd=a").poll()
    assert page.by("reason", "source_errors_total", source="condor_q") == {"malformed": 1}
    assert (page.value("source_up", source="condor_q"), page.total("scheduler_jobs")) == (0, None)


def test_expressions_are_unknown_and_users_text_stays_text(poll):
    group = 'a"}\n rusage_fake 1 \\ é'
    ad = running("a", RequestMemory="/Expr(ifThenElse(x,1,2))/", AcctGroup=group)
    page = poll(([], [ad]), schedds=["a"])
    assert page.value("cluster_job_allocated_memory_bytes") is None
    assert page.value("cluster_job_info", account=group) == 1


def test_parallel_and_slotless_jobs(poll):
    hosts = "slot1@w1,slot2@w1,slot1@w2"
    parallel = running("a", AllRemoteHosts=hosts, MemoryProvisioned=100)
    page = poll(([], [parallel, running("a", "2.0", RemoteHost=None)]), schedds=["a"])
    assert page.by("jobid", "cluster_job_allocated_memory_bytes") == {"1.0": 300 * MIB}
    assert page.value("scheduler_jobs", state="running") == 2


def test_machines():
    slots = [
        {"Machine": "w1", "MyAddress": "<10.0.0.1:9618?x>", "State": "Claimed"},
        {"Machine": "w1", "MyAddress": "<10.0.0.1:9618?x>", "State": "Drained"},
        {"Machine": "w2", "MyAddress": "<[fd00::2]:9618>", "State": "Drained"},
        {"Machine": "w3", "Offline": True},
    ]
    assert machines.parse_nodes([ads.Ad(slot) for slot in slots]).nodes == {
        "w1": ListedNode("10.0.0.1", up=True),
        "w2": ListedNode("fd00::2", up=False),
        "w3": ListedNode("w3", up=False),
    }


@pytest.mark.parametrize(("queue", "count"), [([running("b")], None), ([], 0)])
def test_schedd_that_leaves_the_collector_with_jobs_is_missed(commands, queue, count):
    commands.condor("condor_q", (["b"], queue), ([], []))
    controller = Controller("--scheduler=htcondor", "--collect=jobs")
    for schedds in ("ab", "a"):
        commands.condor("condor_status", (["-schedd"], [{"Name": n} for n in schedds]), ([], []))
        page = controller.poll()
    assert page.total("scheduler_jobs") == count
