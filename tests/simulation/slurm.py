"""squeue, sinfo and sacct, which print the fields that they are asked for.

They keep the true time: a step of the exporter's clock does not reach them.
"""

import math
from collections import namedtuple

from rusage_exporter.health import Reason, SourceError
from tests.simulation.clock import EPOCH
from tests.simulation.jobs import UIDS
from tests.simulation.nodes import ComputeNode

_MIB_PER_CPU = 1000
Call = namedtuple("Call", "time period ids records")


def _stamp(when):
    return EPOCH + int(when)


def _clock_face(seconds, *, short=False):
    minutes, seconds = divmod(int(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days}-{hours:02}:{minutes:02}:{seconds:02}"
    if short:
        return f"{hours}:{minutes:02}:{seconds:02}" if hours else f"{minutes}:{seconds:02}"
    return f"{hours:02}:{minutes:02}:{seconds:02}"


def _tres(run, nodes):
    cpus = run.cpus * len(nodes)
    return f"cpu={cpus},mem={cpus * _MIB_PER_CPU}M,node={len(nodes)},billing={cpus}"


def _option(arguments, *names):
    for place, argument in enumerate(arguments):
        name, equals, value = argument.partition("=")
        if name in names:
            return value if equals else arguments[place + 1]
    return None


def line(row, fields):
    """A field that the model lacks is a KeyError, and fails the test."""
    cells = {name.lower(): value for name, value in row.items()}
    return "".join(f"{cells[field.lower()]}|" for field in fields)


def columns(arguments):
    return [field.removesuffix(":|") for field in _option(arguments, "-O").split(",")]


class Slurm:
    name, node = "slurm", ComputeNode

    def __init__(self, world):
        self._world = world
        self.min_job_age = 300
        # Each call of sacct: its period, its ids, and how many records it gave.
        self.sacct_calls = []
        # More records than this make sacct time out.
        self.most_records = math.inf

    @property
    def runs(self):
        return self._world.runs

    def sinfo(self, arguments):
        for node in self._world.nodes.values():
            row = {"NodeList": node.name, "NodeAddr": node.address, "StateLong": "mixed"}
            row.update(PartitionName="batch", CPUsState="1/63/0/64", Reason="none")
            yield line(row, columns(arguments))

    def squeue(self, arguments):
        assert "--states=all" in arguments
        now, fields = int(self._world.clock.now), columns(arguments)
        begun = sorted((r for r in self.runs if r.start <= now), key=lambda r: r.start)
        for run in {run.jobid: run for run in begun}.values():
            if run.outcome == "REQUEUED" or now < run.end + max(run.completing, self.min_job_age):
                yield line(self._queued(run, now), fields)

    def _queued(self, run, now):
        nodes = run.nodes_at(now)
        row = {
            "JobID": run.jobid,
            "ArrayJobID": run.jobid,
            "ArrayTaskID": "N/A",
            "HetJobID": "N/A",
            "HetJobOffset": "N/A",
            "BatchFlag": int(run.is_batch),
            "Reason": "None",
            "State": "SUSPENDED" if run.is_suspended(now) else "RUNNING",
            "UserName": run.user,
            "Account": run.account,
            "Partition": run.partition,
            "QOS": "normal",
            "tres-alloc": _tres(run, nodes),
            "NodeList": ",".join(nodes),
            "SubmitTime": _stamp(run.submitted),
            "EligibleTime": _stamp(run.submitted),
            "StartTime": _stamp(run.start),
            "EndTime": _stamp(run.start + run.limit),
            "TimeUsed": _clock_face(run.active(run.start, now), short=True),
            "TimeLimit": _clock_face(run.limit, short=True),
        }
        if now < run.end:
            return row
        is_completing = now < run.end + run.completing
        if run.outcome != "REQUEUED":
            state = "COMPLETING" if is_completing else run.outcome
            return {**row, "State": state, "EndTime": _stamp(run.end)}
        # The record already describes the next run, which is expected to start at once.
        row.update(TimeUsed="0:00", SubmitTime=_stamp(run.end), EligibleTime=_stamp(run.end))
        if is_completing:
            row.update(State="COMPLETING", StartTime=_stamp(now), EndTime=_stamp(now + run.limit))
        else:
            row.update(State="PENDING", StartTime="N/A", EndTime="N/A", NodeList="")
        return row

    def sacct(self, arguments):
        now = int(self._world.clock.now)
        since, until = (
            now if text == "now" else int(text.removeprefix("uts")) - EPOCH
            for text in (_option(arguments, "--starttime"), _option(arguments, "--endtime"))
        )
        if since > until:
            raise SourceError(Reason.EXIT_STATUS, "sacct exited with 1", excerpt="start after end")
        states, jobids = _option(arguments, "--state").split(","), _option(arguments, "--jobs")
        # With states that are ends, the window selects by the time of the end.
        jobids = jobids and set(jobids.split(","))
        found = [
            (run, size)
            for run in sorted(self.runs, key=lambda run: (run.jobid, run.start))
            if jobids is None or str(run.jobid) in jobids
            for size in run.sizes()
            if since <= size[1] <= min(until, now - run.lag) and _state(run, size) in states
        ]
        self.sacct_calls.append(Call(now, min(until, now) - since, len(jobids or ()), len(found)))
        if len(found) > self.most_records:
            raise SourceError(Reason.TIMEOUT, "sacct gave no answer in time")
        latest = {run.jobid: run for run, _ in found}
        fields = _option(arguments, "-o", "--format").split(",")
        for run, size in found:
            if "--duplicates" in arguments or run is latest[run.jobid]:
                job, *steps = self._recorded(run, size, now)
                # slurmdbd gives only the steps that reach into the window.
                rows = [
                    job,
                    *(it for it in steps if it["End"] == "Unknown" or it["End"] >= EPOCH + since),
                ]
                is_brief = "-X" in arguments or "--allocations" in arguments
                yield from (line(row, fields) for row in (rows[:1] if is_brief else rows))

    def _recorded(self, run, size, now):
        """A resize closes a record and opens another. The step stays with the first."""
        start, end, nodes = size
        elapsed, cpus = run.active(start, end), run.cpus * len(nodes)
        submitted = run.submitted if start == run.start else start
        job = {
            "JobIDRaw": run.jobid,
            "JobID": run.jobid,
            "State": _state(run, size),
            "ExitCode": "1:0" if run.outcome == "FAILED" else "0:0",
            "User": run.user,
            "UID": UIDS[run.user],
            "Account": run.account,
            "Partition": run.partition,
            "QOS": "normal",
            "Submit": _stamp(submitted),
            "Eligible": _stamp(submitted),
            "Start": _stamp(start),
            "End": _stamp(end),
            "Elapsed": _clock_face(elapsed),
            "ElapsedRaw": elapsed,
            "Suspended": _clock_face(end - start - elapsed),
            "Timelimit": _clock_face(run.limit),
            "TimelimitRaw": run.limit // 60,
            "AllocTRES": _tres(run, nodes),
            "AllocCPUS": cpus,
            "CPUTimeRAW": cpus * elapsed,
            "NNodes": len(nodes),
            "NodeList": ",".join(nodes),
            "TotalCPU": "00:00:00",
            "MaxRSS": "",
            "TRESUsageInTot": "",
        }
        if start != run.start or not (run.is_batch or run.busy):
            return [job]
        # As if sbatch and srun took turns.
        name = "batch" if run.jobid % 2 else "0"
        step = {
            **job,
            **dict.fromkeys(("JobIDRaw", "JobID"), f"{run.jobid}.{name}"),
            **dict.fromkeys(("User", "UID", "Partition", "QOS", "Timelimit", "TimelimitRaw"), ""),
            "State": "RUNNING",
            "End": "Unknown",
        }
        if run.end <= now - run.lag:
            job["TotalCPU"] = _clock_face(run.used())
            step.update(
                State="COMPLETED" if run.outcome == "COMPLETED" else "CANCELLED",
                End=_stamp(run.end),
                TotalCPU=job["TotalCPU"],
                MaxRSS="102400K",
                TRESUsageInTot=f"cpu={job['TotalCPU']},mem={102400 * len(nodes)}K",
            )
        if run.first_step:
            # It does all the work, and the script outlasts it.
            first = {**step, "End": _stamp(run.start + run.first_step)}
            first.update(dict.fromkeys(("JobIDRaw", "JobID"), f"{run.jobid}.1"))
            return [job, {**step, "TotalCPU": "00:01"}, first]
        return [job, step]


def _state(run, size):
    return run.outcome if size[1] == run.end else "RESIZING"
