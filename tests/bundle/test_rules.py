import subprocess

import pytest
import yaml

from rusage_exporter import bundle
from rusage_exporter.demo.speedup import shorten

ALERTS_DIRECTORY = bundle.root() / "alerts"
TEST_FILES = sorted(ALERTS_DIRECTORY.glob("tests/*.test.yml"))
ALERTS = [
    rule
    for path in bundle.rule_files()
    for group in yaml.safe_load(path.read_text())["groups"]
    for rule in group["rules"]
    if "alert" in rule
]


def promtool(*arguments):
    result = subprocess.run(["promtool", *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_rules_are_valid():
    promtool("check", "rules", *bundle.rule_files())


@pytest.mark.parametrize("path", TEST_FILES, ids=lambda path: path.name)
def test_rules_behave(path):
    promtool("test", "rules", path)


@pytest.mark.parametrize("rule", ALERTS, ids=lambda rule: rule["alert"])
def test_alert_is_complete(rule):
    assert rule["alert"].startswith("Rusage")
    assert rule["labels"]["severity"] in ("warning", "critical")
    assert rule["annotations"].keys() >= {"summary", "description", "runbook_url"}
    assert rule["alert"] in (ALERTS_DIRECTORY / rule["annotations"]["runbook_url"]).read_text()
    outcomes = {
        bool(check["exp_alerts"])
        for path in TEST_FILES
        for case in yaml.safe_load(path.read_text())["tests"]
        for check in case["alert_rule_test"]
        if check["alertname"] == rule["alert"]
    }
    assert outcomes == {True, False}, "needs a firing and a silent test"


def test_demo_shortens_windows_and_nothing_else():
    expression = "max_over_time(a:b:rate5m[2d:5m] offset 1h) > 32 * 2^20"
    expected = "max_over_time(a:b:rate5m[1728000ms:3000ms] offset 36000ms) > 32 * 2^20"
    assert shorten(expression, 100) == expected
