"""Stand-ins for the schedulers' commands, first on PATH."""

import json
import re
import sys
import zlib
from datetime import datetime

from tests.support.machine import FIXTURES

# What the recordings' squeue was asked for, before the job's name.
RECORDED_FIELDS = [
    *("JobID", "ArrayJobID", "ArrayTaskID", "UserName", "UserID", "Account", "Partition", "QOS"),
    *("State", "Reason", "tres-alloc", "NodeList", "SubmitTime", "StartTime"),
]

# Like the real ones: a field without a size is cut at 20 characters, and the environment can
# hide jobs and rewrite times. Unless a row gives its TimeUsed, it was never suspended.
SLURM_COMMAND = """
import json, os, sys, time
rows = json.load(open(sys.argv[0] + ".json"))
if "SQUEUE_USERS" in os.environ:
    rows = []
def time_used(row):
    state, start, end = row.get("State"), str(row.get("StartTime")), str(row.get("EndTime"))
    if state == "RUNNING":
        stepped = os.path.dirname(sys.argv[0]) + "/../clock"
        end = str(int(float(open(stepped).read()) if os.path.isfile(stepped) else time.time()))
    if state == "SUSPENDED" or not (start.isdigit() and end.isdigit()):
        return "0:00" if state == "PENDING" else "N/A"
    minutes, seconds = divmod(int(end) - int(start), 60)
    hours, days = minutes // 60, minutes // 1440
    if not 0 <= days < 365:
        return "INVALID"
    front = f"{days}-{hours % 24:02}:" if days else f"{hours}:" if hours else ""
    return f"{front}{minutes % 60:0{2 if front else 1}}:{seconds:02}"
for row in rows:
    if "tres-alloc" in row:
        row.setdefault("TimeUsed", time_used(row))
    if "--states=all" in sys.argv or row.get("State", "RUNNING") in ("RUNNING", "PENDING"):
        line = ""
        for field in sys.argv[sys.argv.index("-O") + 1].split(","):
            name, sized, suffix = field.partition(":")
            value = str(row.get(name, "N/A"))
            is_time = name.endswith("Time") and value.isdigit()
            if is_time and os.environ.get("SLURM_TIME_FORMAT") != "%s":
                value = "Ystday 12:00"
            line += value + suffix if sized else value[:20].ljust(20)
        print(line)
"""

# It prints every row whatever the window, and logs each call's arguments.
SACCT_COMMAND = """
import json, os, sys
with open(sys.argv[0] + ".calls", "a") as calls:
    print(json.dumps(sys.argv[1:]), file=calls)
for row in json.load(open(sys.argv[0] + ".json")):
    if os.environ.get("SLURM_TIME_FORMAT") != "%s":
        row.update(dict.fromkeys(("Submit", "Eligible", "Start", "End"), "Ystday 12:00"))
    fields = sys.argv[sys.argv.index("-o") + 1].split(",")
    print("".join(f"{row.get(name, '')}|" for name in fields))
"""

CONDOR_COMMAND = """
import json, sys
answers = json.load(open(sys.argv[0] + ".json"))
answer = next(value for words, value in answers if all(word in sys.argv for word in words))
if isinstance(answer, str):
    sys.exit(answer)
if "-totals" in sys.argv:
    states = [ad.get("JobStatus") for ad in answer]
    names = ("Idle", "Running", "Removed", "Completed", "Held", "Running", "Suspended")
    answer = [dict.fromkeys(names, 0)]
    for status, name in enumerate(names, 1):
        answer[0][name] += states.count(status)
if "-attributes" in sys.argv:
    wanted = sys.argv[sys.argv.index("-attributes") + 1].split(",")
    answer = [{k: v for k, v in ad.items() if k in wanted} for ad in answer]
if answer:
    print(json.dumps(answer))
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
        "BatchFlag": 1,
        "StartTime": 1_700_000_050,
        **{name.replace("_", "-"): value for name, value in fields.items()},
    }


def booked(jobid, **fields):
    """A line of sacct: a job's, or with an id such as `7.batch`, a step's."""
    row = {
        "JobIDRaw": jobid,
        "JobID": jobid,
        "State": "COMPLETED",
        "ExitCode": "0:0",
        "Start": 1_700_000_050,
        "End": 1_700_000_150,
        "NNodes": 1,
        "NodeList": "n1",
        "TotalCPU": "00:00:00",
        "Account": "physics",
        "AllocTRES": "cpu=1,mem=400M,node=1",
        **({} if "." in str(jobid) else {"User": "alice", "Partition": "batch", "QOS": "normal"}),
        **fields,
    }
    if isinstance(row["Start"], int) and isinstance(row["End"], int):
        row.setdefault("ElapsedRaw", max(row["End"] - row["Start"], 0))
    return row


def recorded_books(recording, name="sacct-after-cancel-P.txt"):
    """The rows of a recorded sacct, with epoch times."""
    # One job's name holds a bar and a newline.
    text = (FIXTURES / recording / name).read_text("utf-8").replace("na|me'\n", "name")
    header, *lines = (line.split("|") for line in text.splitlines())
    rows = [dict(zip(header, line)) for line in lines]
    for row in rows:
        for field in ("Start", "End"):
            if ":" in row[field]:
                row[field] = int(datetime.fromisoformat(f"{row[field]}+00:00").timestamp())
    return rows


def node(name, state="mixed", reason="none"):
    return {"NodeList": name, "NodeAddr": "127.0.0.1", "StateLong": state, "Reason": reason}


def sdiag_text(types, users, since=1_700_000_000, backlog=0):
    """Each table maps a name to its calls, which take 1 ms each, or to calls and microseconds.

    `backlog` is the number of messages that wait for slurmdbd.
    """

    def rows(table, name_width, id_width):
        for name, figures in table.items():
            calls, taken = figures if isinstance(figures, tuple) else (figures, figures * 1000)
            key = zlib.crc32(name.encode()) % 10**8
            yield (
                f"\t{name:<{name_width}}({key:>{id_width}}) count:{calls:<6} "
                f"ave_time:{taken // max(calls, 1):<6} total_time:{taken}\n"
            )

    return (
        f"Data since      Tue Nov 14 22:13:20 2023 ({since})\n"
        f"Server thread count:  3\nAgent queue size:     0\nDBD Agent queue size: {backlog}\n\n"
        "Main schedule statistics (microseconds):\n\tLast cycle:   2000\n\n"
        "Backfilling stats\n\tLast cycle: 500000\n\n"
        f"Remote Procedure Call statistics by message type\n{''.join(rows(types, 40, 5))}\n"
        f"Remote Procedure Call statistics by user\n{''.join(rows(users, 16, 8))}\n"
        "Pending RPC statistics\n\tNo pending RPCs\n"
    )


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

    def prints(self, name, text, status=0):
        """A command that prints the text, and logs each call's arguments for `calls`."""
        self._install(f"{name}.txt", text)
        self.shell(name, f'echo "$*" >> "$0.calls"; cat "$0.txt"; exit {status}')

    def calls(self, name):
        log = self.directory / f"{name}.calls"
        return log.read_text().splitlines() if log.exists() else []

    def sdiag(self, types, users, **options):
        self.prints("sdiag", sdiag_text(types, users, **options))

    def ping(self, **hosts):
        """Whether each controller is up, the primary first."""
        modes = ["primary", *(f"backup{n if len(hosts) > 2 else ''}" for n in range(1, len(hosts)))]
        lines = (
            f"Slurmctld({mode}) at {host} is {'UP' if up else 'DOWN'}\n"
            for mode, (host, up) in zip(modes, hosts.items())
        )
        self.prints("scontrol", "".join(lines), status=0 if any(hosts.values()) else 1)

    def configure(self, release="26.05", primary="ctl", **changes):
        """`scontrol show config`, as recorded but for the changes."""
        text = (FIXTURES / f"doctor/scontrol-{release}.txt").read_text()
        for name, value in changes.items():
            text, count = re.subn(rf"(?m)^({name} +=).*", rf"\1 {value}", text)
            assert count == 1
        ping = f"echo 'Slurmctld(primary) at {primary} is UP'"
        log = 'echo "$*" >> "$0.calls"'
        self.shell("scontrol", f"if [ $1 = ping ]; then {ping}; else {log}; echo '{text}'; fi")

    def sacctmgr(self, private_data="none", level="None"):
        """It prints slurm.conf's PrivateData before slurmdbd.conf's."""
        text = f"PrivateData = none\n\nSlurmDBD configuration:\nPrivateData = {private_data}"
        self.shell("sacctmgr", f"if [ $2 = config ]; then echo '{text}'; else echo {level}; fi")

    def sacct(self, rows):
        self._replay("sacct", SACCT_COMMAND, list(rows))

    def recorded_sacct(self, recording):
        self.sacct(recorded_books(recording))

    def sacct_calls(self):
        """The arguments of each call so far."""
        log = self.directory / "sacct.calls"
        return [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []

    def condor(self, name, *answers):
        """Each answer is the words that select it, and then ads or an error's text."""
        self._replay(name, CONDOR_COMMAND, answers)

    def recorded_condor(self, recording):
        def ads(name):
            return json.loads((FIXTURES / recording / f"{name}.json").read_text())

        self.condor("condor_q", (["-allusers"], ads("condor_q")))
        schedds, slots = ads("condor_status-schedd"), ads("condor_status")
        direct = (["-direct"], ads("condor_status-direct"))
        negotiators = (["-negotiator"], ads("condor_status-negotiator"))
        self.condor("condor_status", direct, negotiators, (["-schedd"], schedds), ([], slots))
