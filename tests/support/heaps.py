"""Real processes with heaps like Slurm's."""

import contextlib
import subprocess
from pathlib import Path

LIST = 0xDEADBEEF


def build(directory):
    source, program = Path(__file__).with_name("xmalloc_daemon.c"), directory / "xmalloc-daemon"
    subprocess.run(["cc", "-Wall", "-Werror", "-pthread", "-o", program, source], check=True)
    return program


class Daemon(subprocess.Popen):
    def __init__(self, program, name="xmalloc-daemon", *secret):
        pipe = subprocess.PIPE
        super().__init__([program, name, *secret], stdin=pipe, stdout=pipe, text=True)
        assert self.stdout.readline()

    def do(self, verb, count=1, size=0, word=0):
        """The verbs are in xmalloc_daemon.c."""
        with contextlib.suppress(BrokenPipeError):
            print(verb, count, size, word, file=self.stdin, flush=True)
        assert self.stdout.readline(), f"it died at {verb}"
        return self
