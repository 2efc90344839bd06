"""`rusage-exporter node`."""

from __future__ import annotations

import argparse
import logging
import sys

from rusage_exporter import nvidia, report
from rusage_exporter.cli import configure, hangup, logs, serving
from rusage_exporter.kernel.files import DescriptorBudget
from rusage_exporter.node.exporter import NodeExporter
from rusage_exporter.node.reader import SCRAPES_ONLY
from rusage_exporter.web import pages
from rusage_exporter.web.exposition import Format

log = logging.getLogger(__name__)


def run(arguments: argparse.Namespace) -> None:
    configuration = configure.load(arguments)
    if arguments.config_check:
        print(configure.checked(arguments, configuration.settings))
        return
    settings = configuration.settings
    logs.set_up(settings.log_level, settings.log_format, hide_users=settings.hide_users)
    node = NodeExporter(settings, DescriptorBudget.from_process_limit())
    if settings.once:
        hangup.release()
        # No warning: cron mails whatever a command writes to stderr.
        log.debug(SCRAPES_ONLY, "--once was given")
        node.finish_lookups()
        sys.stdout.buffer.write(node.metrics(Format()))
        return
    if settings.gpu == "auto" and nvidia.has_driver(settings.procfs) and not nvidia.has_binding():
        log.warning("this machine's GPUs are not measured: %s", nvidia.NO_BINDING)
    routes = {report.ROUTE: pages.shared(node.jobs_report)}
    exporter = serving.Exporter(
        node.follow_events, node.metrics, lambda: routes, node.reconfigure, node.shed_descriptors
    )
    serving.serve(arguments, configuration, exporter)
