"""Random jobs and random trouble. Each draws from a generator of its own."""

import random
from functools import partial

from tests.simulation.jobs import UIDS

MINUTE, HOUR = 60, 3600
# Jobs and trouble are over by BUSY. The quiet that follows lets every run settle.
BUSY, QUIET = 6 * HOUR, 80 * MINUTE
# No whole number, so that no poll falls on the very moment at which a figure expires.
SHORT_RETENTION = 40 * MINUTE + 0.25


def add_nodes(world):
    world.add_node()
    world.add_node()
    world.add_node(retention=SHORT_RETENTION)
    world.add_node(v1=True)


def add_jobs(world, seed, count=60):
    draw = random.Random(f"jobs {seed}")
    world.scheduler.min_job_age = draw.choice((2, 300))
    kinds = ("short", "plain", "short", "wide", "requeued", "suspended", "resized", "all")
    for number in range(count):
        _add_job(world, draw, 1000 + number, kinds[number % len(kinds)])


def _add_job(world, draw, jobid, kind):
    owner = {
        "user": draw.choice(sorted(UIDS)),
        "account": draw.choice(("physics", "biology", "maths")),
        "partition": draw.choice(("batch", "long")),
        "cpus": draw.choice((1, 2, 4, 16)),
    }
    count = draw.randint(2, 3) if kind in ("requeued", "all") else 1
    start, run = draw.randint(MINUTE, BUSY - count * 90 * MINUTE), None
    for left in reversed(range(count)):
        length = draw.randint(3, 55) if kind == "short" else draw.randint(2 * MINUTE, 70 * MINUTE)
        width = draw.randint(2, len(world.nodes)) if kind in ("wide", "resized", "all") else 1
        moments = sorted(draw.sample(range(start + 1, start + max(length, 9)), 6))
        resized = draw.sample(moments, 2)
        pauses = [when for when in moments if when not in resized]
        suspensions = tuple(zip(pauses[::2], pauses[1::2])) if kind in ("suspended", "all") else ()
        # Slurm resizes only a job that runs, and only by taking nodes from it.
        resized = sorted(t for t in resized if not any(a < t < b for a, b in suspensions))
        resizes = tuple(zip(resized, range(width - 1, 0, -1))) if kind in ("resized", "all") else ()
        run = world.add_run(
            jobid,
            start,
            start + length,
            nodes=tuple(draw.sample(sorted(world.nodes), width)),
            busy=draw.choice((0.05, 0.5, 0.9, 1.0)),
            outcome="REQUEUED" if left else draw.choice(("COMPLETED", "FAILED", "TIMEOUT")),
            suspensions=suspensions,
            resizes=resizes,
            completing=draw.choice((1, 5, 70)),
            lag=draw.choice((0, 1, 45)),
            after=run,
            **owner,
        )
        start = run.end + run.completing + draw.choice((10, 121, 900))


class Trouble:
    """Each public method adds one kind."""

    KINDS = (
        *("exporter_down", "exporter_restarts", "nodes_cut_off", "node_restarts"),
        *("commands_fail", "slow_listings", "exporter_clock", "node_clock", "store_faults"),
    )

    def __init__(self, world, exporter):
        self._world, self._exporter = world, exporter
        self._draw = None
        # For the report of a failure.
        self.log = []

    def add(self, seed, kinds):
        for kind in kinds:
            self._draw = random.Random(f"{kind} {seed}")
            getattr(self, kind)()

    def exporter_down(self):
        for period in self._periods(1, HOUR, 3 * HOUR):
            kill = partial(self._world.kill, self._exporter)
            self._between_polls("exporter down", period, kill, self._exporter.start)

    def exporter_restarts(self):
        def restart(how):
            if self._exporter.is_up and how == "reload":
                self._exporter.reload()
            elif self._exporter.is_up:
                # A clean stop may save what a poll could not, so the model would not know.
                if how == "kill" or not self._exporter.has_saved:
                    self._world.kill(self._exporter)
                self._exporter.start()

        for when, _ in self._periods(8, 1, 2):
            how = self._draw.choice(("kill", "kill", "stop", "reload"))
            self._between_polls(f"exporter: {how}", [when], partial(restart, how))

    def nodes_cut_off(self):
        for node in self._world.nodes.values():
            for period in self._periods(2, MINUTE, 90 * MINUTE):
                how = self._draw.choice(("cut_off", "cut_off", "loses_replies"))
                switches = (partial(setattr, node, how, value) for value in (True, False))
                self._at_once(f"{node.name} {how}", period, *switches)

    def node_restarts(self):
        for node in self._world.nodes.values():
            for period in self._periods(2, 1, self._draw.choice((5, 20 * MINUTE))):
                name = self._draw.choice((node.name, f"{node.name}.example.org", "container"))
                start = partial(node.start, hostname=name)
                self._at_once(f"{node.name}'s exporter down, then {name}", period, node.stop, start)

    def commands_fail(self):
        failing = self._world.failing
        for name in ("squeue", "sacct", "sinfo"):
            for period in self._periods(2, MINUTE, 90 * MINUTE):
                fail, mend = partial(failing.add, name), partial(failing.discard, name)
                self._at_once(f"{name} fails", period, fail, mend)

    def slow_listings(self):
        delays = self._world.delays
        for name in ("squeue", "sacct"):
            for period in self._periods(3, 5 * MINUTE, HOUR):
                # The exporter waits for 20 s, and uses a later answer at its next poll.
                seconds = self._draw.choice((2.6, 12, 27))
                slow, quick = partial(delays.update, {name: seconds}), partial(delays.pop, name)
                self._at_once(f"{name} takes {seconds} s", period, slow, quick)

    def exporter_clock(self):
        def step(seconds):
            self._exporter.ahead += seconds

        self._step_clock("the exporter", step)

    def node_clock(self):
        for node in self._draw.sample(list(self._world.nodes.values()), 2):
            self._step_clock(node.name, node.step_clock)

    def store_faults(self):
        state = self._world.state
        for period in self._periods(4, MINUTE, 40 * MINUTE):
            if self._draw.random() < 0.5:
                self._between_polls("directory away", period, state.move_away, state.move_back)
            else:
                switches = (partial(state.refuse_writes, value) for value in (True, False))
                self._between_polls("writes fail", period, *switches)

    def _step_clock(self, whose, step):
        for period in self._periods(2, 2 * MINUTE, 90 * MINUTE):
            seconds = self._draw.choice((-HOUR, -90, 30, HOUR))
            steps = partial(step, seconds), partial(step, -seconds)
            self._at_once(f"{whose}'s clock is {seconds:+} s off", period, *steps)

    def _periods(self, count, shortest, longest):
        """One in each equal share of the time, so that they do not overlap."""
        share = (BUSY - 5 * MINUTE) // count
        for first in range(5 * MINUTE, 5 * MINUTE + count * share, share):
            length = self._draw.randint(shortest, min(longest, share - 1))
            start = first + self._draw.randrange(share - length)
            yield start, start + length

    def _at_once(self, what, times, *actions):
        self._schedule(self._world.clock.agenda, what, times, actions)

    def _between_polls(self, what, times, *actions):
        self._schedule(self._world.between_polls, what, times, actions)

    def _schedule(self, agenda, what, times, actions):
        self.log.append((tuple(times), what))
        for when, action in zip(times, actions):
            agenda.add(when, action)
