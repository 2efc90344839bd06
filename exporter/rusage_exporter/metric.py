"""How a metric is declared. The exposition and the reference both read these declarations."""

from __future__ import annotations

from typing import NamedTuple


class Metric(NamedTuple):
    name: str
    help: str
    labels: tuple[str, ...] = ()
    # Whether --hide-users leaves it out. Others only lose their users' labels, and are summed.
    is_private: bool = False
    # The upper bounds of a histogram's buckets, without the infinite one.
    buckets: tuple[float, ...] = ()

    @property
    def is_counter(self) -> bool:
        return self.name.endswith("_total")


class Column(NamedTuple):
    """One series that every job may have: a metric, and the labels that tell it from its twins."""

    key: str
    metric: Metric
    labels: tuple[tuple[str, str], ...] = ()
