"""`rusage-exporter controller`."""

from __future__ import annotations

import argparse
import sys

from rusage_exporter.cli import configure, logs, serving
from rusage_exporter.controller.exporter import ControllerExporter
from rusage_exporter.web import pages
from rusage_exporter.web.exposition import Format


def run(arguments: argparse.Namespace) -> None:
    settings = configure.settings_from(arguments)
    logs.set_up(settings.log_level, settings.log_format)
    exporter = ControllerExporter(settings)
    if settings.once:
        exporter.collect_once()
        sys.stdout.buffer.write(exporter.metrics(Format()))
        return
    routes = pages.routes("controller", exporter.metrics, exporter.routes())
    server = serving.listen(settings.listen_address, routes)
    serving.serve(server, "controller", on_start=exporter.start)
