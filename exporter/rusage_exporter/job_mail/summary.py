"""Which reply of the controller exporter is the measured summary of a letter's job."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping
from typing import Any

from rusage_exporter.job_mail.letter import Letter
from rusage_exporter.job_summary import reply

_SAME_START_SECONDS = 2
# Slurm's own queue of mails may have held it for this long.
_LONGEST_DELAY_SECONDS = 3600


def query(letter: Letter) -> dict[str, str]:
    said = letter.variables
    jobid = said.get("SLURM_ARRAY_JOB_ID", said["SLURM_JOB_ID"])
    # One task has the id of the whole array.
    if "SLURM_ARRAY_TASK_ID" in said and not letter.is_for_array:
        jobid += f"_{said['SLURM_ARRAY_TASK_ID']}"
    return {"id": jobid, "scheduler": "slurm"}


def body(letter: Letter, found: Mapping[str, Any], *, is_last_try: bool) -> str | None:
    """None while the figures are not in, and empty if no node has measured the job."""
    jobs = found["jobs"]
    if letter.is_for_array:
        count = int(letter.variables.get("SLURM_ARRAY_TASK_COUNT", 1))
        is_whole = found.get("is_truncated") or len(jobs) >= count
    else:
        is_whole = len(jobs) == 1 and _is_the_run(letter, jobs[0])
    user = letter.variables.get("SLURM_JOB_USER")
    if (
        not is_whole
        or any(job["state"] != "ended" or job.get("user", user) != user for job in jobs)
        or not (is_last_try or all(map(_is_final, jobs)))
    ):
        return None
    if not any("cpu_seconds_total" in job["totals"] for job in jobs):
        return ""
    # Some mailx obey a line that begins with a tilde.
    return textwrap.indent(f"{reply.text(found)}\n", " ", lambda line: line.startswith("~"))


def _is_final(job: Mapping[str, Any]) -> bool:
    """Unless it was read at its end, only the accounting knows of a step that ran out of memory."""
    was_read = job["nodes"] and all(node.get("usage_final") for node in job["nodes"])
    return "verdicts" in job or bool(was_read and "outcome" in job)


def _is_the_run(letter: Letter, job: Mapping[str, Any]) -> bool:
    """And not one from before a requeue, or an older job with this id."""
    totals = job["totals"]
    # Slurm 22.05 does not give it.
    if start := letter.variables.get("SLURM_JOB_START_TIME"):
        return bool(abs(totals.get("start_time_seconds", 0) - int(start)) <= _SAME_START_SECONDS)
    restarts = int(letter.variables.get("SLURM_JOB_RESTART_COUNT", 0))
    is_recent = totals.get("end_time_seconds", 0) > letter.written_at - _LONGEST_DELAY_SECONDS
    return is_recent and len(job.get("earlier_runs", ())) >= restarts
