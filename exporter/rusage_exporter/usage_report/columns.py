"""The columns of `jobs` and `report`: their names, their order, and how a person reads them."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from rusage_exporter.controller.listing import figures
from rusage_exporter.controller.listing.sums import COUNTS
from rusage_exporter.text import printable, rough_size
from rusage_exporter.usage_report.answer import Row

UNKNOWN = "-"
_AMOUNTS = [name for name in figures.AMOUNTS if name != "compared_cpu_seconds"]
# In CSV and JSON.
OF_RUNS = [*figures.TEXTS, "state", *(it for it in figures.NUMBERS if "compared" not in it)]
OF_GROUPS = [
    *(*COUNTS, "unsuccessful_jobs", *_AMOUNTS, "cpu_efficiency_ratio", "memory_efficiency_ratio"),
    *("gpu_efficiency_ratio", "unmeasured_cpu_ratio", "unmeasured_gpu_ratio"),
]


class Column(NamedTuple):
    name: str
    # Its two lines are split at the last space.
    heading: str
    write: Callable[[Any], str] = printable
    # In a narrow terminal the highest goes first, and 0 never.
    spare: int = 0
    # Whether it is shown when no row has anything for it.
    is_always_shown: bool = False

    @property
    def is_text(self) -> bool:
        return self.write is printable

    def cell(self, row: Row) -> str:
        return self.write(row[self.name]) if self.name in row else UNKNOWN


def percent(ratio: float) -> str:
    return "<1%" if 0 < ratio < 0.005 else f"{ratio:.0%}"


def hours(seconds: float) -> str:
    amount = seconds / 3600
    if 0 < amount < 0.005:
        return "<0.01"
    return f"{amount:,.{0 if amount >= 99.95 or not amount else 1 if amount >= 9.995 else 2}f}"


def gib_hours(byte_seconds: float) -> str:
    return hours(byte_seconds / 2**30)


def _count(number: float) -> str:
    return f"{number:,.10g}"


def _clock(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}"


def _day_and_time(epoch: float) -> str:
    return time.strftime("%m-%d %H:%M", time.localtime(epoch)) if 0 < epoch < 1e11 else UNKNOWN


RUN_TABLE = (
    Column("job", "JOB"),
    Column("scheduler", "SCHEDULER", spare=9),
    Column("schedd", "SCHEDD", spare=10),
    Column("user", "USER", spare=1),
    Column("account", "ACCOUNT", spare=7),
    Column("partition", "PARTITION", spare=8),
    Column("state", "STATE"),
    Column("start_time_seconds", "START", _day_and_time, 5),
    Column("elapsed_seconds", "ELAPSED", _clock, 2),
    Column("idle_seconds", "IDLE FOR", _clock, 6),
    Column("allocated_cpus", "CPUS", _count, 3),
    Column("allocated_memory_bytes", "MEMORY", rough_size, 4),
    Column("allocated_gpus", "GPUS", _count, 4),
    Column("cpu_efficiency_ratio", "CPU EFF", percent, is_always_shown=True),
    Column("memory_efficiency_ratio", "MEM EFF", percent, is_always_shown=True),
    Column("gpu_efficiency_ratio", "GPU EFF", percent),
    Column("time_efficiency_ratio", "TIME EFF", percent, is_always_shown=True),
)
GROUP_TABLE = (
    Column("jobs", "JOBS", _count),
    Column("completed_jobs", "COMPLETED", _count, 7),
    Column("unsuccessful_jobs", "FAILED", _count, 4),
    Column("allocated_cpu_seconds", "CPU-H ALLOC", hours, is_always_shown=True),
    Column("cpu_seconds", "CPU-H USED", hours, is_always_shown=True),
    Column("unused_cpu_seconds", "CPU-H UNUSED", hours, 1, is_always_shown=True),
    Column("cpu_efficiency_ratio", "CPU EFF", percent, is_always_shown=True),
    Column("unmeasured_cpu_ratio", "CPU UNMEAS", percent, is_always_shown=True),
    Column("allocated_memory_byte_seconds", "GIB-H ALLOC", gib_hours, 8),
    Column("memory_efficiency_ratio", "MEM EFF", percent, 5),
    Column("allocated_gpu_seconds", "GPU-H ALLOC", hours, 2),
    Column("gpu_efficiency_ratio", "GPU EFF", percent, 3),
    Column("unmeasured_gpu_ratio", "GPU UNMEAS", percent, 6),
)
_SHORT_NAMES = {
    "cpu": "cpu_seconds",
    "cpus": "allocated_cpus",
    "gpus": "allocated_gpus",
    "id": "jobid",
    "job": "jobid",
    "waste": "unused_cpu_seconds",
    "idle": "idle_seconds",
    "unused": "unused_cpu_seconds",
    "memory": "allocated_memory_bytes",
    "cpu_time": "cpu_seconds",
}


def plain(name: str) -> Column:
    """For a column that is in the table only because the rows are sorted by it."""
    if name in figures.TEXTS:
        return Column(name, name.upper())
    units: dict[str, tuple[str, Callable[[Any], str]]] = {
        "_time_seconds": ("", _day_and_time),
        "_byte_seconds": (" GIB-H", gib_hours),
        "_seconds": (" HOURS", hours),
        "_bytes": ("", rough_size),
        "_ratio": ("", percent),
        "": ("", _count),
    }
    suffix = next(filter(name.endswith, units))
    unit, write = units[suffix]
    return Column(name, name.removesuffix(suffix).replace("_", " ").upper() + unit, write)


def named(text: str, names: Sequence[str], table: Sequence[Column]) -> str:
    """By its name in CSV, with or without the unit, or by its heading in the table."""

    def spelt(words: str) -> str:
        return re.sub("[ -]", "_", words.strip().lower())

    spellings = {
        **{re.sub("(_time)?_(seconds|bytes|ratio|jobs)$", "", name): name for name in names},
        **{spelt(column.heading): column.name for column in table if column.name in names},
        **_SHORT_NAMES,
        **{name: name for name in names},
    }
    if (name := spellings.get(spelt(text))) not in names:
        raise ValueError(f"expected one of {', '.join(names)}")
    return str(name)


def in_order(rows: list[Row], name: str, *, reverse: bool = False) -> list[Row]:
    """The worst or the largest first, but names and times in order. Unknown values come last."""
    known = [row for row in rows if name in row]
    if known and isinstance(known[0][name], str):
        known.sort(key=lambda row: _natural(job_name(row) if name == "jobid" else row[name]))
    else:
        is_rising = name.endswith(("_efficiency_ratio", "_time_seconds"))
        known.sort(key=lambda row: row[name], reverse=not is_rising)
    return (known[::-1] if reverse else known) + [row for row in rows if name not in row]


def job_name(run: Row) -> str:
    return str(run.get("array_id") or run.get("jobid", UNKNOWN))


def _natural(text: str) -> list[str]:
    """9 comes before 10."""
    return [it.zfill(24) if n % 2 else it for n, it in enumerate(re.split("([0-9]+)", text))]
