"""`rusage-exporter job JOBID`."""

from __future__ import annotations

import argparse
import json
from typing import Any

import requests

from rusage_exporter.config import values
from rusage_exporter.controller.lookup import JOB_ROUTE
from rusage_exporter.errors import CommandError, UsageError
from rusage_exporter.job_summary import advice, display
from rusage_exporter.text import printable
from rusage_exporter.web.client import Credentials
from rusage_exporter.web.session import explain_redirect, explain_tls_failure

_TIMEOUT = 30
_MAX_LISTED = 10


def run(arguments: argparse.Namespace) -> None:
    try:
        url = values.url(arguments.url)
    except ValueError as error:
        raise UsageError(f"--controller.url: {error}") from error
    credentials = Credentials.load(arguments.http_config_file, url)
    query = {"id": arguments.jobid, "scheduler": arguments.scheduler, "schedd": arguments.schedd}
    jobs = _ask(url, query, credentials)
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


def _ask(url: str, query: dict[str, str | None], credentials: Credentials) -> list[dict[str, Any]]:
    try:
        with credentials.session() as session:
            reply = session.get(url + JOB_ROUTE, params=query, timeout=_TIMEOUT)
    except requests.exceptions.SSLError as error:
        raise CommandError(explain_tls_failure(url, error)) from error
    except requests.RequestException as error:
        raise CommandError(f"no answer from {url}; is --controller.url right?") from error
    if reply.is_redirect:
        raise CommandError(printable(explain_redirect(url, reply)))
    if reply.status_code in (requests.codes.unauthorized, requests.codes.forbidden):
        raise CommandError(f"{url} refused access. Give credentials with --http.config.file")
    if reply.status_code in (requests.codes.service_unavailable, requests.codes.bad_request):
        raise CommandError(printable(f"{url}: {reply.text.strip()[:300]}"))
    try:
        jobs: list[dict[str, Any]] = reply.json()["jobs"]
        if not all("totals" in job for job in jobs):
            raise KeyError("totals")
    except (ValueError, KeyError, TypeError) as error:
        raise CommandError(f"{url} is no controller exporter that collects jobs") from error
    return jobs
