"""Gives a real Prometheus the story's hours in minutes.

Prometheus scrapes and evaluates rules only in real time. So the exporters' pages are written to it
with their virtual times, and each shipped rule is asked at such a time and its result written back.
"""

import re
from collections import defaultdict
from functools import cache

import yaml
from prometheus_client.parser import text_string_to_metric_families

from rusage_exporter import bundle
from rusage_exporter.demo.children import local_session
from tests.browser import cluster
from tests.browser.story import BEGINNING, CALM, CLUSTER, MINUTE, NOW, OUTAGE
from tests.support import remote_write

# The rules are most of the work, and are made to bear a late evaluation.
_EARLY_RULE_INTERVAL = 4 * MINUTE
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def start_prometheus(children, storage):
    config = children.directory / "prometheus.yml"
    config.write_text("{}")
    flags = [f"--config.file={config}", f"--storage.tsdb.path={storage}"]
    return children.serve(
        "prometheus", ["prometheus", *flags, "--web.enable-remote-write-receiver"], "/-/ready"
    )


def _key(labels):
    return frozenset((name, value) for name, value in labels.items() if value)


@cache
def _scraped(series, target):
    (family,) = text_string_to_metric_families(f"{series} 0\n")
    (sample,) = family.samples
    labels = dict(target)
    for name, value in sample.labels.items():
        labels[f"exported_{name}" if name in labels else name] = value
    return _key({**labels, "__name__": sample.name})


def _samples(target, page):
    target = _key({**target, "cluster": CLUSTER})
    lines = [*(page or b"").decode().splitlines(), f"up {int(page is not None)}"]
    pairs = (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
    return {_scraped(series, target): float(value) for series, value in pairs}


class _Recorder:
    def __init__(self, session, prometheus):
        self._session, self._prometheus = session, prometheus
        # By target or rule: its last series, and since when each of its alerts has been active.
        self._written, self._active = defaultdict(dict), defaultdict(dict)

    def write(self, origin, values, now):
        with_stale = {**dict.fromkeys(self._written[origin]), **values}
        self._written[origin] = values
        if with_stale:
            remote_write.write_instant(self._session, self._prometheus, with_stale, BEGINNING + now)

    def evaluate(self, number, rule, now):
        question = {"query": rule["expr"], "time": BEGINNING + now}
        reply = self._session.post(f"http://{self._prometheus}/api/v1/query", question, timeout=120)
        assert reply.ok, (rule, reply.text)
        added = {**rule.get("labels", {}), "__name__": rule.get("record", "ALERTS")}
        if "alert" in rule:
            added["alertname"] = rule["alert"]
        rows = reply.json()["data"]["result"]
        values = {_key({**row["metric"], **added}): float(row["value"][1]) for row in rows}
        if "alert" in rule:
            values = self._alerts(number, rule, values, now)
        self.write(number, values, now)

    def _alerts(self, number, rule, active, now):
        since = self._active[number] = {key: self._active[number].get(key, now) for key in active}
        wait = sum(int(n) * _SECONDS[u] for n, u in re.findall(r"(\d+)(\w)", rule.get("for", "")))
        return {
            key | {("alertstate", "firing" if now - began >= wait else "pending")}: 1
            for key, began in since.items()
        }


def record(prometheus, directory):
    groups = (g for path in bundle.rule_files() for g in yaml.safe_load(path.read_text())["groups"])
    rules = [rule for group in groups for rule in group["rules"]]
    with local_session() as session, cluster.running(directory) as exporters:
        recorder, pages = _Recorder(session, prometheus), []
        for now in (*range(0, NOW + 1, MINUTE), *OUTAGE):
            pages = [(it, None) for it, _ in pages] if now > NOW else list(exporters.scrape(now))
            for target, page in pages:
                recorder.write(target["instance"], _samples(target, page), now)
            if now % _EARLY_RULE_INTERVAL == 0 or now > NOW - CALM:
                for number, rule in enumerate(rules):
                    recorder.evaluate(number, rule, now)
