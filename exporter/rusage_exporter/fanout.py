"""Asks many things at once, under one deadline."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

from rusage_exporter.health import SourceError

_Target = TypeVar("_Target", bound=Hashable)
_Answer = TypeVar("_Answer")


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

    threads = [threading.Thread(target=work, daemon=True) for _ in targets[:workers]]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(0.0, deadline - time.monotonic()))
    late = SourceError("timeout", "no answer by the deadline")
    return {target: answers.get(target, late) for target in targets}
