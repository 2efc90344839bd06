import json

import pytest

from rusage_exporter.controller.targets import Discovery
from rusage_exporter.schedulers.client import ListedNode, NodeListing
from rusage_exporter.state import State
from rusage_exporter.web.server import Reply, Request
from tests.support.commands import node
from tests.support.exporters import Controller, eventually, get, serving, settings


def targets(route):
    """By node, or the status if there is no list."""
    reply = route(Request("", {}))
    if reply.status != 200:
        return reply.status
    return {group["labels"]["node"]: group["targets"] for group in json.loads(reply.body)}


def listing(**hosts):
    return NodeListing(nodes={name: ListedNode(host, up=True) for name, host in hosts.items()})


def test_given_targets_are_served_at_once_and_one_for_each_address():
    given = ("n2=one:1", "n1=one:1", "n3=[::1]:2")
    discovery = Discovery(
        settings("controller", *(f"--node.target={each}" for each in given)), State(), ["sinfo"]
    )
    expected = {"n1": ["one:1"], "n3": ["[::1]:2"]}
    assert targets(discovery.serve) == expected
    discovery.update({"sinfo": listing(other="other")})
    assert targets(discovery.serve) == expected


def test_unknown_nodes_are_never_an_empty_list():
    discovery = Discovery(settings("controller"), State(), ["sinfo", "condor_status"])
    assert targets(discovery.serve) == 503
    for listings in ({}, {"sinfo": None}, {"sinfo": listing()}):
        discovery.update(listings)
        assert targets(discovery.serve) == 503


def test_nodes_outlast_a_dead_scheduler_and_a_collector_that_restarts():
    now = 0
    discovery = Discovery(settings("controller"), State(), ["condor_status"], lambda: now)
    steps = [
        (0, listing(a="a", b="b"), "ab"),
        (60, listing(), "ab"),
        (120, listing(a="a"), "ab"),
        (700, listing(a="a"), "a"),
        (9000, None, "a"),
        # However long the collector was away, it then needs its time.
        (9060, listing(b="b"), "ab"),
        (9600, listing(b="b"), "ab"),
        (9660, listing(b="b"), "b"),
    ]
    for now, answer, expected in steps:  # noqa: B007 (it is the clock)
        discovery.update({"condor_status": answer})
        assert list(targets(discovery.serve)) == list(expected)


def test_a_node_that_has_left_is_scraped_while_it_has_jobs():
    now = 0
    discovery = Discovery(settings("controller"), State(), ["condor_status"], lambda: now)
    discovery.update({"condor_status": listing(a="a", b="b")})
    for now in range(60, 1800, 60):  # noqa: B007 (it is the clock)
        discovery.update({"condor_status": listing()}, busy={"b"})
    assert list(targets(discovery.serve)) == ["b"]


def test_machine_in_two_schedulers_is_one_target():
    discovery = Discovery(settings("controller"), State(), ["sinfo", "condor_status"])
    pool = listing(**{"n1.example.org": "192.0.2.1", "n2.example.org": "192.0.2.2"})
    discovery.update({"sinfo": listing(n1="n1"), "condor_status": pool})
    assert targets(discovery.serve) == {"n1": ["n1:10117"], "n2.example.org": ["192.0.2.2:10117"]}


@pytest.mark.parametrize(
    ("flag", "expected"),
    [
        ("--node.port=1", {"n1": ["127.0.0.1:1"]}),
        ("--node.target=n2=127.0.0.1:0", {"n2": ["127.0.0.1:0"]}),
        ("--scheduler=none", 503),
    ],
)
def test_a_reload_keeps_the_nodes_that_the_new_settings_cover(commands, flag, expected):
    commands.slurm([], [node("n1")])
    flags = ("--scheduler=slurm", "--collect=jobs", "--node.port=0")
    controller = Controller(*flags)
    controller.poll()
    controller.reload(*flags, flag)
    assert targets(controller.exporter.routes()["/sd"]) == expected


def test_prometheus_scrapes_every_node_and_keeps_them_through_a_503(
    commands, children, cleanup, tmp_path
):
    exporter = cleanup.enter_context(serving({"/metrics": lambda request: Reply(b"")}))
    drained = {**node("n3", "drained"), "NodeAddr": "127.0.0.3"}
    commands.slurm([], [node("n1"), node("n2"), drained])
    flags = ("--scheduler=slurm", "--collect=jobs", f"--node.port={exporter.port}")
    controller = Controller(*flags)
    assert controller.poll().by("node", "scheduler_node_up") == {"n1": 1, "n2": 1, "n3": 0}
    routes = controller.exporter.routes()
    # As from a primary and a backup.
    urls = [f"http://{cleanup.enter_context(serving(routes))}/sd" for _ in range(2)]
    sources = [{"url": url, "refresh_interval": "1s"} for url in urls]
    job = {"job_name": "rusage-node", "http_sd_configs": sources}
    configuration = tmp_path / "prometheus.yml"
    configuration.write_text(
        json.dumps({"global": {"scrape_interval": "1s"}, "scrape_configs": [job]})
    )
    arguments = [f"--config.file={configuration}", f"--storage.tsdb.path={tmp_path}/data"]
    prometheus = children.serve("prometheus", ["prometheus", *arguments], "/-/ready")

    def health():
        active = get(prometheus, "/api/v1/targets").json()["data"]["activeTargets"]
        return sorted((target["labels"]["node"], target["health"]) for target in active)

    eventually(lambda: health() == [("n1", "up"), ("n3", "down")])
    routes.update(Controller(*flags).exporter.routes())  # as after a restart
    eventually(lambda: "status 503" in (tmp_path / "prometheus.log").read_text())
    assert health() == [("n1", "up"), ("n3", "down")]
