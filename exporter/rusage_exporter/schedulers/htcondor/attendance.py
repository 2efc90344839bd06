"""Whether a schedd that gives no answer has failed, has left on purpose, or never let us in."""

from __future__ import annotations

import contextlib
import json
import os
import re
import time
from collections.abc import Collection

from rusage_exporter.health import SourceError
from rusage_exporter.schedulers.htcondor.ads import Ad

FILE = "htcondor-schedds.json"
# The collector forgets a dead schedd within minutes. It is missed for longer.
MISSED_FOR_SECONDS = 6 * 3600
_SAVE_SECONDS = 600
# The codes for a failed authentication or authorization, in condor_error_codes.h.
_REFUSAL = re.compile(r"SECMAN:20(?:08|09|10)|AUTHENTICATE:100[34]|DENIED")
_NO_CONNECTION = re.compile(r"CEDAR:6001|SECMAN:2003")


def is_refusal(error: SourceError) -> bool:
    return _REFUSAL.search(error.excerpt) is not None


def is_unreachable(error: SourceError) -> bool:
    return _NO_CONNECTION.search(error.excerpt) is not None


class Attendance:
    """Kept in the state directory, or a restart would end the page for a dead schedd."""

    def __init__(self, directory: str | None) -> None:
        self._directory = directory
        # By schedd: when it last answered, and when it last had jobs or was listed as it failed.
        self._answered: dict[str, float] = {}
        self._owed: dict[str, float] = {}
        # Its ad when it began to fail.
        self._failing: dict[str, Ad] = {}
        # What the file holds. None until it has been read.
        self._saved: tuple[object, ...] | None = None

    def recall(self) -> None:
        """At the first listing, which on a backup comes long after the exporter's start."""
        if self._saved is None:
            self._answered, self._owed = self._load()
            self._saved = ()

    @property
    def knows_any(self) -> bool:
        return any(self._load() if self._saved is None else (self._answered, self._owed))

    def note_answer(self, schedd: str, *, has_jobs: bool) -> None:
        self._failing.pop(schedd, None)
        self._answered[schedd] = time.time()
        self._owed.pop(schedd, None)
        if has_jobs:
            self._owed[schedd] = time.time()

    def is_closed_to_us(self, schedd: str, ad: Ad, error: SourceError) -> bool:
        """Takes note of a failure. True if the schedd is alive, and has never let us read it."""
        first = self._failing.get(schedd)
        self._failing.setdefault(schedd, ad)
        if schedd not in self._answered and (is_refusal(error) or _is_walled(first, ad, error)):
            self._owed.pop(schedd, None)
            return True
        # One that is shut down takes its ad back at once. One that dies leaves it to expire.
        if first is not None:
            self._owed[schedd] = time.time()
        return False

    def missed(self, listed: Collection[str]) -> list[str]:
        return [schedd for schedd in self._owed if schedd not in listed]

    def finish(self, own: Collection[str], foreign: Collection[str]) -> None:
        now = time.time()
        self._failing = {name: ad for name, ad in self._failing.items() if name in own}
        self._answered, self._owed = (
            {n: t for n, t in times.items() if now - t < MISSED_FOR_SECONDS and n not in foreign}
            for times in (self._answered, self._owed)
        )
        version = (set(self._answered), set(self._owed), now // _SAVE_SECONDS)
        if self._directory is not None and version != self._saved:
            # The store reports a directory that cannot be written.
            with contextlib.suppress(OSError):
                self._save(self._directory)
                self._saved = version

    def _save(self, directory: str) -> None:
        # `doctor` may be run as root, whose file the service could not read.
        if os.stat(directory).st_uid == os.geteuid():
            with open(f"{directory}/{FILE}.new", "w", encoding="utf-8") as file:
                json.dump({"answered": self._answered, "owed": self._owed}, file)
            os.replace(file.name, f"{directory}/{FILE}")

    def _load(self) -> tuple[dict[str, float], dict[str, float]]:
        if self._directory is not None:
            with contextlib.suppress(OSError, ValueError, TypeError, KeyError, AttributeError):
                with open(f"{self._directory}/{FILE}", encoding="utf-8") as file:
                    stored = json.load(file)
                answered, owed = (
                    {name: min(float(when), time.time()) for name, when in stored[key].items()}
                    for key in ("answered", "owed")
                )
                return answered, owed
        return {}, {}


def _is_walled(first: Ad | None, ad: Ad, error: SourceError) -> bool:
    """It goes on reporting to the collector, so it is a firewall that keeps us out."""
    return (
        first is not None
        and is_unreachable(error)
        and ad.number("DaemonStartTime") == first.number("DaemonStartTime")
        and ad.number("LastHeardFrom") != first.number("LastHeardFrom")
    )
