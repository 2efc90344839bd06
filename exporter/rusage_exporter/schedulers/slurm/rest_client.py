"""Asks slurmrestd in place of Slurm's commands, and puts its records in their form."""

from __future__ import annotations

import time
from collections.abc import Collection, Mapping

from rusage_exporter.schedulers.client import (
    RUNNING,
    Accounting,
    ControllerStatus,
    JobListing,
    ListedJob,
    NodeListing,
    Statistics,
)
from rusage_exporter.schedulers.slurm import accounting, diag, ping, records, values
from rusage_exporter.schedulers.slurm.rest_api import Parameters, RestApi
from rusage_exporter.schedulers.slurm.rest_values import (
    at,
    digits,
    digits_if_any,
    items,
    number,
    number_if_any,
    text,
    text_if_any,
    words,
)

# From v0.0.40 on, queries take other parameters. Before it, an unknown one is an error.
_NEW_QUERIES = 40
# Before it, an epoch time without the `uts` in front of it is refused.
_BARE_TIMES = 42
# 26.05 refuses a list with commas, and takes one parameter for each entry. Old releases
# keep only the last of those, silently, so the ones between are asked for the whole window.
_REPEATED_PARAMETERS = 45
_SHORTEST_LIMIT = 60


class SlurmRestClient:
    jobs_source = "slurmrestd_jobs"
    nodes_source = "slurmrestd_nodes"
    accounting_source = "slurmrestd_accounting"

    def __init__(self, api: RestApi) -> None:
        self._api = api
        # slurmdbd keeps users' names in lower case, and gives no uid to look them up by.
        self._spellings: dict[str, str] = {}

    def list_jobs(self) -> JobListing:
        listing, asked_at = JobListing(queues={""}), int(time.time())
        reply = self._api.get_reply("slurm", "jobs", _with_hidden_partitions)
        now = reply.made_at or asked_at
        listing.skipped = records.take_each(
            "slurmrestd job", reply.records, lambda job: add_job(listing, job, now)
        )
        users = {text_if_any(job, "user_name") for job in reply.records}
        self._spellings.update((user.lower(), user) for user in users if not user.islower())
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
        reply = self._api.get_reply("slurmdb", "jobs", lambda v: _ended(since, jobids, v))
        runs = accounting.Runs(since, has_resizes=reply.version >= _NEW_QUERIES)
        skipped = records.take_each(
            "slurmrestd accounting record",
            reply.records,
            lambda job: runs.add(job_record(job, self._spellings)),
        )
        found = runs.finish()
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
        "start_time": str(start) if version >= _BARE_TIMES else f"uts{start}",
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


def add_job(listing: JobListing, job: object, now: int) -> None:
    state = words(job, "job_state")
    word, minutes = _job_state(state), digits_if_any(job, "time_limit")
    used = _time_used(job, state, word, now)
    row = {
        "JobID": digits(job, "job_id"),
        "ArrayJobID": digits(job, "array_job_id"),
        "ArrayTaskID": _array_tasks(job),
        "State": "SUSPENDED" if "SUSPENDED" in state and word != "COMPLETING" else word,
        # slurmrestd may run where the cluster's users have no names.
        "UserName": text(job, "user_name") or digits(job, "user_id"),
        "Account": text(job, "account"),
        "Partition": text(job, "partition"),
        "tres-alloc": text(job, "tres_alloc_str") or text(job, "tres_req_str"),
        "NodeList": text(job, "nodes"),
        "StartTime": digits(job, "start_time"),
        "EndTime": digits(job, "end_time"),
        "TimeUsed": "" if used is None else f"{used // 60}:{used % 60:02}",
        "QOS": text_if_any(job, "qos"),
        "TimeLimit": minutes and f"{minutes}:00",
        "EligibleTime": digits_if_any(job, "eligible_time"),
        "HetJobID": digits_if_any(job, "het_job_id"),
        "HetJobOffset": digits_if_any(job, "het_job_offset"),
    }
    cells = [row[field] for field in records.JOB_FIELDS]
    records.add_job(listing, cells, resized_at=number_if_any(job, "resize_time"))


def _time_used(job: object, state: list[str], word: str, now: int) -> int | None:
    """What squeue would print as TimeUsed."""
    start, end = number(job, "start_time"), number(job, "end_time")
    if "PENDING" in state or not start:
        return 0
    if state == ["COMPLETING"] and end:
        # Older versions give only this word, so a requeued job shows by its forecast. One that
        # ran to the very second of its limit is mistaken for it, until its state is final.
        minutes = number_if_any(job, "time_limit")
        if end > now + _SHORTEST_LIMIT / 2 or (minutes and end - start == minutes * 60):
            return 0
    before, changed = number_if_any(job, "pre_sus_time"), number_if_any(job, "suspend_time")
    if "SUSPENDED" in state:
        return before
    until = now if records.JOB_STATES[word] == RUNNING else end
    # `suspend_time` is that of the last suspension or resumption, and 0 without any.
    if not until or changed is None or before is None:
        return None
    return max(until - changed, 0) + before if changed else max(until - start, 0)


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


def job_record(job: object, spellings: Mapping[str, str]) -> accounting.JobRecord:
    jobid = digits(job, "job_id")
    if not jobid:
        raise ValueError("expected a job id")
    code = number(job, "exit_code", "return_code")
    signal = at(job, "exit_code", "signal")
    signalled = number(signal, "id") or number(signal, "signal_id")
    state, hosts = _job_state(words(job, "state", "current")), text(job, "nodes")
    start = None if hosts == accounting.NO_NODES else number(job, "time", "start") or None
    user, array = text_if_any(job, "user"), number_if_any(job, "array", "job_id")
    task = digits_if_any(job, "array", "task_id")
    submitted = number_if_any(job, "time", "submission") or None
    cpus, memory, gpus = records.allocation(_allocated(job))
    facts = ListedJob(
        running=False,
        user=records.name(spellings.get(user, user)),
        account=records.name(text_if_any(job, "account")),
        partition=records.partition_name(text_if_any(job, "partition")),
        array_id=f"{array}_{task}" if array and task else None,
        cpus=cpus,
        memory=memory,
        gpus=gpus,
        nodes=accounting.nodes_if_any(hosts),
        start_time=start,
        end_time=number(job, "time", "end") or None,
        outcome=records.name(state),
        elapsed=number_if_any(job, "time", "elapsed"),
        qos=records.name(text_if_any(job, "qos")),
        time_limit=accounting.time_limit(digits_if_any(job, "time", "limit")),
        wait=accounting.wait(submitted, number_if_any(job, "time", "eligible"), start),
        het_id=records.het_id(*(digits_if_any(job, "het", n) for n in ("job_id", "job_offset"))),
    )
    record = accounting.JobRecord(
        jobid=jobid,
        state=state,
        exit_code=f"0:{signalled}" if signalled else "" if code is None else f"{code}:0",
        submitted=submitted,
        # 0 whatever the steps used, but the same as sacct's where there are none.
        cpu=_cpu(job),
        facts=facts,
    )
    for step in items(job, "steps"):
        _add_step(record.steps, step)
    return record


def _allocated(job: object) -> str:
    """As sacct's AllocTRES has it. Memory is in MiB in both."""
    amounts = at(job, "tres", "allocated")
    return ",".join(
        f"{text_if_any(item, 'type')}/{text_if_any(item, 'name')}".rstrip("/")
        + f"={digits_if_any(item, 'count')}"
        for item in (amounts if isinstance(amounts, list) else ())
    )


def _add_step(steps: accounting.Steps, step: object) -> None:
    ended = _job_state(words(step, "state")) in accounting.ENDED_STATES
    # `0` or "batch" in v0.0.38, an object in v0.0.39, and "13.0" or "13.batch" since.
    name = at(step, "step", "id")
    name = at(name, "step_id") if isinstance(name, dict) else name
    steps.add(
        name=str(name).rpartition(".")[2].partition("+")[0],
        cpu=_cpu(step),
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
