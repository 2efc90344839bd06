"""Tells the machines that are out of service on purpose from those that were lost."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

from rusage_exporter.schedulers.client import ListedNode, NodeListing

# A collector that has restarted needs five minutes to hear from every machine again.
MISSED_FOR_SECONDS = 600
# A dead machine's jobs may be requeued before the collector drops its ad, after 15 minutes.
_STRANDED_FOR_SECONDS = 3600

# By scheduler.
_Names = Mapping[str, Collection[str]]


def aliases(names: _Names) -> dict[str, str]:
    """Of machines in two schedulers: Slurm has their short names, and HTCondor their full ones."""
    return {
        name: short
        for scheduler, own in names.items()
        for other, others in names.items()
        if other != scheduler
        for name in own
        if (short := name.partition(".")[0]) != name and short in others
    }


class _View(NamedTuple):
    """What one scheduler has to say of a machine."""

    node: ListedNode | None
    is_busy: bool
    is_stranded: bool


class Absences:
    """A poll replaces the mappings whole, so a scrape may read them meanwhile."""

    def __init__(self) -> None:
        # By scheduler and node: since when its listing has lacked it. None while it is there.
        self.known: dict[str, dict[str, float | None]] = {}
        # Likewise: when it last had jobs and was silent, until it answers or is off.
        self._stranded: dict[tuple[str, str], float] = {}

    def note(
        self,
        listings: Mapping[str, NodeListing | None],
        busy: _Names,
        silent: Collection[str],
        answering: Collection[str],
        now: float,
    ) -> None:
        known = {scheduler: self.known.get(scheduler, {}) for scheduler in listings}
        for scheduler, listing in listings.items():
            if listing is not None:
                missed = {
                    name: now if since is None or name in busy[scheduler] else since
                    for name, since in known[scheduler].items()
                    if since is None or now - since < MISSED_FOR_SECONDS
                }
                known[scheduler] = {**missed, **dict.fromkeys(listing.nodes)}
        short = aliases(known)

        def is_among(name: str, polled: Collection[str]) -> bool:
            """--node.target gives a machine only one of its names."""
            return name in polled or short.get(name) in polled

        new = {(of, name): now for of in busy for name in busy[of] if is_among(name, silent)}
        self.known, self._stranded = (
            known,
            {
                (of, name): when
                for (of, name), when in {**self._stranded, **new}.items()
                if now - when < _STRANDED_FOR_SECONDS
                and not is_among(name, answering)
                and not _is_off((listings.get(of) or NodeListing()).nodes.get(name))
            },
        )

    def verdicts(self, listings: Mapping[str, NodeListing], busy: _Names) -> dict[str, bool]:
        """Whether it was lost, by every name of each machine that is out of service."""
        names = {
            scheduler: {*listing.nodes, *self.known.get(scheduler, ()), *busy[scheduler]}
            for scheduler, listing in listings.items()
        }
        short, machines = aliases(names), defaultdict(list)
        for scheduler, own in names.items():
            for name in own:
                machines[short.get(name, name)].append((scheduler, name))
        verdicts = {}
        for entries in machines.values():
            views = [
                _View(listings[of].nodes.get(name), name in busy[of], (of, name) in self._stranded)
                for of, name in entries
            ]
            if (is_lost := _is_lost(views)) is not None:
                verdicts.update({name: is_lost for _, name in entries})
        return dict(sorted(verdicts.items()))


def _is_off(node: ListedNode | None) -> bool:
    return node is not None and not (node.up or node.lost)


def _is_lost(views: list[_View]) -> bool | None:
    """None if the machine is in service."""
    if any(view.node is None and (view.is_busy or view.is_stranded) for view in views):
        return True
    listed = [view.node for view in views if view.node]
    wanted = [view for view in views if view.node and not _is_off(view.node)]
    if len(wanted) < len(listed):
        # One scheduler has turned it off. That speaks for another too, unless that has jobs there.
        if any(view.is_stranded for view in wanted):
            return True
        return None if any(view.is_busy for view in wanted) else False
    if any(node.lost for node in listed):
        return True
    return None if listed else False
