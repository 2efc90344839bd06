"""Usage: what users, accounts and partitions held and used in a period, and how jobs fared."""

from __future__ import annotations

from grafana_foundation_sdk.builders import dashboard, table

from . import board, links, panels, queue
from .efficiency import CPU, GPU, MEMORY
from .panels import COUNT, EFFICIENCY, RATIO, Label, Steps, Value
from .promql import gain, select

_ALLOCATED_CPU, _ALLOCATED_GPU = "allocated_cpu_seconds_total", "allocated_gpu_seconds_total"
# Not 3600, which the demo would take for a span of time.
_HOUR, _GIBIBYTE_HOUR = "(60 * 60)", "(60 * 60 * 2^30)"
_ESTIMATE = "It is estimated from Prometheus's samples. For billing, use rusage-exporter report."


class _Period:
    """Sums over the time range: of all users, or of each group."""

    def __init__(self, group: str | None = None) -> None:
        self._group, self._by = group or "user", f"by ({group}) " if group else ""

    def hours(self, title: str, suffix: str, unit: str = _HOUR) -> Value:
        gained = gain(f"rusage_{self._group}_{suffix}", self._group)
        return Value(title, COUNT, f"sum {self._by}({gained}) / {unit}", decimals=1)

    def share(self, title: str, part: str, whole: str, steps: Steps = EFFICIENCY) -> Value:
        """A group with use and no allocation counts on neither side."""
        # Users are many, so a rule keeps copies of their counters with fewer samples.
        prefix = "sparse:rusage_user" if self._group == "user" else f"rusage_{self._group}"
        used, held = (gain(f"{prefix}_{suffix}", self._group) for suffix in (part, whole))
        # Asking at the range's two ends saves reading all of it once more.
        counter = select(f"{prefix}_{whole}")
        known = (
            f"on (cluster, scheduler, {self._group}) ({counter} or {counter} offset $__range) > 0"
        )
        above, below = f"{used} and {known}", f"{held} > 0"
        return Value(title, RATIO, f"sum {self._by}({above}) / sum {self._by}({below})", steps)


def _headlines(dash: dashboard.Dashboard) -> None:
    whole = _Period()
    stats = (
        (
            whole.hours("CPU hours allocated", _ALLOCATED_CPU),
            f"CPU time that was allocated to jobs in the time range. {_ESTIMATE}",
        ),
        (
            whole.share("CPU use", *CPU),
            "CPU time used as a share of the allocated CPU time that was measured.",
        ),
        (
            whole.hours("GiB hours allocated", MEMORY[1], _GIBIBYTE_HOUR),
            f"Memory that was allocated to jobs while their use was known. {_ESTIMATE}",
        ),
        (
            whole.share("Memory use", *MEMORY),
            "The share of that which held anonymous or shared memory. Page cache does not count.",
        ),
        (
            whole.hours("GPU hours allocated", _ALLOCATED_GPU),
            f"GPU time that was allocated to jobs. Unknown where no job has had one. {_ESTIMATE}",
        ),
        (
            whole.share("GPU use", *GPU),
            "Busy GPU time as a share of the allocated GPU time that was measured.",
        ),
    )
    board.lay_out(dash, 3, *((4, panels.headline(*stat)) for stat in stats))


def _groups(group: str, remark: str, *to: links.Link) -> table.Panel:
    each = _Period(group)
    return panels.listing(
        f"{group.capitalize()}s",
        f"Hours that jobs were allocated, and used, in the time range. {remark} Measured is the "
        "share of the allocated CPU hours whose use is known, and each use leaves out the rest. "
        f"{_ESTIMATE}",
        [Label(group, group.capitalize(), to)],
        [
            each.hours("CPU h allocated", _ALLOCATED_CPU),
            each.hours("CPU h used", CPU[0]),
            each.share("CPU use", *CPU),
            each.share("Measured", CPU[1], _ALLOCATED_CPU, panels.COVERAGE),
            each.hours("GiB h allocated", MEMORY[1], _GIBIBYTE_HOUR),
            each.hours("GiB h used", MEMORY[0], _GIBIBYTE_HOUR),
            each.share("Memory use", *MEMORY),
            each.hours("GPU h allocated", _ALLOCATED_GPU),
            each.hours("GPU h busy", GPU[0]),
            each.share("GPU use", *GPU),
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
    board.lay_out(dash, 7, (24, _groups("partition", "Only Slurm has partitions.")))
    board.lay_out(dash, 7, (24, queue.waiting_times("Waiting times")))
    board.lay_out(dash, 7, (24, queue.outcomes()))
    return dash
