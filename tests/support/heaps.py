"""Real processes with heaps like Slurm's, and results such as `heap-scan` leaves."""

import contextlib
import subprocess
import time
from pathlib import Path

from rusage_exporter.health import Source
from rusage_exporter.heap.results import Figures, Lost, Result, ResultDirectory
from rusage_exporter.kernel.procfs import Procfs

LIST = 0xDEADBEEF
LEAKING = Figures(21_000_000, 15_976_084, (Lost(4064, 3931, "list_t"), Lost(500, 1, None)), 1)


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


def leave_result(machine, pid, outcome=LEAKING, *, began_ticks=2**40, age=0):
    """For a process of a made-up machine. Gives the flag that makes an exporter read it."""
    path = machine.root / "heap"
    path.mkdir(exist_ok=True)
    directory = ResultDirectory(str(path), Procfs(str(machine.root / "proc"), Source("procfs")))
    directory.write(Result("slurmctld", pid, time.time() - age, outcome), began_ticks)
    return f"--heap.dir={path}"
