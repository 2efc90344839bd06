"""Usage: what users, accounts and partitions held and used in a period, and how jobs fared."""

from __future__ import annotations

from grafana_foundation_sdk.builders import dashboard, table

from . import board, links, panels, queue
from .efficiency import CPU, GPU, MEMORY
from .panels import AMOUNT, EFFICIENCY, RATIO, Label, Value
from .promql import gain

_ALLOCATED_CPU, _ALLOCATED_GPU = "allocated_cpu_seconds_total", "allocated_gpu_seconds_total"
# Not 3600, which the demo would take for a span of time.
_HOUR, _GIBIBYTE_HOUR = "(60 * 60)", "(60 * 60 * 2^30)"
_ESTIMATE = "It is estimated from Prometheus's samples. For billing, use rusage-exporter report."


class _Period:
    """Sums over the time range: of all users, or of each group."""

    def __init__(self, group: str | None = None) -> None:
        self._group, self._by = group or "user", f"by ({group}) " if group else ""

    def hours(self, suffix: str, unit: str = _HOUR) -> str:
        return f"{self._sum(suffix)} / {unit}"

    def share(self, part: str, whole: str) -> str:
        return f"{self._sum(part)} / ({self._sum(whole)} > 0)"

    def _sum(self, suffix: str) -> str:
        return f"sum {self._by}({gain(f'rusage_{self._group}_{suffix}', self._group)})"


def _headlines(dash: dashboard.Dashboard) -> None:
    whole = _Period()
    stats = (
        (
            Value("CPU hours held", AMOUNT, whole.hours(_ALLOCATED_CPU)),
            f"CPU time that was allocated to jobs in the time range. {_ESTIMATE}",
        ),
        (
            Value("CPU use", RATIO, whole.share(*CPU), EFFICIENCY),
            "CPU time used as a share of the allocated CPU time that was measured.",
        ),
        (
            Value("GiB hours held", AMOUNT, whole.hours(MEMORY[1], _GIBIBYTE_HOUR)),
            f"Memory that was allocated to jobs while their use was known. {_ESTIMATE}",
        ),
        (
            Value("Memory use", RATIO, whole.share(*MEMORY), EFFICIENCY),
            "The share of that which held anonymous or shared memory. Page cache does not count.",
        ),
        (
            Value("GPU hours held", AMOUNT, whole.hours(_ALLOCATED_GPU)),
            f"GPU time that was allocated to jobs. Unknown where no job has had one. {_ESTIMATE}",
        ),
        (
            Value("GPU use", RATIO, whole.share(*GPU), EFFICIENCY),
            "Busy GPU time as a share of the allocated GPU time that was measured.",
        ),
    )
    board.lay_out(dash, 3, *((4, panels.headline(*stat)) for stat in stats))


def _groups(group: str, remark: str, *to: links.Link) -> table.Panel:
    each = _Period(group)
    return panels.listing(
        f"{group.capitalize()}s",
        f"Hours that jobs held and used in the time range. {remark} Measured is the share of the "
        f"CPU hours held whose use is known, and each use leaves out the rest. {_ESTIMATE}",
        [Label(group, group.capitalize(), to)],
        [
            Value("CPU h held", AMOUNT, each.hours(_ALLOCATED_CPU)),
            Value("CPU h used", AMOUNT, each.hours(CPU[0])),
            Value("CPU use", RATIO, each.share(*CPU), EFFICIENCY),
            Value("Measured", RATIO, each.share(CPU[1], _ALLOCATED_CPU), panels.COVERAGE),
            Value("GiB h held", AMOUNT, each.hours(MEMORY[1], _GIBIBYTE_HOUR)),
            Value("GiB h used", AMOUNT, each.hours(MEMORY[0], _GIBIBYTE_HOUR)),
            Value("Memory use", RATIO, each.share(*MEMORY), EFFICIENCY),
            Value("GPU h held", AMOUNT, each.hours(_ALLOCATED_GPU)),
            Value("GPU h busy", AMOUNT, each.hours(GPU[0])),
            Value("GPU use", RATIO, each.share(*GPU), EFFICIENCY),
        ],
        or_else=f"no job had a known {group}",
    )


def build() -> dashboard.Dashboard:
    dash = board.new(
        links.USAGE,
        "What users, accounts and partitions held and used, and how jobs waited and ended.",
        [],
        since="7d",
        # Each query reads the whole range, and its answer moves slowly.
        refresh="",
    )
    _headlines(dash)
    board.lay_out(dash, 10, (24, _groups("user", "Click a user for their jobs.", links.TO_USER)))
    board.lay_out(dash, 8, (24, _groups("account", "HTCondor's groups are accounts.")))
    board.lay_out(dash, 6, (24, _groups("partition", "Only Slurm has partitions.")))
    board.lay_out(dash, 6, (24, queue.waiting_times("Waiting times")))
    board.lay_out(dash, 6, (24, queue.outcomes()))
    return dash
