"""A cluster of real processes on made-up machines, whose time passes only when the test says so.

Nothing here knows how the package is laid out, so that its tests hold across any refactoring.
"""

import contextlib
import http.server
import json
import os
import re
import signal
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.request
from pathlib import Path

from tests.support.commands import Commands
from tests.support.page import Page

_COMMAND = [sys.executable, "-m", "rusage_exporter"]
_LISTENING = re.compile(r"listening on ([\d.]+:\d+)")
# It ends a hang, and measures nothing.
_PATIENCE_SECONDS = 120


class Exporter:
    def __init__(self, process, log):
        self.process, self._log = process, log

    @property
    def address(self):
        return self.wait_for(lambda: _LISTENING.search(self._log.read_text()))[1]

    def get(self, path):
        """The status and the body."""
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            reply = opener.open(f"http://{self.address}{path}", timeout=_PATIENCE_SECONDS)
        except urllib.error.HTTPError as error:
            reply = error
        with reply:
            return reply.status, reply.read()

    def json(self, path):
        status, body = self.get(path)
        assert status == 200, body
        return json.loads(body)

    def scrape(self):
        return Page(self.get("/metrics")[1])

    def wait_for(self, probe):
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not (result := probe()):
            assert self.process.poll() is None, self._log.read_text()
            assert time.monotonic() < deadline, f"waited in vain. The log:\n{self._log.read_text()}"
            time.sleep(0.05)
        return result


class Site(contextlib.ExitStack):
    def __init__(self, directory, now=None):
        """Without `now`, the clocks are the real ones."""
        super().__init__()
        self.directory, self.now, self._nodes = directory, now, []
        (directory / "bin").mkdir(parents=True)
        self.commands = Commands(directory / "bin")
        # A scheduler that is installed on this machine must not be found.
        (directory / "bin/cat").symlink_to("/bin/cat")
        self.environment = {**os.environ, "PATH": str(directory / "bin"), "TZ": "UTC"}
        if now is not None:
            paths = [str(Path(__file__).with_name("stepped_clock")), os.environ.get("PYTHONPATH")]
            self.environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
            self.environment["STEPPED_CLOCK"] = str(directory / "clock")
            self._set_clock(now)

    def run(self, *arguments, **options):
        return subprocess.run(
            [*_COMMAND, *arguments],
            env=self.environment,
            capture_output=True,
            text=True,
            timeout=_PATIENCE_SECONDS,
            **options,
        )

    def node(self, machine, *flags):
        self._nodes.append(self._start("node", *machine.flags, *flags))
        return self._nodes[-1]

    def controller(self, machine, *flags):
        return self._start("controller", *machine.flags, *flags)

    def scripted_node(self, report):
        """The address of a node whose /api/v1/jobs is what the function gives."""

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                body = json.dumps(report()).encode()
                self.send_response(200)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *arguments):
                pass

        server = self.enter_context(http.server.HTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        self.callback(server.shutdown)
        return f"127.0.0.1:{server.server_port}"

    @contextlib.contextmanager
    def step(self, seconds):
        """The nodes are stopped meanwhile, since they watch files and would see half a change."""
        for node in self._nodes:
            node.process.send_signal(signal.SIGSTOP)
            os.waitpid(node.process.pid, os.WUNTRACED)
        yield
        self._set_clock(self.now + seconds)
        for node in self._nodes:
            node.process.send_signal(signal.SIGCONT)

    def polled(self, controller, *sources):
        """The controller's page, once the nodes and these sources have been read at this time."""

        def is_done():
            read_at = controller.scrape().by("source", "source_last_success_timestamp_seconds")
            return all(read_at.get(source) == self.now for source in ("nodes", *sources))

        controller.wait_for(is_done)
        # The page that told of the poll's end may have been begun before it.
        return controller.scrape()

    def _set_clock(self, now):
        self.now, draft = now, self.directory / "clock.new"
        draft.write_text(str(now))
        draft.replace(self.directory / "clock")

    def _start(self, *arguments):
        log = self.directory / f"{len(list(self.directory.glob('*.log')))}.log"
        with log.open("wb") as file:
            command = [*_COMMAND, *arguments, "--web.listen-address=127.0.0.1:0"]
            process = subprocess.Popen(command, env=self.environment, stderr=file)
        self.callback(process.wait)
        self.callback(process.kill)
        return Exporter(process, log)
