"""Runs an exporter's server until it is told to stop."""

from __future__ import annotations

import logging
import signal
from collections.abc import Callable, Mapping
from typing import NoReturn

from rusage_exporter import __version__
from rusage_exporter.cli.errors import CommandError
from rusage_exporter.settings import Address
from rusage_exporter.web.server import Route, Server

log = logging.getLogger(__name__)


def exit_on_signals(*numbers: signal.Signals) -> None:
    """Unwind the main thread once, so that a second signal cannot cut the clean-up short."""

    def stop(number: int, frame: object) -> NoReturn:
        for each in numbers:
            signal.signal(each, signal.SIG_IGN)
        raise SystemExit(0)

    for number in numbers:
        signal.signal(number, stop)


def listen(address: Address, routes: Mapping[str, Route]) -> Server:
    try:
        return Server(address, routes)
    except OSError as error:
        raise CommandError(f"cannot listen on {address}: {error.strerror}") from error


def serve(server: Server, command: str, on_start: Callable[[], None] = lambda: None) -> None:
    exit_on_signals(signal.SIGTERM, signal.SIGINT)
    with server:
        try:
            log.info("rusage-exporter %s %s listening on %s", command, __version__, server.address)
            on_start()
            # Nothing calls shutdown(), so an idle exporter need not wake to look for it.
            server.serve_forever(poll_interval=3600)
        finally:
            log.info("stopped")
