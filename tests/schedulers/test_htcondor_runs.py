"""Runs that are suspended, held and removed. The ads are HTCondor 23.9's, with shorter times."""

import pytest

from rusage_exporter.schedulers.client import Accounting, JobListing
from rusage_exporter.schedulers.htcondor import accounting
from rusage_exporter.schedulers.htcondor.ads import Ad
from rusage_exporter.schedulers.htcondor.queue import add_jobs

QUEUED = {"GlobalJobId": "s#1.0#1", "Owner": "alice", "JobUniverse": 5, "QDate": 683}
STARTED = {**QUEUED, "JobCurrentStartDate": 688, "EnteredCurrentStatus": 688, "CpusProvisioned": 1}
IN_SLOT = {**STARTED, "RemoteHost": "slot1_2@w1", "ServerTime": 702}
ENDED = {**STARTED, "LastRemoteHost": "slot1_2@w1", "EnteredCurrentStatus": 708}
RERUN = {"JobLastStartDate": 685, "CumulativeSuspensionTime": 7}


def ad(base, status, before, attributes=()):
    given = {**base, "JobStatus": status, "LastJobStatus": before, **dict(attributes)}
    return Ad({name: given[name] for name in given.keys() & set(accounting.ATTRIBUTES)})


def listed(*ads):
    listing = JobListing()
    add_jobs(listing, "s", ads, lambda ad: True)
    return list(listing.jobs.values())


def recorded(*ads):
    books = Accounting()
    records = accounting.Records(books, "s", lambda ad: True)
    for each in ads:
        records.add([each])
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


@pytest.mark.parametrize(
    ("attributes", "account"),
    [
        ({"AcctGroup": "bio", "AccountingGroup": "bio.bob"}, "bio"),
        ({"AccountingGroup": "group_physics.cms.alice"}, "group_physics.cms"),
        ({"AccountingGroup": "group_physics.production@pool"}, "group_physics"),
        ({"AccountingGroup": "group_physics.a.smith", "Owner": "a.smith"}, "group_physics"),
        ({"AccountingGroup": "group_physics"}, "group_physics"),
        ({"AccountingGroup": "carol", "AcctGroupUser": "carol"}, None),
        ({}, None),
    ],
)
def test_account(attributes, account):
    [run] = listed(ad(IN_SLOT, 2, 1, attributes))
    assert run.account == account


@pytest.mark.parametrize("read", [listed, recorded])
def test_global_id_without_a_time(read):
    assert len(read(ad(ENDED, 4, 2, {"GlobalJobId": "s#1.0"}))) == 1


def test_job_that_completed_and_was_removed_from_the_queue_later_is_whole():
    [run] = recorded(ad(ENDED, 3, 4, {"ExitCode": 0, "LastRemoteWallClockTime": 2}))
    assert (run.accounted.is_whole, run.accounted.outcome) == (True, "completed, exit code 0")


PARALLEL = {
    **QUEUED,
    "JobUniverse": 11,
    "RequestCpus": 1,
    "RequestMemory": 128,
    "ResidentSetSize_RAW": 1000,
    "AllRemoteHosts": "slot1@w1,slot1@w2,slot1@w3",
}


def test_parallel_jobs_request_is_not_its_slots_size_and_its_memory_is_one_slots():
    own = {"RemoteHosts": PARALLEL["AllRemoteHosts"], "JobCurrentStartDate": 688}
    [run] = listed(ad(PARALLEL, 2, 1, own))
    assert (run.nodes, run.cpus, run.memory) == (("w1", "w2", "w3"), None, None)
    assert (run.accounted.memory_ceiling, run.accounted.covers_more) == (3000 * 1024, False)


def test_each_job_of_a_parallel_cluster_has_its_own_slots_and_the_first_all_the_usage():
    first, second = listed(
        ad(PARALLEL, 2, 1, {"RemoteHosts": "slot1@w1", "JobCurrentStartDate": 688}),
        ad(PARALLEL, 2, 1, {"RemoteHosts": "slot1@w2,slot1@w3", "GlobalJobId": "s#1.1#1"}),
    )
    assert (first.nodes, second.nodes) == (("w1",), ("w2", "w3"))
    assert (first.accounted.covers_more, second.accounted) == (True, None)


@pytest.mark.parametrize(
    ("attributes", "reason"),
    [
        ({"HoldReasonCode": 34, "HoldReasonSubCode": 102}, "over its memory limit"),
        ({"HoldReasonCode": 34, "HoldReasonSubCode": 0}, "over its memory limit"),
        ({"HoldReasonCode": 34, "HoldReasonSubCode": 104}, "over its disk limit"),
        ({"HoldReasonCode": 46, "LastHoldReasonCode": 34}, "over its time limit"),
        ({"LastHoldReasonCode": 999}, "hold code 999"),
    ],
)
def test_hold_ends_the_run_and_its_reason_outlasts_the_removal(attributes, reason):
    [held] = listed(ad(ENDED, 5, 2, attributes))
    assert (held.running, held.end_time, held.outcome, held.reason) == (False, 708, "held", reason)
    [removed] = recorded(ad(ENDED, 3, 5, attributes))
    assert (removed.outcome, removed.reason) == ("removed", reason)


def test_earlier_hold_is_no_reason_for_a_later_run():
    assert listed(ad(QUEUED, 5, 1, {"HoldReasonCode": 15})) == []
    [run] = recorded(ad(ENDED, 4, 2, {"LastHoldReasonCode": 34}))
    assert run.reason is None
