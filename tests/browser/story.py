"""What truly happens on the made-up cluster. Times are in seconds from the story's beginning."""

import itertools
import math
import random
from dataclasses import dataclass
from datetime import datetime

from tests.simulation.jobs import Run
from tests.support.machine import GIB, MIB

MINUTE, HOUR = 60, 3600
# In the past, since Prometheus refuses samples from the future, and fixed, so that pictures repeat.
BEGINNING = int(datetime.fromisoformat("2025-06-10T06:12:00+00:00").timestamp())
NOW = 10 * HOUR
# No job starts or ends this near to NOW, so that a mean over the last minutes is easy to state.
CALM = 25 * MINUTE
# Soon after NOW every exporter is down, and in the end Prometheus stops too.
OUTAGE = range(NOW + 4 * MINUTE, NOW + 41 * MINUTE, MINUTE)

CLUSTER, HEAD = "north", "head"
CPUS = 64
BATCH_NODES = ("cn001", "cn002", "cn003", "cn004")
GPU_NODE, GPUS = "gpu001", 4
# One whose exporter dies under a running job, and one that is powered off throughout.
SILENT_NODE, SILENT_SINCE, OFF_NODE = "cn005", NOW - 70 * MINUTE, "cn006"
SLURM_NODES = (*BATCH_NODES, SILENT_NODE, GPU_NODE)
# With the one execute point that each uses.
SCHEDDS = {"submit1.example.org": "ep001", "submit2.example.org": "ep002"}

# Each user's account, and the usual share of their CPUs and memory that they use.
USERS = {
    "alice": ("physics", 0.95, 0.7),
    "bob": ("chemistry", 0.35, 0.2),
    "carol": ("genomics", 0.8, 0.85),
    "dave": ("genomics", 0.55, 0.4),
    "erin": ("machine-learning", 0.7, 0.5),
    "svc-forecast": ("climate", 0.9, 0.6),
}


@dataclass(eq=False)
class Job(Run):
    # On each node: what it is allocated, and the share that it comes to use.
    gibibytes: int = 8
    filled: float = 0.5
    # The utilisation of each of its GPUs, by the GPU's number.
    gpus: tuple = ()
    killed_at: float = math.inf

    @property
    def is_condor(self):
        return self.schedd in SCHEDDS

    def is_running(self, now):
        return self.start <= now < self.end

    def memory(self, now):
        """On each node. It is filled in the first ten minutes."""
        ramp = min(1, 0.2 + 0.8 * (now - self.start) / (10 * MINUTE))
        return round(self.gibibytes * self.filled * ramp * 1024) * MIB


def _job(jobid, user, start, end, nodes, cpus, gibibytes, **details):
    account, busy, filled = USERS[user]
    usual = {"account": account, "busy": busy, "filled": filled, "wait": 4 * MINUTE}
    return Job(jobid, start, end, nodes, cpus, user=user, gibibytes=gibibytes, **usual | details)


def _hours_ago(hours):
    return NOW - round(hours * HOUR)


_LATER = NOW + 9 * HOUR
WIDE = _job(
    4821017, "bob", _hours_ago(3), _LATER, BATCH_NODES, 16, 64, busy=0.25, filled=0.125,
    killed_at=_hours_ago(1),
)  # fmt: skip
IDLE = _job(4821230, "dave", _hours_ago(2), _LATER, ("cn002",), 8, 96, busy=0.001, filled=0.02)
ENDED = _job(4820544, "alice", _hours_ago(9), _hours_ago(7), ("cn001",), 8, 32, filled=0.75)
UNSEEN = _job(4820961, "svc-forecast", _hours_ago(4), _LATER, (SILENT_NODE,), 32, 128)
TRAINING = _job(
    4820702, "erin", _hours_ago(5), _LATER, (GPU_NODE,), 16, 128, partition="gpu",
    gpus=((0, 0.9), (1, 0.7), (2, 0)),
)  # fmt: skip
_FINE_TUNING = _job(
    4820391, "carol", _hours_ago(9.5), _hours_ago(2.5), (GPU_NODE,), 8, 64, partition="gpu",
    gpus=((3, 0.6),),
)  # fmt: skip
# One id on two schedds.
TWINS = tuple(
    _job(73112, user, _hours_ago(3), _LATER, (node,), 4, 8, schedd=schedd, busy=busy, filled=busy)
    for (schedd, node), user, busy in zip(SCHEDDS.items(), ("carol", "dave"), (1, 0.25))
)


def _stream(dice, ids, node, cpus, users, **details):
    """One job after another on a part of a node."""
    start = dice.randrange(MINUTE, 20 * MINUTE)
    while start < NOW - CALM:
        user, end = dice.choice(users), start + dice.randrange(20 * MINUTE, 3 * HOUR)
        _, busy, filled = USERS[user]
        outcome = dice.choices(("COMPLETED", "FAILED", "TIMEOUT", "CANCELLED"), (15, 3, 1, 1))[0]
        yield _job(
            next(ids), user, start, end if end < NOW - CALM else _LATER, (node,), cpus,
            cpus * dice.choice((2, 4)),
            busy=round(busy * dice.uniform(0.8, 1.05), 2),
            filled=round(filled * dice.uniform(0.7, 1.1), 2),
            wait=round(dice.lognormvariate(6, 1.2)), outcome=outcome, **details,
        )  # fmt: skip
        start = end + dice.randrange(MINUTE, 15 * MINUTE)


def jobs():
    dice, ids, condor_ids = random.Random(1), itertools.count(4822001, 7), itertools.count(73200)
    made = [WIDE, IDLE, ENDED, UNSEEN, TRAINING, _FINE_TUNING, *TWINS]
    for node in BATCH_NODES:
        made += _stream(dice, ids, node, 24, list(USERS))
        made += _stream(dice, ids, node, 8, list(USERS), partition="interactive")
    for schedd, node in SCHEDDS.items():
        made += _stream(dice, condor_ids, node, 8, ["carol", "dave"], schedd=schedd)
    return made


JOBS = jobs()


def pending(now):
    """Slurm's jobs that wait, by partition and reason."""
    swell = math.sin(now / NOW * 2.5)
    return {
        ("batch", "Priority"): 12 + round(30 * swell),
        ("batch", "Resources"): 1,
        ("batch", "Dependency"): 6,
        ("gpu", "QOSMaxGRESPerUser"): 2 + round(4 * swell),
        ("interactive", "AssocGrpCPUMinutesLimit"): 2,
    }


# slurmctld leaks while a script updates jobs, and is restarted once, which cures nothing.
LEAK_SINCE, RESTART, LEAK_PER_HOUR = _hours_ago(9), _hours_ago(5), 2 * GIB
HEAD_MEMORY = 64 * GIB


def lost(now):
    """Bytes, in slurmctld's present life."""
    return LEAK_PER_HOUR * max(0, now - (RESTART if now >= RESTART else LEAK_SINCE)) // HOUR


def daemons(now):
    """Each one's pid, start and bytes."""
    pid, start = (701, RESTART) if now >= RESTART else (700, -30 * HOUR)
    return {
        "slurmctld": (pid, start, GIB + lost(now)),
        # Healthy, but it creeps: at this rate its memory would last for a century.
        "slurmdbd": (710, -200 * HOUR, 400 * MIB + 16 * now),
        "condor_schedd": (720, -200 * HOUR, 300 * MIB),
    }


def rpcs(now):
    """Calls since slurmctld's start, by type and by user."""
    life = now - RESTART if now >= RESTART else now + 30 * HOUR
    updates = 12 * min(life, max(0, now - LEAK_SINCE))
    polls = round(5 * life + 1500 * (1 - math.cos(life / 1500)))
    types = {
        "REQUEST_UPDATE_JOB": updates,
        "REQUEST_JOB_INFO": polls,
        "REQUEST_PARTITION_INFO": 2 * life,
        "MESSAGE_NODE_REGISTRATION_STATUS": life // 10,
    }
    return types, {"svc-forecast": updates, "bob": polls, "root": 2 * life + life // 10}
