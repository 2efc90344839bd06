"""The commands as real processes."""

import json
import os
import signal
import socket
import subprocess
import sys

import pytest

from tests.support.exporters import COMMAND, get, promtool_findings, run
from tests.support.machine import MIB
from tests.support.page import Page


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
@pytest.mark.parametrize("command", [["node"], ["controller", "--scheduler=none"]], ids=str)
def test_serves_and_stops_cleanly_with_a_connection_open(machine, command, stop):
    flags = ["--web.listen-address=127.0.0.1:0", "--log.format=json", *machine.flags]
    with subprocess.Popen([*COMMAND, *command, *flags], stderr=subprocess.PIPE) as process:
        try:
            address = json.loads(process.stderr.readline())["msg"].split()[-1]
            assert promtool_findings(get(address).content) == (0, "")
            with socket.create_connection(address.split(":")):
                process.send_signal(stop)
                assert process.wait(25) == 0
        finally:
            process.kill()
        assert "stopped" in [json.loads(line)["msg"] for line in process.stderr]


def test_port_in_use():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        result = run("node", f"--web.listen-address={address}", text=True)
    assert result.returncode == 1
    assert (
        result.stderr
        == f"rusage-exporter node: cannot listen on {address}: Address already in use\n"
    )


def test_once_without_root_and_with_few_descriptors(machine):
    for jobid in range(1, 21):
        machine.slurm_job(jobid)
    # Root drops to nobody after the imports, since the interpreter may be in root's home.
    program = """
import os, resource, sys
import rusage_exporter.cli.node
from rusage_exporter.cli import main
main.build_parser()
resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))
if os.getuid() == 0:
    os.setuid(65534)
sys.exit(main.main())
"""
    paths = [
        f"--path.{n}fs=/proc/self/cwd/{p}"
        for n, p in (("root", ""), ("proc", "proc"), ("sys", "sys"))
    ]
    os.chmod(machine.root, 0o755)
    command = [sys.executable, "-c", program, "node", "--once", *paths]
    result = subprocess.run(command, capture_output=True, cwd=machine.root, check=True)
    page = Page(result.stdout)
    assert page.total("job_memory_rss_bytes") == 2000 * MIB
    assert (set(page.users().values()), result.stderr) == ({"alice"}, b"")


def test_node_loads_only_what_it_uses(machine):
    program = "import sys; from rusage_exporter.cli.main import main; main(); print(*sys.modules)"
    output = subprocess.check_output(
        [sys.executable, "-c", program, "node", "--once", *machine.flags]
    )
    modules = set(output.decode().splitlines()[-1].split())
    assert "psutil" in modules
    assert modules.isdisjoint({"requests", "yaml", "rusage_exporter.controller"})


def test_bundle_keeps_a_users_changes_unless_forced(tmp_path):
    assert run("bundle", tmp_path).returncode == run("bundle", tmp_path).returncode == 0
    rules = tmp_path / "alerts/usage.rules.yml"
    original = rules.read_text()
    rules.write_text("mine")
    refused = run("bundle", tmp_path, text=True)
    assert (refused.returncode, rules.read_text()) == (1, "mine")
    assert str(rules) in refused.stderr
    assert (run("bundle", tmp_path, "--force").returncode, rules.read_text()) == (0, original)


def test_demo_says_what_to_install():
    result = run("demo", env={"PATH": "/nonexistent"}, text=True)
    assert result.returncode == 1
    assert "apt-get install prometheus prometheus-alertmanager" in result.stderr
