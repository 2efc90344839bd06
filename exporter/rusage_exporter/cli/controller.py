"""`rusage-exporter controller`."""

from __future__ import annotations

import argparse
import sys

from rusage_exporter import service
from rusage_exporter.controller.exporter import ControllerExporter
from rusage_exporter.web.exposition import Format


def run(arguments: argparse.Namespace) -> None:
    if (configuration := service.prepare(arguments)) is None:
        return
    settings = configuration.settings
    controller = ControllerExporter(settings)
    if settings.once:
        controller.collect_once()
        sys.stdout.buffer.write(controller.metrics(Format()))
        return
    service.serve(arguments, configuration, controller)
