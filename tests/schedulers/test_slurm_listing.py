import itertools
import tracemalloc

import pytest

from rusage_exporter.health import SourceError
from rusage_exporter.schedulers.client import ListedJob
from rusage_exporter.schedulers.slurm import commands as client
from rusage_exporter.schedulers.slurm import squeue, values
from tests.support.commands import job, node
from tests.support.exporters import Controller, settings
from tests.support.machine import GIB


@pytest.fixture
def listing(commands):
    def ask(*jobs):
        commands.slurm(jobs)
        return client.SlurmClient(settings("controller"), 60).list_jobs()

    return ask


def by_id(listing):
    return {key.jobid: listed for key, listed in listing.jobs.items()}


def test_long_name_arrives_whole(listing):
    found = by_id(listing(job(1, Partition="gpu-large-memory-001", tres_alloc="cpu=64")))
    assert (found["1"].partition, found["1"].cpus) == ("gpu-large-memory-001", 64)


@pytest.mark.parametrize(
    "bad", [{"Account": "a|b"}, {"State": "SUNNY"}, {"NodeList": "n[1"}, {"ArrayTaskID": "1-..."}]
)
def test_bad_line_is_counted_and_skipped(commands, bad):
    commands.slurm([job(1), job(2, **bad), job(3)])
    page = Controller("--scheduler=slurm", "--collect=jobs", "--node.port=0").poll()
    assert page.jobids() == {"1", "3"}
    assert page.value("scheduler_jobs", state="running") == 2
    assert page.by("reason", "source_errors_total", source="squeue") == {"malformed": 1}
    assert page.value("source_up", source="squeue") == 1


def test_empty_queue(commands, caplog):
    commands.slurm([], [node("n1", "idle~")])
    page = Controller("--scheduler=slurm", "--collect=jobs").poll()
    assert page.by("state", "scheduler_jobs") == {"pending": 0, "running": 0, "finished": 0}
    assert page.by("source", "source_up") == {"squeue": 1, "sinfo": 1, "nodes": 1}
    assert caplog.text == ""


def test_jobs_are_kept_without_their_missing_values(listing):
    jobs = [
        job(1, EndTime="NONE", Account="(null)"),
        job(2, EndTime="N/A"),
        job(3, EndTime=1800000000),
    ]
    found = by_id(listing(*jobs))
    assert [(j.account, j.end_time) for j in found.values()] == [
        (None, None),
        *[("physics", None)] * 2,
    ]


def test_memory_sizes(listing):
    sizes = ["0", "62.50G", "1.50T", "400M", "400"]
    found = listing(*(job(n, tres_alloc=f"cpu=1,mem={size}") for n, size in enumerate(sizes, 1)))
    expected = [None, 67108864000, 1649267441664, 419430400, 419430400]
    assert [listed.memory for listed in found.jobs.values()] == expected


def test_allocation_is_not_multiplied_by_nodes(listing):
    tres = "cpu=8,mem=64G,node=2,gres/gpu=4,gres/gpu:a100=4,gres/gpumem=80G"
    found = by_id(listing(job(1, tres_alloc=tres, NodeList="g[1-2]")))["1"]
    assert (found.cpus, found.memory, found.nodes) == (8, 64 * GIB, ("g1", "g2"))
    assert found.gpus == 4


@pytest.mark.parametrize(
    ("gres", "gpus"),
    [
        ("gres/gpu:a100=1,gres/gpu:h100=2", 3),
        ("gres/gpu:a100=1,gres/gpu=2", 2),
        ("gres/shard=2,gres/gpuutil=90", None),
        ("gres/gpu=0", None),
    ],
)
def test_gpus_by_type_count_only_where_there_is_no_total(listing, gres, gpus):
    assert by_id(listing(job(1, tres_alloc=f"cpu=1,{gres}")))["1"].gpus == gpus


def test_exporters_own_environment_changes_nothing(listing, monkeypatch):
    monkeypatch.setenv("SLURM_TIME_FORMAT", "relative")
    monkeypatch.setenv("SQUEUE_USERS", "nobody")
    found = listing(job(1), job(2, StartTime="Ystday 12:00"), job(3, StartTime=0))
    assert [listed.start_time for listed in found.jobs.values()] == [1_700_000_050, None, None]


def test_slurm_conf_is_passed_on(commands, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", "/site/slurm.conf")
    commands.shell("squeue", 'echo "read $SLURM_CONF" >&2; exit 1')
    with pytest.raises(SourceError) as raised:
        client.SlurmClient(settings("controller"), 60).list_jobs()
    assert raised.value.text.full == "squeue exited with 1: read /site/slurm.conf"


def test_counts_by_state(listing):
    array = job(77, State="PENDING", ArrayTaskID="1-50", NodeList="")
    found = listing(job(1), job(2, State="FAILED", EndTime=1_700_000_060), array)
    assert found.counts == {"running": 1, "finished": 1, "pending": 50}
    assert by_id(found)["2"].end_time == 1_700_000_060


def test_only_a_job_that_is_over_has_an_outcome(listing):
    states = ["RUNNING", "COMPLETING", "TIMEOUT", "CANCELLED by 0"]
    found = listing(*(job(n, State=state) for n, state in enumerate(states, 1)))
    assert [j.outcome for j in found.jobs.values()] == [None, None, "TIMEOUT", "CANCELLED"]


def test_job_for_several_partitions_counts_once_and_names_none(commands):
    waiting = {"Partition": "debug,long", "NodeList": ""}
    commands.slurm([job(1, State="PENDING", **waiting), job(2, State="CANCELLED", **waiting)])
    page = Controller("--scheduler=slurm", "--collect=jobs").poll()
    assert page.by("state", "scheduler_jobs") == {"pending": 1, "running": 0, "finished": 1}
    assert "debug" not in page.text


@pytest.mark.parametrize(("raw", "size"), [("7", 1), ("3-5%2", 3), ("1-9:4,20", 4), ("[1-50]", 50)])
def test_array_size(raw, size):
    assert values.array_size(raw) == size


@pytest.mark.parametrize(
    ("raw", "names"),
    [
        ("", ""),
        ("n1,login-a.example.org", "n1 login-a.example.org"),
        ("n[08-10,15],g1", "n08 n09 n10 n15 g1"),
        ("n[9-10]", "n9 n10"),
        ("r[1-2]n[1-2]-ib", "r1n1-ib r1n2-ib r2n1-ib r2n2-ib"),
    ],
)
def test_host_list(raw, names):
    assert values.hosts(raw) == tuple(names.split())


@pytest.mark.parametrize("raw", ["n[", "n]", "n[2-1]", "n[a]", "a,,b", "n[1-99999]m[1-99999]"])
def test_bad_host_list(raw):
    with pytest.raises(ValueError, match=r"host|range"):
        values.hosts(raw)


def test_long_queue_is_read_in_little_memory(commands):
    commands.shell(
        "squeue", f"yes '1|1|N/A|PENDING|{'x' * 400}|a|p|cpu=1|{'|' * 11}' | head -n 50000"
    )
    tracemalloc.start()
    try:
        counts = client.SlurmClient(settings("controller"), 600).list_jobs().counts
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert counts == {"pending": 50_000}
    assert peak < 50_000 * 400 / 10


@pytest.mark.parametrize("task", ["N/A", "7", "1-9", "x"])
@pytest.mark.parametrize("cells", [13, 14, 15, 16])
def test_short_cut_for_pending_jobs_changes_nothing(task, cells):
    line = f"1|1|{task}|PENDING|{'x|' * cells}"
    quick, slow = (
        squeue.parse_jobs(["2|2|N/A|PENDING" + "|" * 16, it]) for it in (line, f" {line}")
    )
    assert (quick.counts, len(quick.skipped)) == (slow.counts, len(slow.skipped))
    assert quick.pending == slow.pending


def test_short_cut_for_plain_jobs_changes_nothing():
    choices = [
        ["7|7|N/A", "7|5|2"],
        ["RUNNING", "COMPLETED", "COMPLETING", "SUSPENDED", "SUNNY"],
        ["alice|(null)|a,b|cpu=2,mem=1G,gres/gpu=1"],
        ["n1", "n[1-2]", "(null)", "n["],
        ["100|200", "100|NONE", "100|90", "0|0"],
        ["0:07", "1-02:03:04", "1-2:03"],
        ["normal|UNLIMITED", "(null)|5:00"],
        ["40|N/A|N/A|1|None|", "150|N/A|N/A|0|a b|"],
    ]
    for cells in itertools.product(*choices):
        line = "|".join(cells)
        quick, slow = (
            squeue.parse_jobs(["2|2|N/A|PENDING" + "|" * 16, it]) for it in (line, f" {line}")
        )
        assert (quick.jobs, quick.counts) == (slow.jobs, slow.counts), line
        assert all(len(listed) == len(ListedJob._fields) for listed in quick.jobs.values())
