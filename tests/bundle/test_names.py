"""Every metric, label and fixed label value that the shipped files name is really emitted."""

import json
import re

import pytest
import yaml

from rusage_exporter import bundle, resources
from tests.support import setups
from tests.support.cluster import LISTED, Cluster, part
from tests.support.promql import ANY, Query, merge

ROOT = bundle.root()
RULES = [
    rule
    for path in sorted(ROOT.glob("alerts/**/*.rules.yml"))
    for group in yaml.safe_load(path.read_text())["groups"]
    for rule in group["rules"]
]
DASHBOARDS = sorted(ROOT.glob("grafana/*.json"))
RUNBOOKS = sorted(ROOT.glob("alerts/runbooks/*.md"))
# What the scrape configuration adds. `node` comes from the controller's /sd.
TARGET_LABELS = {
    "controller": {"job": {"rusage-controller"}, "instance": {ANY}, "cluster": {ANY}},
    "node": {"job": {"rusage-node"}, "instance": {ANY}, "cluster": {ANY}, "node": {ANY}},
}


def name_of(rule):
    return rule.get("record") or rule["alert"]


def static_labels(rule):
    labels = rule.get("labels", {})
    return {label: {ANY if "{{" in value else value} for label, value in labels.items()}


def measured_over_time():
    """The groups' memory and GPU counters need a job that two polls have measured."""
    cluster, reading = Cluster(), part(1)
    cluster.listed = LISTED._replace(nodes=("a",), gpus=1)
    usage = {**reading.usage, resources.GPUS: 1, resources.GPU_UTILIZATION: 1}
    for _ in range(2):
        cluster.poll(a=reading._replace(usage=usage))
    return cluster.page


@pytest.fixture(scope="module")
def metrics(tmp_path_factory):
    shapes = {"up": merge(*TARGET_LABELS.values())}
    pages = [(measured_over_time(), "controller")]
    for page in setups.pages(tmp_path_factory.mktemp):
        (build,) = page.find("exporter_build_info")
        pages.append((page, build.labels["command"]))
    for page, command in pages:
        for sample in page.samples:
            own = {label: {value} for label, value in sample.labels.items()}
            target = TARGET_LABELS[command]
            shapes[sample.name] = merge(shapes.get(sample.name, {}), target, own)
    # Any source has these once it has worked or failed, and most are staged only one way.
    for suffix in ("last_success_timestamp_seconds", "errors_total"):
        shapes[f"rusage_source_{suffix}"]["source"] |= shapes["rusage_source_up"]["source"]
    # What Prometheus makes of these series' own label if the controller's target has a `node`.
    for name in ("scheduler_node_up", "cluster_node_lost", "cluster_node_silent"):
        shapes[f"rusage_{name}"]["exported_node"] = shapes[f"rusage_{name}"]["node"]
    # Rules read one another's results, in any order and in circles.
    before = None
    while before != shapes:
        before = dict(shapes)
        for rule in RULES:
            shape = merge(Query(shapes, rule["expr"]).shape, static_labels(rule))
            shape.pop("__name__", None)
            if "alert" in rule:
                shape.update(alertname={rule["alert"]}, alertstate={"pending", "firing"})
            name = rule.get("record", "ALERTS")
            shapes[name] = merge(shapes.get(name, {}), shape)
    return shapes


def template_queries(template):
    """Each query that a template runs, with the text up to the next, which reads its result."""
    template = template.replace('(or $labels.cluster "")', "$labels.cluster")
    selectors = dict(re.findall(r'(\$\w+) := printf "({.*?})"', template))
    _, *parts = re.split(r'"([^"]+)"([^"|}]*)\| query', template)
    for text, arguments, rest in zip(parts[::3], parts[1::3], parts[2::3]):
        for argument in arguments.split():
            text = text.replace("%s", selectors.get(argument, "%s"), 1)
        yield text.replace("%q", '"$label"'), rest


def rule_faults(metrics, rule):
    query = Query(metrics, rule["expr"])
    for template in (*rule.get("labels", {}).values(), *rule.get("annotations", {}).values()):
        query.expect(re.findall(r"\$labels\.(\w+)", template), "the alert")
        inner_queries = list(template_queries(template))
        assert len(inner_queries) == len(re.findall(r"\bquery\b", template)), "one was not read"
        for text, rest in inner_queries:
            inner = Query(metrics, text)
            inner.expect(re.findall(r'(?:\.Labels\.|[lL]abel ")(\w+)', rest), text)
            query.faults += inner.faults
    return query.faults


def objects(node):
    if isinstance(node, dict):
        yield node
    if isinstance(node, (dict, list)):
        for child in node.values() if isinstance(node, dict) else node:
            yield from objects(child)


def dashboard_queries(dashboard):
    """Each query, with the labels that Grafana then reads from its result."""
    for each in objects(dashboard):
        if "expr" in each:
            shown = " ".join(each.get(f"{key}Format", "") for key in ("legend", "title", "text"))
            yield each["expr"], re.findall(r"{{ *(\w+) *}}", shown)
    for variable in dashboard["templating"]["list"]:
        if variable["type"] == "query":
            text = variable["query"]
            text = text["query"] if isinstance(text, dict) else text
            if found := re.fullmatch(r"label_values\((.*), *(\w+)\)", text, re.DOTALL):
                yield found[1], [found[2]]
            else:
                yield re.fullmatch(r"query_result\((.*)\)", text, re.DOTALL)[1], []


def dashboard_faults(metrics, dashboard):
    faults = []
    for text, labels in dashboard_queries(dashboard):
        text = re.sub(r"\$\{?__\w+_m?s\b\}?", "1", text)
        query = Query(metrics, re.sub(r"\$\{?__(range|interval|rate_interval)\b\}?", "5m", text))
        query.expect(labels, text)
        faults += query.faults
    return faults


@pytest.mark.parametrize("rule", RULES, ids=name_of)
def test_rule(metrics, rule):
    assert rule_faults(metrics, rule) == []


@pytest.mark.parametrize("path", DASHBOARDS, ids=lambda path: path.name)
def test_dashboard(metrics, path):
    dashboard = json.loads(path.read_text())
    assert any(dashboard_queries(dashboard))
    assert dashboard_faults(metrics, dashboard) == []


def test_runbooks(metrics):
    blocks = [
        b for path in RUNBOOKS for b in re.findall(r"(?s)```promql\n(.*?)```", path.read_text())
    ]
    # A query goes on in a line that is indented or begins with an operator.
    texts = [text for block in blocks for text in re.split(r"\n(?!or |and |unless |\s|\))", block)]
    assert texts
    assert [fault for text in filter(None, texts) for fault in Query(metrics, text).faults] == []


def test_routing(metrics):
    faults = []
    for each in objects(yaml.safe_load((ROOT / "alerts/alertmanager.yml").read_text())):
        keys = ("matchers", "source_matchers", "target_matchers")
        query = Query(metrics, f"ALERTS{{{','.join(m for k in keys for m in each.get(k, ()))}}}")
        query.expect([*each.get("group_by", ()), *each.get("equal", ())], "any alert")
        faults += query.faults
    assert faults == []


@pytest.mark.parametrize(
    ("name", "right", "wrong", "fault"),
    [
        ("RusageDaemonDown", "rusage_daemon_up", "rusage_demon_up", "no metric rusage_demon_up"),
        ("RusageNoData", "rusage_exporters:up ==", "rusage_exporter:up ==", "no metric cluster:"),
        ("RusageLeftoverJobs", "{kind=", "{knid=", "no label knid"),
        (
            "RusageLeftoverJobs",
            "(cluster, scheduler)",
            "(cluster, schedular)",
            "no label schedular",
        ),
        ("RusageNodeSourceStale", "(cluster, node)", "(cluster, host)", "no label host"),
        ("user:rusage_cpu_seconds:sum", "left (user)", "left (owner)", "no label owner"),
        ("RusageLeftoverJobs", "leftover", "left_over", "no kind=left_over"),
        ("RusageNodeSourceStale", "cgroup|procfs", "cgroup|proc", "no source=proc"),
        ("RusageNodeExporterDown", "RusageNoData", "RusageNodata", "no alertname=RusageNodata"),
        ("RusageDaemonDown", "$labels.daemon", "$labels.deamon", "no label deamon"),
        # A real label, which the sum has dropped.
        ("RusageLeftoverJobs", "$labels.scheduler", "$labels.instance", "no label instance"),
        ("RusageDaemonDown", "anon_bytes", "anonymous_bytes", "no metric rusage_daemon_anonymous"),
        ("RusageDaemonMemoryLeak", "daemon=%q", "demon=%q", "no label demon"),
        ("RusageControllerSourceStale", ".Labels.source", ".Labels.sauce", "no label sauce"),
    ],
)
def test_misspelling_in_a_rule_is_caught(metrics, name, right, wrong, fault):
    (text,) = (json.dumps(rule) for rule in RULES if name_of(rule) == name)
    assert fault in "\n".join(rule_faults(metrics, json.loads(text.replace(right, wrong))))


@pytest.mark.parametrize(
    ("pattern", "wrong", "fault"),
    [
        (r"rusage_scheduler_jobs\b", "rusage_scheduler_job", "no metric rusage_scheduler_job"),
        (r'state=\\"running', r'state=\\"runing', "no state=runing"),
        (r"\{\{\w+\}\}", "{{usr}}", "no label usr"),
        (r", scheduler\)\"", ', schedular)"', "no label schedular"),
    ],
)
def test_misspelling_in_a_dashboard_is_caught(metrics, pattern, wrong, fault):
    texts = (re.sub(pattern, wrong, path.read_text()) for path in DASHBOARDS)
    assert fault in "\n".join(
        f for text in texts for f in dashboard_faults(metrics, json.loads(text))
    )
