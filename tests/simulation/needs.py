"""Jobs whose true need of memory and CPUs is known, and a kernel that runs them under a limit."""

import math
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from tests.simulation.jobs import Part
from tests.simulation.nodes import ComputeNode
from tests.simulation.slurm import Slurm
from tests.support.machine import MIB

# What the stand-in for Slurm gives a job on each node.
CPUS, LIMIT = 16, 16_000


class Phase(NamedTuple):
    """Memory is in MiB."""

    seconds: int
    threads: float = 1
    anon: int = 10
    tmpfs: int = 0
    kernel: int = 0
    huge: int = 0
    # Files that it reads again and again, and files that it could do without.
    working: int = 0
    written: int = 0
    # Mapped files that it works from, which an earlier job's cgroup is charged for.
    borrowed: int = 0

    @property
    def hard(self):
        return self.anon + self.tmpfs + self.kernel + self.huge

    @property
    def need(self):
        return self.hard + self.working + self.borrowed


@dataclass
class Plan:
    """What a job does on each of its nodes, if nothing stops it. They keep in step."""

    nodes: dict
    swaps: bool = False
    # Whether only a step is killed for want of memory, and the script then completes.
    goes_on: bool = False
    killed_at: float = field(init=False, default=math.inf)

    def __post_init__(self):
        for phases in () if self.swaps else self.nodes.values():
            over = (at for at, phase in timed(phases) if phase.hard > LIMIT)
            self.killed_at = min(self.killed_at, next(over, math.inf))

    @property
    def need(self):
        return MIB * max(phase.need for phases in self.nodes.values() for phase in phases)

    def seconds_with(self, cpus):
        together = zip(*self.nodes.values())
        return sum(max(it.seconds * max(1, it.threads / cpus) for it in now) for now in together)


def timed(phases):
    at = 0
    for phase in phases:
        yield at, phase
        at += phase.seconds


class PlannedPart(Part):
    def begun(self, now):
        run, until = self.run, min(now, self.end)
        phases = timed(run.plan.nodes[self.node])
        return [(at + run.start, it) for at, it in phases if at + run.start < until or not at]

    def used(self, now):
        spans = ((min(it.seconds, min(now, self.end) - at), it) for at, it in self.begun(now))
        return round(sum(seconds * it.threads for seconds, it in spans), 2)


class Kernel(ComputeNode):
    """Without `has_memory`, its cgroups have no memory controller, and /proc has to do."""

    has_memory = True

    def make_cgroup(self, part, pid, started):
        super().make_cgroup(part, pid, started)
        if not self._v1:
            self.machine.cgroup(part.path, {"cpuset.cpus": f"0-{CPUS - 1}\n"})
        for file in () if self.has_memory else (self.machine.cgroups / part.path).glob("memory.*"):
            file.unlink()
        self._write_memory(part)

    def _prepare_reading(self):
        super()._prepare_reading()
        for part in self._running:
            self._write_memory(part)

    def _write_memory(self, part):
        run, now = part.run, self._clock.now
        phases = [phase for _, phase in part.begun(now)]
        last = phases[-1]
        charges = [min(LIMIT, it.hard + it.working + it.written) for it in phases]
        swap = max(0, last.hard - LIMIT) if run.plan.swaps else 0
        anon, cache = last.anon - swap, max(0, charges[-1] - last.hard) + last.tmpfs
        kills = int(now >= run.start + run.plan.killed_at and last.hard > LIMIT)
        status = (
            f"Uid:\t42001\t42001\t42001\t42001\nRssAnon:\t{anon * 1024} kB\nRssShmem:\t0 kB\n"
            f"RssFile:\t{last.borrowed * 1024} kB\nVmSwap:\t{swap * 1024} kB\n"
        )
        self.machine.write({f"proc/{part.pids[0]}/status": status})
        if self._v1:
            stat = {"rss": anon, "cache": cache, "shmem": last.tmpfs, "swap": swap}
            files = {"max_usage_in_bytes": max(charges) * MIB, "limit_in_bytes": LIMIT * MIB}
            files["stat"] = "".join(f"total_{name} {n * MIB}\n" for name, n in stat.items())
        else:
            stat = {"anon": anon, "file": cache, "shmem": last.tmpfs, "hugetlb": last.huge}
            files = {"peak": max(charges) * MIB, "max": LIMIT * MIB, "swap.current": swap * MIB}
            files["stat"] = "".join(f"{name} {n * MIB}\n" for name, n in stat.items())
            files["events"] = f"oom_kill {kills}\n"
        if self.has_memory:
            path = f"memory/{part.path}" if self._v1 else part.path
            self.machine.cgroup(path, {f"memory.{name}": text for name, text in files.items()})


class SlurmOverKernels(Slurm):
    node = Kernel

    def _recorded(self, run, size, now):
        job, *steps = super()._recorded(run, size, now)
        for step in steps:
            step.update(MaxRSS="10M", TRESUsageInTot="mem=10M")
            if run.plan.killed_at < run.end - run.start:
                step["State"] = "OUT_OF_MEMORY"
        return [job, *steps]


def submit(world, jobid, start, plan, *, stopped_after=math.inf, limit=86400):
    seconds, outcome = plan.seconds_with(CPUS), "COMPLETED"
    if plan.killed_at < min(seconds, stopped_after):
        seconds, outcome = plan.killed_at + 1, "COMPLETED" if plan.goes_on else "OUT_OF_MEMORY"
    elif stopped_after < seconds:
        seconds, outcome = stopped_after, "CANCELLED"
    options = {"cpus": CPUS, "outcome": outcome, "limit": limit}
    run = world.add_unseen_run(jobid, start, start + int(seconds), tuple(plan.nodes), **options)
    run.plan, run.parts = plan, [PlannedPart(run, name) for name in plan.nodes]
    for part in run.parts:
        world.clock.agenda.add(run.start, partial(world.nodes[part.node].begin, part))
        world.clock.agenda.add(part.end, partial(world.nodes[part.node].end, part))
    return run
