"""Puts a site's addresses and paths into the shipped configuration of each server."""

from __future__ import annotations

import shlex
from collections.abc import Callable

from rusage_exporter.bundle import owners, program
from rusage_exporter.bundle.document import Document, at
from rusage_exporter.bundle.site import Site


def _literal(text: str) -> str:
    """Grafana, Compose and Prometheus's relabelling all take `$` for the start of a variable."""
    return text.replace("$", "$$")


def _static(targets: tuple[str, ...]) -> dict[str, object]:
    return {"static_configs": [{"targets": list(targets)}]}


def _prometheus(text: str, site: Site) -> str:
    document = Document(text)
    root, shipped = document.root, Site()
    if site.optional_rules:
        optional = [f"../alerts/optional/{name}.rules.yml" for name in site.optional_rules]
        files = [at(root, "rule_files", 0).value, *optional]
        document.replace(root, "rule_files", {"rule_files": files})
    if site.alertmanagers != shipped.alertmanagers:
        alertmanager = at(root, "alerting", "alertmanagers", 0)
        document.replace(alertmanager, "static_configs", _static(site.alertmanagers))

    controller, node = at(root, "scrape_configs").value
    scheme = "https" if "tls_config" in site.scrape else "http"
    common: dict[str, object] = {"scheme": scheme, **site.scrape}
    if labels := site.target_labels():
        common["relabel_configs"] = [
            {"target_label": label, "replacement": _literal(value)}
            for label, value in labels.items()
        ]
    for job in (controller, node):
        document.replace(job, "scheme", common)
    document.replace(controller, "static_configs", _static(site.controllers + site.daemon_hosts))
    # Discovery does not inherit its job's credentials.
    sources = [{"url": f"{scheme}://{host}/sd", **site.scrape} for host in site.controllers]
    document.replace(node, "http_sd_configs", {"http_sd_configs": sources})
    return str(document)


def _data_source(text: str, site: Site) -> str:
    document = Document(text)
    if site.prometheus_url:
        document.set(at(document.root, "datasources", 0, "url"), _literal(site.prometheus_url))
    return str(document)


def _dashboards_at(*steps: str | int) -> Callable[[str, Site], str]:
    def render(text: str, site: Site) -> str:
        document = Document(text)
        if site.directory is not None:
            document.set(at(document.root, *steps), _literal(f"{site.directory}/grafana"))
        return str(document)

    return render


def _unit(text: str, site: Site) -> str:
    path = (site.program or program.SHIPPED).replace("%", "%%")
    return text.replace(program.SHIPPED, f'"{path}"' if " " in path else path)


def _script(text: str, site: Site) -> str:
    return text.replace(program.SHIPPED, shlex.quote(site.program or program.SHIPPED))


def _as_shipped(text: str, site: Site) -> str:
    return text


RENDERERS: dict[str, Callable[[str, Site], str]] = {
    "alerts/alertmanager.yml": owners.routing,
    "deploy/prometheus.yml": _prometheus,
    "deploy/node.yml": _as_shipped,
    "deploy/controller.yml": _as_shipped,
    "deploy/systemd/rusage-node.service": _unit,
    "deploy/systemd/rusage-controller.service": _unit,
    "deploy/systemd/rusage-heap-scan.service": _unit,
    "deploy/systemd/rusage-heap-scan.timer": _as_shipped,
    "deploy/systemd/read-all.conf": _as_shipped,
    "deploy/job-mail": _script,
    "deploy/Containerfile": _as_shipped,
    "deploy/compose.yml": _dashboards_at("services", "grafana", "volumes", 0, "target"),
    "grafana/provisioning/dashboards/rusage.yml": _dashboards_at("providers", 0, "options", "path"),
    "grafana/provisioning/datasources/rusage.yml": _data_source,
}
