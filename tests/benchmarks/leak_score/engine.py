"""Runs rules on scenarios in promtool, and reads back when a ticket or a page was firing."""

import itertools
import json
import os
import re
import subprocess
import tempfile
from pathlib import Path

import yaml

from tests.support.daemon_histories import SELDOM_COLLECTING, STEP_MINUTES

_FIRING = 'count by (alertname, severity, instance) (ALERTS{alertstate="firing"})'
_FINISHED = 'label_replace(vector(1), "finished", "yes", "", "")'
_REPLY = re.compile(r"time: (\w+),\s+exp:.*\s+got: ?(.*)")
_MINUTES = {"d": 1440, "h": 60, "m": 1, "s": 0}


def _encode(samples):
    """In promtool's notation. A gap starts with a staleness marker."""
    words = []
    for value, run in itertools.groupby([*samples, None]):
        repeats = len(list(run)) - 1
        if value is None:
            words += ["stale"] + ["_"] * repeats
        else:
            words.append(f"{value}+0x{repeats}" if repeats else str(value))
    return " ".join(words)


def _input_series(number, scenario):
    for key, samples in scenario.series.items():
        name, _, part = key.partition("/")
        labels = f'job="rusage",instance="s{number}"'
        if name != "up":
            label = "queue" if name == "rusage_scheduler_queue_messages" else "state"
            labels += f',cluster="s{number}",scheduler="slurm"'
            labels += f',{label}="{part}"' if part else f',daemon="{scenario.daemon}"'
        yield {"series": f"{name}{{{labels}}}", "values": _encode(samples)}


def _promtool(rules, scenarios):
    """promtool cannot query test data, but it prints what it got for each failed expectation.

    So every evaluation expects no alert. A last one that always fails proves that the run finished.
    """
    minutes = range(0, max(len(each.used) for each in scenarios), STEP_MINUTES)
    probes = [{"expr": _FIRING, "eval_time": f"{minute}m"} for minute in minutes]
    probes.append({"expr": _FINISHED, "eval_time": f"{minutes[-1]}m"})
    series = [item for n, each in enumerate(scenarios) for item in _input_series(n, each)]
    test = {
        "rule_files": [str(rules.resolve())],
        "evaluation_interval": f"{STEP_MINUTES}m",
        "group_eval_order": [each["name"] for each in yaml.safe_load(rules.read_text())["groups"]],
        "tests": [{"interval": "1m", "input_series": series, "promql_expr_test": probes}],
    }
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "test.yml")
        path.write_text(json.dumps(test))
        done = subprocess.run(
            ["promtool", "test", "rules", path],
            env={**os.environ, **SELDOM_COLLECTING, "TMPDIR": directory},
            capture_output=True,
            text=True,
        )
    return done.stdout + done.stderr


def firing(rules, scenarios):
    """For each scenario, the minutes in which each alert fired, by its name and severity."""
    output = _promtool(rules, scenarios)
    if "too many samples" in output and len(scenarios) > 1:
        # promtool allows a query far fewer samples than a server does.
        half = len(scenarios) // 2
        return firing(rules, scenarios[:half]) + firing(rules, scenarios[half:])
    replies = _REPLY.findall(output)
    assert 'finished="yes"' in "".join(replies[-1] if replies else ()), output[:2000]
    found = [{} for _ in scenarios]
    for when, samples in replies[:-1]:
        minute = sum(int(n) * _MINUTES[unit] for n, unit in re.findall(r"(\d+)(\w)", when))
        for sample in re.findall(r"\{(.*?)\}", samples):
            labels = dict(re.findall(r'(\w+)="(.*?)"', sample))
            alerts = found[int(labels["instance"][1:])]
            alerts.setdefault((labels["alertname"], labels["severity"]), set()).add(minute)
    return found
