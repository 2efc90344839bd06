"""A controller exporter whose history a test writes as rows, and the commands that ask it."""

import contextlib
import csv
import io
import json
import sqlite3

from rusage_exporter.cli.main import main
from rusage_exporter.demo.children import free_address
from tests.support.exporters import Controller, serving


def stored(jobid, start, end, cpus=1, busy=0.5, **columns):
    """`busy` is its CPU efficiency, or None if no node measured it."""
    allocated = cpus * (end - start)
    return {
        "scheduler": "slurm",
        "jobid": str(jobid),
        "schedd": "",
        "user": "alice",
        "account": "physics",
        "partition": "batch",
        "outcome": "COMPLETED",
        "start_time": start,
        "end_time": end,
        "noticed_at": end,
        "elapsed": end - start,
        "allocated_nodes": 1,
        "allocated_cpus": cpus,
        "allocated_cpu_seconds_total": allocated,
        "measured_allocated_cpu_seconds_total": 0 if busy is None else allocated,
        "cpu_seconds_total": busy and busy * allocated,
        "cpu_efficiency_ratio": busy,
        **columns,
    }


def write_history(directory, runs, began_at):
    flags = ["--scheduler=none", f"--node.target=n1={free_address()}", f"--state.dir={directory}"]
    flags += ["--state.retention=100y", "--collect=jobs"]
    with Controller(*flags) as controller:
        controller.poll()
    with contextlib.closing(sqlite3.connect(directory / "state.sqlite")) as db, db:
        db.execute("REPLACE INTO ledger VALUES ('began_at', ?)", (str(began_at),))
        for run in runs:
            names, marks = ", ".join(f'"{name}"' for name in run), ", ".join("?" * len(run))
            db.execute(f"INSERT INTO runs ({names}) VALUES ({marks})", list(run.values()))
    return flags


class Asker:
    def __init__(self, controller, cleanup, capsys):
        self.controller, self._capsys = controller, capsys
        self.address = cleanup.enter_context(serving(controller.exporter.routes()))

    def run(self, *arguments):
        status = main([*arguments, f"--controller.url=http://{self.address}"])
        return status, *self._capsys.readouterr()

    def text(self, *arguments):
        status, output, errors = self.run(*arguments)
        assert status == 0, errors
        return output

    def refusal(self, *arguments):
        status, output, errors = self.run(*arguments)
        assert status
        assert not output
        return errors

    def json(self, *arguments):
        return json.loads(self.text(*arguments, "--format=json"))

    def csv(self, *arguments):
        return list(csv.DictReader(io.StringIO(self.text(*arguments, "--format=csv"))))

    def ids(self, *arguments):
        return [row["jobid"] for row in self.json("jobs", *arguments)["rows"]]
