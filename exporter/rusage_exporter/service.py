"""Runs an exporter's server until it is told to stop, and takes up new settings on SIGHUP."""

from __future__ import annotations

import argparse
import dataclasses
import logging
import os
import signal
import threading
import time
from collections.abc import Iterator, Mapping
from typing import Protocol

from rusage_exporter import __version__, logs, signals
from rusage_exporter.config import load
from rusage_exporter.config.flags import Affects
from rusage_exporter.config.load import Configuration
from rusage_exporter.config.settings import Settings
from rusage_exporter.config.values import Address
from rusage_exporter.errors import CommandError, UsageError
from rusage_exporter.health import Source
from rusage_exporter.web import exposition, routes
from rusage_exporter.web.exposition import Format, Sample
from rusage_exporter.web.server import Policy, Route, Server

log = logging.getLogger(__name__)

# Only shutdown() ends the loop, and that wakes it, so an idle exporter need not wake by itself.
_POLL_SECONDS = 3600


class Exporter(Protocol):
    """What the server needs of a node or a controller."""

    def start(self) -> None: ...

    def metrics(self, page_format: Format) -> bytes: ...

    def routes(self) -> Mapping[str, Route]: ...

    def reconfigure(self, settings: Settings) -> None: ...

    def shed_descriptors(self) -> None:
        """Close what is open only to save time, since no connection can be accepted."""


def prepare(arguments: argparse.Namespace) -> Configuration | None:
    """Reads the configuration and sets up the log. None if checking it was all that was asked."""
    configuration = load.configuration(arguments)
    if arguments.config_check:
        print(load.checked(arguments, configuration.settings))
        return None
    logs.set_up(configuration.settings)
    if configuration.settings.once:
        signals.release_hangup()
    return configuration


def serve(arguments: argparse.Namespace, configuration: Configuration, exporter: Exporter) -> None:
    # Whichever thread the kernel hands a signal to, its number reaches the main one this way.
    received, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
    signal.signal(signal.SIGHUP, lambda number, frame: None)
    signals.release_hangup()
    signals.exit_on(signal.SIGTERM, signal.SIGINT)
    service = _Service(arguments, configuration, exporter)
    try:
        service.start()
        while True:
            if signal.SIGHUP in os.read(received, 4096):
                service.reload()
    finally:
        log.info("stopped")


class _Service:
    def __init__(
        self, arguments: argparse.Namespace, configuration: Configuration, exporter: Exporter
    ) -> None:
        self._arguments = arguments
        self._configuration = configuration
        self._exporter = exporter
        # It only counts errors: clients that were turned away.
        self._source = Source("web")
        self._reload_succeeded, self._loaded_at = True, time.time()
        self._server = self._bind(configuration.settings.listen_address)

    def start(self) -> None:
        self._announce()
        self._warn_if_open()
        self._exporter.start()
        self._accept()

    def reload(self) -> None:
        try:
            self._apply(load.configuration(self._arguments))
        except (UsageError, CommandError) as error:
            self._reload_succeeded = False
            log.error("reload failed, keeping the previous configuration: %s", error)
        except Exception:
            self._reload_succeeded = False
            log.exception("reload failed")
        else:
            self._reload_succeeded, self._loaded_at = True, time.time()
            self._warn_if_open()
            log.info("reloaded the configuration")

    def _apply(self, new: Configuration) -> None:
        """What can be refused comes first, so that a refusal changes nothing."""
        old, settings = self._configuration, new.settings
        if settings.once:
            raise UsageError("once: a running exporter cannot take it up")
        if settings.listen_address != old.settings.listen_address:
            self._move(new)
        self._configuration = new
        logs.set_up(settings)
        if (
            settings.differs(old.settings, Affects.OUTPUT)
            or new.client_schemes != old.client_schemes
        ):
            try:
                self._exporter.reconfigure(settings)
            except Exception:
                # So that the next SIGHUP tries again.
                kept = dataclasses.replace(old.settings, listen_address=settings.listen_address)
                self._configuration = old._replace(settings=kept, web=new.web)
                raise
            self._server.routes = self._routes()

    def _move(self, new: Configuration) -> None:
        """The old address is given up first, since the new one may overlap with it."""
        old_address = self._server.address
        self._server.shutdown()
        self._server.server_close()
        try:
            self._server = self._bind(new.settings.listen_address)
        except CommandError:
            try:
                self._server = self._bind(old_address)
            except CommandError as error:
                raise SystemExit(f"rusage-exporter {self._arguments.command}: {error}") from error
            self._accept()
            raise
        # The new address must never be served under the old one's access rules.
        self._configuration = new
        self._announce()
        self._accept()

    def _bind(self, address: Address) -> Server:
        try:
            return Server(
                address,
                self._routes(),
                policy=self._policy,
                source=self._source,
                shed_descriptors=self._exporter.shed_descriptors,
            )
        except OSError as error:
            raise CommandError(f"cannot listen on {address}: {error.strerror}") from error

    def _accept(self) -> None:
        accept = self._server.serve_forever
        threading.Thread(target=accept, args=(_POLL_SECONDS,), name="web", daemon=True).start()

    def _announce(self) -> None:
        manner = "listening" if self._policy().context is None else "listening with TLS"
        command, address = self._arguments.command, self._server.address
        log.info("rusage-exporter %s %s %s on %s", command, __version__, manner, address)

    def _warn_if_open(self) -> None:
        path = self._configuration.settings.web_config_file
        if path is not None and (warning := self._policy().warning):
            log.warning("%s %s", path, warning)

    def _policy(self) -> Policy:
        web = self._configuration.web
        return Policy() if web is None else web.get()

    def _routes(self) -> dict[str, Route]:
        exporter = self._exporter
        command = self._arguments.command
        return routes.table(command, exporter.metrics, exporter.routes(), self._samples)

    def _samples(self) -> Iterator[Sample]:
        web = self._configuration.web
        yield exposition.RELOAD_SUCCESSFUL, {}, self._reload_succeeded
        yield exposition.RELOAD_TIME, {}, self._loaded_at
        yield exposition.WEB_CONFIG_VALID, {}, None if web is None else web.problem is None
        yield from exposition.source_samples(self._source)
