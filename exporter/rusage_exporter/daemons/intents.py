"""Asks a scheduler's master, in the background, what it means to do about its missing daemons."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

from rusage_exporter import schedulers
from rusage_exporter.background import Task
from rusage_exporter.kernel.procfs import Process
from rusage_exporter.schedulers.scheduler import Intent

_Kind = tuple[str, str]
_TIMEOUT = 10.0
_INTERVAL = 60.0


def witnesses() -> list[_Kind]:
    """The daemons to look for, whichever are watched."""
    return [
        (each.name, name)
        for each in schedulers.SCHEDULERS
        if each.daemons.intents
        for name in (*each.daemons.watched, *each.daemons.helpers)
    ]


class Intents:
    def __init__(self) -> None:
        self._tasks: dict[str, Task] = {}
        # By scheduler: the daemons that ran when it was asked, and its answer.
        self._answers: dict[str, tuple[set[str], Mapping[str, Intent]]] = {}

    def read(
        self, found: Mapping[_Kind, Sequence[Process]], patience: float | None
    ) -> dict[_Kind, Intent]:
        intents = {}
        for each in schedulers.SCHEDULERS:
            running = {name for (of, name), them in found.items() if of == each.name and them}
            if running.isdisjoint((each.daemons.master, *each.daemons.helpers)):
                continue
            task = self._tasks.setdefault(each.name, Task("intents"))
            is_current = self._answer(each.name, running) is not None
            task.start(partial(self._ask, each.name, running), _INTERVAL if is_current else 0)
            task.wait(patience)
            for name, intent in (self._answer(each.name, running) or {}).items():
                intents[each.name, name] = intent
        return intents

    def _answer(self, scheduler: str, running: set[str]) -> Mapping[str, Intent] | None:
        then, answer = self._answers.get(scheduler, (None, None))
        return answer if then == running else None

    def _ask(self, scheduler: str, running: set[str]) -> None:
        ask = schedulers.daemons_of(scheduler).intents
        self._answers[scheduler] = running, ask(running, _TIMEOUT) if ask else {}
