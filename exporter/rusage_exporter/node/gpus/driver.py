"""Asks the driver through a helper process.

A call into a sick driver can crash, or hang past any signal. In a thread, that would end the
exporter, or keep its port from the next one.
"""

from __future__ import annotations

import contextlib
import os
import selectors
import subprocess
import sys
import time
from collections.abc import Callable

from rusage_exporter.health import Reason, SourceError
from rusage_exporter.node.gpus import NO_BINDING, devices
from rusage_exporter.node.gpus.devices import GpuReading

# How long a request may go unanswered before its helper is killed, and how long after any failure
# the next one starts.
RETRY_SECONDS = 60
# The oldest request whose late answer still stands in for the present.
_MAX_AGE = 150
_EXIT_SECONDS = 0.2
# It gets this process's module path, and not the working directory that `-m` would put first.
_PROGRAM = f"import sys; sys.path[:] = sys.argv[1:]; import {__name__} as d; d.serve()"


class Driver:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._helper: subprocess.Popen[bytes] | None = None
        # One that was killed, until the kernel lets it go.
        self._dying: subprocess.Popen[bytes] | None = None
        self._received = b""
        self._asked_at: float | None = None
        self._failure: SourceError | None = None
        self._retry_at = -float("inf")

    def read(self, patience: float) -> GpuReading:
        """Raises SourceError. While a request is unanswered, later calls do not wait at all."""
        if self._failure is not None and self._clock() < self._retry_at:
            raise self._failure.stripped()
        try:
            reading = self._exchange(patience)
        except SourceError as error:
            self.stop()
            self._failure, self._retry_at = error.stripped(), self._clock() + RETRY_SECONDS
            raise
        if reading is None:
            raise SourceError(Reason.TIMEOUT, "the driver has not answered")
        return reading

    def stop(self) -> None:
        helper, self._helper = self._helper, None
        self._received, self._asked_at = b"", None
        if helper is not None:
            helper.kill()
            for pipe in filter(None, (helper.stdin, helper.stdout)):
                pipe.close()
            with contextlib.suppress(subprocess.TimeoutExpired):
                helper.wait(_EXIT_SECONDS)
            self._dying = helper

    def _exchange(self, patience: float) -> GpuReading | None:
        late = None
        if self._asked_at is not None:
            age = self._clock() - self._asked_at
            late = self._receive(0)
            if late is None and age >= RETRY_SECONDS:
                raise SourceError(Reason.TIMEOUT, f"the driver has not answered for {age:.0f} s")
            if late is None:
                return None
            late = late if age <= _MAX_AGE else None
        self._ask()
        # A driver that is always slow is then one scrape behind, which beats no figures.
        return self._receive(patience) or late

    def _ask(self) -> None:
        if self._dying is not None and self._dying.poll() is None:
            raise SourceError(Reason.TIMEOUT, f"process {self._dying.pid} is stuck in the driver")
        if self._helper is None:
            try:
                self._helper = subprocess.Popen(
                    [sys.executable, "-c", _PROGRAM, *sys.path],
                    bufsize=0,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    start_new_session=True,
                )
            except OSError as error:
                raise SourceError.from_os_error(error, sys.executable) from error
        assert self._helper.stdin is not None
        # If it has ended, what it left in the other pipe says why.
        with contextlib.suppress(BrokenPipeError):
            self._helper.stdin.write(b"\n")
        self._asked_at = self._clock()

    def _receive(self, patience: float) -> GpuReading | None:
        assert self._helper is not None
        assert self._helper.stdout is not None
        deadline = time.monotonic() + patience
        with selectors.PollSelector() as selector:
            selector.register(self._helper.stdout, selectors.EVENT_READ)
            while not self._received.endswith(b"\n"):
                if not selector.select(deadline - time.monotonic()):
                    return None
                chunk = os.read(self._helper.stdout.fileno(), 2**16)
                if not chunk:
                    raise SourceError(Reason.EXIT_STATUS, "the process that calls NVML has crashed")
                self._received += chunk
        line, self._received, self._asked_at = self._received, b"", None
        return devices.decode(line)


def serve() -> None:
    """The helper process: answers each line on its standard input with one reading."""
    # Whatever the library prints must not end up in an answer.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    try:
        from rusage_exporter.node.gpus.nvml import Nvml

        nvml = Nvml()
        for _ in sys.stdin.buffer:
            answers.write(devices.encode(nvml.read()))
            answers.flush()
        return
    except ModuleNotFoundError:
        failure = SourceError(Reason.MISSING, NO_BINDING)
    except SourceError as error:
        failure = error
    except Exception as error:
        failure = SourceError.from_fault(error)
    answers.write(devices.encode(failure))
    answers.flush()
