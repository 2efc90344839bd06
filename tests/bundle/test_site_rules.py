"""A site's settings reach every rule, and change what Prometheus does."""

import json
import re

import promql_parser
import pytest
import yaml

from rusage_exporter import bundle
from rusage_exporter.bundle import promql
from rusage_exporter.bundle.rules import Catalogue
from rusage_exporter.bundle.site import Selector
from tests.support.bundles import Folder, accepted
from tests.support.grafana import column_settings, panels

CATALOGUE = Catalogue.shipped()
SCRAPED = re.compile(r"up|rusage_\w+")
AWKWARD = "a.b\"c'\\d$1{é}#|"


def selectors_in(expression):
    """By a parser that is not ours: the name and the matchers of each."""
    return list(selectors_below(promql_parser.parse(expression)))


def selectors_below(node):
    # The parser's own `walk` is newer than its last release for Python 3.9.
    if isinstance(node, promql_parser.VectorSelector):
        yield node.name, {(m.name, m.value) for m in node.matchers.matchers}
    children = [getattr(node, part, None) for part in ("vector_selector", "expr", "lhs", "rhs")]
    for child in filter(
        None, (*children, getattr(node, "param", None), *getattr(node, "args", ()))
    ):
        yield from selectors_below(child)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return Folder(tmp_path_factory.mktemp("plain")).write()


@pytest.mark.parametrize(
    "expected",
    [
        "up{@}",
        'up{@, job="a}"} offset 5m > bool 1e3',
        "sum by (up, job) (rate(a{@}[5m:1m])) / on (b) group_left (c) d{@}",
        "sum(a{@}) without (b) and offset_seconds{@} or order{@} unless by_user{@}",
        "a:b:c + ALERTS{alertname='up'}",
        'label_replace(a{@}, "up", "$1", "b", "(.*)")  # up{}',
        '{@, __name__=~"rusage_.+"} > Inf',
    ],
)
def test_only_selectors_of_scraped_series_are_restricted(expected):
    expression = expected.replace("{@}", "").replace("@, ", "")
    restricted = promql.restrict(expression, [Selector("env", ("x",))], CATALOGUE.is_raw)
    assert restricted == expected.replace("@", 'env="x"')


def test_every_scraped_series_gets_the_selectors(plain, tmp_path):
    folder = Folder(tmp_path).write(site=json.dumps({"selectors": {"env": AWKWARD}}))
    accepted("promtool", "check", "rules", *folder.rule_files())
    # Only later releases of the parser undo the escapes.
    ((_, added),) = selectors_in(f"x{{env={json.dumps(AWKWARD, ensure_ascii=False)}}}")
    for before, after in zip(plain.rules(), folder.rules()):
        assert selectors_in(before["expr"])
        assert selectors_in(after["expr"]) == [
            (name, matchers | added if SCRAPED.fullmatch(name) else matchers)
            for name, matchers in selectors_in(before["expr"])
        ]
        assert {**after, "expr": ""} == {**before, "expr": ""}


def test_every_threshold_is_set_wherever_it_is_marked(plain, tmp_path):
    chosen = {
        name: f"{7001 + n}s" if threshold.is_duration else f"0.{7001 + 2 * n}"
        for n, (name, threshold) in enumerate(CATALOGUE.thresholds.items())
    }
    folder = Folder(tmp_path).write(site=json.dumps({"thresholds": chosen}))
    accepted("promtool", "check", "rules", *folder.rule_files())
    for old, new in zip(plain.rule_files(), folder.rule_files()):
        for before, after in zip(*(path.read_text("utf-8").splitlines() for path in (old, new))):
            if marked := re.search(r"\S +# setting: (\w+)", before):
                start, _, end = before[: marked.start() + 1].rpartition(
                    CATALOGUE.thresholds[marked[1]].default
                )
                before = start + chosen[marked[1]] + end + before[marked.start() + 1 :]
            assert after == before


@pytest.mark.parametrize(("second", "cause"), [("b", "no number"), ("2", "x is 1 elsewhere")])
def test_a_marker_that_would_mislead_is_refused(second, cause):
    text = f"""
    groups:
      - rules:
          - record: r
            expr: |
              a > 1  # setting: x
              > {second}  # setting: x
    """
    with pytest.raises(ValueError, match=cause):
        Catalogue([text])


@pytest.mark.parametrize(
    ("address", "link"),
    [("https://d/r/", "https://d/r/{}.md"), ("https://w/?p={name}#top", "https://w/?p={}#top")],
)
def test_every_alert_links_the_sites_servers(plain, tmp_path, address, link):
    site = {"runbook_url": address, "grafana_url": "https://g/grafana/"}
    alerts = Folder(tmp_path).write(site=json.dumps(site)).alerts()
    for name, shipped in plain.alerts().items():
        before, after = shipped["annotations"], alerts[name]["annotations"]
        runbook = re.fullmatch(r"runbooks/([\w-]+)\.md", before["runbook_url"])[1]
        assert after["runbook_url"] == link.format(runbook)
        assert after["dashboard_url"] == f"https://g/grafana{before['dashboard_url']}"
        assert after["dashboard_url"].startswith("https://g/grafana/d/")


@pytest.mark.parametrize("uid", [None, "P1809F7CD0C75ACF3"])
def test_dashboards_and_alerts_open_on_the_sites_data_source(tmp_path, uid):
    folder = Folder(tmp_path).write(site=f"grafana_datasource: {uid}" if uid else "")
    (provisioned,) = folder.load("grafana/provisioning/datasources/rusage.yml")["datasources"]
    chosen = {
        json.loads(path.read_text())["templating"]["list"][0]["current"]["value"]
        for path in tmp_path.glob("grafana/*.json")
    }
    assert chosen == {uid or provisioned["uid"]}
    links = (alert["annotations"]["dashboard_url"] for alert in folder.alerts().values())
    assert {link.partition("&var-datasource=")[2] for link in links} == {uid or ""}


def test_firing_alerts_link_the_sites_runbooks(plain, tmp_path):
    def links(folder):
        overview = json.loads((folder / "grafana/overview.json").read_text())
        (alerts,) = (panel for panel in panels(overview) if panel["title"] == "Firing alerts")
        return [link["url"] for link in column_settings(alerts)["runbook"].get("links", ())]

    assert links(plain) == []
    folder = Folder(tmp_path).write(site="runbook_url: https://d/r")
    assert links(folder) == ["https://d/r/${__value.raw}.md"]


def test_prometheus_follows_threshold_selector_and_severity(tmp_path):
    site = {
        "thresholds": {"daemon_down_for": "20m"},
        "severities": {"RusageDaemonDown": "warning"},
        "selectors": {"env": ["prod", AWKWARD], "instance": {"not": ["test", "spare"]}},
    }
    folder = Folder(tmp_path).write(site=json.dumps(site))
    hosts = {"a": "prod", "b": AWKWARD, "c": "dev", "d": AWKWARD.replace(".", "x"), "test": "prod"}
    series = [
        f'rusage_daemon_up{{daemon="slurmctld", instance="{host}", env={json.dumps(env)}}}'
        for host, env in hosts.items()
    ]
    firing = (
        'count by (instance, severity) (ALERTS{alertname="RusageDaemonDown", alertstate="firing"})'
    )
    tickets = [
        {"labels": f'{{instance="{host}", severity="warning"}}', "value": 1} for host in "ab"
    ]
    test = {
        "interval": "1m",
        "input_series": [{"series": each, "values": "0x30"} for each in series],
        "promql_expr_test": [
            {"expr": firing, "eval_time": "19m", "exp_samples": []},
            {"expr": firing, "eval_time": "21m", "exp_samples": tickets},
        ],
    }
    document = {"rule_files": ["alerts/*.rules.yml"], "tests": [test]}
    (folder / "test.yml").write_text(yaml.safe_dump(document))
    accepted("promtool", "test", "rules", folder / "test.yml")


def test_exempt_jobs_raise_none_of_their_owners_alerts(tmp_path):
    exempt = {"partitions": "login", "accounts": ["staff", AWKWARD], "users": ["root"]}
    folder = Folder(tmp_path).write(site=json.dumps({"exempt": exempt}))
    owners = [("partition", "login"), ("account", AWKWARD), ("user", "root"), ("user", "login")]
    series = {
        'rusage_job_info{jobid="on a node alone", user="root"}': 1,
        'rusage_job_gpu_memory_used_bytes{jobid="on a node alone"}': 0,
    }
    for jobid, (label, name) in enumerate(owners):
        series[f'rusage_cluster_job_info{{jobid="{jobid}", {label}={json.dumps(name)}}}'] = 1
        for metric, value in {
            "cluster_job_start_time_seconds": 0,
            "cluster_job_idle_seconds": 9000,
            "cluster_job_allocated_cpus": 8,
            "cluster_job_allocated_memory_bytes": 2**36,
            "cluster_job_memory_efficiency_ratio": 0,
            "job_gpu_memory_used_bytes": 0,
        }.items():
            series[f'rusage_{metric}{{jobid="{jobid}"}}'] = value
    expected = [{"labels": '{jobid="3", user="login"}', "value": 3}]
    test = {
        "interval": "1m",
        "input_series": [{"series": each, "values": f"{it}x130"} for each, it in series.items()],
        "promql_expr_test": [
            {
                "expr": "count by (jobid, user) (ALERTS)",
                "eval_time": "2h9m",
                "exp_samples": expected,
            }
        ],
    }
    files = ["alerts/gpus.rules.yml", "alerts/optional/jobs.rules.yml"]
    (folder / "test.yml").write_text(yaml.safe_dump({"rule_files": files, "tests": [test]}))
    accepted("promtool", "test", "rules", folder / "test.yml")


@pytest.mark.parametrize("optional", [False, True])
def test_the_operators_object_holds_the_rules_that_prometheus_loads(tmp_path, optional):
    site = {
        "optional_rules": optional,
        "selectors": {"env": "prod"},
        "operator_namespace": "monitoring",
        "operator_labels": {"release": "1"},
    }
    folder = Folder(tmp_path).write(site=json.dumps(site))
    patterns = folder.load("deploy/prometheus.yml")["rule_files"]
    loaded = [path for each in patterns for path in sorted((folder / "deploy").glob(each))]
    assert len(loaded) == len(folder.rule_files() if optional else bundle.rule_files())
    groups = [group for path in loaded for group in folder.load(path)["groups"]]
    assert folder.load("deploy/prometheus-rule.yml") == {
        "apiVersion": "monitoring.coreos.com/v1",
        "kind": "PrometheusRule",
        "metadata": {
            "name": "rusage-exporter",
            "namespace": "monitoring",
            "labels": {"app.kubernetes.io/name": "rusage-exporter", "release": "1"},
        },
        "spec": {"groups": groups},
    }
    # In one object, unlike in several files, a group's name may stand only once.
    (folder / "spec.yml").write_text(yaml.safe_dump({"groups": groups}))
    accepted("promtool", "check", "rules", folder / "spec.yml")
