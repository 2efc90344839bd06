"""The dashboards' ratios, evaluated by promtool on what the real ledger publishes."""

import json
import re
import subprocess
from collections import Counter, defaultdict

import pytest

from rusage_exporter import bundle, resources
from tests.support.cluster import FAILED, LISTED, Cluster, part
from tests.support.grafana import DASHBOARDS, panels

MINUTES = 40
RULES = bundle.root() / "alerts/dashboards.rules.yml"
OVERVIEW, DATA_QUALITY = DASHBOARDS["rusage-overview"], DASHBOARDS["rusage-data-quality"]
USAGE = DASHBOARDS["rusage-usage"]
# Each job has 8 CPUs, 1,000 bytes and 2 GPUs. A measured one uses a half, a tenth and a quarter.
JOB = LISTED._replace(nodes=("a",), gpus=2)


def reading(minute):
    found = part(4 * 60 * minute, memory=100)
    return found._replace(usage={**found.usage, resources.GPUS: 2, resources.GPU_UTILIZATION: 0.25})


def history(*, unmeasured_jobs=0, outage=()):
    """One user's jobs. A group's series are sums, so each job can have a ledger of its own."""
    measured, *unmeasured = clusters = [Cluster() for _ in range(1 + unmeasured_jobs)]
    series = defaultdict(lambda: ["stale"] * (MINUTES + 1))
    for minute in range(1, MINUTES + 1):
        for cluster in clusters:
            cluster.listed = FAILED if minute in outage else JOB
        measured.poll(a=reading(minute))
        for cluster in unmeasured:
            cluster.poll()
        sums = Counter({'rusage_source_up{source="squeue"}': int(minute not in outage)})
        sums["rusage_exporter_start_time_seconds"] = 1
        for sample in (each for cluster in clusters for each in cluster.page.samples):
            if re.match("rusage_(user|account|partition)_", sample.name):
                labels = ",".join(f'{name}="{text}"' for name, text in sample.labels.items())
                sums[f"{sample.name}{{{labels}}}"] += sample.value
        for name, value in sums.items():
            series[name][minute] = value
    return series


def query(dashboard, title, index=0):
    (panel,) = (each for each in panels(dashboard) if each["title"] == title)
    expr = re.sub(r"\$__(rate_interval|range)", "20m", panel["targets"][index]["expr"])
    return re.sub(r"\$[a-z]+", ".*", expr)


def unmeasured(resource):
    line = query(DATA_QUALITY, "Unmeasured allocation over time")
    return line.replace("}", f', resource="{resource}"}}')


@pytest.fixture
def check(tmp_path):
    def run(series, minute, expected):
        inputs = [{"series": s, "values": " ".join(map(str, v))} for s, v in series.items()]
        checks = [
            {
                "expr": f"round(1000 * sum({expr}))",
                "eval_time": f"{minute}m",
                "exp_samples": [] if value is None else [{"value": round(1000 * value)}],
            }
            for expr, value in expected.items()
        ]
        case = {"interval": "1m", "input_series": inputs, "promql_expr_test": checks}
        path = tmp_path / "test.yml"
        path.write_text(json.dumps({"rule_files": [str(RULES)], "tests": [case]}))
        result = subprocess.run(["promtool", "test", "rules", path], capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr

    return run


@pytest.mark.parametrize(("jobs", "share"), [(0, 0), (3, 0.75)])
def test_jobs_on_a_node_that_is_not_measured_lower_no_efficiency(check, jobs, share):
    expected = {
        query(OVERVIEW, "CPUs in use"): 0.5,
        query(OVERVIEW, "Idle CPUs"): 4,
        query(OVERVIEW, "Memory in use"): 0.1,
        query(OVERVIEW, "Unused memory"): 900,
        query(OVERVIEW, "GPUs in use"): 0.25,
        query(USAGE, "CPU use"): 0.5,
        query(USAGE, "Memory use"): 0.1,
        query(USAGE, "GPU use"): 0.25,
        query(USAGE, "Users", 3): 1 - share,
        query(DATA_QUALITY, "Unmeasured CPUs"): share,
        unmeasured("cpu"): share,
        unmeasured("gpu"): share,
    }
    for title, values in {
        "Users": (4, 0.5, 900, 0.1),
        "Accounts, all users": (4, 0.5, 900, 0.1),
        "Partitions, all users": (4, 0.5, 900, 0.1),
        "CPUs: allocated and used": (8 * (1 + jobs), 8, 4),
        "Memory: allocated and used": (1000 * (1 + jobs), 1000, 100),
        "GPUs: allocated and busy": (2 * (1 + jobs), 2, 0.5),
    }.items():
        expected.update({query(OVERVIEW, title, n): value for n, value in enumerate(values)})
    check(history(unmeasured_jobs=jobs), MINUTES, expected)


def test_gpus_that_were_never_measured_are_wholly_unmeasured(check):
    series = {name: it for name, it in history().items() if "measured_allocated_gpu" not in name}
    check(series, MINUTES, {unmeasured("gpu"): 1, unmeasured("cpu"): 0})


def test_coverage_over_time_has_the_worst_job_that_is_not_new(check):
    coverage = {"1": [1] * 41, "2": [0.5] * 41, "3": ["_"] * 38 + [0] * 3}
    series = {f'rusage_cluster_job_coverage_ratio{{jobid="{n}"}}': it for n, it in coverage.items()}
    check(series, MINUTES, {query(DATA_QUALITY, "Coverage over time", 2): 0.5})


@pytest.mark.parametrize(
    ("minute", "share", "idle"), [(8, None, None), (25, None, None), (35, 0.5, 4)]
)
def test_allocation_that_catches_up_after_an_outage_is_not_idle(check, minute, share, idle):
    expected = {query(OVERVIEW, "CPUs in use"): share, query(OVERVIEW, "Idle CPUs"): idle}
    check(history(outage=range(5, 20)), minute, expected)


def test_missed_jobs_count_once_with_two_controller_exporters(check):
    series = {
        f'rusage_cluster_jobs_missed_total{{instance="{name}",scheduler="slurm"}}': [7] * 30
        + [10] * 11
        for name in ("primary", "backup")
    }
    check(series, MINUTES, {query(DATA_QUALITY, "Missed jobs"): 3})
