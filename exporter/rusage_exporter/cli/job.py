"""`rusage-exporter job JOBID`."""

from __future__ import annotations

import argparse
import json
from typing import Any

from rusage_exporter.cli.controller_client import ControllerClient
from rusage_exporter.controller.lookup import JOB_ROUTE
from rusage_exporter.errors import CommandError
from rusage_exporter.job_summary import display, reply
from rusage_exporter.text import printable, some


def run(arguments: argparse.Namespace) -> None:
    controller = ControllerClient(arguments.url, arguments.http_config_file)
    query = {"id": arguments.jobid, "scheduler": arguments.scheduler, "schedd": arguments.schedd}
    found = _ask(controller, query)
    if not found["jobs"]:
        raise CommandError(printable(_why_none(found, arguments.jobid, controller.url)))
    if len(found["jobs"]) > 1 and "array" not in found:
        names = some(map(display.title, found["jobs"]))
        how = "Give the whole id, --scheduler or --htcondor.schedd"
        raise CommandError(printable(f"{arguments.jobid!r} could be {names}. {how}"))
    print(json.dumps(reply.figures(found), indent=2) if arguments.json else reply.text(found))


def _why_none(found: dict[str, Any], typed: str, url: str) -> str:
    if pending := found.get("pending"):
        waits = display.waiting(pending)
        if pending["jobid"] != typed.strip():
            return f"no run of {typed!r} is known, and job {pending['jobid']} is {waits}"
        return f"{pending['scheduler']} job {typed} has not started: it is {waits}"
    message = (
        f"{url} knows no job {typed!r}. It may not have started, not have been seen "
        "yet, or have ended too long ago. Ended jobs are kept for an hour or, with a "
        "--state.dir, as --state.retention and --state.max-size allow"
    )
    if other := found.get("other_scheduler"):
        message += f". If you mean a job of {other}, add --scheduler {other}"
    return message


def _ask(controller: ControllerClient, query: dict[str, str | None]) -> dict[str, Any]:
    try:
        found: dict[str, Any] = controller.get(JOB_ROUTE, query)
        if not all("totals" in job for job in found["jobs"]):
            raise KeyError("totals")
    except (KeyError, TypeError) as error:
        message = f"{controller.url} is no controller exporter that collects jobs"
        raise CommandError(message) from error
    return found
