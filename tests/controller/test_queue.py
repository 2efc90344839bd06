"""Why jobs wait and for how long, the CPUs by state, and how runs end."""

import subprocess
import time

import pytest

from rusage_exporter import outcomes
from rusage_exporter.schedulers.client import JobListing, NodeListing
from rusage_exporter.schedulers.slurm import reasons, rest_client, squeue
from rusage_exporter.schedulers.slurm.records import JOB_FIELDS
from rusage_exporter.web.exposition import Format
from tests.support.commands import booked, job, node
from tests.support.exporters import Controller
from tests.support.page import OPENMETRICS, Page

FLAGS = ("--collect=jobs,audit", "--node.port=1", "--audit.interval=1ms", "--audit.grace=1ms")
WAIT = "scheduler_wait_seconds"


@pytest.fixture
def start(cleanup, commands, tmp_path):
    commands.sacct([])
    commands.ping(ctl=True)

    def started(scheduler="slurm"):
        flags = (*FLAGS, f"--scheduler={scheduler}", f"--state.dir={tmp_path / 'state'}")
        return cleanup.enter_context(Controller(*flags))

    return started


def waiting(jobid, reason, **fields):
    return job(jobid, State="PENDING", Reason=reason, **fields)


def pending(page):
    found = page.find("scheduler_pending_jobs")
    return {(it.labels.get("partition"), it.labels.get("reason")): it.value for it in found}


def ended(page, **labels):
    return {k: n for k, n in page.by("outcome", "cluster_jobs_ended_total", **labels).items() if n}


def test_each_pending_job_and_task_counts_once(start, commands):
    jobs = [
        job(1, Reason="None"),
        *(waiting(n, "Priority") for n in (2, 3)),
        waiting(4, "Priority", Partition="debug,batch"),
        waiting(5, "JobArrayTaskLimit", ArrayTaskID="1-50%5"),
        waiting(6, "ReqNodeNotAvail, UnavailableNodes:n[1-2]"),
        waiting(7, "ReqNodeNotAvail, Reserved for maintenance"),
        job(8, State="REQUEUE_HOLD", Reason="job requeued in held state"),
        waiting(9, "N/A"),
    ]
    commands.slurm(jobs, [node("n1")])
    controller = start()
    page = controller.poll()
    assert pending(page) == {
        ("batch", "Priority"): 2,
        (None, "Priority"): 1,
        ("batch", "JobArrayTaskLimit"): 50,
        ("batch", "ReqNodeNotAvail"): 2,
        ("batch", "JobHeldUser"): 1,
        ("batch", None): 1,
    }
    assert page.value("scheduler_jobs", state="pending") == 57
    commands.shell("squeue", "exit 1")
    assert pending(controller.poll()) == {}


@pytest.mark.parametrize(
    ("printed", "code"),
    [
        ("None", "None"),
        ("QOSMaxCpuPerUserLimit", "QOSMaxCpuPerUserLimit"),
        ("AssocGrpBillingRunMinutes", "AssocGrpBillingRunMinutes"),
        ("Resources,JobHeldUser", "Resources"),
        ("Nodes required for job are DOWN, DRAINED or reserved for jobs", "Resources"),
        ("Reservation alice_1 was deleted", "ReservationDeleted"),
        ("launch failed requeued held", "JobHeldUser"),
        ("uid 2001 not in group permitted to use this partition", "Other"),
        ("alice", "Other"),
        ("QOSMaxAlice", "Other"),
    ],
)
def test_reason_is_a_code_and_never_free_text(printed, code):
    assert reasons.code(printed) == code


@pytest.mark.parametrize("reason", ["a|b", "one\ntwo", "one\n", "a|b\nc|d\n\ne"])
def test_bars_and_newlines_in_a_reason_cost_no_job(reason):
    rows = [waiting(1, f"burst_buffer/lua: {reason}"), waiting(2, "Priority"), job(3)]
    text = "".join("".join(f"{row.get(f, 'N/A')}|" for f in JOB_FIELDS) + "\n" for row in rows)
    listing = squeue.parse_jobs(text.splitlines())
    assert listing.pending == {("batch", "BurstBufferOperation"): 1, ("batch", "Priority"): 1}
    assert (len(listing.jobs), listing.skipped) == (1, [])


def test_node_counts_in_each_of_its_partitions_and_once_in_the_cluster(start, commands):
    lines = [
        {**node("n1"), "PartitionName": "batch", "CPUsState": "3/5/0/8"},
        {**node("n1"), "PartitionName": "debug", "CPUsState": "3/5/0/8"},
        {**node("n2", "draining"), "PartitionName": "batch", "CPUsState": "1/0/3/4"},
    ]
    commands.slurm([], lines)
    page = start().poll()
    found = [page.by("state", "scheduler_cpus", partition=name) for name in ("batch", "debug")]
    assert [*found, page.by("state", "scheduler_cluster_cpus")] == [
        {"allocated": 4, "idle": 5, "unavailable": 3},
        {"allocated": 3, "idle": 5, "unavailable": 0},
        {"allocated": 4, "idle": 5, "unavailable": 3},
    ]
    # Or increase() would miss each partition's first run.
    assert page.by("partition", f"{WAIT}_count") == {"batch": 0, "debug": 0}
    assert page.value("cluster_jobs_ended_total", partition="debug", outcome="timeout") == 0


@pytest.mark.parametrize(
    ("state", "cpus"),
    [
        ({"state": ["MIXED"]}, (3, 5, 0)),
        ({"state": ["MIXED", "DRAIN"]}, (3, 0, 5)),
        ({"state": "mixed", "state_flags": ["DRAIN"]}, (3, 0, 5)),
        ({"state": ["DOWN"], "alloc_cpus": 0}, (0, 0, 8)),
        ({"state": ["IDLE", "POWERED_DOWN"], "alloc_cpus": 0}, (0, 8, 0)),
        ({"state": ["FUTURE"]}, None),
        ({"state": ["MIXED"], "alloc_cpus": None}, None),
    ],
)
def test_slurmrestd_counts_cpus_as_sinfo_does(state, cpus):
    listing, record = NodeListing(), {"name": "n1", "cpus": 8, "alloc_cpus": 3}
    rest_client.add_node(listing, {**record, "partitions": ["a", "b"], **state})
    assert listing.cpus == ({"a": {"n1": cpus}, "b": {"n1": cpus}} if cpus else {})


def test_slurmrestd_gives_the_reason_of_a_pending_array():
    listing, record = JobListing(), {"job_id": 4, "job_state": ["PENDING"], "partition": "a"}
    rest_client.add_job(listing, {**record, "array_task_string": "3-5", "state_reason": "None"}, 1)
    assert listing.pending == {("a", "None"): 3}


def test_each_run_counts_once_across_polls_and_restarts(start, commands):
    now = int(time.time())
    running = job(1, StartTime=now - 100, EligibleTime=now - 160)
    commands.slurm([running], [node("n1")])
    controller = start()
    assert controller.poll().value(f"{WAIT}_count") == 1
    # Job 2 is never listed, and job 3 never starts.
    now = int(time.time())
    short = {"Submit": now - 10**7, "Eligible": now - 2 * 10**6, "Start": now, "End": now}
    records = [booked("2", State="FAILED", ExitCode="1:0", **short), booked("2.batch", **short)]
    commands.sacct(records)
    cancelled = job(3, State="CANCELLED", NodeList="", StartTime=now, EndTime=now, EligibleTime=1)
    commands.slurm([{**running, "State": "TIMEOUT", "EndTime": now}, cancelled], [node("n1")])
    for _ in range(2):
        for _ in range(3):
            page = controller.poll()
        buckets = page.by("le", f"{WAIT}_bucket", partition="batch")
        assert [buckets[le] for le in ("30.0", "60.0", "1209600.0", "+Inf")] == [0, 1, 1, 2]
        assert (page.value(f"{WAIT}_count"), page.value(f"{WAIT}_sum")) == (2, 2 * 10**6 + 60)
        assert ended(page, partition="batch") == {"timeout": 1, "failed": 1}
        controller.exporter.close()
        controller = start()


@pytest.mark.parametrize("accept", ["", OPENMETRICS])
def test_waits_are_a_histogram_in_both_formats(start, commands, accept):
    commands.slurm([job(1, EligibleTime=1_700_000_000)], [node("n1")])
    controller = start()
    controller.poll()
    body = controller.exporter.metrics(Format(accept))
    assert f"# TYPE rusage_{WAIT} histogram\n" in body.decode()
    assert Page(body).value(f"{WAIT}_bucket", le="60.0") == 1
    if not accept:
        subprocess.run(["promtool", "check", "metrics"], input=body, check=True)


def test_htcondor_has_statuses_for_reasons_and_slots_for_cpus(start, commands):
    commands.condor("condor_q", (["-totals"], [{"JobStatus": n} for n in (1, 1, 5)]), ([], []))
    slots = [
        {"Name": "slot1@a", "Machine": "a", "State": "Unclaimed", "Cpus": 6},
        {"Name": "slot1_1@a", "Machine": "a", "State": "Claimed", "Cpus": 2},
        {"Name": "slot2@a", "Machine": "a", "State": "Unclaimed", "Cpus": 6, "BackfillSlot": True},
        {"Name": "slot1@b", "Machine": "b", "State": "Drained", "Cpus": 4},
        {"Name": "slot1@c", "Machine": "c", "State": "Unclaimed", "Cpus": 1, "Offline": True},
    ]
    slots = [{**slot, "MyAddress": "<127.0.0.1:9618>"} for slot in slots]
    commands.condor("condor_status", (["-schedd"], [{"Name": "ap"}]), ([], slots))
    commands.condor("condor_history", ([], []))
    page = start("htcondor").poll()
    assert pending(page) == {(None, "Idle"): 2, (None, "Held"): 1}
    assert page.by("state", "scheduler_cpus") == {"allocated": 2, "idle": 6, "unavailable": 5}


@pytest.mark.parametrize(
    ("said", "outcome", "is_final"),
    [
        ("COMPLETED, exit code 0, a step OUT_OF_MEMORY", "completed", True),
        ("FAILED, signal 9", "failed", True),
        ("NODE_FAIL", "node_failure", True),
        ("completed", "completed", False),
        ("completed, exit code 0", "completed", True),
        ("completed, exit code 10", "failed", True),
        ("completed, signal 9", "failed", True),
        ("removed", "cancelled", True),
        ("SUNNY", "unknown", False),
        (None, "unknown", False),
    ],
)
def test_outcome_is_one_of_a_few_words(said, outcome, is_final):
    assert (outcomes.classify(said), outcomes.is_final(said)) == (outcome, is_final)
