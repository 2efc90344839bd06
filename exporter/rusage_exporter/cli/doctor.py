"""`rusage-exporter doctor`."""

from __future__ import annotations

import argparse
import dataclasses
import json
from collections.abc import Sequence
from functools import partial

from rusage_exporter import logs, privacy
from rusage_exporter.config import load
from rusage_exporter.doctor.examination import examine
from rusage_exporter.errors import CommandError
from rusage_exporter.finding import FAIL, Finding
from rusage_exporter.text import printable


def run(arguments: argparse.Namespace) -> None:
    settings = load.configuration(arguments).settings
    # The exporters' warnings would say again what the checks say.
    level = "debug" if settings.log_level == "debug" else "error"
    logs.set_up(dataclasses.replace(settings, log_level=level))
    shown = partial(privacy.shown, hide_users=settings.hide_users)
    findings = [
        each._replace(message=shown(each.message), fix=each.fix and shown(each.fix))
        for each in examine(settings)
    ]
    failed = [finding.name for finding in findings if finding.status == FAIL]
    print(_as_json(findings, ok=not failed) if arguments.json else _as_text(findings), flush=True)
    if failed:
        raise CommandError(f"failed: {', '.join(failed)}")


def _as_json(findings: Sequence[Finding], *, ok: bool) -> str:
    checks = [
        {key: printable(text) for key, text in finding._asdict().items() if text is not None}
        for finding in findings
    ]
    return json.dumps({"ok": ok, "checks": checks}, indent=2)


def _as_text(findings: Sequence[Finding]) -> str:
    width = max(len(finding.name) for finding in findings)
    lines = []
    for name, status, message, fix in findings:
        lines.append(f"{status:<4}  {name:<{width}}  {message}")
        if fix is not None:
            lines.append(f"{'':<4}  {'':<{width}}  fix: {fix}")
    return "\n".join(map(printable, lines))
