"""Why a job is pending, as one of a finite set of Slurm's codes."""

from __future__ import annotations

import re
import sys
from functools import lru_cache

from rusage_exporter.schedulers.slurm import values

OTHER = "Other"
_CODES = {
    *("None", "Prolog", "Priority", "Resources", "Licenses", "BeginTime", "DeadLine", "Cleaning"),
    *("Dependency", "DependencyNeverSatisfied", "JobArrayTaskLimit", "SchedDefer", "FedJobLock"),
    *("JobHeldAdmin", "JobHeldUser", "JobHoldMaxRequeue", "Constraints", "BadConstraints"),
    *("PartitionNodeLimit", "PartitionTimeLimit", "PartitionDown", "PartitionInactive"),
    *("PartitionConfig", "Reservation", "ReservationDeleted", "ReservationInvalid"),
    *("ReqNodeNotAvail", "NodeDown", "FrontEndDown", "MaxPoweredUpNodes", "MpiPortsBusy"),
    *("SystemFailure", "JobLaunchFailure", "NonZeroExitCode", "RaisedSignal", "OutOfMemory"),
    *("TimeLimit", "InactiveLimit", "InvalidAccount", "InvalidQOS", "AccountingPolicy"),
    *("AccountNotAllowed", "QOSNotAllowed", "QOSUsageThreshold", "MaxMemPerLimit"),
    *("AssociationJobLimit", "AssociationResourceLimit", "AssociationTimeLimit"),
    *("QOSJobLimit", "QOSResourceLimit", "QOSTimeLimit"),
    *("BurstBufferResources", "BurstBufferStageIn", "BurstBufferOperation"),
    *("NvidiaImexChannels", "PowerNotAvail", "PowerReserved", "BlockFreeAction", "BlockMaxError"),
}
# The others name a limit, as in QOSMaxCpuPerUserLimit. Nothing here repeats, so they are finite.
_LIMIT = re.compile(
    r"(?:QOS|Assoc)?(?:Grp|Max|Min)"
    r"(?:Cpu|CPU|Mem|Memory|Node|Energy|GRES|License|BB|Billing|Unknown|(?:Submit)?Jobs?"
    r"|Wall|WallDuration)"
    r"(?:(?:Run)?(?:Minutes|Mins))?(?:Per(?:Job|Node|User|Account))?(?:Limit|NotSatisfied)?"
)
# squeue prints a description in place of the code. These have the codes that slurmrestd gives.
_DESCRIPTIONS = (
    (re.compile("Nodes required for job are DOWN"), "Resources"),
    (re.compile("launch failure limit exceeded"), "JobHoldMaxRequeue"),
    (re.compile("job requeued in |(?:launch|user env retrieval) failed requeued"), "JobHeldUser"),
    (re.compile(r"Reservation \S+ was deleted"), "ReservationDeleted"),
    (re.compile(r"Reservation \S+ is invalid"), "ReservationInvalid"),
    (re.compile("Job's QOS not permitted"), "QOSNotAllowed"),
    (re.compile("Job's account not permitted"), "AccountNotAllowed"),
    (re.compile("burst_buffer/|Burst buffer "), "BurstBufferOperation"),
)


@lru_cache(maxsize=1024)
def code(raw: str) -> str | None:
    """Details follow a comma or a colon, and so do the reasons of an array's further tasks."""
    word = re.split("[,:]", raw, maxsplit=1)[0]
    if word in _CODES or _LIMIT.fullmatch(word):
        return sys.intern(word)
    if values.text(raw) is None:
        return None
    return next((name for pattern, name in _DESCRIPTIONS if pattern.match(raw)), OTHER)
