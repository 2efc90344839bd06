"""Which of the bundled alerts fire on what real exporters have published."""

import json
import re
import subprocess
import tempfile
from pathlib import Path

import yaml

from rusage_exporter import bundle

_MINUTES = 45
_ALERT = re.compile(r'alertname="(\w+)"[^}]*severity="(\w+)"')


def firing(controller=None, **nodes):
    """Each alert's severity by its name, once these pages have stood for three quarters of an hour.

    The sources that are up keep succeeding, and the jobs keep using CPU time.
    """
    targets = [({"job": "rusage-node", "instance": n, "node": n}, nodes[n]) for n in nodes]
    if controller is not None:
        targets.append(({"job": "rusage-controller", "instance": "head"}, controller))
    series = [each for labels, page in targets for each in _series(labels, page)]
    files = sorted((bundle.root() / "alerts").glob("*.rules.yml"))
    check = {"expr": 'ALERTS{alertstate="firing"}', "eval_time": f"{_MINUTES}m", "exp_samples": []}
    case = {"interval": "1m", "input_series": series, "promql_expr_test": [check]}
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "firing.yml")
        path.write_text(yaml.safe_dump({"rule_files": list(map(str, files)), "tests": [case]}))
        result = subprocess.run(["promtool", "test", "rules", path], capture_output=True, text=True)
    # promtool has no query command for made-up series, but it prints what it did not expect.
    found = dict(_ALERT.findall(result.stdout + result.stderr))
    assert found or result.returncode == 0, result.stdout + result.stderr
    return found


def _series(target, page):
    yield {"series": _selector("up", target), "values": f"1x{_MINUTES}"}
    is_up = page.by("source", "source_up")
    for sample in page.samples:
        is_renewed = "last_success" in sample.name and is_up[sample.labels["source"]]
        step = 60 if is_renewed or sample.name.endswith("job_cpu_seconds_total") else 0
        yield {
            "series": _selector(sample.name, {**sample.labels, **target}),
            "values": f"{sample.value:f}+{step if sample.value else 0}x{_MINUTES}",
        }


def _selector(name, labels):
    return name + "{" + ",".join(f"{key}={json.dumps(it)}" for key, it in labels.items()) + "}"
