"""Made-up histories of daemons, and what the bundled rules must make of them, in promtool."""

import json
import os
import subprocess

import yaml

from rusage_exporter import bundle

MIB, GIB = 2**20, 2**30
STEP_MINUTES = 5
RULE_FILES = [
    bundle.root() / "alerts" / f"daemon-{name}.rules.yml" for name in ("memory", "handles")
]
# promtool keeps little and discards much, so it is told to collect only when it has this much.
SELDOM_COLLECTING = {"GOGC": "2000", "GOMEMLIMIT": "400MiB"}


def _selector(labels):
    return "{" + ",".join(f"{name}={json.dumps(text)}" for name, text in labels.items()) + "}"


class Daemon:
    def __init__(self, history, labels):
        self._history = history
        self.labels = labels

    def _firing(self, alert):
        return "ALERTS" + _selector({**self.labels, "alertname": alert, "alertstate": "firing"})

    def fires(self, alert, start, end=None):
        """At every evaluation between those hours."""
        end = start + 1 if end is None else end
        span = f"[{round((end - start) * 60)}m:{STEP_MINUTES}m]"
        self._history.expect(
            f"min_over_time((count({self._firing(alert)}) or vector(0)){span})", end
        )
        return self

    def is_quiet(self, start=0, end=None, *, but=""):
        end = self._history.hours if end is None else end
        alerts = f'ALERTS{_selector(self.labels)[:-1]},alertname!~"{but}",alertstate="firing"}}'
        ever = f"count(count_over_time({alerts}[{round((end - start) * 60)}m]))"
        self._history.expect(f"({ever} or vector(0)) == bool 0", end)
        return self

    def has(self, metric, hour, low, high):
        series = metric + _selector(self.labels)
        self._history.expect(f"count({series} >= {low} <= {high})", hour)
        return self


class History:
    """Series are functions of the hour. None is a missed scrape."""

    def __init__(self, hours):
        self.hours = hours
        self._series, self._checks = [], []

    def add(self, metric, labels, value):
        steps = range(self.hours * 60 // STEP_MINUTES + 1)
        values = (value(n * STEP_MINUTES / 60) if callable(value) else value for n in steps)
        words = ("stale" if each is None else str(round(each)) for each in values)
        self._series.append({"series": metric + _selector(labels), "values": " ".join(words)})

    def daemon(self, instance, anon=GIB, *, jobs=None, name="slurmctld", cluster=None, **others):
        """`others` are further series, by what follows `rusage_daemon_`."""
        host = {"instance": instance, "scheduler": "htcondor" if "condor" in name else "slurm"}
        host.update({"cluster": cluster} if cluster else {})
        labels = {**host, "daemon": name}
        usual = {"swap_bytes": 0, "memory_limit_bytes": 256 * GIB, "start_time_seconds": -1}
        for suffix, value in {"anon_bytes": anon, **usual, **others}.items():
            self.add(f"rusage_daemon_{suffix}", labels, value)
        if jobs is not None:
            self.add("rusage_scheduler_jobs", {**host, "state": "running"}, jobs)
        return Daemon(self, labels)

    def expect(self, expression, hour):
        """That the expression gives 1 at that hour."""
        self._checks.append(
            {
                "expr": expression,
                "eval_time": f"{round(hour * 60)}m",
                "exp_samples": [{"labels": "{}", "value": 1}],
            }
        )

    def check(self, directory, rule_files=RULE_FILES, *, lagging=False):
        """If `lagging`, the rules run last to first, so each reads the evaluation before."""
        step = f"{STEP_MINUTES}m"
        groups = [
            group for path in rule_files for group in yaml.safe_load(path.read_text())["groups"]
        ]
        if lagging:
            groups = [{**group, "rules": group["rules"][::-1]} for group in reversed(groups)]
        rules = directory / "daemons.rules.yml"
        rules.write_text(json.dumps({"groups": groups}))
        test = {
            "rule_files": [str(rules)],
            "evaluation_interval": step,
            "group_eval_order": [group["name"] for group in groups],
            "tests": [
                {"interval": step, "input_series": self._series, "promql_expr_test": self._checks}
            ],
        }
        path = directory / "history.test.yml"
        path.write_text(json.dumps(test))
        result = subprocess.run(
            ["promtool", "test", "rules", path],
            env={**os.environ, **SELDOM_COLLECTING},
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0, result.stdout + result.stderr
