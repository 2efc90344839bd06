"""Both exporters and a real Prometheus, beside whichever schedulers are alive on this machine."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from rusage_exporter.demo.children import Children
from rusage_exporter.demo.monitoring import start_prometheus
from tests.cluster import schedulers


def pytest_sessionstart(session):
    if not (schedulers.slurm_nodes() or schedulers.has_htcondor()):
        pytest.exit("no Slurm or HTCondor runs jobs on this machine", returncode=1)


@pytest.fixture(scope="session")
def workdir():
    with tempfile.TemporaryDirectory(prefix="rusage-test-", dir="/var/tmp") as directory:
        os.chmod(directory, 0o1777)
        yield Path(directory)


@pytest.fixture(scope="module")
def prometheus(exporters):
    return exporters.prometheus


# Not for the whole session: the test of short jobs races the scheduler, and wants the CPUs.
@pytest.fixture(scope="module")
def exporters(tmp_path_factory):
    command = [shutil.which("rusage-exporter", path=os.path.dirname(sys.executable))]
    if account := os.environ.get("EXPORTER_USER"):
        group = subprocess.check_output(["id", "-g", account], text=True).strip()
        command = ["setpriv", f"--reuid={account}", f"--regid={group}", "--clear-groups", *command]
    with Children(tmp_path_factory.mktemp("servers")) as children:
        nodes = {
            name: children.serve(name, [*command, "node", f"--slurm.node-name={name}"])
            for name in schedulers.slurm_nodes() or ["local"]
        }
        flags = ["--poll.interval=10s", "--poll.timeout=9s", "--scheduler.timeout=60s"]
        flags += ["--audit.interval=30s"]
        flags += [f"--node.target={name}={address}" for name, address in nodes.items()]
        controller = children.serve("controller", [*command, "controller", *flags])
        targets = {"rusage-node": list(nodes.values()), "rusage-controller": [controller]}
        yield SimpleNamespace(
            controller=controller, prometheus=start_prometheus(children, targets, speedup=12)
        )
        for log in sorted(children.directory.glob("*.log")):
            if log.stem != "prometheus":
                print(f"\n--- {log.stem}\n{log.read_text()}", end="")
