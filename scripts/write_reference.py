"""Rewrites the tables of flags, metrics and reasons in docs/ from the code's own declarations."""

from __future__ import annotations

import re
from collections.abc import Iterable
from itertools import chain
from pathlib import Path

from rusage_exporter.cli.main import build_parser
from rusage_exporter.config import load
from rusage_exporter.config.flags import BOTH, CONTROLLER, NODE, Flag
from rusage_exporter.config.settings import FLAGS
from rusage_exporter.controller import failover, rpcs
from rusage_exporter.controller import load as scheduler_load
from rusage_exporter.controller import metrics as controller
from rusage_exporter.daemons import sampler
from rusage_exporter.health import Reason
from rusage_exporter.metric import Metric
from rusage_exporter.node import daemons as node_daemons
from rusage_exporter.node import series as node
from rusage_exporter.node import step_series
from rusage_exporter.node.gpus import gpu_series
from rusage_exporter.web import exposition

DOCS = Path(__file__).resolve().parent.parent / "docs"
_BLOCK = re.compile(r"(<!-- generated: ([\w ]+) -->\n).*?(<!-- end -->)", re.DOTALL)


def _table(headings: str, rows: Iterable[tuple[str, ...]]) -> str:
    lines = [headings, re.sub(r"[^|]+", "---", headings), *(" | ".join(row) for row in rows)]
    return "".join(f"| {line} |\n" for line in lines)


def _series(metric: Metric) -> str:
    labels = f"{{{','.join(metric.labels)}}}" if metric.labels else ""
    return f"`{metric.name}{labels}`"


def _metrics(*families: Iterable[Metric], scopes: tuple[str, ...] = ()) -> str:
    """Names that differ only in their scope share a row, with the meaning of the first."""
    rows: dict[str, list[Metric]] = {}
    for metric in chain(*families):
        prefixes = (f"rusage_{scope}_" for scope in scopes)
        prefix = next(filter(metric.name.startswith, prefixes), "")
        rows.setdefault(metric.name.removeprefix(prefix), []).append(metric)
    cells = ((", ".join(map(_series, same)), same[0].help) for same in rows.values())
    return _table("Series | Meaning", cells)


def _is_common(flag: Flag) -> bool:
    return flag.defaults == dict.fromkeys(BOTH, flag.default(NODE))


def _flags(command: str, *, common: bool = False) -> str:
    flags = (f for f in FLAGS.values() if command in f.defaults and _is_common(f) == common)
    rows = (
        (
            f"`{f'--{flag.name} {flag.metavar}'.strip()}`",
            f"`{default}`" if (default := flag.default(command)) else "",
            load.describe(flag).replace("*", "`*`"),
        )
        for flag in flags
    )
    return _table("Flag | Default | Meaning", rows)


def _commands() -> str:
    # argparse has no public way to list a parser's commands.
    (commands,) = (it.choices for it in build_parser()._actions if isinstance(it.choices, dict))
    rows = (
        (f"`{name}`", ", ".join(f"`{flag}`" for flag in flags))
        for name, parser in commands.items()
        if name not in (*BOTH, "doctor")
        if (flags := re.findall(r"--[\w.-]+", parser.format_usage()))
    )
    return _table("Command | Flags", rows)


_TABLES = {
    "commands": _commands(),
    "common flags": _flags(NODE, common=True),
    "node flags": _flags(NODE),
    "controller flags": _flags(CONTROLLER),
    "node jobs": _metrics(node.PER_JOB, step_series.PER_STEP, scopes=("job", "step")),
    "node gpus": _metrics(gpu_series.PER_GPU),
    "node": _metrics(node.PER_NODE),
    "totals": _metrics(column.metric for column in (controller.INFO, *controller.TOTALS)),
    "groups": _metrics(controller.GROUPS.values(), scopes=("partition", "account", "user")),
    "cluster": _metrics(controller.CLUSTER, [failover.ACTIVE], controller.AUDIT),
    "queue": _metrics(controller.QUEUE),
    "load": _metrics(rpcs.RPCS, scheduler_load.METRICS),
    "daemons": _metrics(
        sampler.DAEMONS, node_daemons.NODE_DAEMONS.values(), scopes=("daemon", "node_daemon")
    ),
    "reasons": _table("`reason` | Meaning", ((f"`{r}`", r.meaning) for r in sorted(Reason))),
    "health": _metrics(exposition.METRICS),
}


def pages() -> dict[Path, str]:
    return {
        path: _BLOCK.sub(lambda block: block[1] + _TABLES[block[2]] + block[3], path.read_text())
        for path in sorted(DOCS.glob("*.md"))
    }


if __name__ == "__main__":
    for page, text in pages().items():
        page.write_text(text)
