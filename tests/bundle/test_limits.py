"""The manual's table of limits says what the code does."""

import re
from pathlib import Path

from rusage_exporter.cli import condor_ad
from rusage_exporter.config import yaml_file
from rusage_exporter.controller.polling import exchange, poll_round
from rusage_exporter.schedulers import command, reports
from rusage_exporter.schedulers.htcondor import layout
from rusage_exporter.schedulers.slurm import records, rest_api, rest_stream, values
from rusage_exporter.web import client, connections

MANUAL = Path(__file__).parents[2] / "docs/configuration.md"
UNITS = {"KiB": 2**10, "MiB": 2**20, "GiB": 2**30}


def test_the_table_of_limits():
    rows = re.findall(r"\| (.+?) \| ([\d,]+) (\w+) \|", MANUAL.read_text().split("## Limits")[1])
    assert reports.MAX_BAD_LINES == records.MAX_SKIPPED
    assert {name: int(n.replace(",", "")) * UNITS.get(unit, 1) for name, n, unit in rows} == {
        "YAML file": yaml_file.MAX_BYTES,
        "YAML nesting": yaml_file.MAX_DEPTH,
        "YAML aliases": yaml_file.MAX_ALIASED_VALUES,
        "Password or token file": client.MAX_SECRET_BYTES,
        "Report file": reports.MAX_FILE_BYTES,
        "Report line": reports.MAX_LINE_BYTES,
        "Bad lines in a report or a Slurm listing": reports.MAX_BAD_LINES,
        "Job ad on a node": layout._MAX_AD_BYTES,
        "Job ad for `condor-ad`": condor_ad.MAX_BYTES,
        "Command output": command.MAX_OUTPUT_BYTES,
        "Line of a Slurm listing": command.MAX_LINE_BYTES,
        "Slurm host list": values._MAX_HOSTS,
        "slurmrestd reply": rest_api.MAX_REPLY_BYTES,
        "Records in it": rest_stream.MAX_RECORDS,
        "One of those records": rest_stream.MAX_VALUE_BYTES,
        "Node reply": exchange.MAX_REPLY_BYTES,
        "Node replies under way": poll_round.MAX_HELD_BYTES,
        "HTTP request": connections.MAX_REQUEST_BYTES,
    }
