"""`rusage-exporter node`."""

from __future__ import annotations

import argparse
import logging
import sys

from rusage_exporter import report
from rusage_exporter.cli import configure, logs, serving
from rusage_exporter.kernel.files import DescriptorBudget
from rusage_exporter.node.exporter import SCRAPES_ONLY, NodeExporter
from rusage_exporter.web import pages
from rusage_exporter.web.exposition import Format

log = logging.getLogger(__name__)


def run(arguments: argparse.Namespace) -> None:
    settings = configure.settings_from(arguments)
    logs.set_up(settings.log_level, settings.log_format)
    exporter = NodeExporter(settings, DescriptorBudget.from_process_limit())
    if settings.once:
        # No warning: cron mails whatever a command writes to stderr.
        log.debug(SCRAPES_ONLY, "--once was given")
        exporter.finish_lookups()
        sys.stdout.buffer.write(exporter.metrics(Format()))
        return
    routes = pages.routes("node", exporter.metrics, {report.ROUTE: exporter.jobs_report})
    serving.serve(serving.listen(settings.listen_address, routes), "node", exporter.follow_events)
