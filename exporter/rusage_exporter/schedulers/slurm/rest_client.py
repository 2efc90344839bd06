"""Asks slurmrestd in place of Slurm's commands, and puts its records in their form."""

from __future__ import annotations

from collections.abc import Collection

from rusage_exporter.schedulers.client import (
    Accounting,
    ControllerStatus,
    JobListing,
    NodeListing,
    Statistics,
)
from rusage_exporter.schedulers.slurm import accounting, diag, ping, records, values
from rusage_exporter.schedulers.slurm.rest_api import Parameters, RestApi
from rusage_exporter.schedulers.slurm.rest_values import at, digits, items, number, text, words

# From v0.0.40 on, queries take other parameters. Before it, an unknown one is an error.
_NEW_QUERIES = 40
# 26.05 refuses a list with commas, and takes one parameter for each entry. Old releases
# keep only the last of those, silently, so the ones between are asked for the whole window.
_REPEATED_PARAMETERS = 45


class SlurmRestClient:
    jobs_source = "slurmrestd_jobs"
    nodes_source = "slurmrestd_nodes"
    accounting_source = "slurmrestd_accounting"

    def __init__(self, api: RestApi) -> None:
        self._api = api

    def list_jobs(self) -> JobListing:
        listing = JobListing(queues={""})
        listing.skipped = records.take_each(
            "slurmrestd job",
            self._api.get("slurm", "jobs", _with_hidden_partitions),
            lambda job: records.add_job(listing, job_row(job)),
        )
        return listing

    def list_nodes(self) -> NodeListing:
        listing = NodeListing()
        listing.skipped = records.take_each(
            "slurmrestd node",
            self._api.get("slurm", "nodes", _with_hidden_partitions),
            lambda node: records.add_node(listing, node_row(node)),
        )
        return listing

    def read_accounting(self, since: float, jobids: Collection[str] = ()) -> Accounting:
        """Only a run that also began since then is final. `jobids` keeps a long window cheap."""
        runs: list[accounting.JobRecord] = []
        skipped = records.take_each(
            "slurmrestd accounting record",
            self._api.get("slurmdb", "jobs", lambda version: _ended(since, jobids, version)),
            lambda job: runs.append(job_record(job)),
        )
        found = accounting.from_records(runs, since)
        found.skipped = skipped
        return found

    def read_statistics(self) -> Statistics:
        return diag.parse_json(self._api.get("slurm", "diag", lambda version: {})[0])

    def ping(self) -> list[ControllerStatus]:
        return ping.parse_json(self._api.get("slurm", "ping", lambda version: {}))


def _with_hidden_partitions(version: int) -> Parameters:
    return {"flags": "ALL"} if version >= _NEW_QUERIES else {}


def _ended(since: float, jobids: Collection[str], version: int) -> Parameters:
    start, listed = accounting.window_start(since), accounting.job_filter(jobids)
    if version < _NEW_QUERIES:
        # These take REQUEUED and RESIZING for PENDING, and would send the whole queue.
        states = ",".join(state for state in accounting.ENDED_STATES if state != "REQUEUED")
        only = {"step": ",".join(listed)} if listed else {}
        return {"state": states, "start_time": f"uts{start}", "end_time": "now", **only}
    filters: Parameters = {"state": accounting.WANTED_STATES, "step": listed}
    return {
        **(filters if version >= _REPEATED_PARAMETERS else {}),
        "start_time": str(start),
        "end_time": "now",
        "show_duplicates": "true",
        # Otherwise a job that began before the window is said to have begun with it.
        "disable_truncate_usage_time": "true",
    }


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
    known = [word for word in state if word in records.JOB_STATES]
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


def job_record(job: object) -> accounting.JobRecord:
    jobid = digits(job, "job_id")
    if not jobid:
        raise ValueError("expected a job id")
    code = number(job, "exit_code", "return_code")
    signal = at(job, "exit_code", "signal")
    signalled = number(signal, "id") or number(signal, "signal_id")
    return accounting.JobRecord(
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


def _step(step: object) -> accounting.Step:
    ended = _job_state(words(step, "state")) in accounting.ENDED_STATES
    # `0` or "batch" in v0.0.38, an object in v0.0.39, and "13.0" or "13.batch" since.
    name = at(step, "step", "id")
    name = at(name, "step_id") if isinstance(name, dict) else name
    return accounting.Step(
        name=str(name).rpartition(".")[2].partition("+")[0],
        cpu=_cpu(step) if ended else None,
        largest_task=_memory(step, "max"),
        all_tasks=_memory(step, "total"),
        nodes=number(step, "nodes", "count") or 1,
        ended=ended,
    )


def _cpu(record: object) -> float | None:
    seconds = number(record, "time", "total", "seconds")
    if seconds is None or seconds >= values.MAX_CPU_SECONDS:
        return None
    return seconds + (number(record, "time", "total", "microseconds") or 0) / 1e6


def _memory(step: object, statistic: str) -> float | None:
    # Despite its name, "requested" is sacct's TRESUsageIn, in bytes.
    amounts = items(step, "tres", "requested", statistic)
    return next((number(item, "count") for item in amounts if at(item, "type") == "mem"), None)
