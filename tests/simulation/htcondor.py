"""condor_status, condor_q and condor_history, for jobs that run once in one slot."""

from tests.simulation.clock import EPOCH
from tests.simulation.jobs import SCHEDD
from tests.simulation.nodes import ComputeNode
from tests.support import htcondor

_IDLE, _RUNNING, _COMPLETED, _SUSPENDED = 1, 2, 4, 7


def _global_id(run):
    return f"{run.schedd}#{run.jobid}.0#{EPOCH + run.submitted}"


class ExecutePoint(ComputeNode):
    def make_cgroup(self, part, pid, started):
        run = part.run
        part.path = self.machine.condor_job(None, pid, slot=f"slot1_{run.jobid}", cpu=0)
        part.pids = (pid, pid + 1)
        ad = (
            f'GlobalJobId = "{_global_id(run)}"\nRemoteOwner = "{run.user}@pool"\n'
            f"Cpus = {run.cpus}\nJobStart = {EPOCH + run.start}\n"
        )
        self.machine.write({f"var/lib/condor/execute/dir_{pid}/htcondor/.update.ad": ad})


class HTCondor:
    name, node = "htcondor", ExecutePoint

    def __init__(self, world):
        self._world = world

    def condor_status(self, arguments):
        if "-statistics" in arguments:
            return []
        if "-schedd" in arguments or "-negotiator" in arguments:
            return [htcondor.status([{"Name": SCHEDD}], arguments)]
        slots = (
            {"Machine": node.name, "MyAddress": f"<{node.address}:9618>", "State": "Claimed"}
            for node in self._world.nodes.values()
        )
        return [htcondor.status(slots, arguments)]

    def condor_q(self, arguments):
        now = int(self._world.clock.now)
        running = (run for run in self._world.runs if run.start <= now < run.end)
        return [htcondor.queue([job_ad(run, now) for run in running], arguments)]

    def condor_history(self, arguments):
        now = int(self._world.clock.now)
        ended = sorted((run for run in self._world.runs if run.end <= now), key=lambda it: it.end)
        return [htcondor.history([job_ad(run, now) for run in ended], arguments)]


def job_ad(run, now):
    begun = [(since, until) for since, until in run.suspensions if since <= now]
    # A suspension is added when it is over. Until then LastSuspensionTime has its beginning.
    paused = sum(until - since for since, until in begun if until <= now)
    changes = [run.start, *(when for pair in begun for when in pair), run.end]
    slot, is_suspended = f"slot1_{run.jobid}@{run.nodes[0]}", run.is_suspended(now)
    ad = {
        "GlobalJobId": _global_id(run),
        "JobStatus": _SUSPENDED if is_suspended else _RUNNING,
        "LastJobStatus": _RUNNING if is_suspended else _SUSPENDED if begun else _IDLE,
        "JobUniverse": 5,
        "Owner": run.user,
        "AcctGroup": run.account,
        **dict.fromkeys(("RequestCpus", "CpusProvisioned"), run.cpus),
        **dict.fromkeys(("RequestMemory", "MemoryProvisioned"), 1024),
        "QDate": EPOCH + run.submitted,
        **dict.fromkeys(("JobStartDate", "JobCurrentStartDate"), EPOCH + run.start),
        "EnteredCurrentStatus": EPOCH + max(when for when in changes if when <= now),
        "NumJobStarts": 1,
        "NumShadowStarts": 1,
        "TotalSuspensions": len(begun),
        "CumulativeSuspensionTime": paused,
        "LastSuspensionTime": EPOCH + begun[-1][0] if is_suspended else 0,
        "RemoteUserCpu": run.used(now),
        "RemoteSysCpu": 0,
        "ResidentSetSize_RAW": 102400,
    }
    if now < run.end:
        return {
            **ad,
            "RemoteHost": slot,
            "ServerTime": EPOCH + now,
            "RemoteWallClockTime": 0,
            "CommittedSuspensionTime": 0,
            "UncommittedSuspensionTime": paused,
        }
    return {
        **ad,
        "JobStatus": _COMPLETED,
        "LastJobStatus": _RUNNING,
        "LastRemoteHost": slot,
        "CompletionDate": EPOCH + run.end,
        **dict.fromkeys(
            ("RemoteWallClockTime", "LastRemoteWallClockTime", "CommittedTime"), run.end - run.start
        ),
        "CommittedSuspensionTime": paused,
        "UncommittedSuspensionTime": 0,
        "ExitBySignal": False,
        "ExitCode": 0,
    }
