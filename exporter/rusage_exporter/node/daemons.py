"""The node's own daemons, under names that no rule about the controller's daemons reads."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable

from rusage_exporter.config.settings import Settings
from rusage_exporter.daemons import sampler
from rusage_exporter.daemons.finder import process_names
from rusage_exporter.state import State
from rusage_exporter.web.exposition import Sample

# By the controller exporter's metric. A node asks no master why a daemon is off.
NODE_DAEMONS = {
    metric: metric._replace(name=metric.name.replace("rusage_", "rusage_node_", 1))
    for metric in sampler.DAEMONS
    if metric not in (sampler.DAEMON_OFF, sampler.DAEMONS_NAMED)
}


class NodeDaemons:
    def __init__(
        self,
        settings: Settings,
        state: State,
        pids_named: Callable[[Collection[str]], Iterable[int]],
    ) -> None:
        """`pids_named` answers from the search for jobs, so that /proc is not searched again."""
        self._sampler = sampler.DaemonSampler(settings, state, on_node=True)
        self._names = process_names(self._sampler.kinds)
        self._pids_named = pids_named

    def sample(self, *, wait_for_lookups: bool = False) -> list[Sample]:
        source, samples = self._sampler.source, []
        # Where /proc could not be listed, a daemon is unknown and not down.
        if source.up:
            with source.contained():
                pids = self._pids_named(self._names)
                samples = self._sampler.sample_among(pids, wait_for_lookups=wait_for_lookups)
        return [(NODE_DAEMONS[metric], labels, value) for metric, labels, value in samples]
