"""What a site has chosen. The defaults leave every shipped file as it is."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple


class Selector(NamedTuple):
    label: str
    values: tuple[str, ...]
    negated: bool = False

    def admits(self, value: str) -> bool:
        return (value in self.values) != self.negated


class OwnerMail(NamedTuple):
    domain: str
    sender: str
    smarthost: str
    require_tls: bool


@dataclass(frozen=True)
class Site:
    thresholds: Mapping[str, str] = field(default_factory=dict)
    selectors: tuple[Selector, ...] = ()
    severities: Mapping[str, str] = field(default_factory=dict)
    # With {name} for the name of a runbook.
    runbook_url: str | None = None
    grafana_url: str | None = None
    # The uid of a data source.
    grafana_datasource: str | None = None
    # The names of files in alerts/optional, without `.rules.yml`.
    optional_rules: tuple[str, ...] = ()
    # A job that any of these matches raises no alert for its owner.
    exempt: tuple[Selector, ...] = ()
    owner_mail: OwnerMail | None = None

    cluster: str | None = None
    controllers: tuple[str, ...] = ("localhost:10118",)
    daemon_hosts: tuple[str, ...] = ()
    alertmanagers: tuple[str, ...] = ("localhost:9093",)
    prometheus_url: str | None = None
    # Sections of Prometheus's http_config.
    scrape: Mapping[str, Mapping[str, object]] = field(default_factory=dict)

    directory: str | None = None
    program: str | None = None
    operator_namespace: str | None = None
    operator_labels: Mapping[str, str] = field(default_factory=dict)

    def target_labels(self) -> dict[str, str]:
        """What scrapes must add, or else the selectors would match nothing."""
        labels = {} if self.cluster is None else {"cluster": self.cluster}
        for label, values, negated in self.selectors:
            if len(values) == 1 and not negated and label not in ("job", "instance"):
                labels[label] = values[0]
        return labels
