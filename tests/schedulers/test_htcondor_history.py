"""Reading a schedd's history: late records, backlogs and the budget of calls."""

import time

import pytest

from rusage_exporter.health import Reason, SourceError
from rusage_exporter.schedulers.htcondor import ads, history
from rusage_exporter.schedulers.htcondor.commands import HTCondorClient
from rusage_exporter.state import State
from tests.support import htcondor
from tests.support.exporters import Controller, settings

PAGE, DAY = 50, 86400


@pytest.fixture
def pool(monkeypatch):
    made = htcondor.Pool()
    monkeypatch.setattr(ads, "run_tool", made.run_tool)
    monkeypatch.setattr(history, "PAGE", PAGE)
    monkeypatch.setattr(history, "BLIND_SCAN", 2 * PAGE)
    return made


@pytest.fixture
def schedd(pool):
    return pool.add_schedd("s")


@pytest.fixture
def read(pool):
    """One reading, checked against the budget. It gives the ids, and whether it is behind."""
    client, since = HTCondorClient(settings("controller"), 600, State()), time.time() - DAY

    def once():
        pool.calls.clear()
        answer = client.read_accounting(since)
        calls = [call for call in pool.calls if call[0][0] == "condor_history"]
        assert len(calls) <= history.MAX_CALLS
        assert all("-scanlimit" in arguments for arguments, _ in calls)
        once.largest = max(once.largest, *(printed for _, printed in calls))
        return [key.jobid for key, _ in answer.runs], answer.read_until is not None

    once.largest = 0
    return once


def drain(read, readings):
    found = set()
    for _ in range(readings):
        jobids, is_behind = read()
        found.update(jobids)
        if not is_behind:
            return found
    pytest.fail("the backlog has not drained")


def test_old_record_that_is_appended_late_hides_no_newer_one(schedd):
    schedd.queue = [schedd.job("70.0", RemoteUserCpu=2400)]
    flags = ("--scheduler=htcondor", "--collect=jobs,audit", "--audit.interval=1ms")
    with Controller(*flags) as controller:
        assert controller.poll().value("cluster_job_accounted_cpu_seconds") == 2400
        ad = schedd.queue.pop()
        ad.update(JobStatus=4, RemoteUserCpu=3000, LastRemoteHost=ad.pop("RemoteHost"))
        schedd.history += [ad, schedd.job("12.0", 4, ago=2 * DAY)]
        assert controller.poll().value("cluster_job_accounted_cpu_seconds", jobid="70.0") == 3000


def test_job_that_stays_in_the_queue_after_its_end_has_its_final_record(schedd):
    schedd.queue = [schedd.job("70.0", RemoteUserCpu=2400)]
    flags = ("--scheduler=htcondor", "--collect=jobs,audit", "--audit.interval=1ms")
    with Controller(*flags) as controller:
        controller.poll()
        schedd.queue[0].update(JobStatus=4, RemoteUserCpu=3000)
        assert controller.poll().value("cluster_job_accounted_cpu_seconds") == 3000


def test_each_record_is_read_once_however_old_it_is(schedd, read):
    schedd.history += [schedd.job(f"1.{n}", 4, ago=3 * DAY) for n in range(500)]
    assert read() == ([], False)
    schedd.history += [schedd.job("2.0", 4), schedd.job("3.0", 4, ago=2 * DAY)]
    assert read() == (["3.0", "2.0"], False)
    assert read() == ([], False)


@pytest.mark.parametrize("has_bookmark", [False, True])
def test_backlog_drains_in_pages_while_new_records_come_at_once(schedd, read, has_bookmark):
    schedd.history += [schedd.job("1.0", 4, ago=3 * DAY)]
    if has_bookmark:
        read()
    schedd.history += [schedd.job(f"2.{n}", 4, ago=5000 - n) for n in range(10 * PAGE)]
    first, is_behind = read()
    schedd.history += [schedd.job("3.0", 4)]
    second, _ = read()
    assert is_behind
    assert "3.0" in second
    assert len({*first, *second, *drain(read, 3)}) == 10 * PAGE + 1
    assert read.largest == PAGE


@pytest.mark.parametrize("spread", [0, 1])
def test_page_full_of_late_records_hides_no_newer_one(schedd, read, spread):
    schedd.history += [schedd.job("1.0", 4)]
    read()
    schedd.history += [schedd.job("70.0", 4)]
    late = schedd.job("2.0", 4, ago=2 * DAY)
    for n in range(2 * PAGE):
        when = late["EnteredCurrentStatus"] + n * spread
        schedd.history.append({**late, "GlobalJobId": f"s#2.{n}#1", "EnteredCurrentStatus": when})
    assert len(drain(read, 3)) == 2 * PAGE + 1


def test_removed_array_that_never_ran_is_not_fetched(schedd, read):
    schedd.history += [schedd.job("1.0", 4)]
    read()
    schedd.history += [schedd.job("2.0", 4)]
    schedd.history += [schedd.job(f"3.{n}", 1, JobStatus=3) for n in range(10 * PAGE)]
    assert (read(), read.largest) == ((["2.0"], False), 1)


def test_failed_reading_loses_no_record_and_the_next_scans_less(pool, schedd, read):
    schedd.history += [schedd.job("1.0", 4)]
    read()
    schedd.history += [schedd.job("2.0", 4)]
    schedd.history_error = SourceError(Reason.TIMEOUT, "no answer")
    assert read() == ([], False)
    schedd.history_error = None
    assert read() == (["2.0"], False)
    assert str(history.BLIND_SCAN) in pool.calls[-1][0]


def test_schedd_whose_name_is_not_in_dns_is_asked_by_its_address(pool, schedd, read):
    answer = pool.condor_history

    def without_dns(arguments):
        if schedd.name in arguments:
            raise SourceError(Reason.EXIT_STATUS, "", excerpt="Unable to locate remote schedd")
        return answer(arguments)

    pool.condor_history = without_dns
    schedd.history += [schedd.job("1.0", 4)]
    assert read() == (["1.0"], False)
