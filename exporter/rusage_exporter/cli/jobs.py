"""`rusage-exporter jobs`."""

from __future__ import annotations

import argparse
import time
from collections.abc import Iterator, Sequence

from rusage_exporter.cli import listing
from rusage_exporter.cli.controller_client import ControllerClient
from rusage_exporter.controller.listing.query import RUNS_ROUTE, USERS_ARE_HIDDEN
from rusage_exporter.errors import CommandError
from rusage_exporter.text import counted
from rusage_exporter.usage_report import columns, wording
from rusage_exporter.usage_report.answer import Row, total_of_runs
from rusage_exporter.usage_report.columns import OF_RUNS, RUN_TABLE, Column
from rusage_exporter.usage_report.selection import Selection, parsed

_FIRST_ORDER = {"idle": "idle_seconds", "array": "jobid"}


def run(arguments: argparse.Namespace) -> None:
    selection = Selection.of(arguments, time.time())
    orders = [name for key, name in _FIRST_ORDER.items() if key in selection.filters]
    order = orders[0] if orders else "start_time_seconds"
    if arguments.sort is not None:
        order = parsed("--sort", lambda it: columns.named(it, OF_RUNS, RUN_TABLE), arguments.sort)
    controller = ControllerClient(arguments.url, arguments.http_config_file)
    answer = listing.fetch(controller, RUNS_ROUTE, selection)
    if order == "user" and answer.hides_users:
        raise CommandError(f"{controller.url}: {USERS_ARE_HIDDEN}")
    listing.refuse_if_unreached(answer)
    runs = columns.in_order(columns.in_order(answer.rows, "start_time_seconds"), "jobid")
    runs = columns.in_order(runs, order, reverse=arguments.reverse)
    total = total_of_runs(runs, selection.until or float("inf"))
    if arguments.format != "table":
        listing.print_data(arguments.format, "Runs", answer, OF_RUNS, runs, total)
        return
    for each in runs:
        each["job"] = columns.job_name(each)
    shown = list(_columns(runs, selection, order))
    listing.print_table(
        "Runs", answer, shown, runs, [*wording.summary(answer, total), *_notes(runs)]
    )


def _columns(runs: Sequence[Row], selection: Selection, order: str) -> Iterator[Column]:
    for column in wording.worth_showing(RUN_TABLE, runs):
        name = column.name
        is_asked_for = name == "idle_seconds" and "idle" in selection.filters
        is_needed = name in ("scheduler", "schedd") and _tells_apart(name, runs)
        if is_asked_for or is_needed or name == order != "start_time_seconds":
            yield column._replace(spare=0)
        elif name in ("scheduler", "schedd", *selection.filters.keys() - {"state"}):
            if len({run.get(name) for run in runs} - {None}) > 1:
                yield column
        elif name != "idle_seconds":
            yield column
    if order not in ("jobid", "array_id", *(column.name for column in RUN_TABLE)):
        yield columns.plain(order)


def _tells_apart(name: str, runs: Sequence[Row]) -> bool:
    """Whether two rows would otherwise seem to be of one job."""
    pairs = {(run["job"], run[name]) for run in runs if name in run}
    return len(pairs) > len({job for job, _ in pairs})


def _notes(runs: Sequence[Row]) -> Iterator[str]:
    if crossing := sum(run.get("period_share_ratio", 1) < 1 for run in runs):
        yield (
            f"The period's edges cut {counted(crossing, 'run')}. A row shows the whole run, and "
            "these sums only its share."
        )
    if partial := sum(bool(run.get("incomplete")) and "cpu_seconds" in run for run in runs):
        yield f"Nodes measured only a part of {counted(partial, 'run')}."
