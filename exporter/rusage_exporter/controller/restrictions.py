"""The settings by which a site keeps things from the exporter. They explain what looks broken."""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import partial

from rusage_exporter import schedulers
from rusage_exporter.background import Task
from rusage_exporter.config.settings import Settings
from rusage_exporter.controller import metrics
from rusage_exporter.controller.totals.audit_record import AGREES, AUDITED, MISSING, PENDING
from rusage_exporter.health import SourceError
from rusage_exporter.schedulers.client import RECORDS, Answer, Restriction, Restrictions
from rusage_exporter.state import State
from rusage_exporter.web.exposition import Sample

log = logging.getLogger(__name__)


class Withheld:
    """What one scheduler withholds. Its settings are read only while something is amiss."""

    def __init__(self) -> None:
        self.task = Task("restrictions")
        # Set by whoever sees a symptom.
        self.is_suspected = False
        # Whether jobs have ended without a record, and the accounting has never shown any.
        self.has_only_absences = False
        self.current: frozenset[Restriction] = frozenset()
        self._read: Restrictions | None = None
        # For each thing that has been hidden, when it last was.
        self._hidden_at: dict[str, float] = {}

    def hides(self, what: str) -> bool:
        return any(each.hides == what for each in self.current)

    def read(self, ask: Callable[[], Restrictions]) -> None:
        try:
            self._read = ask()
        except SourceError as error:
            log.debug("%s", error.after("the scheduler's settings are unknown: "))
            self._read = Restrictions(self._read.found if self._read else ())

    def update(self, told: Iterable[Restriction], hidden_by: Iterable[str], now: float) -> None:
        """`hidden_by` are the settings that can hide every record without an error."""
        read = self._read or Restrictions(is_whole=True)
        found = {*read.found, *told}
        is_explained = read.is_whole or any(each.hides == RECORDS for each in found)
        if self.has_only_absences and not is_explained:
            found.update(Restriction(f"perhaps {setting}", RECORDS) for setting in hidden_by)
        for setting in sorted({it.setting for it in found} - {it.setting for it in self.current}):
            log.warning("the scheduler withholds data: %s; `rusage-exporter doctor` helps", setting)
        self.current = frozenset(found)
        self._hidden_at.update({each.hides: now for each in found})

    def excuse(self, verdicts: Collection[str], began: float) -> tuple[str, ...]:
        """The verdicts to count. A job keeps the settings that it began under."""
        hidden = {
            what for what, when in self._hidden_at.items() if began <= when or self.hides(what)
        }
        return tuple(
            PENDING
            if (resource in hidden and verdict != AGREES)
            or (RECORDS in hidden and verdict == MISSING)
            else verdict
            for resource, verdict in zip(AUDITED, verdicts)
        )

    @property
    def has_excuses(self) -> bool:
        return bool(self._hidden_at)


class RestrictionWatch:
    def __init__(self, settings: Settings, state: State, names: Iterable[str]) -> None:
        self._settings = settings
        self._withheld = {name: state.keep(Withheld, per=name) for name in names}

    def refresh(self, nodes: Mapping[str, Answer | None], *, wait: bool) -> None:
        """`nodes` are the listings of nodes, of which one that fails is a symptom."""
        settings = self._settings
        for name, withheld in self._withheld.items():
            ask = schedulers.askable()[name].remote.restrictions
            is_refused = name in nodes and nodes[name] is None
            if ask and (withheld.is_suspected or withheld.current or is_refused):
                read = partial(withheld.read, partial(ask, settings))
                withheld.task.start(read, settings.audit_interval)
                withheld.task.wait(None if wait else 0)

    def update(self, answers: Iterable[Mapping[str, Answer | None]], now: float) -> None:
        answers = list(answers)
        for name, withheld in self._withheld.items():
            given = filter(None, (each.get(name) for each in answers))
            told = [it for answer in given for it in answer.restrictions]
            withheld.update(told, schedulers.askable()[name].remote.policy.hidden_by, now)

    def samples(self) -> Iterator[Sample]:
        for name, withheld in self._withheld.items():
            for setting, hides in sorted(withheld.current):
                yield metrics.RESTRICTED, {"scheduler": name, "setting": setting, "hides": hides}, 1
