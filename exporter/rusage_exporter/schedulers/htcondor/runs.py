"""What a job's ad says of its present or last run, in the queue or in the history."""

from __future__ import annotations

from rusage_exporter.schedulers.client import AccountedUsage, ListedJob
from rusage_exporter.schedulers.htcondor import holds
from rusage_exporter.schedulers.htcondor.ads import USAGE_ATTRIBUTES, Ad

ATTRIBUTES = (
    *("GlobalJobId", "JobStatus", "LastJobStatus", "JobUniverse", "Owner"),
    *("AcctGroup", "AcctGroupUser", "AccountingGroup", "RemotePool", "LastRemotePool"),
    *("CpusProvisioned", "MemoryProvisioned", "GPUsProvisioned", "RequestCpus", "RequestMemory"),
    *(
        "RemoteHost",
        "RemoteHosts",
        "AllRemoteHosts",
        "LastRemoteHost",
        "AllowedJobDuration",
        "TransferringInput",
    ),
    *("ServerTime", "JobCurrentStartDate", "EnteredCurrentStatus", "LastRemoteWallClockTime"),
    *("QDate", "JobLastStartDate", "NumJobStarts", *holds.ATTRIBUTES),
    *("TotalSuspensions", "LastSuspensionTime"),
    *("CumulativeSuspensionTime", "CommittedSuspensionTime"),
    *USAGE_ATTRIBUTES,
)
_IDLE, _RUNNING, _REMOVED, COMPLETED, _HELD, _TRANSFERRING, _SUSPENDED = range(1, 8)
# Scheduler, grid and local.
_SLOTLESS_UNIVERSES = (7, 9, 12)
_PARALLEL_UNIVERSE = 11
_MIB = 2**20


def takes_a_slot(ad: Ad) -> bool:
    return ad.number("JobUniverse") not in _SLOTLESS_UNIVERSES


def _is_in_slot(ad: Ad) -> bool:
    return ad.number("JobStatus") in (_RUNNING, _TRANSFERRING, _SUSPENDED)


def remote_pool(ad: Ad) -> str | None:
    """The collector to which its present or last run has flocked."""
    is_claimed = _is_in_slot(ad) or ad.text("RemoteHost")
    return ad.text("RemotePool") or (None if is_claimed else ad.text("LastRemotePool"))


def slots(ad: Ad) -> list[str]:
    """AllRemoteHosts has those of a parallel job's whole cluster, and RemoteHosts its own."""
    hosts = ad.text("RemoteHosts") or ad.text("AllRemoteHosts") or ad.text("RemoteHost")
    if not _is_in_slot(ad):
        hosts = (hosts or ad.text("LastRemoteHost")) if ad.positive("JobCurrentStartDate") else None
    return (hosts or "").replace(",", " ").split()


def accounted(ad: Ad) -> AccountedUsage:
    """The memory is the highest of all runs, and of a parallel job's slots one's."""
    usage, count = ad.accounted(), len(slots(ad))
    is_rerun = bool(ad.positive("JobLastStartDate")) or (ad.number("NumJobStarts") or 0) > 1
    return usage._replace(
        memory_ceiling=usage.memory and usage.memory * count if count > 1 else None,
        covers_more=is_rerun or _has_siblings(ad),
    )


def _has_siblings(ad: Ad) -> bool:
    """One shadow runs a parallel cluster, and writes all its usage into the first job's ad."""
    own, every = ad.text("RemoteHosts"), ad.text("AllRemoteHosts")
    return bool(own and every and every.count(",") > own.count(","))


def _account(ad: Ad) -> str | None:
    """`+AccountingGroup`, the older way to name one, is the group, a dot and a user."""
    if group := ad.text("AcctGroup"):
        return group
    whole = (ad.text("AccountingGroup") or "").partition("@")[0]
    user = ad.text("AcctGroupUser") or ad.text("Owner")
    if whole == user:
        return None
    if whole.endswith(f".{user}"):
        return whole.removesuffix(f".{user}") or None
    return whole.rpartition(".")[0] or whole or None


def _given(ad: Ad, resource: str) -> float | None:
    """The starter soon says what the slot has, which may be more. A parallel job's never does."""
    is_parallel = ad.number("JobUniverse") == _PARALLEL_UNIVERSE
    requested = None if is_parallel else ad.positive(f"Request{resource}")
    return ad.positive(f"{resource}Provisioned") or requested


def listed_job(ad: Ad, *, running: bool) -> ListedJob:
    start, taken = ad.positive("JobCurrentStartDate"), slots(ad)
    count = len(taken) or 1
    cpus, memory, gpus = _given(ad, "Cpus"), _given(ad, "Memory"), ad.positive("GPUsProvisioned")
    has_usage = running and (start is not None or not _has_siblings(ad))
    end = None if running else _end(ad, start)
    return ListedJob(
        running=running,
        user=ad.text("Owner"),
        account=_account(ad),
        cpus=cpus and cpus * count,
        memory=memory and memory * count * _MIB,
        gpus=gpus and gpus * count,
        nodes=tuple(dict.fromkeys(slot.rpartition("@")[2] for slot in taken)),
        start_time=start,
        end_time=end,
        accounted=accounted(ad) if has_usage else None,
        outcome=None if running else _outcome(ad),
        suspended=running and ad.number("JobStatus") == _SUSPENDED,
        elapsed=_elapsed(ad, start, ad.positive("ServerTime") if running else end),
        time_limit=ad.positive("AllowedJobDuration"),
        wait=_wait(ad, start),
        may_be_empty=running and ad.is_true("TransferringInput"),
        reason=None if running or not _ended_in_hold(ad) else holds.reason(ad),
    )


def is_held_after_run(ad: Ad) -> bool:
    return ad.number("JobStatus") == _HELD and bool(ad.positive("JobCurrentStartDate"))


def _ended_in_hold(ad: Ad) -> bool:
    return is_held_after_run(ad) or ad.number("LastJobStatus") == _HELD


def _outcome(ad: Ad) -> str:
    return "completed" if has_completed(ad) else "held" if is_held_after_run(ad) else "removed"


def has_completed(ad: Ad) -> bool:
    """With `leave_in_queue`, a completed job stays until it is removed."""
    status = ad.number("JobStatus")
    return status == COMPLETED or (status == _REMOVED and ad.number("LastJobStatus") == COMPLETED)


def _end(ad: Ad, start: float | None) -> float | None:
    if start is None or ad.number("LastJobStatus") not in (_IDLE, _HELD, COMPLETED):
        return ad.positive("EnteredCurrentStatus")
    # The run was over, perhaps for weeks, when the job was removed.
    length = ad.number("LastRemoteWallClockTime")
    return None if length is None else start + length


def _elapsed(ad: Ad, start: float | None, until: float | None) -> float | None:
    status, before = ad.number("JobStatus"), ad.number("LastJobStatus")
    if status == _SUSPENDED or (status in (_REMOVED, _HELD) and before == _SUSPENDED):
        # A suspension is added up only when the job continues, and is forgotten with the run.
        until = ad.positive("LastSuspensionTime")
    elif (
        status in (_REMOVED, _HELD) and before in (_IDLE, _HELD) and ad.positive("TotalSuspensions")
    ):
        # So this run may have ended in one of any length.
        return None
    if start is None or until is None:
        return None
    return max(until - start - _suspended_before(ad), 0)


def _suspended_before(ad: Ad) -> float:
    """This run's suspensions that are over, or more: the ad adds up those of all runs."""
    if ad.number("JobStatus") == _RUNNING and ad.number("LastJobStatus") == _IDLE:
        return 0
    committed = ad.number("CommittedSuspensionTime")
    # Only a run that completes or takes a checkpoint commits its own.
    if committed is not None and has_completed(ad) and ad.positive("JobLastStartDate"):
        return committed
    return ad.number("CumulativeSuspensionTime") or 0


def _wait(ad: Ad, start: float | None) -> float | None:
    # The ad does not keep when a job became idle again after a run or a hold.
    if ad.positive("JobLastStartDate") or ad.number("LastHoldReasonCode") is not None:
        return None
    eligible = ad.positive("QDate")
    return start - eligible if start and eligible and eligible <= start else None
