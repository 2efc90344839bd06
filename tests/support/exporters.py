"""The exporters, inside the test's process or as real ones."""

import contextlib
import json
import subprocess
import sys
import threading
import time

from rusage_exporter.cli.main import build_parser
from rusage_exporter.config import load
from rusage_exporter.config.values import Address
from rusage_exporter.controller.exporter import ControllerExporter
from rusage_exporter.controller.lookup import summarise
from rusage_exporter.demo.children import local_session
from rusage_exporter.kernel.files import DescriptorBudget
from rusage_exporter.node.exporter import NodeExporter
from rusage_exporter.web.exposition import Format
from rusage_exporter.web.routes import json_reply
from rusage_exporter.web.server import Request, Server
from tests.support.page import OPENMETRICS, Page

COMMAND = [sys.executable, "-m", "rusage_exporter"]


def settings(*arguments):
    return load.configuration(build_parser().parse_args(arguments)).settings


class Node:
    """A node exporter whose clock the test moves."""

    def __init__(self, *flags, descriptors=500):
        self.now = 1000.0
        self.budget = DescriptorBudget(descriptors)
        self.exporter = NodeExporter(settings("node", *flags), self.budget, lambda: self.now)

    def scrape(self, after=0):
        self.now += after
        return Page(self.exporter.metrics(Format(OPENMETRICS)))


class Controller:
    def __init__(self, *flags):
        self.exporter = ControllerExporter(settings("controller", *flags))

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.exporter.close()

    def reload(self, *flags):
        self.exporter.reconfigure(settings("controller", *flags))

    def find(self, jobid):
        reply = self.exporter.routes()["/api/v1/job"](Request("", {"id": jobid}))
        return json.loads(reply.body)["jobs"]

    def poll(self):
        self.exporter.collect_once()
        return self.scrape()

    def scrape(self):
        return Page(self.exporter.metrics(Format(OPENMETRICS)))


def summary(runs):
    """As /api/v1/job gives it."""
    return json.loads(json_reply(summarise(runs), hide_users=False, omit_unknown=True).body)


@contextlib.contextmanager
def serving(routes, **options):
    with Server(Address("127.0.0.1", 0), routes, **options) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server.address
        finally:
            server.shutdown()


def run(*arguments, **options):
    return subprocess.run([*COMMAND, *arguments], capture_output=True, timeout=120, **options)


def get(address, path="/metrics", **headers):
    with local_session() as session:
        return session.get(f"http://{address}{path}", headers=headers, timeout=60)


def scrape(address):
    return Page(get(address).content)


def eventually(probe, seconds=120, pause=0.1):
    """The probe's first true result. The limit is there to end a hang, and measures nothing."""
    deadline = time.monotonic() + seconds
    while not (result := probe()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(pause)
    return result


def promtool_findings(body):
    result = subprocess.run(["promtool", "check", "metrics"], input=body, capture_output=True)
    return (result.returncode, (result.stdout + result.stderr).decode())
