"""The Overview's panels on the alerts that fire."""

from __future__ import annotations

from collections import defaultdict
from pathlib import Path

import yaml
from grafana_foundation_sdk.builders import stat, table

from . import links, panels
from .panels import COUNT, Label, Value
from .promql import CLUSTER, named

_RULES = Path(__file__).parents[2] / "alerts"


def _firing(*matchers: str) -> str:
    own = (CLUSTER, 'alertname=~"Rusage.+"', 'alertstate="firing"', *matchers)
    return f"ALERTS{{{', '.join(own)}}}"


def _with_runbooks(expr: str) -> str:
    """Adds the label `runbook`, since ALERTS has no annotations."""
    alerts = defaultdict(list)
    for path in sorted(_RULES.glob("**/*.rules.yml")):
        for group in yaml.safe_load(path.read_text())["groups"]:
            for rule in group["rules"]:
                if "alert" in rule:
                    alerts[Path(rule["annotations"]["runbook_url"]).stem].append(rule["alert"])
    for runbook, names in alerts.items():
        expr = f'label_replace({expr}, "runbook", "{runbook}", "alertname", "{"|".join(names)}")'
    return expr


def count() -> stat.Panel:
    evaluated = f"cluster:rusage_exporters:up{{{CLUSTER}}}"
    return panels.headline(
        Value(
            "Alerts", COUNT, f"count({_firing()}) or 0 * count({evaluated})", panels.NONE_IS_GOOD
        ),
        "The rusage alerts that are firing. It is 0 only where the bundled rules are known to run.",
    )


def firing() -> table.Panel:
    def rows(*matchers: str) -> str:
        return f"count by (cluster, alertname, severity, host) ({named(_firing(*matchers))})"

    # A site's own word for a severity comes last.
    severities = {"critical": "red", "warning": "orange"}
    ranked = [rows(f'severity="{severity}"') for severity in severities] + [rows()]
    rank = " or ".join(f"0 * {each} - {place}" for place, each in enumerate(ranked))
    return panels.listing(
        "Firing alerts",
        "The rusage alerts that are firing in Prometheus, silenced or not, with the most severe "
        "first. The runbooks are in alerts/runbooks/, and are links if the site file has a "
        "runbook_url.",
        [
            Label("severity", "Severity", colours=severities),
            Label("alertname", "Alert", [links.TO_DATA_QUALITY, links.TO_CONTROLLER]),
            Label("host", "Node"),
            Label("cluster", "Cluster"),
            Label("runbook", "Runbook"),
        ],
        [
            Value("Rank", COUNT, _with_runbooks(rank), hidden=True),
            Value("Count", COUNT, _with_runbooks(rows())),
        ],
        or_else="no alert is firing",
    )
