"""Runs a scheduler's command so that it can neither hang the exporter nor outlive it."""

from __future__ import annotations

import atexit
import contextlib
import os
import re
import selectors
import signal
import subprocess
import time
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence

from rusage_exporter.health import Reason, SourceError

# A million lines of squeue are about 100 MB.
MAX_OUTPUT_BYTES = 512 * 2**20
# Every other task of the largest array that Slurm allows is about 15 MB.
MAX_LINE_BYTES = 32 * 2**20
_QUOTED_BYTES = 400
_INHERITED = ("PATH", "HOME", "LD_LIBRARY_PATH", "KRB5CCNAME", "KRB5_CONFIG")
_running: set[subprocess.Popen[bytes]] = set()


def clean_environment(*kept_prefixes: str) -> dict[str, str]:
    """Variables such as SQUEUE_USERS filter or reformat the output, so few are passed on."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if name in _INHERITED or name.startswith(kept_prefixes)
    }
    return {**kept, "LC_ALL": "C"}


def run(arguments: Sequence[str], environment: Mapping[str, str], timeout: float) -> str:
    """The standard output of a command that succeeded. Anything else raises SourceError."""
    output = bytearray()
    for chunk in _output(arguments, environment, timeout):
        output += chunk
    return output.decode(errors="replace")


@contextlib.contextmanager
def stream(
    arguments: Sequence[str], environment: Mapping[str, str], timeout: float
) -> Iterator[Iterator[str]]:
    """The lines of the output as they come. If the command fails, SourceError follows the last."""
    with contextlib.closing(_output(arguments, environment, timeout)) as chunks:
        yield _lines(chunks, arguments[0])


def _lines(chunks: Iterable[bytes], name: str) -> Iterator[str]:
    unfinished = bytearray()
    for chunk in chunks:
        whole, newline, rest = chunk.rpartition(b"\n")
        if newline:
            yield from (unfinished + whole).decode(errors="replace").split("\n")
            unfinished.clear()
        unfinished += rest
        if len(unfinished) > MAX_LINE_BYTES:
            raise SourceError(
                Reason.TOO_LARGE, f"{name} printed a line of over {MAX_LINE_BYTES} bytes"
            )
    if unfinished:
        yield unfinished.decode(errors="replace")


def _output(
    arguments: Sequence[str], environment: Mapping[str, str], timeout: float
) -> Generator[bytes, None, None]:
    name = arguments[0]
    try:
        process = subprocess.Popen(
            arguments,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
    except OSError as error:
        raise SourceError.from_os_error(error, name) from error
    _running.add(process)
    try:
        yield from _communicate(process, name, time.monotonic() + timeout)
    except subprocess.TimeoutExpired:
        raise SourceError(Reason.TIMEOUT, f"{name} gave no answer in {timeout:g} s") from None
    finally:
        _kill(process)


def _communicate(process: subprocess.Popen[bytes], name: str, deadline: float) -> Iterator[bytes]:
    """`Popen.communicate`, piece by piece and with a cap on the size."""
    complaint, beginning, size = bytearray(), bytearray(), 0
    with contextlib.ExitStack() as stack:
        selector = stack.enter_context(selectors.PollSelector())
        for pipe, kept in ((process.stdout, beginning), (process.stderr, complaint)):
            if pipe is not None:
                selector.register(stack.enter_context(pipe), selectors.EVENT_READ, kept)
        while selector.get_map():
            remaining = deadline - time.monotonic()
            if remaining <= 0:
                raise subprocess.TimeoutExpired(name, 0)
            for key, _ in selector.select(remaining):
                chunk = os.read(key.fd, 2**16)
                key.data.extend(chunk[: _QUOTED_BYTES - len(key.data)])
                size += len(chunk)
                if size > MAX_OUTPUT_BYTES:
                    raise SourceError(
                        Reason.TOO_LARGE, f"{name} printed over {MAX_OUTPUT_BYTES} bytes"
                    )
                if not chunk:
                    selector.unregister(key.fileobj)
                elif key.data is beginning:
                    yield chunk
    if process.wait(max(0.0, deadline - time.monotonic())) != 0:
        said = " ".join((complaint or beginning).decode(errors="replace").split())
        raise SourceError(
            Reason.EXIT_STATUS, f"{name} exited with {process.returncode}", excerpt=said
        )


def _kill(process: subprocess.Popen[bytes]) -> None:
    # Once it is reaped, its pid may be another process's.
    if process.returncode is None:
        # The whole group, since sites wrap these commands in scripts.
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            os.killpg(process.pid, signal.SIGKILL)
            process.wait(1)
    _running.discard(process)


@atexit.register
def _kill_all() -> None:
    for process in list(_running):
        _kill(process)


_SETTING = re.compile(r"^([\w.]+)[ \t]*=(.*)$", re.MULTILINE)


def parse_settings(output: str) -> dict[str, str]:
    """By names in upper case, since neither scheduler minds their case."""
    return {name.upper(): value.strip() for name, value in _SETTING.findall(output)}
