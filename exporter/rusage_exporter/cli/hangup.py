"""Keeps an early SIGHUP waiting, since it would end an exporter that cannot reload yet."""

from __future__ import annotations

import signal
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def held() -> Iterator[None]:
    """Until `release`, or the end."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGHUP})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def release() -> None:
    """One that has been waiting arrives now."""
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGHUP})
