"""Lets requests that come together share one piece of work."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

_Result = TypeVar("_Result")


class _Turn(Generic[_Result]):
    def __init__(self) -> None:
        self.done = threading.Event()
        self.result: _Result | None = None


class Shared(Generic[_Result]):
    """Every caller gets the result of work that began after its call, so none gets a stale one.

    Those that call while work is under way wait for it to end, and then share the next.
    """

    def __init__(self) -> None:
        self._next: dict[Hashable, _Turn[_Result]] = {}
        self._working = threading.Lock()

    def do(self, key: Hashable, work: Callable[[], _Result]) -> _Result:
        """Callers with equal keys must mean the same work. The first of them does it."""
        own: _Turn[_Result] = _Turn()
        turn = self._next.setdefault(key, own)
        if turn is own:
            with self._working:
                del self._next[key]
                try:
                    turn.result = work()
                finally:
                    turn.done.set()
        turn.done.wait()
        if turn.result is None:
            raise RuntimeError("the collection that this request shared has failed")
        return turn.result
