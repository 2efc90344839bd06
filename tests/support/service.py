"""An exporter as a real process, with a configuration file that the test can change."""

import re
import signal
import subprocess

from rusage_exporter.web.client import Credentials
from tests.support.exporters import COMMAND, eventually
from tests.support.page import Page

_LISTENING = re.compile(r"listening( with TLS)? on ([\d.:]+)")
_RELOADED = re.compile("reloaded the configuration|reload failed")


class Service:
    def __init__(self, directory, command, *flags, text="", **options):
        self._file, self._log = directory / f"{command}.yml", directory / f"{command}.log"
        self.credentials = Credentials.load(None)
        self._write(text)
        with self._log.open("wb") as log:
            arguments = [*COMMAND, command, f"--config.file={self._file}", *flags]
            self.process = subprocess.Popen(arguments, stderr=log, **options)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.kill()
        self.process.wait()

    @property
    def log(self):
        return self._log.read_text()

    @property
    def url(self):
        tls, address = self._wait(lambda: _LISTENING.findall(self.log))[-1]
        return f"{'https' if tls else 'http'}://{address}"

    @property
    def address(self):
        return self.url.partition("//")[2]

    def get(self, path="/metrics"):
        with self.credentials.session() as session:
            return session.get(self.url + path, timeout=60)

    def scrape(self):
        return Page(self.get().content)

    def reload(self, text):
        """Whether the exporter took the text up."""
        assert self.url
        before = len(_RELOADED.findall(self.log))
        self._write(text)
        self.process.send_signal(signal.SIGHUP)
        (outcome,) = self._wait(lambda: _RELOADED.findall(self.log)[before:])
        return outcome != "reload failed"

    def _write(self, text):
        address = "" if "listen-address" in text else "web.listen-address: 127.0.0.1:0\n"
        self._file.write_text(f"{text}\n{address}")

    def _wait(self, probe):
        def while_alive():
            assert self.process.poll() is None, self.log
            return probe()

        return eventually(while_alive)
