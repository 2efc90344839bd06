"""`rusage-exporter controller`."""

from __future__ import annotations

import argparse
import sys

from rusage_exporter.cli import configure, hangup, logs, serving
from rusage_exporter.controller.exporter import ControllerExporter
from rusage_exporter.web.exposition import Format


def run(arguments: argparse.Namespace) -> None:
    configuration = configure.load(arguments)
    if arguments.config_check:
        print(configure.checked(arguments, configuration.settings))
        return
    settings = configuration.settings
    logs.set_up(settings.log_level, settings.log_format, hide_users=settings.hide_users)
    controller = ControllerExporter(settings)
    if settings.once:
        hangup.release()
        controller.collect_once()
        sys.stdout.buffer.write(controller.metrics(Format()))
        return
    exporter = serving.Exporter(
        controller.start, controller.metrics, controller.routes, controller.reconfigure
    )
    serving.serve(arguments, configuration, exporter)
