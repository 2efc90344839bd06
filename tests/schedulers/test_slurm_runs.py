"""Runs that are suspended, resized and requeued. The lines are as Slurm 24.11 printed them."""

import pytest

from rusage_exporter.schedulers.client import JobListing, ListedJob
from rusage_exporter.schedulers.slurm import commands as client
from rusage_exporter.schedulers.slurm import rest_client, sacct, squeue
from tests.support.commands import booked, job
from tests.support.exporters import settings
from tests.support.machine import MIB

START = 1798233686
ONE = "alice|physics|batch|cpu=1,mem=50M,node=1,billing=1"


def listed(state, times, nodes="n1", rest=f"normal|10:00|{START}|N/A|N/A"):
    listing = squeue.parse_jobs([f"2|2|N/A|{state}|{ONE}|{nodes}|{times}|{rest}|1|None|"])
    [run] = listing.jobs.values()
    return run


def times(run):
    return run.start_time, run.end_time, run.elapsed


def test_every_field_of_a_listing():
    rest = "normal|5:00|1798233927|15|1"
    assert listed("COMPLETED", "1798233954|1798233956|0:02", "n2", rest) == ListedJob(
        running=False,
        user="alice",
        account="physics",
        partition="batch",
        cpus=1,
        memory=50 * MIB,
        nodes=("n2",),
        start_time=1798233954,
        end_time=1798233956,
        outcome="COMPLETED",
        elapsed=2,
        qos="normal",
        time_limit=300,
        wait=27,
        het_id="15+1",
    )


@pytest.mark.parametrize(
    ("state", "printed", "running", "suspended", "expected"),
    [
        ("SUSPENDED", "1798233686|1798234286|0:05", True, True, (START, None, 5)),
        ("RUNNING", "1798233686|1798234292|0:19", True, False, (START, None, 19)),
        ("STOPPED", "1798233686|1798234292|0:19", True, False, (START, None, 19)),
        ("CONFIGURING", "1798233686|1798234292|0:19", True, False, (None, None, None)),
        ("COMPLETING", "1798233686|1798233711|0:19", False, False, (START, START + 25, 19)),
        ("CANCELLED", "1798233686|1798233711|0:19", False, False, (START, START + 25, 19)),
        ("COMPLETING", "1798233686|1798233686|0:00", False, False, (START, START, 0)),
    ],
)
def test_states(state, printed, running, suspended, expected):
    run = listed(state, printed)
    assert (run.running, run.suspended, times(run)) == (running, suspended, expected)


@pytest.mark.parametrize(
    "printed",
    ["1798233691|1798838491|0:00", "1798233691|NONE|0:00", "1798233691|99999999999|"],
)
def test_requeued_job_that_is_completing_has_no_times(printed):
    run = listed("COMPLETING", printed)
    assert (run.running, run.wait, times(run)) == (False, None, (None, None, None))


def test_job_cancelled_in_the_queue_never_started():
    run = listed("CANCELLED", "1798233711|1798233711|0:00", nodes="")
    assert (run.nodes, run.wait, times(run)) == ((), None, (None, 1798233711, None))


@pytest.mark.parametrize("bad", ["", "N/A", "INVALID", "soon"])
def test_unreadable_new_field_of_a_listing_costs_only_itself(bad):
    run = listed("RUNNING", f"{START}|NONE|{bad}", rest=f"normal|{bad}|{bad}|{bad}|{bad}")
    assert (run.elapsed, run.time_limit, run.wait, run.het_id) == (None,) * 4
    assert (run.start_time, run.cpus) == (START, 1)


def test_time_spent_printing_a_long_queue_is_not_confirmed(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(squeue.time, "monotonic", lambda: clock[0])

    def lines():
        for jobid, state in enumerate(("RUNNING", "RUNNING", "SUSPENDED", "COMPLETED")):
            yield f"{jobid}|1|N/A|{state}|{ONE}|n1|{START}|{START + 99}|0:30|normal||||N/A|1|None|"
            clock[0] += 4

    assert [run.elapsed for run in squeue.parse_jobs(lines()).jobs.values()] == [30, 26, 30, 30]


def test_commands_are_asked_for_the_new_fields(commands):
    commands.slurm([job(1, State="TIMEOUT", EndTime=1_700_090_050, QOS="long")])
    commands.sacct([booked(1, TimelimitRaw=3)])
    slurm = client.SlurmClient(settings("controller"), 60)
    [run], [(_, recorded)] = slurm.list_jobs().jobs.values(), slurm.read_accounting(0).runs
    assert (run.elapsed, run.qos) == (90_000, "long")
    assert (recorded.elapsed, recorded.time_limit, recorded.user) == (100, 180, "alice")


def record(head, shown, tail):
    return f"{head}|||{shown}|alice|2001|physics|batch|normal|{tail}|"


def step(head):
    return f"{head}||||||physics|||||||cpu=1,mem=50M,node=1|"


# Shrunk from two nodes to one, requeued, and run again. CPUTimeRAW was 64, 3 and 6.
FIRST_SIZE = [
    record(
        "11|RESIZING|0:0|1798233930|1798233962|2|n[1-2]|00:00:00",
        "11",
        "10|1798233927|1798233927|32|billing=2,cpu=2,mem=100M,node=2",
    ),
    step("11.batch|RESIZING|0:0|1798233930|1798233962|1|n1|00:00:00"),
]
SECOND_SIZE = record(
    "11|REQUEUED|0:0|1798233962|1798233965|1|n1|00:00:00",
    "11",
    "10|1798233962|1798233962|3|billing=1,cpu=1,mem=50M,node=1",
)
RERUN = [
    record(
        "11|CANCELLED by 0|0:0|1798233968|1798233971|2|n[1-2]|00:00.002",
        "11",
        "10|1798233965|1798233962|3|billing=1,cpu=2,mem=100M,node=2",
    ),
    step("11.batch|CANCELLED|0:15|1798233968|1798233971|1|n1|00:00.002"),
]
ARRAY_TASK = record(
    "13|COMPLETED|0:0|1798233930|1798233931|1|n1|00:00.004",
    "13_4",
    "UNLIMITED|1798233927|1798233930|1|billing=1,cpu=1,mem=50M,node=1",
)
COMPONENT = record(
    "16|COMPLETED|0:0|1798233954|1798233956|1|n2|00:00:00",
    "15+1",
    "5|1798233927|1798233927|2|billing=1,cpu=1,mem=50M,node=1",
)


def runs(lines, since=0, **options):
    books = sacct.parse(lines, since, **options)
    assert books.skipped == []
    return [run for _, run in books.runs]


def test_record_says_what_the_listing_said():
    task, component = runs([COMPONENT, ARRAY_TASK])
    rest = "normal|5:00|1798233927|15|1"
    in_listing = listed("COMPLETED", "1798233954|1798233956|0:02", "n2", rest)
    assert component._replace(accounted=None) == in_listing
    assert (task.array_id, task.het_id, task.time_limit, task.wait) == ("13_4", None, None, 0)


def test_resized_run_is_one_and_a_requeue_begins_another():
    first, second = runs([*FIRST_SIZE, ARRAY_TASK, SECOND_SIZE, *RERUN])[::2]
    assert times(first) == (1798233930, 1798233965, 35)
    assert (first.cpus, first.nodes, first.wait, first.outcome) == (1, ("n1",), 3, "REQUEUED")
    assert first.allocation == (64 + 3, (32 * 100 + 3 * 50) * MIB, None)
    assert first.resized_at == 1798233962
    # Slurm never learnt what the batch step used.
    assert (first.accounted.cpu, first.accounted.final) == (None, False)
    assert times(second) == (1798233968, 1798233971, 3)
    assert (second.cpus, second.allocation, second.wait) == (2, None, None)


def test_run_whose_first_size_is_before_the_window_is_left_out():
    assert [run.start_time for run in runs([SECOND_SIZE, *RERUN], 1798233963)] == [1798233968]
    third_size = SECOND_SIZE.replace("1798233965", "1798233967").replace("33962", "33965")
    assert runs([SECOND_SIZE.replace("REQUEUED", "RESIZING"), third_size], 1798233963) == []


@pytest.mark.parametrize(
    ("lines", "since"),
    [
        ([SECOND_SIZE], 1798233962),
        ([SECOND_SIZE, RERUN[1]], 1798233963),
        ([COMPONENT], 1798233955),
    ],
    ids=["began in the window", "has a batch step", "waited"],
)
def test_run_that_cannot_follow_a_hidden_resize_is_kept(lines, since):
    [run] = runs(lines, since)
    assert (run.cpus, run.accounted.final) == (1, run.start_time >= since)


@pytest.mark.parametrize(
    ("known", "user"), [("Alice", "Alice"), ("2001", "alice"), (None, "alice")]
)
def test_user_is_spelt_as_squeue_spells_it(known, user):
    assert runs([COMPONENT], user_name={2001: known}.get)[0].user == user


def test_unreadable_new_field_of_a_record_costs_only_itself():
    [run] = runs([record("7|FAILED|1:0|1798233954|1798233956|1|n[|00:09", "?", "?|?|?|?|?")])
    assert (run.elapsed, run.time_limit, run.wait, run.cpus, run.array_id) == (None,) * 5
    assert (run.nodes, run.accounted.cpu) == ((), 9)


def rest_listed(state, **fields):
    listing = JobListing()
    given = {"job_id": 2, "job_state": state, "nodes": "n1", "start_time": START, "time_limit": 10}
    given |= {"end_time": START + 600, "suspend_time": 0, "pre_sus_time": 0}
    rest_client.add_job(listing, given | fields, START + 25)
    [run] = listing.jobs.values()
    return run


@pytest.mark.parametrize(
    ("state", "fields", "elapsed"),
    [
        (["RUNNING"], {}, 25),
        ("SUSPENDED", {"suspend_time": START + 5, "pre_sus_time": 5}, 5),
        (["SUSPENDED", "SIGNALING"], {"suspend_time": START + 5, "pre_sus_time": 5}, 5),
        (["RUNNING"], {"suspend_time": START + 11, "pre_sus_time": 5}, 19),
        ("CANCELLED", {"suspend_time": START + 11, "pre_sus_time": 5, "end_time": START + 20}, 14),
        ("COMPLETING", {"end_time": START + 20}, 20),
        (["RUNNING"], {"suspend_time": "soon"}, None),
    ],
)
def test_slurmrestd_gives_the_time_used(state, fields, elapsed):
    run = rest_listed(state, **fields)
    assert (run.start_time, run.elapsed, run.suspended) == (START, elapsed, "SUSPENDED" in state)


@pytest.mark.parametrize(
    ("state", "fields"),
    [
        (["PENDING", "COMPLETING"], {}),
        ("COMPLETING", {"time_limit": None}),
        ("COMPLETING", {"start_time": START - 600, "end_time": START}),
    ],
)
def test_slurmrestd_gives_no_times_for_a_requeued_job(state, fields):
    assert times(rest_listed(state, **fields)) == (None, None, None)


def test_slurmrestd_gives_the_other_fields():
    fields = {"qos": "long", "eligible_time": START - 7, "het_job_id": 3, "het_job_offset": 0}
    run = rest_listed("RUNNING", resize_time=START + 5, **fields)
    assert (run.qos, run.wait, run.het_id, run.time_limit) == ("long", 7, "3+0", 600)
    assert run.resized_at == START + 5
    plain = rest_listed("RUNNING", resize_time=START - 5, het_job_id=0, het_job_offset=0, qos=5)
    assert (plain.resized_at, plain.het_id, plain.qos) == (None, None, None)
