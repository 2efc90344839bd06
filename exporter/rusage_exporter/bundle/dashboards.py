"""Puts a site's data source and the address of its runbooks into the shipped dashboards."""

from __future__ import annotations

import json

from rusage_exporter.bundle.site import Site


def apply(text: str, site: Site) -> str:
    dashboard = json.loads(text)
    for variable in dashboard["templating"]["list"]:
        if variable["type"] == "datasource" and site.grafana_datasource:
            variable["current"].update(text=site.grafana_datasource, value=site.grafana_datasource)
    for panel in dashboard["panels"]:
        for column in panel.get("fieldConfig", {}).get("overrides", ()):
            if column["matcher"]["options"] == "runbook" and site.runbook_url:
                url = site.runbook_url.format(name="${__value.raw}")
                link = {"title": "Runbook", "url": url, "targetBlank": True}
                column["properties"].append({"id": "links", "value": [link]})
    return json.dumps(dashboard, indent=2, sort_keys=True) + "\n"
