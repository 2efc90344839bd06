"""`rusage-exporter job JOBID`."""

from __future__ import annotations

import argparse
import json
from typing import Any

from rusage_exporter.cli.controller_client import ControllerClient
from rusage_exporter.controller.lookup import JOB_ROUTE
from rusage_exporter.errors import CommandError
from rusage_exporter.job_summary import advice, display
from rusage_exporter.text import printable

_MAX_LISTED = 10


def run(arguments: argparse.Namespace) -> None:
    controller = ControllerClient(arguments.url, arguments.http_config_file)
    url = controller.url
    query = {"id": arguments.jobid, "scheduler": arguments.scheduler, "schedd": arguments.schedd}
    jobs = _ask(controller, query)
    if not jobs:
        raise CommandError(
            f"{url} knows no job {arguments.jobid!r}. It may not have started, not have been seen "
            "yet, or have ended too long ago. Ended jobs are kept for an hour or, with a "
            "--state.dir, as --state.retention and --state.max-size allow"
        )
    if len(jobs) > 1:
        names = ", ".join(map(display.title, jobs[:_MAX_LISTED]))
        more = ", and more" if len(jobs) > _MAX_LISTED else ""
        how = "Give the whole id, --scheduler or --htcondor.schedd"
        raise CommandError(printable(f"{arguments.jobid!r} could be {names}{more}. {how}"))
    job = {**jobs[0], "advice": advice.advise(jobs[0])}
    if arguments.json:
        print(json.dumps(job, indent=2))
    else:
        print("\n".join(map(printable, display.describe(job))))


def _ask(controller: ControllerClient, query: dict[str, str | None]) -> list[dict[str, Any]]:
    try:
        jobs: list[dict[str, Any]] = controller.get(JOB_ROUTE, query)["jobs"]
        if not all("totals" in job for job in jobs):
            raise KeyError("totals")
    except (KeyError, TypeError) as error:
        message = f"{controller.url} is no controller exporter that collects jobs"
        raise CommandError(message) from error
    return jobs
