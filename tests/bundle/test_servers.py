"""The servers take the configuration that `bundle` writes for them."""

import json
import re
import shlex
import sys
from pathlib import Path

import bcrypt
import pytest

from rusage_exporter import bundle
from rusage_exporter.cli.main import build_parser, main
from rusage_exporter.demo.monitoring import query
from tests.support.bundles import Folder, accepted
from tests.support.certificates import Authority
from tests.support.exporters import eventually
from tests.support.service import Service

EXPORTERS = ("node", "controller")


@pytest.fixture(scope="module", params=["plain", "awkward"])
def folder(request, tmp_path_factory):
    top = tmp_path_factory.mktemp("servers")
    if request.param == "plain":
        return Folder(top / "out").write()
    program = top / "my 100%n/rusage-exporter"
    program.parent.mkdir()
    program.symlink_to(Path(sys.executable).with_name("rusage-exporter"))
    (top / "token").write_text("secret")
    site = {
        "cluster": 'it\'s "é": $1',
        "controllers": ["head1", "[::1]:1"],
        "daemon_hosts": ["db"],
        "alertmanagers": ["a", "b"],
        "selectors": {"env": "no"},
        "optional_rules": True,
        "program": str(program),
        "scrape": {
            "tls_config": {"ca_file": str(Authority(top).file), "insecure_skip_verify": False},
            "authorization": {"credentials_file": str(top / "token")},
        },
    }
    return Folder(top / "a: $b #c").write(site=json.dumps(site))


def test_promtool_accepts_the_configuration_and_finds_the_rules(folder):
    report = accepted("promtool", "check", "config", folder / "deploy/prometheus.yml", cwd="/")
    assert [path.name for path in bundle.rule_files() if path.name not in report] == []


def test_amtool_accepts_the_routing_and_finds_the_template(folder):
    report = accepted("amtool", "check-config", folder / "alerts/alertmanager.yml", cwd="/")
    assert "1 templates" in report


@pytest.mark.parametrize("command", EXPORTERS)
def test_systemd_accepts_the_unit_and_its_drop_in(folder, command, tmp_path):
    """It only warns of a line that it does not know, and looks for the program."""
    unit = tmp_path / f"rusage-{command}.service"
    unit.write_bytes((folder / f"deploy/systemd/{unit.name}").read_bytes())
    (tmp_path / f"{unit.name}.d").mkdir()
    (tmp_path / f"{unit.name}.d/read-all.conf").symlink_to(folder / "deploy/systemd/read-all.conf")
    assert "rusage" not in accepted("systemd-analyze", "verify", unit)


def test_systemd_accepts_the_heap_scan_and_its_timer(folder, tmp_path):
    units = [tmp_path / f"rusage-heap-scan.{kind}" for kind in ("service", "timer")]
    for unit in units:
        unit.write_bytes((folder / f"deploy/systemd/{unit.name}").read_bytes())
    assert "rusage" not in accepted("systemd-analyze", "verify", *units)


@pytest.mark.parametrize("command", EXPORTERS)
@pytest.mark.parametrize("switched_on", [False, True])
def test_the_units_commands_take_the_example_configuration(tmp_path, command, switched_on):
    def here(text):
        return text.replace("/etc/rusage-exporter", str(tmp_path)).replace("%S", str(tmp_path))

    example = here((bundle.root() / f"deploy/{command}.yml").read_text())
    (tmp_path / f"{command}.yml").write_text(re.sub("(?m)^# ", "" if switched_on else "#", example))
    for name in ("web.yml", "node-client.yml"):
        (tmp_path / name).touch()
    unit = here((bundle.root() / f"deploy/systemd/rusage-{command}.service").read_text())
    start, check = map(shlex.split, re.findall(r"(?m)^Exec\w+=\S+/rusage-exporter (.*)", unit))
    assert main([*start, "--config.check"]) == main(check) == 0
    (tmp_path / f"{command}.yml").write_text("lingre: 1m")
    assert f"RestartPreventExitStatus={main(start)}\n" in unit


def test_grafana_is_pointed_at_the_dashboards_with_and_without_compose(folder):
    (provider,) = folder.load("grafana/provisioning/dashboards/rusage.yml")["providers"]
    path = provider["options"]["path"]
    assert path == str(folder / "grafana").replace("$", "$$")
    mount = folder.load("deploy/compose.yml")["services"]["grafana"]["volumes"][0]
    assert (mount["source"], mount["target"]) == ("../grafana", path)


def test_grafana_is_told_of_prometheus(tmp_path):
    folder = Folder(tmp_path).write(site="prometheus_url: https://mon/prometheus")
    (source,) = folder.load("grafana/provisioning/datasources/rusage.yml")["datasources"]
    interval = folder.load("deploy/prometheus.yml")["global"]["scrape_interval"]
    assert (source["url"], source["jsonData"]) == (
        "https://mon/prometheus",
        {"timeInterval": interval},
    )


def test_the_image_has_what_the_wheel_needs_and_a_command_that_exists():
    text = (bundle.root() / "deploy/Containerfile").read_text()
    included = re.search(r"only-include = (.*)", (bundle.root() / "pyproject.toml").read_text())
    assert re.findall(r"(?m)^COPY (\w+) \1$", text) == json.loads(included[1])
    command = json.loads(re.search(r"(?m)^CMD (.*)", text)[1])
    assert build_parser().parse_args(command).command == "node"


def test_prometheus_finds_the_nodes_through_tls_and_a_password(
    tmp_path, machine, children, cleanup
):
    authority = Authority(tmp_path)
    certificate, key = authority.issue("server")
    web = {
        "tls_server_config": {"cert_file": str(certificate), "key_file": str(key)},
        "basic_auth_users": {"prometheus": bcrypt.hashpw(b"secret", bcrypt.gensalt(4)).decode()},
    }
    (tmp_path / "web.yml").write_text(json.dumps(web))
    (tmp_path / "password").write_text("secret")
    machine.slurm_job(5)

    def start(name, command, *flags):
        (tmp_path / name).mkdir()
        flags = (*flags, *machine.flags, f"--web.config.file={tmp_path / 'web.yml'}")
        return cleanup.enter_context(Service(tmp_path / name, command, *flags)).address

    node = start("n1", "node")
    heads = [
        start(name, "controller", "--scheduler=none", f"--node.target=n1={node}") for name in "ab"
    ]
    site = {
        "cluster": "$1 é",
        "controllers": heads,
        "alertmanagers": [],
        "selectors": {"env": "prod"},
        "scrape": {
            "tls_config": {"ca_file": str(authority.file)},
            "basic_auth": {"username": "prometheus", "password_file": str(tmp_path / "password")},
        },
    }
    config = Folder(tmp_path / "out").write(site=json.dumps(site)) / "deploy/prometheus.yml"
    config.write_text(re.sub(r"(_interval|_timeout): \w+", r"\1: 2s", config.read_text()))
    flags = [f"--config.file={config}", f"--storage.tsdb.path={tmp_path / 'data'}"]
    prometheus = children.serve("prometheus", ["prometheus", *flags], "/-/ready")

    # The rules see all three, and the node once, though both controllers list it.
    eventually(lambda: query(prometheus, "cluster:rusage_exporters:up == 3"))
    ((labels, _),) = query(prometheus, "rusage_job_info")
    expected = {"job": "rusage-node", "node": "n1", "cluster": "$1 é", "env": "prod", "jobid": "5"}
    assert labels.items() >= expected.items()
