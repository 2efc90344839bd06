"""The controller's /metrics and /api/v1/job, and the `job` command, figure for figure.

`make expected` rewrites the files that they are compared with.
"""

import json
import os
import re

import pytest

from tests.support import stories
from tests.support.machine import FIXTURES

# They tell of the interpreter and of the programs installed here, and nothing of the cluster.
LOCAL = ("rusage_exporter_build_info", "rusage_daemon_info")


def rounded(text):
    """From Python 3.12, sum() rounds in another way."""
    return float(f"{float(text):.12g}")


def series(page):
    """Without the help texts or the order of the page, neither of which is promised."""
    lines = []
    for line in page.text.splitlines():
        if line.startswith("# TYPE") and line.split()[2] not in LOCAL:
            lines.append(f"{line.split()[2]} is a {line.split()[3]}")
        elif not line.startswith(("#", *LOCAL)):
            name, _, value = line.rpartition(" ")
            lines.append(f"{name} {rounded(value):.15g}")
    return "".join(f"{line}\n" for line in sorted(lines))


def pretty(text):
    return json.dumps(json.loads(text, parse_float=rounded), indent=1, sort_keys=True) + "\n"


def outputs(moment, jobids):
    def command(*arguments):
        result = moment.site.run("job", f"--controller.url=http://{controller.address}", *arguments)
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout

    controller = moment.controller
    every = sorted(moment.page.jobids(), key=lambda jobid: [*map(int, re.findall(r"\d+", jobid))])
    replies = {jobid: controller.json(f"/api/v1/job?id={jobid}") for jobid in every}
    return {
        "metrics.txt": series(moment.page),
        "api.json": pretty(json.dumps(replies)),
        "job.txt": "\n".join(f"$ job {jobid}\n{command(jobid)}" for jobid in jobids),
        "job.json": pretty(command(jobids[0], "--json")),
    }


@pytest.mark.parametrize(
    ("story", "jobids"),
    [
        (stories.slurm_26, ["6", "1", "4_1", "11"]),
        (stories.slurm_26_without_users, ["1"]),
        (stories.slurm_22, ["8", "12"]),
        (stories.htcondor, ["1.0", "3.0"]),
        (stories.units, ["42", "43"]),
        (stories.gpus_on_two_nodes, ["7"]),
    ],
    ids=lambda value: getattr(value, "__name__", "jobs"),
)
def test_outputs(tmp_path, story, jobids):
    found = {
        f"{moment.name}-{name}": text
        for moment in story(tmp_path)
        for name, text in outputs(moment, jobids).items()
    }
    expected = FIXTURES / "controller-outputs" / story.__name__
    if os.environ.get("REWRITE_EXPECTED"):
        expected.mkdir(parents=True, exist_ok=True)
        for name, text in found.items():
            (expected / name).write_text(text, "utf-8")
    assert sorted(found) == sorted(path.name for path in expected.iterdir())
    for name, text in found.items():
        assert text == (expected / name).read_text("utf-8"), f"{expected.name}/{name}"
