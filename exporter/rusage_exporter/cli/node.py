"""`rusage-exporter node`."""

from __future__ import annotations

import argparse
import logging
import sys

from rusage_exporter import service
from rusage_exporter.kernel.files import DescriptorBudget
from rusage_exporter.node import gpus
from rusage_exporter.node.collector import SCRAPES_ONLY
from rusage_exporter.node.exporter import NodeExporter
from rusage_exporter.web.exposition import Format

log = logging.getLogger(__name__)


def run(arguments: argparse.Namespace) -> None:
    if (configuration := service.prepare(arguments)) is None:
        return
    settings = configuration.settings
    node = NodeExporter(settings, DescriptorBudget.from_process_limit())
    if settings.once:
        # No warning: cron mails whatever a command writes to stderr.
        log.debug(SCRAPES_ONLY, "--once was given")
        node.finish_lookups()
        sys.stdout.buffer.write(node.metrics(Format()))
        return
    if settings.gpu == "auto" and gpus.has_driver(settings.procfs) and not gpus.has_binding():
        log.warning("this machine's GPUs are not measured: %s", gpus.NO_BINDING)
    service.serve(arguments, configuration, node)
