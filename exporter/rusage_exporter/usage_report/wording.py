"""The sentences around a table, and which columns are worth showing."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from rusage_exporter.controller.listing.states import RUNNING, STATES
from rusage_exporter.text import counted
from rusage_exporter.usage_report.answer import Answer, Row
from rusage_exporter.usage_report.columns import Column, gib_hours, hours, percent

_WORDS = {
    "timeout": "out of time",
    "out_of_memory": "out of memory",
    "node_failure": "lost a node",
    "unknown": "of unknown outcome",
}


def heading(subject: str, answer: Answer) -> str:
    chosen = answer.selection.description
    return f"{subject}{f' ({chosen})' if chosen else ''} {answer.period}"


def worth_showing(columns: Sequence[Column], rows: Sequence[Row]) -> list[Column]:
    return [it for it in columns if it.is_always_shown or any(it.name in row for row in rows)]


def summary(answer: Answer, total: Row) -> Iterator[str]:
    words = {
        **_WORDS,
        **({RUNNING: "ran on after the period"} if answer.until < answer.now else {}),
    }
    counts = {words.get(state, state): total.get(f"{state}_jobs") for state in STATES}
    outcomes = ", ".join(f"{number:,} {state}" for state, number in counts.items() if number)
    blind = total["unmeasured_jobs"]
    yield f"{counted(total['jobs'], 'run')}: {outcomes}." + (
        f" No node measured {blind:,} of them." if blind else ""
    )
    for kind, used in (("cpu", "cpu_seconds"), ("gpu", "busy_gpu_seconds")):
        allocated = f"allocated_{kind}_seconds"
        if kind == "cpu" or allocated in total:
            said = [
                f"{hours(total[name])} {word}" if name in total else f"{word} unknown"
                for name, word in ((allocated, "allocated"), (used, "used"))
            ]
            if (ratio := total.get(f"{kind}_efficiency_ratio")) is not None:
                said.append(f"efficiency {percent(ratio)}")
            if (ratio := total.get(f"unmeasured_{kind}_ratio", 0)) >= 0.005:
                said.append(f"{percent(ratio)} not measured")
            yield f"{kind.upper()} hours: {', '.join(said)}."
    if "memory_efficiency_ratio" in total:
        yield (
            f"Memory GiB hours, where measured: {gib_hours(total['allocated_memory_byte_seconds'])}"
            f" allocated, {gib_hours(total['memory_used_byte_seconds'])} used,"
            f" efficiency {percent(total['memory_efficiency_ratio'])}."
        )
