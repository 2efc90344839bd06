"""The signals that reload or stop a command."""

from __future__ import annotations

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn


@contextmanager
def hangup_held() -> Iterator[None]:
    """Keeps an early SIGHUP waiting, since it would end an exporter that cannot reload yet."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGHUP})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def release_hangup() -> None:
    """One that has been waiting arrives now."""
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGHUP})


def exit_on(*numbers: signal.Signals) -> None:
    """Unwind the main thread once, so that a second signal cannot cut the clean-up short."""

    def stop(number: int, frame: object) -> NoReturn:
        for each in numbers:
            signal.signal(each, signal.SIG_IGN)
        raise SystemExit(0)

    for number in numbers:
        signal.signal(number, stop)
