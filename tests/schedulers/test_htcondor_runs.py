"""Runs that are suspended, held and removed. The ads are HTCondor 23.9's, with shorter times."""

import pytest

from rusage_exporter.schedulers.client import Accounting, JobListing
from rusage_exporter.schedulers.htcondor import accounting, runs
from rusage_exporter.schedulers.htcondor.ads import Ad
from rusage_exporter.schedulers.htcondor.commands import add_jobs

QUEUED = {"GlobalJobId": "s#1.0#1", "Owner": "alice", "JobUniverse": 5, "QDate": 683}
STARTED = {**QUEUED, "JobCurrentStartDate": 688, "EnteredCurrentStatus": 688, "CpusProvisioned": 1}
IN_SLOT = {**STARTED, "RemoteHost": "slot1_2@w1", "ServerTime": 702}
ENDED = {**STARTED, "LastRemoteHost": "slot1_2@w1", "EnteredCurrentStatus": 708}
RERUN = {"JobLastStartDate": 685, "CumulativeSuspensionTime": 7}


def ad(base, status, before, attributes=()):
    given = {**base, "JobStatus": status, "LastJobStatus": before, **dict(attributes)}
    return Ad({name: given[name] for name in given.keys() & set(runs.ATTRIBUTES)})


def listed(*ads):
    listing = JobListing()
    add_jobs(listing, "s", ads)
    return list(listing.jobs.values())


def recorded(*ads):
    books = Accounting()
    for each in ads:
        accounting.add_history(books, "s", [each])
    return [run for _, run in books.runs]


@pytest.mark.parametrize(
    ("status", "before", "attributes", "elapsed"),
    [
        (2, 1, {}, 14),
        (7, 2, {"LastSuspensionTime": 694}, 6),
        (2, 7, {"LastSuspensionTime": 0, "CumulativeSuspensionTime": 5}, 9),
        (2, 1, RERUN, 14),
        (2, 7, {"CumulativeSuspensionTime": 500}, 0),
        (2, 1, {"ServerTime": "/Expr(x)/"}, None),
        (7, 2, {}, None),
    ],
)
def test_run_in_a_slot(status, before, attributes, elapsed):
    [run] = listed(ad(IN_SLOT, status, before, attributes))
    assert (run.running, run.suspended) == (True, status == 7)
    assert (run.start_time, run.end_time, run.elapsed) == (688, None, elapsed)


@pytest.mark.parametrize("read", [listed, recorded])
@pytest.mark.parametrize(
    ("status", "before", "attributes", "end", "elapsed"),
    [
        (4, 2, {"CumulativeSuspensionTime": 5, "CommittedSuspensionTime": 5}, 708, 15),
        (4, 2, {**RERUN, "CommittedSuspensionTime": 2}, 708, 18),
        (3, 2, {**RERUN, "CommittedSuspensionTime": 0}, 708, 13),
        (3, 7, {"LastSuspensionTime": 0, "LastRemoteWallClockTime": 20.0}, 708, None),
        (3, 5, {"LastRemoteWallClockTime": 6.0}, 694, 6),
        (3, 5, {"LastRemoteWallClockTime": 6.0, "TotalSuspensions": 1}, 694, None),
        (3, 4, {"LastRemoteWallClockTime": 2.0}, 690, 2),
        (3, 1, {}, None, None),
    ],
)
def test_run_that_is_over(read, status, before, attributes, end, elapsed):
    [run] = read(ad(ENDED, status, before, attributes))
    assert (run.running, run.nodes, run.user, run.cpus) == (False, ("w1",), "alice", 1)
    assert (run.start_time, run.end_time, run.elapsed) == (688, end, elapsed)
    assert run.outcome == ("completed" if 4 in (status, before) else "removed")


def test_job_that_never_ran_has_no_run():
    removed = ad(QUEUED, 3, 5, {"EnteredCurrentStatus": 702})
    [job] = listed(removed)
    assert (job.start_time, job.nodes, job.elapsed, job.wait) == (None, (), None, None)
    assert recorded(removed) == []


def test_job_outside_any_slot_has_no_run():
    local = ad(STARTED, 4, 2, {"JobUniverse": 12})
    assert listed(local) == recorded(local) == []


def test_history_that_is_read_twice_gives_one_run():
    assert len(recorded(ad(ENDED, 4, 2), ad(ENDED, 4, 2))) == 1


@pytest.mark.parametrize(
    ("attributes", "wait"),
    [({}, 5), (RERUN, None), ({"LastHoldReasonCode": 15}, None)],
)
def test_wait_is_known_only_for_a_first_run_that_was_never_held(attributes, wait):
    [run] = listed(ad(IN_SLOT, 2, 1, {**attributes, "AllowedJobDuration": 600}))
    assert (run.wait, run.time_limit) == (wait, 600)
