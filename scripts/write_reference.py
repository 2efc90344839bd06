"""Rewrites the tables of flags and metrics in docs/ from the code's own declarations."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path

from rusage_exporter.cli import configure, options
from rusage_exporter.controller import metrics as controller
from rusage_exporter.controller import role, rpc_metrics
from rusage_exporter.metric import Metric
from rusage_exporter.node import metrics as node
from rusage_exporter.node import step_series
from rusage_exporter.node.gpus import series as gpu_series
from rusage_exporter.web import exposition

DOCS = Path(__file__).resolve().parent.parent / "docs"
_BLOCK = re.compile(r"(<!-- generated: ([\w ]+) -->\n).*?(<!-- end -->)", re.DOTALL)


def _table(headings: str, rows: Iterable[tuple[str, str, str]]) -> str:
    lines = [headings, "---|---|---", *(" | ".join(row) for row in rows)]
    return "".join(f"| {line} |\n" for line in lines)


def _metrics(metrics: Iterable[Metric]) -> str:
    rows = ((f"`{m.name}`", ", ".join(f"`{n}`" for n in m.labels), m.help) for m in metrics)
    return _table("Metric | Labels | Meaning", rows)


def _flags(flags: Iterable[options.Option]) -> str:
    rows = (
        (
            f"`{f'--{flag.flag} {flag.metavar}'.strip()}`",
            f"`{flag.default}`" if flag.default else "",
            configure.describe(flag).replace("*", "`*`"),
        )
        for flag in flags
    )
    return _table("Flag | Default | Meaning", rows)


_TABLES = {
    "common flags": _flags(options.COMMON),
    "node flags": _flags(options.NODE),
    "controller flags": _flags(options.CONTROLLER),
    "node jobs": _metrics(node.PER_JOB),
    "node steps": _metrics(step_series.PER_STEP),
    "node gpus": _metrics(gpu_series.PER_GPU),
    "node": _metrics(node.PER_NODE),
    "totals": _metrics(column.metric for column in (controller.INFO, *controller.TOTALS)),
    "groups": _metrics(controller.GROUPS.values()),
    "cluster": _metrics((*controller.CLUSTER, role.ACTIVE)),
    "rpcs": _metrics(rpc_metrics.RPCS),
    "audit": _metrics(controller.AUDIT),
    "daemons": _metrics(controller.DAEMONS),
    "health": _metrics(exposition.METRICS),
}


def pages() -> dict[Path, str]:
    return {
        path: _BLOCK.sub(lambda block: block[1] + _TABLES[block[2]] + block[3], path.read_text())
        for path in (
            DOCS / "configuration.md",
            DOCS / "metrics.md",
            DOCS / "steps-and-io.md",
            DOCS / "gpus.md",
        )
    }


if __name__ == "__main__":
    for page, text in pages().items():
        page.write_text(text)
