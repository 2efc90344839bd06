"""A question that is asked in the background, so that a hung command delays nothing else."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar

from rusage_exporter.health import Source
from rusage_exporter.schedulers.books import Answer

_Answer = TypeVar("_Answer", bound=Answer)


class Feed(Generic[_Answer]):
    def __init__(self, name: str, ask: Callable[[], _Answer], interval: float = 0) -> None:
        """`interval` is the budget: the least time between two askings, failed ones included."""
        self.source = Source(name)
        # The last answer. None once the question has failed.
        self.latest: _Answer | None = None
        self.thread: threading.Thread | None = None
        self._ask = ask
        self._interval = interval
        self._due = 0.0

    def start(self) -> None:
        if time.monotonic() >= self._due and not (self.thread and self.thread.is_alive()):
            self._due = time.monotonic() + self._interval
            self.thread = threading.Thread(target=self._refresh, name=self.source.name, daemon=True)
            self.thread.start()

    def _refresh(self) -> None:
        with self.source.attempt():
            try:
                answer = self._ask()
            except BaseException:
                self.latest = None
                raise
            self.latest = answer
            for error in (*answer.skipped, *answer.failures[1:]):
                self.source.count(error)
            if answer.failures:
                raise answer.failures[0].stripped()


def refresh(feeds: Iterable[Feed[Any]], patience: float | None) -> None:
    """An answer that takes longer than `patience` is used by a later poll."""
    feeds = list(feeds)
    for feed in feeds:
        feed.start()
    deadline = time.monotonic() + (patience or 0)
    for feed in feeds:
        if feed.thread is not None:
            feed.thread.join(None if patience is None else max(0, deadline - time.monotonic()))
