"""One cause, one notification, through a real Prometheus and Alertmanager to a webhook.

Most of the time here is waiting, so the staged incidents and the scripted outages run side by side.
"""

import contextlib
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from rusage_exporter.demo.children import Children, local_session
from tests.support import incidents, outages, paging
from tests.support.exporters import eventually, get
from tests.support.paging import Message, once

LEAK, EXHAUSTION = "RusageDaemonMemoryLeak", "RusageDaemonMemoryExhaustion"


class World:
    def __init__(self, stack, new_directory):
        def children(name):
            return stack.enter_context(Children(new_directory(name)))

        self.site = stack.enter_context(paging.Site())
        self.alertmanager = paging.start_alertmanager(children("alertmanager"), self.site)
        staged, self.prometheus = incidents.stage(children("incidents"), self.alertmanager)
        pool, stopped = stack.enter_context(ThreadPoolExecutor(len(staged))), threading.Event()
        stack.callback(stopped.set)
        self._runs = {
            each.cluster: pool.submit(each.run, self.prometheus, self.site, stopped)
            for each in staged
        }
        self.script = outages.Script(children("outages"), self.alertmanager)

    def after_incident(self, cluster):
        return self._runs[cluster].result()

    def after_outages(self):
        self.script.wait()
        return self.site

    def texts(self, cluster, count=1):
        """The chat's copy of a message can arrive after the webhook's."""
        eventually(lambda: len(self.site.texts(cluster)) >= count)
        return self.site.texts(cluster)

    def fire(self, *label_sets):
        """Hands Alertmanager alerts as Prometheus would."""
        names = ("summary", "description", "runbook_url", "dashboard_url")
        annotations = dict.fromkeys(names, "x" * 100)
        alerts = [{"labels": labels, "annotations": annotations} for labels in label_sets]
        with local_session() as session:
            url = f"http://{self.alertmanager}/api/v2/alerts"
            session.post(url, json=alerts, timeout=60).raise_for_status()


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        yield World(stack, tmp_path_factory.mktemp)


def test_leak_mutes_only_its_own_daemons_tickets(world):
    def alert(name, severity, daemon="slurmctld"):
        where = {"cluster": "two daemons", "instance": "ctl", "daemon": daemon}
        return {**where, "alertname": name, "severity": severity}

    slow, threads = "RusageDaemonSlowMemoryLeak", "RusageDaemonThreadsGrowing"
    world.fire(alert(LEAK, "critical"))
    eventually(lambda: world.site.messages("two daemons"))
    world.fire(alert(slow, "warning"), alert(threads, "warning"))
    world.fire(alert(threads, "warning", "slurmdbd"))
    eventually(lambda: len(world.site.messages("two daemons")) > 1)
    assert world.site.messages("two daemons") == [
        Message("page", "firing", {LEAK}),
        Message("ticket", "firing", {threads}),
    ]
    assert world.site.bodies("two daemons")[1]["commonLabels"]["daemon"] == "slurmdbd"


def test_backlog_mutes_only_the_suspicion_of_slurmctld(world):
    def alert(name, severity, **labels):
        return {"cluster": "backlog", "alertname": name, "severity": severity, **labels}

    backlog, suspected = "RusageAccountingBacklog", "RusageDaemonMemoryLeakSuspected"
    world.fire(alert(backlog, "critical"))
    eventually(lambda: world.site.messages("backlog"))
    world.fire(alert(suspected, "warning", daemon="slurmctld"))
    world.fire(alert(suspected, "warning", daemon="slurmdbd"))
    eventually(lambda: len(world.site.messages("backlog")) > 1)
    world.fire(alert(LEAK, "critical", daemon="slurmctld"))
    eventually(lambda: len(world.site.messages("backlog")) > 2)
    assert world.site.messages("backlog") == [
        Message("page", "firing", {backlog}),
        Message("ticket", "firing", {suspected}),
        Message("page", "firing", {LEAK}),
    ]
    assert world.site.bodies("backlog")[1]["commonLabels"]["daemon"] == "slurmdbd"


def test_message_stays_short_for_many_alerts(world):
    node = {"alertname": "RusageNodeExporterDown", "severity": "warning", "cluster": "large"}
    world.fire(*({**node, "instance": f"n{n}"} for n in range(500)))
    text = eventually(lambda: [t for t in world.site.texts("large") if "(500 alerts)" in t])[0]
    assert "Showing 5 of 500 alerts." in text
    assert len(text) < 1300


@pytest.mark.parametrize(
    ("cluster", "alert", "words"),
    [
        (
            "ZeroBooks",
            "RusageAccountingAlwaysZero",
            "(?s)measured cpu usage for 1 job, .*memory usage for 1 job, ",
        ),
        ("HungScheduler", "RusageControllerSourceStale", "squeue, which last worked .+ ago"),
        ("Leak", LEAK, r"xcectld grows by [\d.]+MiB an hour"),
    ],
)
def test_incident_pages_once_and_resolves(world, cluster, alert, words):
    assert world.after_incident(cluster).before == []
    assert world.site.messages(cluster) == once("page", alert)
    text = world.texts(cluster)[0]
    assert re.search(words, text)
    assert re.search(rf"Runbook: runbooks/\S+\nDashboard: /d/rusage-\S+cluster={cluster}", text)


def test_leak_and_exhaustion_are_one_incident(world):
    assert world.after_incident("Runaway").during == [Message("page", "firing", {EXHAUSTION})]
    # Freeing the memory ends the emergency. The leak keeps the same incident open for a while.
    bodies = world.site.bodies("Runaway")
    assert len({body["groupKey"] for body in bodies}) == 1
    assert world.site.messages("Runaway")[1:] == once("page", LEAK)


@pytest.mark.parametrize("name", outages.OUTAGES)
def test_outage(world, name):
    site, expected = world.after_outages(), outages.OUTAGES[name][1]
    eventually(lambda: len(site.messages(name)) >= len(expected))
    assert site.messages(name) == expected


def test_every_rule_ran_without_an_error(world):
    world.after_outages()
    for prometheus in (world.prometheus, world.script.prometheus):
        pattern = r"(?m)^prometheus_rule_evaluation_failures_total\S+ (\S+)"
        assert set(re.findall(pattern, get(prometheus).text)) == {"0"}


def test_message_has_figures_and_links(world):
    firing, resolved = world.texts("five_hundred_nodes", 2)
    assert re.sub(r"\d{4}-\d\d-\d\d \d\d:\d\d", "TIME", firing) == (
        "[FIRING] five_hundred_nodes: No fresh data from 500 nodes\n"
        "Of 520 nodes in service, 500 have an exporter that is down or cannot read its cgroups or "
        "/proc. Their jobs are not measured. Raised TIME UTC.\n\n"
        "Runbook: runbooks/exporter-down.md\n"
        "Dashboard: /d/rusage-data-quality?var-cluster=five_hundred_nodes"
    )
    assert resolved.startswith("[RESOLVED]")
    assert "Resolved. The alert was:\n" in resolved
    assert "Also stale: sacct, sdiag, sinfo." in world.texts("hung_scheduler")[0]
    assert "Jobs when last seen: 1." in world.texts("dead_node_exporter")[0]
    accounting = world.texts("zero_books")[0]
    assert "measured cpu usage for 40 jobs" in accounting
    assert "measured memory usage for 40 jobs" in accounting
