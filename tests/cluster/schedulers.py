"""Submitting a known workload to each scheduler."""

import contextlib
import functools
import getpass
import os
import re
import shutil
import socket
import subprocess

import pytest

from tests.support.exporters import eventually

USER = os.environ.get("JOB_USER") or getpass.getuser()
# Holds its first argument in MiB, says so in a file, and spins one core for a time.
WORKLOAD = """#!/usr/bin/env python3
import os, sys, time
held = b"x" * (int(sys.argv[1]) << 20)
open(f"{sys.argv[2]}.{os.getpid()}", "w").close()
end = time.time() + int(sys.argv[3])
while time.time() < end:
    sum(range(200000))
"""


def output(*command, **options):
    return subprocess.check_output(command, text=True, timeout=300, **options).strip()


def as_user(*command, **options):
    switch = [] if getpass.getuser() == USER else ["runuser", "-u", USER, "--"]
    return output(*switch, *command, **options)


@functools.cache
def slurm_nodes():
    """The names of the slurmd on this machine."""
    if not shutil.which("sinfo"):
        return []
    rows = (line.split() for line in output("sinfo", "-hNo", "%N %n").splitlines())
    here = socket.gethostname().partition(".")[0]
    return sorted({name for name, host in rows if host.partition(".")[0] == here})


def has_htcondor():
    tools = shutil.which("condor_submit") and shutil.which("pgrep")
    return tools and subprocess.run(["pgrep", "-x", "condor_startd"], capture_output=True).stdout


class Workload:
    def __init__(self, directory, name, mebibytes, text=WORKLOAD, seconds=900):
        self.directory, self.name = directory, name
        program = directory / f"{name}-program"
        program.write_text(text)
        program.chmod(0o755)
        self.command = [str(program), str(mebibytes), str(directory / name), str(seconds)]

    def pids(self, count):
        """Waits until that many copies hold their memory."""

        def ready():
            found = [int(path.suffix[1:]) for path in self.directory.glob(f"{self.name}.*")]
            return len(found) == count and found

        return eventually(ready, seconds=600)


@contextlib.contextmanager
def slurm(workload, nodes):
    names = slurm_nodes()[:nodes]
    if len(names) < nodes:
        pytest.skip(f"needs {nodes} slurmd on this machine")
    script = " ".join(["srun"] * (nodes > 1) + workload.command)
    options = [f"--nodes={nodes}", f"--nodelist={','.join(names)}", "--mem=400", "-o/dev/null"]
    jobid = as_user("sbatch", "--parsable", *options, "--wrap", script, cwd=workload.directory)
    jobid = jobid.partition(";")[0]
    try:
        yield "slurm", jobid
    finally:
        as_user("scancel", jobid)


@contextlib.contextmanager
def htcondor(workload, nodes):
    if not has_htcondor():
        pytest.skip("needs a startd on this machine")
    program, *arguments = workload.command
    description = (
        f"executable={program}\narguments={' '.join(arguments)}\nrequest_memory=400\n"
        "should_transfer_files=NO\nenvironment=PATH=/usr/bin:/bin\nqueue\n"
    )
    answer = as_user("condor_submit", "-terse", input=description, cwd=workload.directory)
    jobid = re.search(r"\d+\.\d+", answer)[0]
    try:
        yield "htcondor", jobid
    finally:
        # It fails for a job that has already left the queue.
        with contextlib.suppress(subprocess.CalledProcessError):
            as_user("condor_rm", jobid)


@contextlib.contextmanager
def unit(workload, nodes):
    if os.getuid() != 0 or not os.path.isdir("/run/systemd/system"):
        pytest.skip("needs root and systemd")
    options = [f"--uid={USER}", "--property=MemoryMax=400M", "--property=CPUQuota=100%"]
    output(
        "systemd-run", "--collect", "--unit=xcecd-worker-42.service", *options, *workload.command
    )
    try:
        yield "xce", "42"
    finally:
        output("systemctl", "stop", "xcecd-worker-42.service")
