"""What `jobs` and `report` share: asking for a listing, and printing it."""

from __future__ import annotations

import io
import sys
from collections.abc import Iterable, Sequence
from functools import partial

from rusage_exporter.cli.controller_client import ControllerClient
from rusage_exporter.errors import CommandError
from rusage_exporter.usage_report import columns, data, terminal, wording
from rusage_exporter.usage_report.answer import Answer, Row
from rusage_exporter.usage_report.selection import Selection

# A page waits for the poll that is under way, and for other people's pages.
_TIMEOUT = 120


def fetch(
    controller: ControllerClient, route: str, selection: Selection, by: Sequence[str] = ()
) -> Answer:
    try:
        return Answer.fetch(partial(controller.get, timeout=_TIMEOUT), route, selection, by)
    except (KeyError, TypeError) as error:
        message = "is no controller exporter that collects jobs, or is of an earlier release"
        raise CommandError(f"{controller.url} {message}") from error


def refuse_if_unreached(answer: Answer) -> None:
    """An empty table would read as no use."""
    if answer.is_before_history and not answer.rows and answer.shortfall:
        raise CommandError(answer.shortfall)


def print_data(
    kind: str, subject: str, answer: Answer, names: Sequence[str], rows: Sequence[Row], total: Row
) -> None:
    _allow_any_name()
    if kind == "csv":
        data.write_csv(names, rows, sys.stdout)
        print(wording.heading(subject, answer), file=sys.stderr)
    else:
        known = {name: total[name] for name in columns.OF_GROUPS if name in total}
        data.write_json(answer, names, rows, known, sys.stdout)
    if answer.shortfall:
        print(answer.shortfall, file=sys.stderr)


def print_table(
    subject: str,
    answer: Answer,
    shown: Sequence[columns.Column],
    rows: Sequence[Row],
    closing: Iterable[str],
) -> None:
    _allow_any_name()
    room = terminal.width()
    lines = [*terminal.paragraphs([wording.heading(subject, answer), answer.shortfall or ""], room)]
    if rows:
        lines += ["", *terminal.table(shown, rows, room), "", *terminal.paragraphs(closing, room)]
    else:
        lines += ["", "No run matches."]
    sys.stdout.writelines(f"{line}\n" for line in lines)


def _allow_any_name() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
