import collections
import json
import re
import shutil
import subprocess

import pytest
import yaml

from rusage_exporter import bundle
from rusage_exporter.demo.speedup import shorten
from tests.support.paging import routing_with_examples

ALERTS_DIRECTORY = bundle.root() / "alerts"
RULE_FILES = sorted(ALERTS_DIRECTORY.glob("**/*.rules.yml"))
TEST_FILES = sorted(ALERTS_DIRECTORY.glob("tests/*.test.yml"))
ALERTS = [
    rule
    for path in RULE_FILES
    for group in yaml.safe_load(path.read_text())["groups"]
    for rule in group["rules"]
    if "alert" in rule
]
each_alert = pytest.mark.parametrize("rule", ALERTS, ids=lambda rule: rule["alert"])


def accepts(*command):
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def checks():
    """Whether each check in the promtool tests expects its alert to fire, by the alert's name."""
    found = collections.defaultdict(set)
    for path in TEST_FILES:
        document = yaml.safe_load(path.read_text())
        # promtool finds any alert silent if its file is not loaded.
        loaded = "".join(
            each.read_text() for name in document["rule_files"] for each in path.parent.glob(name)
        )
        for case in document["tests"]:
            for check in case.get("alert_rule_test", ()):
                assert f"alert: {check['alertname']}\n" in loaded, f"{path.name} does not load it"
                found[check["alertname"]].add(bool(check.get("exp_alerts")))
    return found


def test_rules_are_valid():
    accepts("promtool", "check", "rules", "--lint-fatal", *RULE_FILES)


@pytest.mark.parametrize("path", RULE_FILES, ids=lambda path: path.name)
def test_no_group_has_more_rules_than_mimir_takes_by_default(path):
    groups = yaml.safe_load(path.read_text())["groups"]
    assert [group["name"] for group in groups if len(group["rules"]) > 20] == []


@pytest.mark.parametrize("path", TEST_FILES, ids=lambda path: path.name)
def test_rules_behave(path):
    accepts("promtool", "test", "rules", path)


@each_alert
def test_alert_has_a_silent_and_a_firing_test(rule, checks):
    assert checks[rule["alert"]] == {True, False}


@each_alert
def test_alert_tells_what_is_wrong_and_where_to_look(rule):
    notes = rule["annotations"]
    assert rule["alert"].startswith("Rusage")
    assert rule["labels"]["severity"] in ("warning", "critical")
    assert notes["summary"].strip()
    assert notes["description"].strip()
    assert rule["alert"] in (ALERTS_DIRECTORY / notes["runbook_url"]).read_text()


@each_alert
def test_alert_links_a_dashboard_by_its_variables(rule):
    uid, choices = re.fullmatch(r"/d/([\w-]+)\?(.*)", rule["annotations"]["dashboard_url"]).groups()
    dashboards = (json.loads(path.read_text()) for path in bundle.root().glob("grafana/*.json"))
    (dashboard,) = (each for each in dashboards if each["uid"] == uid)
    variables = {variable["name"] for variable in dashboard["templating"]["list"]}
    for choice in choices.split("&"):
        assert re.fullmatch(r"var-(\w+)={{ .+ \| urlquery }}", choice)[1] in variables
    # Rules do not see an external label, and an empty choice would match none of its values.
    assert 'var-cluster={{ or $labels.cluster "$__all" | urlquery }}' in choices


@each_alert
def test_manual_gives_the_alerts_severity_and_wait(rule):
    manual = (bundle.root() / "docs/alerts.md").read_text()
    (row,) = re.findall(rf"(?m)^\|[^|]*`{rule['alert']}`.*", manual)
    _, severity, _, wait = (cell.strip() for cell in row.strip("|").split("|"))
    assert (severity, wait) == (rule["labels"]["severity"], rule.get("for", ""))


@each_alert
def test_severity_alone_picks_the_receiver(rule):
    """A site may change any alert's severity."""
    routing = f"--config.file={ALERTS_DIRECTORY / 'alertmanager.yml'}"
    for severity, receiver in (("critical", "page"), ("warning", "ticket")):
        labels = (f"alertname={rule['alert']}", f"severity={severity}")
        assert accepts("amtool", "config", "routes", "test", routing, *labels).split() == [receiver]


def test_routing_is_valid_with_and_without_its_examples(tmp_path):
    shutil.copy(ALERTS_DIRECTORY / "rusage.tmpl", tmp_path)
    (tmp_path / "examples.yml").write_text(yaml.safe_dump(routing_with_examples()))
    for path in (ALERTS_DIRECTORY / "alertmanager.yml", tmp_path / "examples.yml"):
        assert "1 templates" in accepts("amtool", "check-config", path)


def test_demo_shortens_windows_and_nothing_else():
    expression = "max_over_time(a:b:rate5m[2d:5m] offset 1h) > 32 * 2^20"
    expected = "max_over_time(a:b:rate5m[1728000ms:3000ms] offset 36000ms) > 32 * 2^20"
    assert shorten(expression, 100) == expected
