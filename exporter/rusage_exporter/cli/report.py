"""`rusage-exporter report`."""

from __future__ import annotations

import argparse
import sys
import time
from collections.abc import Iterator, Sequence

from rusage_exporter.cli import listing
from rusage_exporter.cli.controller_client import ControllerClient
from rusage_exporter.controller.listing.query import NAMES, REPORT_ROUTE
from rusage_exporter.usage_report import columns, page, steps, wording
from rusage_exporter.usage_report.answer import Answer, Row, grouped, total
from rusage_exporter.usage_report.columns import GROUP_TABLE, OF_GROUPS, Column
from rusage_exporter.usage_report.selection import Selection, items, parsed


def run(arguments: argparse.Namespace) -> None:
    selection = Selection.of(arguments, time.time())
    by = parsed("--by", _dimensions, arguments.by or ["user"])
    names = [*by, *OF_GROUPS]
    order = parsed("--sort", lambda it: columns.named(it, names, GROUP_TABLE), arguments.sort)
    controller = ControllerClient(arguments.url, arguments.http_config_file)
    answer = listing.fetch(controller, REPORT_ROUTE, selection, by)
    listing.refuse_if_unreached(answer)
    groups, whole = grouped(answer.rows, by), total(answer.rows)
    for name in (*reversed(by), "cpu_seconds"):
        groups = columns.in_order(groups, name)
    groups = columns.in_order(groups, order, reverse=arguments.reverse)
    subject = f"Usage by {' and '.join(by)}"
    if arguments.format in ("csv", "json"):
        listing.print_data(arguments.format, subject, answer, names, groups, whole)
    elif arguments.format == "html":
        sys.stdout.write(page.render(answer, by, groups, whole, _timeline(controller, answer)))
    else:
        shown = list(_columns(by, groups, order))
        listing.print_table(subject, answer, shown, groups, wording.summary(answer, whole))


def _dimensions(given: Sequence[str]) -> list[str]:
    names = items([text.lower() for text in given])
    found = list(
        dict.fromkeys("account" if it == "group" else it.removesuffix("s") for it in names)
    )
    if not set(found) <= set(NAMES):
        raise ValueError(f"expected any of {', '.join(NAMES)}")
    return found


def _columns(by: Sequence[str], groups: Sequence[Row], order: str) -> Iterator[Column]:
    yield from (Column(name, name.upper()) for name in by)
    for column in wording.worth_showing(GROUP_TABLE, groups):
        yield column._replace(spare=0) if column.name == order else column
    if order not in (*by, *(column.name for column in GROUP_TABLE)):
        yield columns.plain(order)


def _timeline(
    controller: ControllerClient, answer: Answer
) -> tuple[str, list[tuple[steps.Step, Row]]]:
    unit, cut = steps.cut(answer.since, answer.until)
    found = []
    for step in cut if answer.rows else ():
        selection = answer.selection._replace(since=step.since, until=step.until)
        found.append((step, total(listing.fetch(controller, REPORT_ROUTE, selection).rows)))
    return unit, found
