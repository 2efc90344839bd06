"""Asks Prometheus what Grafana would for a shipped dashboard, and follows its links."""

import json
import re
import time
from urllib.parse import parse_qs, quote, urlencode, urlsplit

from rusage_exporter import bundle
from rusage_exporter.demo.children import local_session
from rusage_exporter.demo.speedup import shorten

DASHBOARDS = {
    dashboard["uid"]: dashboard
    for path in sorted(bundle.root().glob("grafana/*.json"))
    for dashboard in [json.loads(path.read_text())]
}
ALL = "$__all"
_VARIABLE = re.compile(r"\$([a-z_]+)")
# The queries' windows are this much shorter, so that a young cluster fills them.
_SPEEDUP = 20
_RANGE_SECONDS, _STEP_SECONDS = 1800, 3
_BUILT_IN = {
    "__range": f"{_RANGE_SECONDS}s",
    "__interval": f"{_STEP_SECONDS}s",
    "__rate_interval": f"{4 * _STEP_SECONDS}s",
}


def panels(dashboard):
    """Those in closed rows too."""
    return [each for panel in dashboard["panels"] for each in panel.get("panels", [panel])]


def column_settings(panel):
    """Each column's overrides, by its field's name."""
    return {
        override["matcher"]["options"]: {p["id"]: p["value"] for p in override["properties"]}
        for override in panel["fieldConfig"]["overrides"]
        if override["matcher"]["id"] == "byName"
    }


def _escaped(value, *, as_pattern):
    """As Grafana's Prometheus data source does it, in `interpolateQueryExpr`."""
    if not as_pattern:
        return value.replace("\\", "\\" * 2)
    return re.sub(r"[$^*{}\[\]+?.()|]", r"\\\\\g<0>", value.replace("\\", "\\" * 4))


class View:
    """A dashboard that is open, with values for some of its variables."""

    def __init__(self, prometheus, uid, **chosen):
        self.prometheus, self.dashboard = prometheus, DASHBOARDS[uid]
        self.variables = {each["name"]: each for each in self.dashboard["templating"]["list"]}
        assert set(chosen) <= set(self.variables)
        self.chosen = {
            name: chosen.get(name, ALL if variable["includeAll"] else "")
            for name, variable in self.variables.items()
        }

    def _value(self, name):
        if name in _BUILT_IN:
            return _BUILT_IN[name]
        variable, value = self.variables[name], self.chosen[name]
        if value != ALL:
            return _escaped(value, as_pattern=variable["multi"])
        if "allValue" in variable:
            return variable["allValue"]
        return f"({'|'.join(_escaped(each, as_pattern=True) for each in self.options(name))})"

    def _filled(self, expr):
        expr = re.sub(r"\[\w+\]|offset \w+", lambda span: shorten(span[0], _SPEEDUP), expr)
        values = {name: self._value(name) for name in set(_VARIABLE.findall(expr))}
        return _VARIABLE.sub(lambda variable: values[variable[1]], expr)

    def _get(self, path, parameters, method="POST"):
        where = "data" if method == "POST" else "params"
        with local_session() as session:
            url = f"http://{self.prometheus}/api/v1/{path}"
            reply = session.request(method, url, timeout=60, **{where: parameters})
        assert reply.ok, (reply.text, parameters)
        return reply.json()["data"]

    def options(self, name):
        query = re.fullmatch(r"label_values\((.+), (\w+)\)", self.variables[name]["query"])
        return self._get(f"label/{query[2]}/values", {"match[]": self._filled(query[1])}, "GET")

    def instant(self, expr):
        rows = self._get("query", {"query": self._filled(expr)})["result"]
        return [(row["metric"], float(row["value"][1])) for row in rows]

    def over_time(self, expr):
        now = int(time.time())
        span = {"start": now - _RANGE_SECONDS, "end": now, "step": _STEP_SECONDS}
        rows = self._get("query_range", {"query": self._filled(expr), **span})["result"]
        return [(row["metric"], [float(value) for _, value in row["values"]]) for row in rows]

    def ask(self, target):
        return (self.instant if target["instant"] else self.over_time)(target["expr"])

    def panel(self, title):
        (found,) = (panel for panel in panels(self.dashboard) if panel["title"] == title)
        return found

    def stat(self, title):
        """What it shows: a value for each series, or the word that stands for it."""
        panel = self.panel(title)
        words = {
            float(value): result["text"]
            for mapping in panel["fieldConfig"]["defaults"]["mappings"]
            for value, result in mapping["options"].items()
        }
        return sorted(words.get(value, value) for _, value in self.ask(panel["targets"][0]))

    def lines(self, title):
        """Each line's values, by its legend."""
        return {
            re.sub(
                r"{{(\w+)}}", lambda name, of=labels: of.get(name[1], ""), legend
            ).strip(): values
            for target in self.panel(title)["targets"]
            for legend in [target["legendFormat"]]
            for labels, values in self.ask(target)
        }

    def table(self, title):
        """The rows in their order, each with its labels by name and its values by heading."""
        panel, rows = self.panel(title), {}
        columns = column_settings(panel)
        for target in panel["targets"]:
            field = f"Value #{target['refId']}" if len(panel["targets"]) > 1 else "Value"
            for labels, value in self.ask(target):
                assert set(labels) <= set(columns), f"{title} would show a stray column"
                row = rows.setdefault(frozenset(labels.items()), dict(labels))
                row[columns[field]["displayName"]] = value
        first = panel["options"]["sortBy"][0]["displayName"]
        return sorted(rows.values(), key=lambda row: -row.get(first, 0))

    def click(self, title, label, row):
        return self.follow(column_settings(self.panel(title))[label]["links"][0]["url"], row)

    def follow(self, url, row=None):
        url = re.sub(
            r"\${__data\.fields\.(\w+):percentencode}", lambda m: quote(row.get(m[1], "")), url
        )
        url = re.sub(
            r"\${(\w+):queryparam}", lambda m: urlencode({f"var-{m[1]}": self.chosen[m[1]]}), url
        )
        parts = urlsplit(url.replace("${__url_time_range}&", ""))
        values = parse_qs(parts.query, keep_blank_values=True, strict_parsing=True)
        chosen = {name.removeprefix("var-"): value for name, (value,) in values.items()}
        return View(self.prometheus, parts.path.removeprefix("/d/"), **chosen)
