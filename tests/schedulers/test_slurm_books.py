import pytest

from rusage_exporter.health import SourceError
from rusage_exporter.schedulers.client import AccountedUsage
from rusage_exporter.schedulers.slurm import values
from rusage_exporter.schedulers.slurm.commands import SlurmClient
from tests.support.commands import booked
from tests.support.exporters import settings

START = 1_700_000_050


def read(since=1_700_000_000.5, jobids=()):
    return SlurmClient(settings("controller"), 60).read_accounting(since, jobids)


def by_id(books):
    return {key.jobid: run.accounted for key, run in books.runs}


@pytest.fixture
def claims(commands):
    def ask(*rows):
        commands.sacct(rows)
        books = read()
        assert books.skipped == []
        return by_id(books)

    return ask


def test_one_call_asks_for_every_run_that_ended_in_the_window(commands):
    commands.sacct([])
    books = read()
    assert books.runs == []
    [call] = commands.sacct_calls()
    wanted = "--allusers --duplicates --noconvert --starttime=uts1700000000 --endtime=now"
    assert set(wanted.split()) <= set(call)
    assert any(word.startswith("--state=") for word in call)


def test_run_older_than_the_window_may_lack_steps_and_is_not_final(commands):
    commands.sacct([booked(1, Start=START - 1), booked(2, Start=START)])
    assert [run.accounted.final for _, run in read(START + 0.5).runs] == [False, True]


def test_ids_narrow_the_call_and_never_widen_it(commands):
    commands.sacct([])
    for jobids in ({"8", "7_3", "s5K1KKYAYG5D00"}, ["s5K1KKYAYG5D00"], ()):
        read(jobids=jobids)
    filters = [[word for word in call if "--jobs" in word] for call in commands.sacct_calls()]
    assert filters == [["--jobs=7_3,8"], []]


@pytest.mark.parametrize(
    "said", ["Query result exceeds size limit", "Too wide of a date range in query"]
)
def test_question_that_slurmdbd_finds_too_large(commands, said):
    commands.shell("sacct", f"echo 'sacct: error: slurmdbd: {said}' >&2; exit 1")
    with pytest.raises(SourceError) as raised:
        read()
    assert raised.value.reason == "too_large"


def test_memory_is_the_largest_steps_and_absent_when_empty(claims):
    found = claims(
        booked(300),
        booked("300.batch", MaxRSS="2048K"),
        booked("300.0", MaxRSS="900M"),
        booked(301),
        booked("301.batch"),
    )
    assert (found["300"].memory, found["301"].memory) == (943718400, None)
    assert (found["301"].cpu, found["301"].memory_ceiling) == (0.0, None)


def test_job_line_counts_only_without_steps(claims):
    found = claims(
        booked(1, TotalCPU="01:00"),
        booked(2, TotalCPU="01:00"),
        booked("2.batch", TotalCPU="01:00"),
        booked("2.0+1"),
        booked(3),
    )
    assert [(c.cpu, c.has_zero_step) for c in found.values()] == [
        (60, False),
        (60, True),
        (0, False),
    ]


@pytest.mark.parametrize("order", [1, -1])
def test_every_ended_run_comes_in_order(commands, order):
    def run(state, start, cpu):
        return [booked(5, State=state, Start=start), booked("5.batch", TotalCPU=cpu)]

    runs = [
        run("NODE_FAIL", START, "00:01"),
        run("REQUEUED", START + 10, "00:02"),
        run("RUNNING", START + 20, "00:03"),
    ]
    commands.sacct(row for rows in runs[::order] for row in rows)
    assert [run.accounted for _, run in read().runs] == [
        AccountedUsage(1, start_time=START, final=True, outcome="NODE_FAIL"),
        AccountedUsage(2, start_time=START + 10, final=True, outcome="REQUEUED"),
    ]


def test_resized_job_is_one_run(claims):
    found = claims(
        booked(7, State="RESIZING", End=START + 8),
        booked("7.batch", TotalCPU="00:02.500", MaxRSS="4096"),
        booked(7, State="RESIZING", Start=START + 8, End=START + 9),
        booked("7.0", TotalCPU="00:01"),
        booked(7, Start=START + 9),
        booked(8, State="RESIZING"),
    )
    assert found == {"7": AccountedUsage(3.5, 4096, 4096, START, True, "COMPLETED, exit code 0")}


def test_jobs_that_run_or_never_started_are_left_out(claims):
    assert not claims(
        booked(1, State="RUNNING", End="Unknown"),
        booked(2, State="PENDING", Start="Unknown", End="Unknown"),
        booked(3, State="CANCELLED by 0", Start="None"),
        booked(4, State="CANCELLED by 0", NodeList="None assigned"),
    )


def test_step_that_is_still_being_killed_keeps_the_books_open(claims):
    found = claims(booked(1, State="TIMEOUT"), booked("1.0", State="RUNNING", End="Unknown"))
    assert found == {"1": AccountedUsage(start_time=START, outcome="TIMEOUT")}


@pytest.mark.parametrize(
    "bad", [{"TotalCPU": "soon"}, {"MaxRSS": "1Q"}, {"State": "SUNNY"}, {"NodeList": "a|b"}]
)
def test_bad_line_costs_its_job_and_no_other(commands, bad):
    commands.sacct([booked(1), booked(2), booked("2.batch"), booked("2.0", **bad), booked(3)])
    books = read()
    assert set(by_id(books)) == {"1", "3"}
    assert [(e.reason, str(e)[:13]) for e in books.skipped] == [("malformed", "sacct line 4:")]


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("echo 'Slurm accounting storage is disabled' >&2; exit 1", "exit_status"),
        ("echo 'Slurm accounting storage is disabled'", "malformed"),
    ],
)
def test_failure_is_never_empty_books(commands, script, reason):
    commands.shell("sacct", script)
    with pytest.raises(SourceError) as raised:
        read()
    assert "storage is disabled" in raised.value.text.full
    assert raised.value.reason == reason


@pytest.mark.parametrize(
    ("raw", "seconds"),
    [
        ("00:00:00", 0),
        ("0:07", 7),
        ("03:12.439", 192.439),
        ("1:02:03", 3723),
        ("2-01:02:03", 176523),
        ("", None),
        ("INVALID", None),
        ("213503982334-14:25:51", None),
    ],
)
def test_durations(raw, seconds):
    assert values.duration(raw) == pytest.approx(seconds)


@pytest.mark.parametrize(
    ("raw", "size"), [("", None), ("0", 0), ("4096", 4096), ("2K", 2048), ("1.50G", 1610612736)]
)
def test_sizes(raw, size):
    assert values.used_size(raw) == size


@pytest.mark.parametrize(
    ("recording", "two_nodes", "oom", "ceiling"),
    [("slurm-26.05-v2", "6", "8", 188207104), ("slurm-22.05-v1", "8", "10", 179765248)],
)
def test_recording(commands, recording, two_nodes, oom, ceiling):
    commands.recorded_sacct(recording)
    books = read()
    found = by_id(books)
    # The array's tasks go by their own numbers, and job 15 never started.
    assert set(found) == {str(number) for number in range(1, 14)} - {"4"}
    assert books.skipped == []
    assert all(claim.final and not claim.has_zero_step for claim in found.values())
    assert found["1"].cpu == pytest.approx(180, abs=15)
    assert found["1"].memory == pytest.approx(205 * 2**20, rel=0.01)
    assert found[two_nodes].memory_ceiling == ceiling
    outcomes = [found[jobid].outcome for jobid in ("1", oom, "13")]
    assert outcomes == ["CANCELLED", "OUT_OF_MEMORY", "COMPLETED, exit code 0"]
