"""Child processes that do not outlive their parent."""

from __future__ import annotations

import ctypes
import signal
import socket
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

import requests

from rusage_exporter.config.values import Address
from rusage_exporter.web.client import Credentials

_PR_SET_PDEATHSIG = 1
_START_SECONDS, _STOP_SECONDS = 120, 10
_prctl = ctypes.CDLL(None).prctl


class ChildError(Exception):
    pass


def free_address() -> Address:
    """A closed connection keeps the kernel from giving the port to another before it is bound."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = Address(*probe.getsockname())
        with socket.create_connection(address):
            probe.accept()[0].close()
    return address


def local_session() -> requests.Session:
    return Credentials.load(None).session()


def _die_with_parent() -> None:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


class Children:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._processes: dict[str, subprocess.Popen[bytes]] = {}

    def __enter__(self) -> Children:
        return self

    def __exit__(self, *exception: object) -> None:
        for process in self._processes.values():
            process.terminate()
        for process in self._processes.values():
            try:
                process.wait(_STOP_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()

    def start(self, name: str, arguments: Sequence[str]) -> int:
        with open(self.directory / f"{name}.log", "wb") as log:
            # In a session of its own, so that Ctrl-C reaches only the parent, which cleans up.
            self._processes[name] = subprocess.Popen(
                arguments,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                preexec_fn=_die_with_parent,
            )
        return self._processes[name].pid

    def serve(self, name: str, arguments: Sequence[str], ready_path: str = "/-/healthy") -> Address:
        """Start a server on a free port of loopback, and wait until it answers."""
        address = free_address()
        self.start(name, [*arguments, f"--web.listen-address={address}"])
        deadline = time.monotonic() + _START_SECONDS
        with local_session() as session:
            while time.monotonic() < deadline:
                self.check()
                try:
                    if session.get(f"http://{address}{ready_path}", timeout=5).ok:
                        return address
                except requests.RequestException:
                    pass
                time.sleep(0.1)
        raise ChildError(f"{name} did not answer in {_START_SECONDS} s:\n{self._log_tail(name)}")

    def check(self) -> None:
        for name, process in self._processes.items():
            if process.poll() is not None:
                raise ChildError(
                    f"{name} exited with {process.returncode}:\n{self._log_tail(name)}"
                )

    def _log_tail(self, name: str) -> str:
        return (self.directory / f"{name}.log").read_text(errors="replace")[-2000:]
