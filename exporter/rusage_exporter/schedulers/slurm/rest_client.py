"""Asks slurmrestd what is otherwise asked of squeue, sinfo, sacct, sdiag and scontrol."""

from __future__ import annotations

from collections.abc import Collection

from rusage_exporter.schedulers.books import Books
from rusage_exporter.schedulers.controllers import Controller, Statistics
from rusage_exporter.schedulers.listing import JobListing, NodeListing
from rusage_exporter.schedulers.slurm import claims, diag, ping, records, rest_records, rows
from rusage_exporter.schedulers.slurm.rest_api import Parameters, RestApi

# From v0.0.40 on, queries take other parameters. Before it, an unknown one is an error.
_NEW_QUERIES = 40
# 26.05 refuses a list with commas, and takes one parameter for each entry. Old releases
# keep only the last of those, silently, so the ones between are asked for the whole window.
_REPEATED_PARAMETERS = 45


class SlurmRestClient:
    jobs_source = "slurmrestd_jobs"
    nodes_source = "slurmrestd_nodes"
    books_source = "slurmrestd_accounting"

    def __init__(self, api: RestApi) -> None:
        self._api = api

    def list_jobs(self) -> JobListing:
        listing = JobListing(queues={""})
        listing.skipped = records.take_each(
            "slurmrestd job",
            self._api.get("slurm", "jobs", _with_hidden_partitions),
            lambda job: rows.add_job(listing, rest_records.job_row(job)),
        )
        return listing

    def list_nodes(self) -> NodeListing:
        listing = NodeListing()
        listing.skipped = records.take_each(
            "slurmrestd node",
            self._api.get("slurm", "nodes", _with_hidden_partitions),
            lambda node: rows.add_node(listing, rest_records.node_row(node)),
        )
        return listing

    def read_books(self, since: float, jobids: Collection[str] = ()) -> Books:
        """Only a run that also began since then is final. `jobids` keeps a long window cheap."""
        runs: list[claims.Run] = []
        skipped = records.take_each(
            "slurmrestd accounting record",
            self._api.get("slurmdb", "jobs", lambda version: _ended(since, jobids, version)),
            lambda job: runs.append(rest_records.run(job)),
        )
        books = claims.books(runs, since)
        books.skipped = skipped
        return books

    def read_statistics(self) -> Statistics:
        return diag.parse_json(self._api.get("slurm", "diag", lambda version: {})[0])

    def ping(self) -> list[Controller]:
        return ping.parse_json(self._api.get("slurm", "ping", lambda version: {}))


def _with_hidden_partitions(version: int) -> Parameters:
    return {"flags": "ALL"} if version >= _NEW_QUERIES else {}


def _ended(since: float, jobids: Collection[str], version: int) -> Parameters:
    start, listed = claims.window_start(since), claims.job_filter(jobids)
    if version < _NEW_QUERIES:
        # These take REQUEUED and RESIZING for PENDING, and would send the whole queue.
        states = ",".join(state for state in claims.ENDED_STATES if state != "REQUEUED")
        only = {"step": ",".join(listed)} if listed else {}
        return {"state": states, "start_time": f"uts{start}", "end_time": "now", **only}
    filters: Parameters = {"state": claims.WANTED_STATES, "step": listed}
    return {
        **(filters if version >= _REPEATED_PARAMETERS else {}),
        "start_time": str(start),
        "end_time": "now",
        "show_duplicates": "true",
        # Otherwise a job that began before the window is said to have begun with it.
        "disable_truncate_usage_time": "true",
    }
