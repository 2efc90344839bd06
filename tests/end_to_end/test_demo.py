"""From real processes, through both exporters, Prometheus and Alertmanager, to a page."""

import json
import os
import re
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from rusage_exporter.demo.monitoring import query
from tests.support.exporters import COMMAND, eventually
from tests.support.grafana import panels
from tests.support.machine import MIB


@pytest.fixture
def demo(tmp_path):
    (tmp_path / "tmp").mkdir()
    with open(tmp_path / "output", "wb") as output:
        process = psutil.Popen(
            [*COMMAND, "demo", "--speedup=300"],
            stdout=output,
            stderr=subprocess.STDOUT,
            env={**os.environ, "TMPDIR": str(tmp_path / "tmp")},
        )
    yield process
    if process.poll() is None:
        process.kill()
    process.wait()


@pytest.fixture
def printed(tmp_path, demo):
    def search(pattern):
        text = (tmp_path / "output").read_text()
        assert demo.poll() is None, text
        return re.search(pattern, text)

    return lambda pattern: eventually(lambda: search(pattern), seconds=600)


def survivors(processes):
    return [p for p in processes if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]


@pytest.mark.any_python
def test_leak_and_zero_books_page_and_ctrl_c_leaves_nothing(tmp_path, demo, printed):
    prometheus = printed(r"Prometheus +http://(\S+)/")[1]
    printed("300 times shorter")
    printed(r"3 memory-hungry +n2 .* 3\d\d MiB +[78]\d%")
    printed(r"4 on two nodes .* MiB +-\n")
    printed(r"(?s)\$ rusage-exporter jobs .*\n3 .* running .*\$ rusage-exporter report .*4 runs")
    printed(r"PAGE after \d+ s: RusageDaemonMemoryLeak is firing\n  xcectld-\d+ on 127")
    assert float(printed(r"grows by ([\d.]+)MiB an hour")[1]) == pytest.approx(48, rel=0.5)

    def by_job(name):
        rows = eventually(
            lambda: query(prometheus, f'rusage_cluster_job_{name}{{scheduler="xce"}}')
        )
        return {labels["jobid"]: value for labels, value in rows}

    memory = {jobid: used / MIB for jobid, used in by_job("memory_used_bytes").items()}
    assert memory == pytest.approx({"1": 30, "2": 10, "3": 310, "4": 120}, abs=20)
    cpu = by_job("cpu_seconds_total")
    started = demo.children(recursive=True)
    (busy,) = (child for child in started if child.cmdline()[-3:] == ["job", "20", "1.0"])
    assert cpu["2"] < cpu["1"] <= sum(busy.cpu_times()[:2])
    printed(r"PAGE after \d+ s: RusageAccountingAlwaysZero is firing\n  xce recorded no cpu")
    printed("xce recorded no memory")

    eventually(lambda: query(prometheus, "daemon:rusage_restarts:count1d > 0"), seconds=600)
    assert query(prometheus, 'ALERTS{alertname="RusageDaemonMemoryLeak"}')
    output = (tmp_path / "output").read_text()
    assert set(re.findall(r"\w+AlwaysZero", output)) == {"RusageAccountingAlwaysZero"}
    assert re.findall(r"RusageDaemonMemoryLeak is (\w+)", output) == ["firing"]

    folder = Path(printed(r"Dashboards +(\S+)")[1])
    shortened = (folder / "overview.json").read_text()
    assert json.loads(shortened)["uid"] == "rusage-demo-overview"
    assert not re.search("/d/rusage-(?!demo-)", shortened)
    queries = {
        panel["title"]: re.sub(r"\$[a-z]+", ".*", panel["targets"][0]["expr"])
        for name in ("overview", "controller")
        for panel in panels(json.loads((folder / f"{name}.json").read_text()))
    }
    # The daemon is warming up again, and its leak is not forgotten.
    ((_, growth),) = eventually(lambda: query(prometheus, queries["Growth in an hour"]))
    assert growth == pytest.approx(48 * MIB, rel=0.5)
    # The job on two nodes counts once, and this machine's real jobs do not count.
    eventually(lambda: query(prometheus, queries["Running, all users"]) == [({}, 4)])
    idle_cpus = queries["Idle CPUs"]
    assert "[2000ms]" in idle_cpus
    # Of five CPUs, one is busy and two are now and then.
    eventually(lambda: [value for _, value in query(prometheus, idle_cpus) if 2 < value < 5])

    started = demo.children(recursive=True)
    sockets = [s for process in (demo, *started) for s in process.net_connections()]
    assert {s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN} == {"127.0.0.1"}

    demo.send_signal(signal.SIGINT)
    assert demo.wait(120) == 0
    assert survivors(started) == []
    assert list((tmp_path / "tmp").iterdir()) == []


def test_processes_do_not_outlive_a_killed_demo(demo, printed):
    printed("Ctrl-C")
    eventually(lambda: len(demo.children(recursive=True)) == 12)
    started = demo.children(recursive=True)
    demo.kill()
    eventually(lambda: not survivors(started))
