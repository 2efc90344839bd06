"""A question that is asked in the background, so that a hung command delays nothing else."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Hashable
from typing import Any, Generic, TypeVar

from rusage_exporter.background import Task, wait_for_all
from rusage_exporter.health import Reason, Source, SourceError
from rusage_exporter.schedulers.client import Answer
from rusage_exporter.state import State

_Answer = TypeVar("_Answer", bound=Answer)


class _LastAsking(Generic[_Answer]):
    def __init__(self, name: str) -> None:
        self.task = Task(name)
        self.answer: _Answer | None = None


class Feed(Generic[_Answer]):
    def __init__(
        self,
        name: str,
        ask: Callable[[], _Answer],
        state: State,
        interval: float = 0,
        per: Hashable = None,
    ) -> None:
        """`interval` is the budget: the least time between two askings, failed ones included.

        A reload that changes `per` forgets the last answer.
        """
        self.source = state.keep(Source, name)
        self._last: _LastAsking[_Answer] = state.keep(_LastAsking, name, per=per)
        self._ask = ask
        self._interval = interval

    @property
    def latest(self) -> _Answer | None:
        """None once the question has failed."""
        return self._last.answer

    def start(self) -> Task:
        if not self._last.task.start(self._refresh, self._interval):
            self._last.answer = None
            with self.source.attempt():
                raise SourceError(Reason.LIMIT, "no thread can be started; raise TasksMax")
        return self._last.task

    def _refresh(self) -> None:
        with self.source.attempt():
            try:
                asked_at, answer = time.monotonic(), self._ask()
                answer.asked_at, self._last.answer = asked_at, answer
            except BaseException:
                self._last.answer = None
                raise
            answer.count_errors(self.source)


def refresh(feeds: Collection[Feed[Any]], patience: float | None) -> None:
    """An answer that takes longer than `patience` is used by a later poll."""
    wait_for_all([feed.start() for feed in feeds], patience)
