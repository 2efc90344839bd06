"""What a site can set in the shipped rules, and the rules with that applied."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import PurePosixPath
from typing import NamedTuple

import yaml

from rusage_exporter import bundle
from rusage_exporter.bundle import owners, promql
from rusage_exporter.bundle.document import Document, at, dump, entries
from rusage_exporter.bundle.site import Site

_MARKER = re.compile(r"(?m)^ *[^#\s].*#\s*setting:\s*(\S*)")
_SETTING = re.compile(
    r"(?m)(?<![\w.])(?P<value>[0-9][\w.]*)(?P<rest>[\]),\"' ]*#\s*setting:\s*(?P<name>\w+) *$)"
)
_DURATION = re.compile(r"([0-9]+(ms|[smhdwy]))+")
_SUPPRESSOR = re.compile(r'\bALERTS\{[^}]*?\balertname=~?"([^"]+)"')


class Threshold(NamedTuple):
    default: str
    # The alerts and recorded series in which it stands.
    rules: tuple[str, ...] = ()
    # `for: 0s` is valid, and a window of 0s is not.
    only_in_for: bool = True

    @property
    def is_duration(self) -> bool:
        return _DURATION.fullmatch(self.default) is not None


class Catalogue:
    """Found in the rule files, so that nothing is listed twice."""

    def __init__(self, texts: Iterable[str]) -> None:
        self.thresholds: dict[str, Threshold] = {}
        self.severities: dict[str, str] = {}
        # By alert: the setting of its `for`, if it has one, and the default.
        self.waits: dict[str, tuple[str | None, str]] = {}
        self._suppressors: dict[str, list[str]] = {}
        self._recorded = {"ALERTS", "ALERTS_FOR_STATE"}
        for text in texts:
            nodes = list(_rules(Document(text)))
            for node in nodes:
                rule = entries(node)
                if "alert" in rule:
                    alert = rule["alert"].value
                    self.severities[alert] = at(node, "labels", "severity").value
                    self.waits[alert] = None, rule["for"].value if "for" in rule else "0s"
                    self._suppressors[alert] = _SUPPRESSOR.findall(rule["expr"].value)
                else:
                    self._recorded.add(rule["record"].value)
            for marker in _MARKER.finditer(text):
                rule = entries([n for n in nodes if n.start_mark.index < marker.end()][-1])
                self._add_threshold(marker[0], (rule.get("alert") or rule["record"]).value)

    @classmethod
    def shipped(cls) -> Catalogue:
        paths = (*bundle.rule_files(), *bundle.optional_rule_files())
        return cls(path.read_text("utf-8") for path in paths)

    def is_raw(self, metric: str) -> bool:
        """A recorded series comes from selected ones, and may have lost the selectors' labels."""
        return ":" not in metric and metric not in self._recorded

    def causes_of(self, alert: str) -> list[str]:
        """The other alerts that suppress it while they fire."""
        patterns = self._suppressors[alert]
        others = (name for name in self.waits if name != alert)
        return [name for name in others if any(re.fullmatch(it, name) for it in patterns)]

    def _add_threshold(self, line: str, rule: str) -> None:
        setting = _SETTING.search(line)
        if setting is None:
            raise ValueError(f"{rule}: no number or duration before the marker: {line.strip()}")
        known = self.thresholds.get(setting["name"], Threshold(setting["value"]))
        if known.default != setting["value"]:
            raise ValueError(f"{rule}: {setting['name']} is {known.default} elsewhere")
        is_wait = line.lstrip().startswith("for:")
        if is_wait:
            self.waits[rule] = setting["name"], setting["value"]
        self.thresholds[setting["name"]] = known._replace(
            rules=tuple(dict.fromkeys((*known.rules, rule))),
            only_in_for=known.only_in_for and is_wait,
        )


def _rules(document: Document) -> Iterator[yaml.Node]:
    for group in at(document.root, "groups").value:
        yield from at(group, "rules").value


def apply(text: str, site: Site, catalogue: Catalogue) -> str:
    document = Document(
        _SETTING.sub(lambda s: site.thresholds.get(s["name"], s["value"]) + s["rest"], text)
    )
    restrict = partial(promql.restrict, selectors=site.selectors, is_raw=catalogue.is_raw)
    for node in _rules(document):
        rule = entries(node)
        document.change(rule["expr"], lambda it: restrict(owners.with_exemptions(it, site)))
        if "alert" not in rule:
            continue
        if severity := site.severities.get(rule["alert"].value):
            document.set(at(node, "labels", "severity"), severity)
        links = entries(rule["annotations"])
        runbook, dashboard = links["runbook_url"], links["dashboard_url"]
        if site.runbook_url:
            document.set(runbook, site.runbook_url.format(name=PurePosixPath(runbook.value).stem))
        source = f"&var-datasource={site.grafana_datasource}" if site.grafana_datasource else ""
        document.set(dashboard, f"{site.grafana_url or ''}{dashboard.value}{source}")
    return str(document)


def prometheus_rule(texts: Iterable[str], site: Site) -> str:
    """The rule files as one object for the Prometheus Operator, with their comments."""
    metadata: dict[str, object] = {"name": "rusage-exporter"}
    if site.operator_namespace:
        metadata["namespace"] = site.operator_namespace
    metadata["labels"] = {"app.kubernetes.io/name": "rusage-exporter", **site.operator_labels}
    head = {"apiVersion": "monitoring.coreos.com/v1", "kind": "PrometheusRule"}
    bodies = []
    for text in texts:
        comment, _, groups = f"\n{text}".partition("\ngroups:\n")
        bodies.append(textwrap.indent(f"{comment}\n", "    ") + textwrap.indent(groups, "  "))
    return dump({**head, "metadata": metadata}) + "spec:\n  groups:" + "".join(bodies)
