"""Real exporters' pages, a minute apart, and the alerts that the bundled rules make of them."""

import collections
import json
import subprocess
import time

import yaml

from rusage_exporter import bundle

RULE_FILES = [bundle.root() / f"alerts/{name}.rules.yml" for name in ("availability", "freshness")]


class Timeline:
    def __init__(self, directory, monkeypatch):
        self.minute = 0
        self._path = directory / "timeline.test.yml"
        self._series, self._checks = collections.defaultdict(dict), []
        real = time.monotonic
        monkeypatch.setattr(time, "monotonic", lambda: real() + 60 * self.minute)

    def add(self, name, value, **labels):
        selector = ",".join(f"{label}={json.dumps(text)}" for label, text in sorted(labels.items()))
        self._series[f"{name}{{{selector}}}"][self.minute] = float(value)

    def scrape(self, page, instance="ctl", **more):
        """As Prometheus does, it renames a label that the target has too."""
        target = {"job": "rusage-controller", "instance": instance, **more}
        self.add("up", 1, **target)
        for sample in page.samples:
            own = {f"exported_{k}" if k in target else k: v for k, v in sample.labels.items()}
            self.add(sample.name, sample.value, **own, **target)

    def expect(self, *alerts, throughout=1):
        """That just these have fired so far, or in each of the last minutes."""
        firing = 'ALERTS{alertstate="firing"}'
        window = f"{throughout * 60 - 1}s" if alerts else f"{self.minute}m"
        counts = f"max by (alertname) (count_over_time({firing}[{window}]))"
        samples = [{"labels": f'{{alertname="{name}"}}', "value": throughout} for name in alerts]
        check = {"expr": counts, "eval_time": f"{self.minute - 1}m", "exp_samples": samples}
        self._checks.append(check)

    def expect_all_clear(self):
        at = f"{self.minute - 1}m"
        self._checks.append({"expr": "ALERTS", "eval_time": at, "exp_samples": []})

    def check(self):
        assert self._checks
        series = [
            {"series": name, "values": " ".join(self._words(values))}
            for name, values in self._series.items()
        ]
        groups = [g["name"] for p in RULE_FILES for g in yaml.safe_load(p.read_text())["groups"]]
        test = {
            "rule_files": [str(path) for path in RULE_FILES],
            "evaluation_interval": "1m",
            "group_eval_order": groups,
            "tests": [{"interval": "1m", "input_series": series, "promql_expr_test": self._checks}],
        }
        self._path.write_text(json.dumps(test))
        result = subprocess.run(["promtool", "test", "rules", self._path], capture_output=True)
        assert result.returncode == 0, (result.stdout + result.stderr).decode()

    def _words(self, values):
        for minute in range(self.minute):
            gap = "stale" if minute - 1 in values else "_"
            yield f"{values[minute]:f}" if minute in values else gap
