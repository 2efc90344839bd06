"""A report as one HTML page that needs no other file and runs no script."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from html import escape

from rusage_exporter import __version__
from rusage_exporter.text import printable
from rusage_exporter.usage_report import bars, columns, wording
from rusage_exporter.usage_report.answer import Answer, Row, clock_time
from rusage_exporter.usage_report.bars import Bar
from rusage_exporter.usage_report.columns import Column
from rusage_exporter.usage_report.steps import Step

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2430; background: #fff; max-width: 980px;
       margin: 2em auto; padding: 0 1em; overflow-wrap: break-word; print-color-adjust: exact; }
h1 { font-size: 1.5em; margin-bottom: 0; }
h2 { font-size: 1.15em; margin-top: 1.8em; border-bottom: 1px solid #d5dae1; }
.period, footer { color: #556070; margin-top: 0.2em; }
.warning { background: #fdf1dc; border-left: 4px solid #d55e00; padding: 0.7em; }
.tiles { display: flex; flex-wrap: wrap; gap: 0.7em; }
.tiles p { flex: 1 0 8em; margin: 0; padding: 0.6em 0.9em; background: #f1f4f8; }
.tiles b { display: block; font-size: 1.5em; }
figure { margin: 1.4em 0; break-inside: avoid; }
figcaption { font-weight: 600; margin-bottom: 0.4em; }
figcaption span { font-weight: 400; font-size: 0.9em; margin-left: 1.2em; display: inline-block; }
figcaption i { display: inline-block; width: 0.8em; height: 0.8em; margin-right: 0.4em; }
i { background: currentColor; } rect { fill: currentColor; }
.used { color: #0b62b0; } .unused { color: #e69f00; } .unmeasured { color: #9aa3b0; }
.unknown { color: #f6e3e3; }
svg { width: 100%; min-width: 600px; display: block; }
svg text { font-size: 12px; fill: #556070; } svg path { stroke: #e3e6eb; }
.ranking { display: grid; grid-template-columns: fit-content(30%) 1fr; gap: 0.3em 0.8em;
           font-size: 0.9em; white-space: nowrap; }
.ranking bdi { overflow: hidden; text-overflow: ellipsis; }
.ranking div { display: flex; } .ranking i:last-of-type { margin-right: 0.5em; }
.scroll, figure { overflow-x: auto; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; font-size: 0.9em;
        width: 100%; }
th, td { text-align: right; padding: 0.25em 0.45em; } th { vertical-align: bottom; }
td { white-space: nowrap; } tr { border-bottom: 1px solid #e6e9ee; }
.name { text-align: left; white-space: normal; max-width: 14em; }
.total { font-weight: 600; border-top: 2px solid #9aa3b0; }
footer { font-size: 0.85em; margin-top: 2em; }
@media print { body { font-size: 11px; } .scroll { overflow: visible; } }
"""
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_MAX_RANKED = 15
_HEADINGS = {
    "jobs": "Runs",
    "completed_jobs": "Completed",
    "unsuccessful_jobs": "Failed",
    "allocated_cpu_seconds": "CPU hours allocated",
    "cpu_seconds": "CPU hours used",
    "unused_cpu_seconds": "CPU hours unused",
    "cpu_efficiency_ratio": "CPU efficiency",
    "unmeasured_cpu_ratio": "CPU not measured",
    "memory_efficiency_ratio": "Memory efficiency",
    "allocated_gpu_seconds": "GPU hours allocated",
    "gpu_efficiency_ratio": "GPU efficiency",
}
_TILES = (
    *("jobs", "allocated_cpu_seconds", "cpu_efficiency_ratio", "memory_efficiency_ratio"),
    *("allocated_gpu_seconds", "gpu_efficiency_ratio"),
)
_NOTES = (
    "Efficiency is what was used, as a share of what was allocated. What could not be measured "
    "counts as neither used nor unused, and a dash means unknown. Failed runs include those that "
    "ran out of time or memory, or lost a node. A run that crosses an edge of the period is shared "
    "out by time."
)


def render(
    answer: Answer,
    by: Sequence[str],
    groups: Sequence[Row],
    total: Row,
    timeline: tuple[str, Sequence[tuple[Step, Row]]],
) -> str:
    chosen = answer.selection.description
    title = escape(f"Cluster usage{f' of {chosen}' if chosen else ''}, by {' and '.join(by)}")
    lines = [
        '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{title}</title>\n<style>{_STYLE}</style>\n</head>\n<body>\n<h1>{title}</h1>",
        f'<p class="period">{escape(answer.period[0].upper() + answer.period[1:])}</p>',
    ]
    if answer.shortfall:
        lines.append(f'<p class="warning">{escape(answer.shortfall)}</p>')
    if groups:
        shown = wording.worth_showing(columns.GROUP_TABLE, groups)
        lines += (
            _tiles([it for it in shown if it.name in _TILES], total),
            f"<p>{'<br>'.join(map(escape, wording.summary(answer, total)))}</p>",
            *_plots(answer, by, groups, total, timeline),
            f"<h2>By {' and '.join(by)}</h2>",
            _table(by, [it for it in shown if it.name in _HEADINGS], groups, total),
        )
    else:
        lines.append("<p>No run matches.</p>")
    made = f"Made by rusage-exporter {__version__} at {clock_time(answer.now)}."
    page = "\n".join([*lines, f"<footer>{_NOTES} {escape(made)}</footer>\n</body>\n</html>\n"])
    # So that no locale or mail program can garble a name.
    return page.encode("ascii", "xmlcharrefreplace").decode()


def _tiles(shown: Sequence[Column], total: Row) -> str:
    tiles = (f"<p><b>{escape(it.cell(total))}</b>{_HEADINGS[it.name]}</p>" for it in shown)
    return f'<div class="tiles">{"".join(tiles)}</div>'


def _plots(
    answer: Answer,
    by: Sequence[str],
    groups: Sequence[Row],
    total: Row,
    timeline: tuple[str, Sequence[tuple[Step, Row]]],
) -> Iterator[str]:
    unit, steps = timeline
    for resource in ("cpu", "gpu"):
        if not any(Bar.of("", total, resource).parts):
            continue
        name = f"{resource.upper()} hours"
        yield f"<h2>{name}</h2>"
        series = [
            Bar.of(step.label, row, resource)._replace(
                is_before_history=step.since < answer.history_start and bool(answer.shortfall)
            )
            for step, row in steps
        ]
        if series:
            is_partial = series[0].is_before_history
            keys = {**bars.KINDS, **({"unknown": "history is incomplete"} if is_partial else {})}
            yield _figure(f"Each {unit}", keys, bars.over_time(f"{name} each {unit}", series))
        ranked = [Bar.of(" / ".join(_names(row, by)), row, resource) for row in groups]
        ranked = sorted((it for it in ranked if any(it.parts)), key=lambda it: -sum(it.parts))
        if len(ranked) > 1:
            caption = f"By {' and '.join(by)}"
            if len(ranked) > _MAX_RANKED:
                caption += f": the largest {_MAX_RANKED} of {len(ranked):,}"
            yield _figure(caption, bars.KINDS, bars.ranking(ranked[:_MAX_RANKED]))


def _figure(caption: str, keys: dict[str, str], drawing: str) -> str:
    legend = "".join(f'<span><i class="{kind}"></i>{text}</span>' for kind, text in keys.items())
    return f"<figure><figcaption>{caption}{legend}</figcaption>{drawing}</figure>"


def _names(row: Row, by: Sequence[str]) -> list[str]:
    return [printable(row.get(name, columns.UNKNOWN)) for name in by]


def _table(by: Sequence[str], shown: Sequence[Column], groups: Sequence[Row], total: Row) -> str:
    def cells(names: Sequence[str], row: Row) -> str:
        texts = "".join(f'<td class="name"><bdi>{escape(name)}</bdi></td>' for name in names)
        return texts + "".join(f"<td>{escape(it.cell(row))}</td>" for it in shown)

    head = "".join(f'<th class="name">{name.capitalize()}</th>' for name in by)
    head += "".join(f"<th>{_HEADINGS[it.name]}</th>" for it in shown)
    body = "\n".join(f"<tr>{cells(_names(row, by), row)}</tr>" for row in groups)
    body += f'<tr class="total">{cells(["Total", *[""] * (len(by) - 1)], total)}</tr>'
    return f'<div class="scroll"><table><thead><tr>{head}</tr></thead>{body}</table></div>'
