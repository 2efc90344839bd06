"""The one process that waits for figures, and sends every letter in the spool."""

from __future__ import annotations

import contextlib
import math
import os
import time
from collections.abc import Callable
from pathlib import Path

from rusage_exporter.errors import CommandError
from rusage_exporter.job_mail.letter import Letter
from rusage_exporter.job_mail.spool import Spool
from rusage_exporter.text import local_time, printable

# Gives a letter's body, or None if the figures are not in. Its flag says that it is the last try.
Ask = Callable[[Letter, bool], "str | None"]
# Each question takes the lock of the controller exporter's ledger.
_ASK_EVERY_SECONDS = 10
_PAUSE_SECONDS = 0.2


class Courier:
    def __init__(self, spool: Spool, ask: Ask, program: str, wait: float) -> None:
        self._spool, self._ask, self._program, self._wait = spool, ask, program, wait
        self._is_stopping = False
        self._asked_at: dict[Path, float] = {}
        self._deadlines: dict[Path, float] = {}
        # After a question fails, none is put until then, or each letter would wait for a timeout.
        self._quiet_until = 0.0

    def stop(self, *_: object) -> None:
        """What waits is sent at once, as it is."""
        self._is_stopping = True

    def run(self) -> None:
        """With the spool's lock held. Returns when the spool is empty, or is another's to empty."""
        while True:
            while paths := self._spool.paths():
                for path in paths:
                    self._attend_to(path)
                time.sleep(_PAUSE_SECONDS)
            self._spool.unlock()
            # Whoever left a letter just now found the lock taken, and has gone.
            if not (self._spool.paths() and self._spool.try_lock()):
                return

    def _attend_to(self, path: Path) -> None:
        now = time.monotonic()
        is_due = self._is_stopping or now >= self._deadlines.get(path, math.inf)
        if not is_due and now < self._asked_at.get(path, -math.inf) + _ASK_EVERY_SECONDS:
            return
        try:
            letter = self._spool.read(path)
        except (ValueError, FileNotFoundError) as error:
            self._log(f"{path.name} cannot be read: {error}")
            self._forget(path)
            return
        # By the monotonic clock from here on, so that setting the other holds up no mail.
        left = min(self._wait, letter.written_at + self._wait - time.time())
        is_due = is_due or now >= self._deadlines.setdefault(path, now + left)
        self._asked_at[path] = now
        body = self._body(letter, is_due) if letter.tells_of_a_run else ""
        if body is not None or is_due:
            self._send(letter, body)
            # Only now, so that a kill repeats a mail and does not lose it.
            self._forget(path)

    def _body(self, letter: Letter, is_last_try: bool) -> str | None:
        if self._is_stopping or time.monotonic() < self._quiet_until:
            return None
        began = time.monotonic()
        try:
            return self._ask(letter, is_last_try)
        except Exception as error:
            self._log(f"{letter.subject}: {type(error).__name__}: {error}")
            # In proportion, so that a reply which is only wrong costs no other letter its figures.
            now = time.monotonic()
            self._quiet_until = now + 10 * (now - began)
            return None

    def _send(self, letter: Letter, body: str | None) -> None:
        if body is None:
            self._log(f"{letter.subject}: no figures in time")
        for text in (body or "", ""):
            try:
                return letter.send(self._program, text)
            except CommandError as error:
                self._log(f"{letter.subject}: {error}")
        return None

    def _forget(self, path: Path) -> None:
        path.unlink(missing_ok=True)
        self._asked_at.pop(path, None)
        self._deadlines.pop(path, None)

    def _log(self, message: str) -> None:
        # A full disk must not stop the mail.
        with contextlib.suppress(OSError):
            self._spool.trim_log()
            os.write(2, f"{local_time(time.time())} {printable(message)}\n".encode())
