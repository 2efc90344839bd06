"""Runs a scheduler's command so that it can neither hang the exporter nor outlive it."""

from __future__ import annotations

import atexit
import contextlib
import os
import selectors
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence

from rusage_exporter.health import SourceError

# A million lines of squeue are about 100 MB.
MOST_OUTPUT_BYTES = 512 * 2**20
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
        output, complaint = _communicate(process, name, time.monotonic() + timeout)
    except subprocess.TimeoutExpired:
        raise SourceError("timeout", f"{name} gave no answer in {timeout:g} s") from None
    finally:
        _kill(process)
    if process.returncode != 0:
        said = " ".join((complaint or output)[:400].split())
        raise SourceError("exit_status", f"{name} exited with {process.returncode}: {said}")
    return output


def _communicate(process: subprocess.Popen[bytes], name: str, deadline: float) -> tuple[str, str]:
    """`Popen.communicate`, with a cap on the size."""
    output, complaint = bytearray(), bytearray()
    with contextlib.ExitStack() as stack:
        selector = stack.enter_context(selectors.PollSelector())
        for pipe, buffer in ((process.stdout, output), (process.stderr, complaint)):
            if pipe is not None:
                selector.register(stack.enter_context(pipe), selectors.EVENT_READ, buffer)
        while selector.get_map():
            remaining = deadline - time.monotonic()
            if remaining <= 0:
                raise subprocess.TimeoutExpired(name, 0)
            for key, _ in selector.select(remaining):
                chunk = os.read(key.fd, 2**16)
                key.data.extend(chunk)
                if not chunk:
                    selector.unregister(key.fileobj)
            if len(output) + len(complaint) > MOST_OUTPUT_BYTES:
                raise SourceError("too_large", f"{name} printed over {MOST_OUTPUT_BYTES} bytes")
    process.wait(max(0.0, deadline - time.monotonic()))
    return output.decode(errors="replace"), complaint.decode(errors="replace")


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
