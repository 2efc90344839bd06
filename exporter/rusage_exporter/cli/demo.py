"""`rusage-exporter demo`."""

from __future__ import annotations

import argparse
import contextlib
import signal
import tempfile
import time
from pathlib import Path

from rusage_exporter import signals
from rusage_exporter.demo import cluster, dashboards, monitoring
from rusage_exporter.demo.children import ChildError, Children
from rusage_exporter.demo.display import Display
from rusage_exporter.demo.webhook import Webhook
from rusage_exporter.errors import CommandError, UsageError

# Beyond this, the rules' shortest windows hold too few scrapes.
_MAX_SPEEDUP = 300


def run(arguments: argparse.Namespace) -> None:
    if not 1 <= arguments.speedup <= _MAX_SPEEDUP:
        raise UsageError(f"--speedup: expected 1 to {_MAX_SPEEDUP}; found {arguments.speedup}")
    signals.exit_on(signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    try:
        _run(arguments.speedup)
    except ChildError as error:
        raise CommandError(str(error)) from error


def _run(speedup: int) -> None:
    with contextlib.ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="rusage-demo-")))
        children = stack.enter_context(Children(directory))
        webhook = stack.enter_context(Webhook())
        alertmanager = monitoring.start_alertmanager(children, webhook.url, speedup)
        nodes, controller = cluster.start(children, speedup)
        scrapes = cluster.scrape_configs(nodes, controller)
        prometheus = monitoring.start_scraping(children, scrapes, speedup, alertmanager)
        display = Display(prometheus, controller)
        display.introduce(
            {
                **{f"node {name}": f"http://{address}/metrics" for name, address in nodes.items()},
                "controller": f"http://{controller}/metrics",
                "Prometheus": f"http://{prometheus}/",
                "Alertmanager": f"http://{alertmanager}/",
                "Dashboards": f"{dashboards.write(directory / 'grafana', speedup)}/",
            },
            speedup,
        )
        while True:
            children.check()
            display.update(webhook.take())
            time.sleep(1)
