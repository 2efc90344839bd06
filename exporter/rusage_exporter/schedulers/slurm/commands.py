"""Asks Slurm with one squeue, one sinfo and one sacct."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager

from rusage_exporter.config.settings import Settings
from rusage_exporter.health import SourceError
from rusage_exporter.kernel.users import Users
from rusage_exporter.schedulers import command
from rusage_exporter.schedulers.client import Accounting, JobListing, NodeListing
from rusage_exporter.schedulers.slurm import accounting, nodes, sacct, squeue
from rusage_exporter.schedulers.slurm.records import JOB_FIELDS

KEPT_VARIABLES = ("SLURM_CONF", "SLURM_JWT", "SLURM_SACK_")
_Lines = AbstractContextManager[Iterator[str]]


class SlurmClient:
    jobs_source, nodes_source, accounting_source = "squeue", "sinfo", "sacct"

    def __init__(self, settings: Settings, timeout: float) -> None:
        self._timeout = timeout
        self._users = Users("/")

    def list_jobs(self) -> JobListing:
        with self._list(["squeue", "--states=all", "--noconvert"], JOB_FIELDS) as lines:
            return squeue.parse_jobs(lines)

    def list_nodes(self) -> NodeListing:
        with self._list(["sinfo", "--Node"], nodes.FIELDS) as lines:
            return nodes.parse(lines)

    def read_accounting(
        self, since: float, jobids: Collection[str] = (), until: float | None = None
    ) -> Accounting:
        """Only a run that also began since then is final. `jobids` keeps a long window cheap."""
        # With states, the window selects by the time of the end, and needs both of its bounds.
        window = [
            f"--state={','.join(accounting.WANTED_STATES)}",
            # `uts` marks an epoch time, which no time zone can shift.
            f"--starttime=uts{accounting.window_start(since)}",
            "--endtime=now" if until is None else f"--endtime=uts{accounting.window_end(until)}",
        ]
        if listed := accounting.job_filter(jobids):
            window.append(f"--jobs={','.join(listed)}")
        elif jobids:
            return Accounting()
        form = ["--noheader", "--parsable", "--noconvert", "-o", ",".join(sacct.FIELDS)]
        try:
            with self._stream(["sacct", "--allusers", "--duplicates", *window, *form]) as lines:
                return sacct.parse(lines, since, self._users.known_name)
        except SourceError as error:
            raise accounting.explained(error) from None

    def _list(self, arguments: list[str], fields: Sequence[str]) -> _Lines:
        # `Field:|` is the whole value and then the bar. A bare field is cut at 20 characters.
        columns = ",".join(f"{field}:|" for field in fields)
        return self._stream([*arguments, "--noheader", "--all", "-O", columns])

    def _stream(self, arguments: list[str]) -> _Lines:
        environment = {
            **command.clean_environment(*KEPT_VARIABLES),
            "SLURM_TIME_FORMAT": "%s",
            # Otherwise a long list of array tasks is cut short.
            "SLURM_BITSTR_LEN": "0",
        }
        # Under FederationParameters=fed_display, each command would answer for the siblings too.
        return command.stream([*arguments, "--local"], environment, self._timeout)
