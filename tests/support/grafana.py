"""Asks Prometheus what Grafana would for a shipped dashboard, and follows its links."""

import json
import re
import time
from typing import NamedTuple
from urllib.parse import parse_qs, quote, urlencode, urlsplit

from rusage_exporter import bundle
from rusage_exporter.config.values import duration
from rusage_exporter.demo.children import local_session
from rusage_exporter.demo.speedup import shorten

DASHBOARDS = {
    dashboard["uid"]: dashboard
    for path in sorted(bundle.root().glob("grafana/*.json"))
    for dashboard in [json.loads(path.read_text())]
}
ALL = "$__all"
_VARIABLE = re.compile(r"\$([a-z_]+)")


class Period(NamedTuple):
    """The time range, in seconds. Without an `end`, it reaches to the present."""

    seconds: int
    step: int
    end: "int | None" = None
    # The queries' windows are this much shorter.
    speedup: int = 1


# Short enough for a young cluster to fill the windows.
_YOUNG = Period(1800, 3, speedup=20)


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


def _words(settings):
    return {
        float(value): result["text"]
        for mapping in settings.get("mappings", ())
        for value, result in mapping["options"].items()
    }


def _escaped(value, *, as_pattern):
    """As Grafana's Prometheus data source does it, in `interpolateQueryExpr`."""
    if not as_pattern:
        return value.replace("\\", "\\" * 2)
    return re.sub(r"[$^*{}\[\]+?.()|]", r"\\\\\g<0>", value.replace("\\", "\\" * 4))


class View:
    """A dashboard that is open, with values for some of its variables."""

    def __init__(self, prometheus, uid, period=_YOUNG, /, **chosen):
        self.prometheus, self.dashboard, self.period = prometheus, DASHBOARDS[uid], period
        self.variables = {each["name"]: each for each in self.dashboard["templating"]["list"]}
        assert set(chosen) <= set(self.variables)
        self.chosen = {
            name: chosen.get(name, ALL if variable["includeAll"] else variable["current"]["value"])
            for name, variable in self.variables.items()
        }

    def _value(self, name):
        variable, value = self.variables[name], self.chosen[name]
        if value != ALL:
            return _escaped(value, as_pattern=variable["multi"])
        if "allValue" in variable:
            return variable["allValue"]
        return f"({'|'.join(_escaped(each, as_pattern=True) for each in self.options(name))})"

    def _filled(self, expr, least=None, step=None):
        """`least` and `step` are a graph's, in seconds."""
        speedup, least = self.period.speedup, least or self.period.step
        expr = re.sub(r"\[\w+\]|offset \w+", lambda span: shorten(span[0], speedup), expr)
        spans = {"__range": self.period.seconds, "__interval": step or least}
        spans["__rate_interval"] = max(spans["__interval"] + least, 4 * least)
        values = {
            name: f"{spans[name]}s" if name in spans else self._value(name)
            for name in set(_VARIABLE.findall(expr))
        }
        return _VARIABLE.sub(lambda variable: values[variable[1]], expr)

    def _span(self):
        end = self.period.end or time.time()
        return {"start": int(end) - self.period.seconds, "end": end}

    def _get(self, path, parameters, method="POST"):
        where = "data" if method == "POST" else "params"
        with local_session() as session:
            url = f"http://{self.prometheus}/api/v1/{path}"
            reply = session.request(method, url, timeout=60, **{where: parameters})
        assert reply.ok, (reply.text, parameters)
        return reply.json()["data"]

    def options(self, name):
        query = re.fullmatch(r"label_values\((.+), (\w+)\)", self.variables[name]["query"])
        question = {"match[]": self._filled(query[1]), **self._span()}
        return self._get(f"label/{query[2]}/values", question, "GET")

    def instant(self, expr):
        rows = self._get("query", {"query": self._filled(expr), "time": self.period.end})["result"]
        return [(row["metric"], float(row["value"][1])) for row in rows]

    def over_time(self, expr, least_step="1m", most_steps=None):
        # With short windows, all graphs take the period's own step.
        least = int(duration(least_step)) if self.period.speedup == 1 else self.period.step
        step = max(least, self.period.step)
        if most_steps and self.period.speedup == 1:
            step = max(step, self.period.seconds // most_steps)
        question = {"query": self._filled(expr, least, step), "step": step, **self._span()}
        rows = self._get("query_range", question)["result"]
        return [(row["metric"], [float(value) for _, value in row["values"]]) for row in rows]

    def ask(self, target):
        if target["instant"]:
            return self.instant(target["expr"])
        panel = next(each for each in panels(self.dashboard) if target in each["targets"])
        return self.over_time(target["expr"], target["interval"], panel["maxDataPoints"])

    def panel(self, title):
        (found,) = (panel for panel in panels(self.dashboard) if panel["title"] == title)
        return found

    def stat(self, title):
        """What it shows: a value for each series, or the word that stands for it."""
        panel = self.panel(title)
        words = _words(panel["fieldConfig"]["defaults"])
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
                row[field] = value
        (order,) = (it["options"] for it in panel["transformations"] if it["id"] == "sortBy")
        ordered = sorted(rows.values(), key=lambda row: -row.get(order["sort"][0]["field"], 0))
        for row in ordered:
            for field in [name for name in row if name.startswith("Value")]:
                value = row.pop(field)
                row[columns[field]["displayName"]] = _words(columns[field]).get(value, value)
        return ordered

    def click(self, title, label, row):
        return self.follow(column_settings(self.panel(title))[label]["links"][0]["url"], row)

    def follow(self, url, row=None):
        def cell(match):
            value = row.get(match[1], "")
            return quote(value) if isinstance(value, str) else f"{value:.0f}"

        url = re.sub(r"\${__data\.fields\.(\w+):percentencode}", cell, url)
        url = re.sub(
            r"\${(\w+):queryparam}", lambda m: urlencode({f"var-{m[1]}": self.chosen[m[1]]}), url
        )
        parts = urlsplit(url.replace("${__url_time_range}&", ""))
        values = parse_qs(parts.query, keep_blank_values=True, strict_parsing=True)
        chosen = {name.removeprefix("var-"): value for name, (value,) in values.items()}
        period = self._zoom(chosen.pop("from"), chosen.pop("to")) if "to" in chosen else self.period
        return View(self.prometheus, parts.path.removeprefix("/d/"), period, **chosen)

    def _zoom(self, start, end):
        now = int(self._span()["end"])
        first = now - duration(start[4:]) if start.startswith("now-") else int(start) // 1000
        last = self.period.end if end == "now" else int(end) // 1000
        seconds = int((last or now) - first)
        return self.period._replace(seconds=seconds, step=1 + seconds // 1000, end=last)
