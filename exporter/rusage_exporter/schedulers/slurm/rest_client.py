"""Asks slurmrestd in place of Slurm's commands, and puts its records in their form."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial

from rusage_exporter.health import Reason, SourceError
from rusage_exporter.schedulers.client import (
    NODES,
    RUNNING,
    Accounting,
    ControllerStatus,
    Cpus,
    JobListing,
    ListedJob,
    NoAccountingError,
    NodeListing,
    Restriction,
    Restrictions,
    Statistics,
)
from rusage_exporter.schedulers.slurm import (
    MAX_JOBIDS,
    accounting,
    diag,
    nodes,
    ping,
    records,
    values,
)
from rusage_exporter.schedulers.slurm.rest_api import Keep, Parameters, Reply, RestApi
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
# Lists are refused with commas, and take one parameter for each entry. Before this release, which
# has v0.0.40, only the last of those is kept, silently.
_REPEATED_PARAMETERS = (23, 11, 5)
_NO_EXIT_CODES = 39
_JOB_KEYS = (
    *("job_id", "job_state", "array_job_id", "array_task_id", "array_task_string", "user_name"),
    *("user_id", "account", "partition", "qos", "tres_alloc_str", "tres_req_str", "gres_detail"),
    *("nodes", "start_time", "end_time", "eligible_time", "resize_time", "suspend_time"),
    *("pre_sus_time", "time_limit", "het_job_id", "het_job_offset", "batch_flag"),
    "state_reason",
)
_NODE_KEYS = (
    *("name", "address", "state", "state_flags", "reason"),
    *("partitions", "cpus", "alloc_cpus"),
)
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
        # Without flags it has the hidden partitions too, and also `gres_detail`.
        reply = self._api.get_reply("slurm", "jobs", lambda version: {}, _only(_JOB_KEYS))
        now = reply.made_at or asked_at

        def take(job: object) -> None:
            add_job(listing, job, now)
            if not (user := text_if_any(job, "user_name")).islower():
                self._spellings[user.lower()] = user

        listing.skipped = records.take_each("slurmrestd job", _named(reply, _JOB_KEYS), take)
        return listing

    def list_nodes(self) -> NodeListing:
        listing = NodeListing()
        reply = self._api.get_reply("slurm", "nodes", _with_hidden_partitions, _only(_NODE_KEYS))
        listing.skipped = records.take_each(
            "slurmrestd node", _named(reply, _NODE_KEYS), lambda node: add_node(listing, node)
        )
        return listing

    @property
    def max_ids(self) -> int:
        return MAX_JOBIDS if self._takes_lists(self._api.versions.get("slurmdb", 0)) else 1

    def read_accounting(
        self, since: float, jobids: Collection[str] = (), until: float | None = None
    ) -> Accounting:
        """Only a run that also began since then is final. `jobids` keeps a long window cheap."""
        listed = accounting.job_filter(jobids)
        if jobids and not listed:
            return Accounting()
        try:
            if len(listed) == 1 == self.max_ids:
                reply = self._api.get_reply("slurmdb", f"job/{listed[0]}", lambda v: {}, self._read)
            else:
                query = partial(self._ended, since, until, listed)
                reply = self._api.get_reply("slurmdb", "jobs", query, self._read)
        except SourceError as error:
            # A slurmrestd that lists jobs and has no /slurmdb/ was started without that plugin.
            if error.reason == Reason.API_VERSION and self._has_slurm_api():
                message = "slurmrestd runs without its slurmdbd plugin"
                raise NoAccountingError(error.reason, message, is_certain=False) from None
            raise accounting.explained(error) from None
        runs = accounting.Runs(since, has_resizes=reply.version >= _NEW_QUERIES)

        def take(record: object) -> None:
            if not isinstance(record, accounting.JobRecord):
                raise ValueError(record)
            if reply.version == _NO_EXIT_CODES and record.exit_code == "0:0":
                record.exit_code = ""  # it says 0 whatever the code was
            runs.add(record)

        skipped = records.take_each("slurmrestd accounting record", reply.records, take)
        found = runs.finish()
        found.skipped = skipped
        return found

    def _has_slurm_api(self) -> bool:
        if "slurm" not in self._api.versions:
            with contextlib.suppress(SourceError):
                self.ping()
        return "slurm" in self._api.versions

    def _read(self, job: object) -> accounting.JobRecord | str:
        """The record, or what is wrong with it."""
        try:
            return job_record(job, self._spellings)
        except ValueError as error:
            return str(error)

    def _takes_lists(self, version: int) -> bool:
        return version != _NEW_QUERIES or (self._api.release or ()) >= _REPEATED_PARAMETERS

    def _ended(
        self, since: float, until: float | None, jobids: Sequence[str], version: int
    ) -> Parameters:
        mark = "" if version >= _BARE_TIMES else "uts"
        window = {
            "start_time": f"{mark}{accounting.window_start(since)}",
            "end_time": "now" if until is None else f"{mark}{accounting.window_end(until)}",
        }
        if version < _NEW_QUERIES:
            # These take REQUEUED and RESIZING for PENDING, and would send the whole queue.
            states = ",".join(state for state in accounting.ENDED_STATES if state != "REQUEUED")
            return {"state": states, **window, **({"step": ",".join(jobids)} if jobids else {})}
        filters: Parameters = {"state": accounting.WANTED_STATES, "step": jobids}
        return {
            **(filters if self._takes_lists(version) else {}),
            **window,
            "show_duplicates": "true",
            # Otherwise a job that began before the window is said to have begun with it.
            "disable_truncate_usage_time": "true",
            # Before 24.05.4, either of those alone selects only jobs that no scheduler started.
            "scheduler_unset": "true",
        }

    def restrictions(self) -> Restrictions:
        """Of Slurm's settings, only this one shows in a reply."""
        try:
            self.list_nodes()
        except SourceError as error:
            if "Access/permission denied" not in error.excerpt:
                raise
            return Restrictions([Restriction("PrivateData=nodes or partitions", NODES)])
        return Restrictions()

    def read_statistics(self) -> Statistics:
        return diag.parse_json(self._api.get("slurm", "diag", lambda version: {})[0])

    def ping(self) -> list[ControllerStatus]:
        return ping.parse_json(self._api.get("slurm", "ping", lambda version: {}))


def _with_hidden_partitions(version: int) -> Parameters:
    return {"flags": "ALL"} if version >= _NEW_QUERIES else {}


def _only(keys: Sequence[str]) -> Keep:
    return lambda record: tuple(map(record.get, keys)) if isinstance(record, dict) else ()


def _named(reply: Reply, keys: Sequence[str]) -> Iterator[dict[str, object]]:
    return (dict(zip(keys, cells)) for cells in reply.records if isinstance(cells, tuple))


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
        "tres-alloc": _tres(job),
        "NodeList": text(job, "nodes"),
        "StartTime": digits(job, "start_time"),
        "EndTime": digits(job, "end_time"),
        "TimeUsed": "" if used is None else f"{used // 60}:{used % 60:02}",
        "QOS": text_if_any(job, "qos"),
        "TimeLimit": minutes and f"{minutes}:00",
        "EligibleTime": digits_if_any(job, "eligible_time"),
        "HetJobID": digits_if_any(job, "het_job_id"),
        "HetJobOffset": digits_if_any(job, "het_job_offset"),
        "BatchFlag": "1" if at(job, "batch_flag") else "0",
        "Reason": text_if_any(job, "state_reason"),
    }
    cells = [row[field] for field in records.JOB_FIELDS]
    records.add_job(listing, cells, resized_at=number_if_any(job, "resize_time"))


def _tres(job: object) -> str:
    """It names no GPU unless AccountingStorageTRES does, or only those of some types."""
    tres, detail = text(job, "tres_alloc_str") or text(job, "tres_req_str"), at(job, "gres_detail")
    if isinstance(detail, list) and "gres/gpu=" not in tres:
        gpus = values.gpus_in_detail(entry for entry in detail if isinstance(entry, str))
        return f"{tres},gres/gpu={gpus}" if gpus else tres
    return tres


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
    return next((word for word in ("REVOKED", "COMPLETING") if word in known), known[-1])


def add_node(listing: NodeListing, node: object) -> None:
    row = {
        "NodeList": text(node, "name"),
        "NodeAddr": text(node, "address"),
        "Reason": text_if_any(node, "reason"),
    }
    state = words(node, "state") + words(node, "state_flags")
    nodes.add(listing, row, state)
    total, allocated = number_if_any(node, "cpus"), number_if_any(node, "alloc_cpus")
    partitions = at(node, "partitions")
    # As sinfo counts them. It does not list a node that is yet to be built.
    if total is None or allocated is None or not isinstance(partitions, list) or "FUTURE" in state:
        return
    rest, is_out = max(total - allocated, 0), "DOWN" in state or "DRAIN" in state
    cpus = Cpus(allocated, unavailable=rest) if is_out else Cpus(allocated, idle=rest)
    for partition in partitions:
        nodes.add_cpus(listing, row["NodeList"], text_if_any(partition), cpus)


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
    # `0` or "batch" in v0.0.38, an object in v0.0.39, and "13.0" or "13.batch" since.
    name = at(step, "step", "id")
    name = at(name, "step_id") if isinstance(name, dict) else name
    steps.add(
        name=str(name).rpartition(".")[2].partition("+")[0],
        cpu=_cpu(step),
        largest_task=_memory(step, "max"),
        all_tasks=_memory(step, "total"),
        nodes=number(step, "nodes", "count") or 1,
        state=_job_state(words(step, "state")),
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
