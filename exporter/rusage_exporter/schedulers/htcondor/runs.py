"""What a job's ad says of its present or last run, in the queue or in the history."""

from __future__ import annotations

from rusage_exporter.schedulers.client import ListedJob
from rusage_exporter.schedulers.htcondor.ads import USAGE_ATTRIBUTES, Ad

ATTRIBUTES = (
    *("GlobalJobId", "JobStatus", "LastJobStatus", "JobUniverse", "Owner", "AcctGroup"),
    *("CpusProvisioned", "MemoryProvisioned", "GPUsProvisioned", "RequestCpus", "RequestMemory"),
    *("RemoteHost", "AllRemoteHosts", "LastRemoteHost", "AllowedJobDuration"),
    *("ServerTime", "JobCurrentStartDate", "EnteredCurrentStatus", "LastRemoteWallClockTime"),
    *("QDate", "JobLastStartDate", "LastHoldReasonCode"),
    *("TotalSuspensions", "LastSuspensionTime"),
    *("CumulativeSuspensionTime", "CommittedSuspensionTime"),
    *USAGE_ATTRIBUTES,
)
_IDLE, _RUNNING, _REMOVED, COMPLETED, _HELD, _TRANSFERRING, _SUSPENDED = range(1, 8)
# Scheduler, grid and local.
_SLOTLESS_UNIVERSES = (7, 9, 12)
_MIB = 2**20


def takes_a_slot(ad: Ad) -> bool:
    return ad.number("JobUniverse") not in _SLOTLESS_UNIVERSES


def listed_job(ad: Ad, *, running: bool) -> ListedJob:
    start = ad.positive("JobCurrentStartDate")
    hosts = ad.text("AllRemoteHosts") or ad.text("RemoteHost")
    if not running:
        hosts = (hosts or ad.text("LastRemoteHost")) if start else None
    # A parallel job's figures are those of one of its slots.
    slots = (hosts or "").replace(",", " ").split()
    count = len(slots) or 1
    cpus = ad.positive("CpusProvisioned") or ad.positive("RequestCpus")
    memory = ad.positive("MemoryProvisioned") or ad.positive("RequestMemory")
    gpus = ad.positive("GPUsProvisioned")
    end = None if running else _end(ad, start)
    return ListedJob(
        running=running,
        user=ad.text("Owner"),
        account=ad.text("AcctGroup"),
        cpus=cpus and cpus * count,
        memory=memory and memory * count * _MIB,
        gpus=gpus and gpus * count,
        nodes=tuple(dict.fromkeys(slot.rpartition("@")[2] for slot in slots)),
        start_time=start,
        end_time=end,
        accounted=ad.accounted() if running else None,
        outcome=None if running else "completed" if _has_completed(ad) else "removed",
        suspended=running and ad.number("JobStatus") == _SUSPENDED,
        elapsed=_elapsed(ad, start, ad.positive("ServerTime") if running else end),
        time_limit=ad.positive("AllowedJobDuration"),
        wait=_wait(ad, start),
    )


def _has_completed(ad: Ad) -> bool:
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
    if status == _SUSPENDED or (status == _REMOVED and before == _SUSPENDED):
        # A suspension is added up only when the job continues, and is forgotten with the run.
        until = ad.positive("LastSuspensionTime")
    elif status == _REMOVED and before in (_IDLE, _HELD) and ad.positive("TotalSuspensions"):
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
    if committed is not None and _has_completed(ad) and ad.positive("JobLastStartDate"):
        return committed
    return ad.number("CumulativeSuspensionTime") or 0


def _wait(ad: Ad, start: float | None) -> float | None:
    # The ad does not keep when a job became idle again after a run or a hold.
    if ad.positive("JobLastStartDate") or ad.number("LastHoldReasonCode") is not None:
        return None
    eligible = ad.positive("QDate")
    return start - eligible if start and eligible and eligible <= start else None
