"""`rusage-exporter doctor`."""

from __future__ import annotations

import argparse
import json
from collections.abc import Sequence

from rusage_exporter.cli import configure, logs
from rusage_exporter.cli.errors import CommandError
from rusage_exporter.cli.terminal import printable
from rusage_exporter.doctor.examination import examine
from rusage_exporter.doctor.finding import FAIL, Finding
from rusage_exporter.node.privacy import without_uids


def run(arguments: argparse.Namespace) -> None:
    settings = configure.settings_from(arguments)
    # The exporters' warnings would say again what the checks say.
    logs.set_up(
        "debug" if settings.log_level == "debug" else "error",
        settings.log_format,
        hide_users=settings.hide_users,
    )
    findings = list(examine(settings))
    if settings.hide_users:
        findings = [it._replace(message=without_uids(it.message)) for it in findings]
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
