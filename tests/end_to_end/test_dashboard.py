"""The shipped dashboard and rules, on a real Prometheus that scrapes a recorded Slurm cluster."""

import json
import re

import pytest

from rusage_exporter import bundle
from rusage_exporter.demo.monitoring import query, start_prometheus
from tests.support.exporters import COMMAND, eventually
from tests.support.machine import MIB, Machine

DASHBOARD = json.loads((bundle.root() / "grafana/overview.json").read_text())
QUERIES = {p["title"]: [target["expr"] for target in p["targets"]] for p in DASHBOARD["panels"]}
RECORDING = "slurm-26.05-v2"


def test_panels_explain_themselves_and_show_gaps():
    for panel in DASHBOARD["panels"]:
        assert panel["description"]
        assert panel["fieldConfig"]["defaults"]["unit"]
        assert panel["datasource"]["uid"] == "${datasource}"
    assert "vector(0)" not in json.dumps(DASHBOARD)


def test_every_query_finds_data(tmp_path, commands, children):
    machine = Machine.recorded(tmp_path / "machine", RECORDING)
    commands.recorded_slurm(RECORDING)
    commands.sacct([])
    lines = json.loads((commands.directory / "squeue.json").read_text())
    # An old start, so that efficiencies exist whatever this machine's clock says.
    commands.slurm([{**line, "StartTime": 1_000_000_000} for line in lines])
    node = children.serve("node", [*COMMAND, "node", *machine.flags])
    flags = ["--scheduler=slurm", f"--node.target=n1={node}", f"--node.target=n2={node}"]
    flags += ["--poll.interval=1s", "--poll.timeout=30s", *machine.flags]
    controller = children.serve("controller", [*COMMAND, "controller", *flags])
    # Nothing listens on port 1, which gives the panel of alerts one to show.
    targets = {"rusage-node": [node, node._replace(port=1)], "rusage-controller": [controller]}
    prometheus = start_prometheus(children, targets, speedup=100)

    def ask(expression):
        filled = re.sub(r"\$(cluster|scheduler)", ".*", expression)
        return eventually(lambda: query(prometheus, filled.replace("$__rate_interval", "1m")))

    for title, expressions in QUERIES.items():
        assert all(map(ask, expressions)), title
    for variable in DASHBOARD["templating"]["list"][1:]:
        assert ask(re.fullmatch(r"label_values\((.*), \w+\)", variable["query"])[1])
    first = {title: ask(expressions[0])[0][1] for title, expressions in QUERIES.items()}
    headlines = ["Running jobs", "Pending jobs", "Coverage", "Unmeasured jobs", "Failing sources"]
    assert [first[title] for title in headlines] == [10, 5, 1, 0, 0]
    assert first["Memory: allocated and used"] == 2464 * MIB
    assert first["Allocated memory in use"] == pytest.approx(0.36, abs=0.02)
    assert ask(QUERIES["Most unused memory"][0])[0][0] == {
        "scheduler": "slurm",
        "jobid": "3",
        "user": "bob",
    }
