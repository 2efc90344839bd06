"""Which schedds are this pool's own. The collector also lists those that flock here."""

from __future__ import annotations

import contextlib
import math
import re
import threading
import time
from typing import NamedTuple

from rusage_exporter.health import SourceError
from rusage_exporter.schedulers.htcondor import ads
from rusage_exporter.schedulers.htcondor.ads import Ad

_ATTRIBUTES = ("Name", "Machine", "MyAddress", "CollectorHost", "LastHeardFrom", "DaemonStartTime")
_LAST_CYCLE = "LastNegotiationCycleDuration0"
_SUBMITTER = ("ScheddName", "SubmitterTag")
# As in COLLECTOR_HOST: a host, perhaps with a port, parameters and the brackets of an address.
_COLLECTOR = re.compile(r"<?(\[[^]]+\]|[^:?>]+)(?::(\d+))?")
_SHARED_PORT = re.compile(r":(\d+)\?.*\bsock=")
_DEFAULT_PORT = "9618"
_REFRESH_SECONDS = 300


class Schedd(NamedTuple):
    ad: Ad
    is_own: bool


class Pool:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        # What this pool's collectors are called, here and by the schedds that flock to them.
        self._names: set[tuple[str, str]] = set()
        self._aliases: set[tuple[str, str]] = set()
        # By name and CollectorHost, for the schedds in which that is none of the names here.
        self._verdicts: dict[tuple[str, str], bool] = {}
        self._refreshed_at = -math.inf

    def is_called(self, collectors: str) -> bool:
        return not _collectors(collectors).isdisjoint(self._names | self._aliases)

    def schedds(self, timeout: float) -> dict[str, Schedd]:
        listed = ads.query(["condor_status", "-schedd"], _ATTRIBUTES, timeout)
        homes = {
            (name, ad.text("CollectorHost") or ""): ad for ad in listed if (name := ad.text("Name"))
        }
        with self._lock:
            if any(home for _, home in homes):
                self._judge(homes, timeout)
            return {key[0]: Schedd(ad, self._verdicts.get(key, True)) for key, ad in homes.items()}

    def _judge(self, homes: dict[tuple[str, str], Ad], timeout: float) -> None:
        if time.monotonic() - self._refreshed_at >= _REFRESH_SECONDS:
            self._refreshed_at = time.monotonic()
            with contextlib.suppress(SourceError):
                setting = ads.run_tool(["condor_config_val", "COLLECTOR_HOST"], timeout)
                self._names = _collectors(setting)
            # The evidence for a schedd goes as it dies, so only that against one is looked at anew.
            self._verdicts = {key: it for key, it in self._verdicts.items() if it and key in homes}
        doubtful = {
            key: ad
            for key, ad in homes.items()
            if key[1] and key not in self._verdicts and self._names.isdisjoint(_collectors(key[1]))
        }
        if not doubtful:
            return
        # A collector has several names. But a schedd tags its submitters with the name by which it
        # flocks to one, and with nothing at home. And its master reports only at home.
        tags: dict[str | None, set[str | None]] = {}
        for ad in ads.query(["condor_status", "-submitters"], _SUBMITTER, timeout):
            # The last ad of a submitter who has no more jobs goes to every pool, without a tag.
            if ad.text("SubmitterTag") or ad.is_empty("SubmitterTag"):
                tags.setdefault(ad.text("ScheddName"), set()).add(ad.text("SubmitterTag"))
        masters = set(map(_place, masters_of_schedds(timeout)))
        for key, ad in doubtful.items():
            own = tags.get(key[0])
            self._verdicts[key] = None in own if own else _place(ad) in masters or not self._names
            self._aliases.update(*(_collectors(tag) for tag in own or () if tag))


def negotiators(timeout: float) -> list[float | None]:
    """For each negotiator, the whole seconds that its last cycle took, if it has had one."""
    listed = ads.query(["condor_status", "-negotiator"], ["Name", _LAST_CYCLE], timeout)
    return [ad.number(_LAST_CYCLE) for ad in listed]


def masters_of_schedds(timeout: float) -> list[Ad]:
    """The masters in this pool that have a schedd in their DAEMON_LIST, running or not."""
    arguments = ["condor_status", "-master", "-constraint", "SCHEDD_Timestamp >= 0"]
    return ads.query(arguments, ("Machine", "MyAddress"), timeout)


def _collectors(text: str) -> set[tuple[str, str]]:
    matches = map(_COLLECTOR.match, text.lower().replace(",", " ").split())
    return {(match[1].rstrip("."), match[2] or _DEFAULT_PORT) for match in matches if match}


def _place(ad: Ad) -> tuple[str | None, str | None]:
    """The daemons of one master share a machine, and usually a port."""
    port = _SHARED_PORT.search(ad.text("MyAddress") or "")
    return ad.text("Machine"), port and port[1]
