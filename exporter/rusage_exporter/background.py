"""Work on other threads. None of them keeps the exporter from stopping."""

from __future__ import annotations

import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

from rusage_exporter.health import Reason, SourceError

_Target = TypeVar("_Target", bound=Hashable)
_Answer = TypeVar("_Answer")


def start_thread(action: Callable[[], object], name: str) -> threading.Thread | None:
    """None where a limit on tasks allows no more."""
    thread = threading.Thread(target=action, name=name, daemon=True)
    try:
        thread.start()
    except RuntimeError:
        return None
    return thread


class Task:
    """A look-up that may hang, and so is never under way twice."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._thread: threading.Thread | None = None
        self._started_at = -math.inf

    @property
    def is_running(self) -> bool:
        return self._thread is not None and self._thread.is_alive()

    def start(self, action: Callable[[], object], min_interval: float = 0) -> bool:
        """Unless it runs, or began less than `min_interval` ago. False for want of a thread."""
        if not self.is_running and time.monotonic() - self._started_at >= min_interval:
            started_at, self._thread = time.monotonic(), start_thread(action, self._name)
            if self._thread is None:
                return False
            self._started_at = started_at
        return True

    def wait(self, seconds: float | None = None) -> None:
        if self._thread is not None:
            self._thread.join(None if seconds is None else max(0, seconds))


def wait_for_all(tasks: Iterable[Task], seconds: float | None) -> None:
    began = time.monotonic()
    for task in tasks:
        task.wait(None if seconds is None else began + seconds - time.monotonic())


def fan_out(
    ask: Callable[[_Target], _Answer], targets: Sequence[_Target], workers: int, deadline: float
) -> dict[_Target, _Answer | SourceError]:
    """Every target's answer or error, by the deadline (on the monotonic clock).

    ThreadPoolExecutor would not do: it joins its threads at exit, so one stuck call would
    keep the exporter from stopping.
    """
    waiting = deque(targets)
    answers: dict[_Target, _Answer | SourceError] = {}

    def work() -> None:
        while time.monotonic() < deadline:
            try:
                target = waiting.popleft()
            except IndexError:
                return
            try:
                answers[target] = ask(target)
            except SourceError as error:
                answers[target] = error
            except Exception as error:
                answers[target] = SourceError.from_fault(error)

    tasks = [Task("fan-out") for _ in targets[:workers]]
    for task in tasks:
        task.start(work)
    wait_for_all(tasks, deadline - time.monotonic())
    late = SourceError(Reason.TIMEOUT, "no answer by the deadline")
    return {target: answers.get(target, late) for target in targets}


log = logging.getLogger(__name__)


class Loops:
    """Threads that each repeat one action, and are stopped together."""

    def __init__(self) -> None:
        self._stopping = threading.Event()
        self._threads: list[threading.Thread] = []

    def repeat(
        self, action: Callable[[], object], interval: float, after: threading.Event | None = None
    ) -> threading.Event:
        """The event is set once the action has run, or never will."""
        has_run = threading.Event()

        def loop() -> None:
            if after is not None:
                after.wait()
            pause = 0.0
            while not self._stopping.wait(pause):
                started = time.monotonic()
                try:
                    action()
                except Exception:
                    log.exception("a poll failed")
                has_run.set()
                pause = max(interval / 10, started + interval - time.monotonic())
            has_run.set()

        thread = threading.Thread(target=loop, daemon=True)
        thread.start()
        self._threads.append(thread)
        return has_run

    def stop(self) -> bool:
        """Returns once no action runs, with whether any did. New ones may then be added."""
        had_any = bool(self._threads)
        self._stopping.set()
        while self._threads:
            self._threads.pop().join()
        self._stopping.clear()
        return had_any
