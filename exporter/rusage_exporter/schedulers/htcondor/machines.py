"""The pool's machines that can have a node exporter, and the startds of those that cannot."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Sequence

from rusage_exporter.health import Reason, SourceError
from rusage_exporter.schedulers.client import Cpus, ListedNode, NodeListing
from rusage_exporter.schedulers.htcondor import ads
from rusage_exporter.schedulers.htcondor.ads import Ad

# Not GLIDEIN_Site, which sites also give their own machines, so that grid jobs match them.
_BORROWED = ("IS_GLIDEIN", "GLIDEIN_Name", "GLIDEIN_Factory", "IsAnnex")
_ATTRIBUTES = (
    *("Name", "Machine", "MyAddress", "State", "Offline", "OpSys", "Cpus", "BackfillSlot"),
    *_BORROWED,
)
# By a slot's State. Those of one that is Owner or Drained are unavailable.
_CPU_STATES = {
    **dict.fromkeys(("Matched", "Claimed", "Preempting"), "allocated"),
    **dict.fromkeys(("Unclaimed", "Backfill"), "idle"),
}
# How glideinWMS names a startd.
_GLIDEIN_PREFIX = "glidein_"
# A job's record may be read this long after its machine has left.
_REMEMBERED_SECONDS = 86400


class Machines:
    def __init__(self, constraint: str | None) -> None:
        self._constraint = constraint
        self._lock = threading.Lock()
        self._asked_at = -math.inf
        # When each startd without an exporter was last seen.
        self._left_out: dict[str, float] = {}

    def read(self, timeout: float) -> NodeListing:
        with self._lock:
            return self._read(timeout)

    def wait(self, timeout: float) -> None:
        """Until `is_left_out` knows of the machines on which the jobs listed just now can run."""
        with self._lock:
            if self._asked_at == -math.inf:
                self._read(timeout)

    def is_left_out(self, slot: str) -> bool:
        """Only on evidence: the jobs of a machine that has vanished are still ours."""
        return _startd(slot) in self._left_out or _startd(slot).startswith(_GLIDEIN_PREFIX)

    def _read(self, timeout: float) -> NodeListing:
        now = self._asked_at = time.monotonic()
        if self._constraint is None:
            slots, others = ads.query(["condor_status"], _ATTRIBUTES, timeout), []
        else:
            asking = ["condor_status", "-constraint"]
            slots = ads.query([*asking, f"({self._constraint}) =?= true"], _ATTRIBUTES, timeout)
            others = ads.query([*asking, f"({self._constraint}) =!= true"], ["Name"], timeout)
        own = [ad for ad in slots if _can_have_exporter(ad)]
        others += (ad for ad in slots if not _can_have_exporter(ad))
        seen = {**self._left_out, **{_startd(ad.text("Name") or ""): now for ad in others}}
        kept = {"", *(_startd(ad.text("Name") or "") for ad in own)}
        self._left_out = {
            startd: when
            for startd, when in seen.items()
            if startd not in kept and now - when < _REMEMBERED_SECONDS
        }
        return parse_nodes(own)


def _startd(slot: str) -> str:
    """A glidein may run on a machine that has a startd of the pool's own as well."""
    return slot.partition("@")[2] or slot


def _can_have_exporter(ad: Ad) -> bool:
    is_borrowed = any(ad.is_true(name) or ad.text(name) for name in _BORROWED)
    is_glidein = _startd(ad.text("Name") or "").startswith(_GLIDEIN_PREFIX)
    return ad.text("OpSys") in (None, "LINUX") and not is_borrowed and not is_glidein


def _cpus(ad: Ad) -> Cpus | None:
    """A partitionable slot has what its children have left. A backfill slot has others' again."""
    count, state = ad.number("Cpus"), ad.text("State")
    if count is None or state is None or ad.is_true("BackfillSlot"):
        return None
    kind = None if ad.is_true("Offline") else _CPU_STATES.get(state)
    return Cpus(**{kind or "unavailable": count})


def parse_nodes(slot_ads: Sequence[Ad]) -> NodeListing:
    listing = NodeListing()
    for ad in slot_ads:
        machine = ad.text("Machine")
        if machine is None:
            listing.skipped.append(SourceError(Reason.MALFORMED, "a slot's ad lacks Machine"))
            continue
        other_slots = listing.nodes.get(machine, ListedNode(None, up=False))
        usable = not ad.is_true("Offline") and ad.text("State") != "Drained"
        listing.nodes[machine] = ListedNode(ad.host() or machine, up=usable or other_slots.up)
        if cpus := _cpus(ad):
            listing.cpus.setdefault("", {})[ad.text("Name") or machine] = cpus
    if listing.skipped and not listing.nodes:
        raise listing.skipped[0]
    return listing
