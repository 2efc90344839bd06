"""Puts slurmrestd's records in the form that squeue, sinfo and sacct give them."""

from __future__ import annotations

from rusage_exporter.schedulers.slurm import claims, rows, values
from rusage_exporter.schedulers.slurm.rest_values import at, digits, items, number, text, words

_NODE_MARKS = {
    "POWERED_DOWN": "~",
    "POWERING_UP": "#",
    "POWERING_DOWN": "%",
    "REBOOT_ISSUED": "^",
}


def job_row(job: object) -> dict[str, str]:
    return {
        "JobID": digits(job, "job_id"),
        "ArrayJobID": digits(job, "array_job_id"),
        "ArrayTaskID": _array_tasks(job),
        "State": _job_state(words(job, "job_state")),
        # slurmrestd may run where the cluster's users have no names.
        "UserName": text(job, "user_name") or digits(job, "user_id"),
        "Account": text(job, "account"),
        "Partition": text(job, "partition"),
        "tres-alloc": text(job, "tres_alloc_str") or text(job, "tres_req_str"),
        "NodeList": text(job, "nodes"),
        "StartTime": digits(job, "start_time"),
        "EndTime": digits(job, "end_time"),
    }


def _array_tasks(job: object) -> str:
    tasks = text(job, "array_task_string")
    # slurmrestd cuts a long list short, as in `1,4,10...`. Only the whole entries can be counted.
    if "..." in tasks:
        return tasks.partition("...")[0].rpartition(",")[0]
    return tasks or digits(job, "array_task_id")


def _job_state(state: list[str]) -> str:
    """The one word that the commands print: a flag where there is one, else the base state."""
    known = [word for word in state if word in rows.JOB_STATES]
    if not known:
        raise ValueError("expected a known state")
    return "COMPLETING" if "COMPLETING" in known else known[-1]


def node_row(node: object) -> dict[str, str]:
    state = words(node, "state") + words(node, "state_flags")
    if not state:
        raise ValueError("expected a node's state")
    busy = not {"ALLOCATED", "MIXED", "COMPLETING"}.isdisjoint(state)
    if "INVALID_REG" in state or "INVALID" in state:
        word = "inval"
    elif "DRAIN" in state:
        word = "draining" if busy else "drained"
    elif "FAIL" in state:
        word = "failing" if busy else "fail"
    else:
        word = state[0]
    marks = "".join(_NODE_MARKS.get(flag, "") for flag in state)
    return {
        "NodeList": text(node, "name"),
        "NodeAddr": text(node, "address"),
        "StateLong": word + marks,
    }


def run(job: object) -> claims.Run:
    jobid = digits(job, "job_id")
    if not jobid:
        raise ValueError("expected a job id")
    code = number(job, "exit_code", "return_code")
    signal = at(job, "exit_code", "signal")
    signalled = number(signal, "id") or number(signal, "signal_id")
    return claims.Run(
        jobid=jobid,
        state=_job_state(words(job, "state", "current")),
        exit_code=f"0:{signalled}" if signalled else None if code is None else f"{code}:0",
        nodes=text(job, "nodes"),
        start_time=number(job, "time", "start") or None,
        end_time=number(job, "time", "end") or None,
        # 0 whatever the steps used, but the same as sacct's where there are none.
        cpu=_cpu(job),
        steps=[_step(step) for step in items(job, "steps")],
    )


def _step(step: object) -> claims.Step:
    ended = _job_state(words(step, "state")) in claims.ENDED_STATES
    # `0` or "batch" in v0.0.38, an object in v0.0.39, and "13.0" or "13.batch" since.
    name = at(step, "step", "id")
    name = at(name, "step_id") if isinstance(name, dict) else name
    return claims.Step(
        name=str(name).rpartition(".")[2].partition("+")[0],
        cpu=_cpu(step) if ended else None,
        largest_task=_memory(step, "max"),
        all_tasks=_memory(step, "total"),
        nodes=number(step, "nodes", "count") or 1,
        ended=ended,
    )


def _cpu(record: object) -> float | None:
    seconds = number(record, "time", "total", "seconds")
    if seconds is None or seconds >= values.MOST_CPU_SECONDS:
        return None
    return seconds + (number(record, "time", "total", "microseconds") or 0) / 1e6


def _memory(step: object, statistic: str) -> float | None:
    # Despite its name, "requested" is sacct's TRESUsageIn, in bytes.
    amounts = items(step, "tres", "requested", statistic)
    return next((number(item, "count") for item in amounts if at(item, "type") == "mem"), None)
