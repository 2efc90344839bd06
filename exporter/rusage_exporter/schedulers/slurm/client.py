"""Lists Slurm's jobs and nodes with one squeue and one sinfo."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

from rusage_exporter.health import SourceError
from rusage_exporter.schedulers import command
from rusage_exporter.schedulers.listing import (
    FINISHED,
    PENDING,
    RUNNING,
    JobListing,
    ListedJob,
    ListedNode,
    NodeListing,
)
from rusage_exporter.schedulers.slurm import values
from rusage_exporter.schedulers.slurm.layout import SlurmLayout
from rusage_exporter.settings import Settings
from rusage_exporter.usage import JobKey

# No free text: a job's name can hold the delimiter and newlines, and squeue escapes neither.
JOB_FIELDS = (
    "JobID",
    "ArrayJobID",
    "ArrayTaskID",
    "State",
    "UserName",
    "Account",
    "Partition",
    "tres-alloc",
    "NodeList",
    "StartTime",
    "EndTime",
)
NODE_FIELDS = ("NodeList", "NodeAddr", "StateLong")

_STATES = {
    state: kind
    for kind, states in {
        PENDING: "PENDING REQUEUED REQUEUE_FED REQUEUE_HOLD RESV_DEL_HOLD SPECIAL_EXIT EXPEDITING",
        RUNNING: "RUNNING CONFIGURING RESIZING SIGNALING STOPPED SUSPENDED",
        FINISHED: "BOOT_FAIL CANCELLED COMPLETED COMPLETING DEADLINE FAILED NODE_FAIL "
        "OUT_OF_MEMORY PREEMPTED REVOKED STAGE_OUT TIMEOUT",
    }.items()
    for state in states.split()
}
# "draining" and "failing" nodes still run jobs, so they are up.
_NODE_STATES_NOT_UP = {"down", "drained", "drain", "fail", "future", "inval", "unknown"}
# Suffixes for powered off, powering up, powering down, and told to reboot.
_NODE_MARKS_NOT_UP = set("~#%^")
_NODE_STATE = re.compile(r"([a-z_+]+)([*~#!%$@^-]*)")


def _parse_rows(
    name: str, output: str, fields: Sequence[str], take: Callable[[dict[str, str]], None]
) -> list[SourceError]:
    """Hand each line to `take`, and return the errors of those that it could not use."""
    skipped = []
    lines = [line for line in output.split("\n") if line.strip()]
    for number, line in enumerate(lines, 1):
        *cells, rest = (cell.strip() for cell in line.split("|"))
        try:
            if rest or len(cells) != len(fields):
                raise ValueError(f"expected {len(fields)} fields")
            take(dict(zip(fields, cells)))
        except ValueError as error:
            skipped.append(
                SourceError("malformed", f"{name} line {number}: {error}: {line!r:.200}")
            )
    if lines and len(skipped) == len(lines):
        raise skipped[0]
    return skipped


def parse_jobs(output: str) -> JobListing:
    listing = JobListing(queues={""})
    listing.skipped = _parse_rows("squeue", output, JOB_FIELDS, lambda row: _add_job(listing, row))
    return listing


def _add_job(listing: JobListing, row: dict[str, str]) -> None:
    state = _STATES.get(row["State"].partition(" ")[0])
    if state is None or not row["JobID"][:1].isdigit():
        raise ValueError("expected a job id and a known state")
    task = values.text(row["ArrayTaskID"])
    count = values.array_size(task) if task else 1
    if state != PENDING:
        cpus, memory = values.allocation(row["tres-alloc"])
        partition = values.text(row["Partition"])
        listing.jobs[JobKey(SlurmLayout.scheduler, row["JobID"])] = ListedJob(
            running=state == RUNNING,
            user=values.text(row["UserName"]),
            account=values.text(row["Account"]),
            # A job that never started still names every partition that it could have run in.
            partition=None if partition is None or "," in partition else partition,
            array_id=f"{row['ArrayJobID']}_{task}" if task else None,
            cpus=cpus,
            memory=memory,
            nodes=values.hosts(values.text(row["NodeList"]) or ""),
            start_time=values.epoch(row["StartTime"]),
            # While a job runs, this field is its time limit.
            end_time=values.epoch(row["EndTime"]) if state == FINISHED else None,
        )
    listing.counts[state] += count


def parse_nodes(output: str) -> NodeListing:
    listing = NodeListing()

    def add_node(row: dict[str, str]) -> None:
        state = _NODE_STATE.fullmatch(row["StateLong"].lower())
        if state is None or not row["NodeList"]:
            raise ValueError("expected a node's name and state")
        words, marks = set(state[1].split("+")), set(state[2])
        up = not (words & _NODE_STATES_NOT_UP or marks & _NODE_MARKS_NOT_UP)
        listing.nodes[row["NodeList"]] = ListedNode(
            values.text(row["NodeAddr"]) or row["NodeList"], up
        )

    listing.skipped = _parse_rows("sinfo", output, NODE_FIELDS, add_node)
    return listing


class SlurmClient:
    jobs_source, nodes_source, books_source = "squeue", "sinfo", "sacct"

    def __init__(self, settings: Settings, timeout: float) -> None:
        self._timeout = timeout

    def list_jobs(self) -> JobListing:
        return parse_jobs(self._run(["squeue", "--states=all", "--noconvert"], JOB_FIELDS))

    def list_nodes(self) -> NodeListing:
        return parse_nodes(self._run(["sinfo", "--Node"], NODE_FIELDS))

    def _run(self, arguments: list[str], fields: Sequence[str]) -> str:
        environment = {
            **command.clean_environment("SLURM_CONF", "SLURM_JWT", "SLURM_SACK_"),
            "SLURM_TIME_FORMAT": "%s",
            # Otherwise a long list of array tasks is cut short.
            "SLURM_BITSTR_LEN": "0",
        }
        # `Field:|` is the whole value and then the bar. A bare field is cut at 20 characters.
        columns = ",".join(f"{field}:|" for field in fields)
        return command.run(
            [*arguments, "--noheader", "--all", "-O", columns], environment, self._timeout
        )
