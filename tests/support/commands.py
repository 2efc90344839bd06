"""Stand-ins for the schedulers' commands, first on PATH."""

import json
import sys

from tests.support.machine import FIXTURES

# What the recordings' squeue was asked for, before the job's name.
RECORDED_FIELDS = [
    *("JobID", "ArrayJobID", "ArrayTaskID", "UserName", "UserID", "Account", "Partition", "QOS"),
    *("State", "Reason", "tres-alloc", "NodeList", "SubmitTime", "StartTime"),
]

# Like the real ones: a field without a size is cut at 20 characters, and the environment can
# hide jobs and rewrite times.
SLURM_COMMAND = """
import json, os, sys
rows = json.load(open(sys.argv[0] + ".json"))
if "SQUEUE_USERS" in os.environ:
    rows = []
for row in rows:
    if "--states=all" in sys.argv or row.get("State", "RUNNING") in ("RUNNING", "PENDING"):
        line = ""
        for field in sys.argv[sys.argv.index("-O") + 1].split(","):
            name, sized, suffix = field.partition(":")
            value = str(row.get(name, "N/A"))
            if name.endswith("Time") and os.environ.get("SLURM_TIME_FORMAT") != "%s":
                value = "Ystday 12:00"
            line += value + suffix if sized else value[:20].ljust(20)
        print(line)
"""

CONDOR_COMMAND = """
import json, sys
answers = json.load(open(sys.argv[0] + ".json"))
answer = next(value for words, value in answers if all(word in sys.argv for word in words))
if isinstance(answer, str):
    sys.exit(answer)
wanted = sys.argv[sys.argv.index("-attributes") + 1].split(",")
if answer:
    print(json.dumps([{k: v for k, v in ad.items() if k in wanted} for ad in answer]))
"""


def job(jobid, **fields):
    return {
        "JobID": jobid,
        "ArrayJobID": jobid,
        "State": "RUNNING",
        "UserName": "alice",
        "Account": "physics",
        "Partition": "batch",
        "tres-alloc": "cpu=1,mem=400M,node=1",
        "NodeList": "n1",
        "StartTime": 1_700_000_050,
        **{name.replace("_", "-"): value for name, value in fields.items()},
    }


def node(name, state="mixed"):
    return {"NodeList": name, "NodeAddr": "127.0.0.1", "StateLong": state}


class Commands:
    def __init__(self, directory):
        self.directory = directory

    def shell(self, name, script):
        self._install(name, f"#!/bin/sh\n{script}\n")

    def _install(self, name, text):
        # Renamed into place, because a poll may be running the old one.
        path = self.directory / f"{name}.new"
        path.write_text(text)
        path.chmod(0o755)
        path.replace(self.directory / name)

    def _replay(self, name, program, answers):
        self._install(f"{name}.json", json.dumps(answers))
        self._install(name, f"#!{sys.executable} -S\n{program}")

    def slurm(self, jobs, nodes=()):
        self._replay("squeue", SLURM_COMMAND, jobs)
        self._replay("sinfo", SLURM_COMMAND, list(nodes))

    def recorded_slurm(self, recording):
        lines = (FIXTURES / recording / "squeue-O.txt").read_text().splitlines()
        # One job's name holds a newline.
        jobs = [dict(zip(RECORDED_FIELDS, line.split("|"))) for line in lines if "|" in line]
        self.slurm(jobs, [node("n1"), node("n2")])

    def condor(self, name, *answers):
        """Each answer is the words that select it, and then ads or an error's text."""
        self._replay(name, CONDOR_COMMAND, answers)

    def recorded_condor(self, recording):
        def ads(name):
            return json.loads((FIXTURES / recording / f"{name}.json").read_text())

        self.condor("condor_q", (["-allusers"], ads("condor_q")))
        schedds, slots = ads("condor_status-schedd"), ads("condor_status")
        self.condor("condor_status", (["-schedd"], schedds), ([], slots))
