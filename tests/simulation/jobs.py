"""What truly happens to each run. The schedulers' answers and the cgroups are made from this."""

import math
from dataclasses import dataclass, field

SCHEDD = "submit.example.org"
UIDS = {"alice": 42001, "bob": 42002, "carol": 42003, "dave": 42004}


@dataclass(eq=False)
class Run:
    """Times are on the true clock. Those that have not come yet are known in advance."""

    jobid: int
    start: int
    end: int
    nodes: tuple = ("n1",)
    # On each node.
    cpus: int = 4
    busy: float = 1.0
    user: str = "alice"
    account: str = "physics"
    partition: str = "batch"
    schedd: str = SCHEDD
    # Between its submission and its start.
    wait: int = 5
    limit: int = 7 * 86400
    outcome: str = "COMPLETED"
    # Each from when, and until when.
    suspensions: tuple = ()
    # Each when, and how many nodes it keeps.
    resizes: tuple = ()
    # How long it is COMPLETING, and how long its end takes to reach the accounting.
    completing: int = 2
    lag: int = 1
    # False for salloc's and srun's.
    is_batch: bool = True
    # For how long its first step runs, if that ends before the job.
    first_step: int = 0
    # The run that was requeued to become this one.
    after: "Run | None" = field(default=None, repr=False)
    parts: list = field(default_factory=list, repr=False)

    @property
    def submitted(self):
        return self.after.end if self.after else self.start - self.wait

    def is_suspended(self, now):
        return any(since <= now < until for since, until in self.suspensions)

    def active(self, since, until):
        """Seconds of that period in which it ran and was not suspended."""
        since, until = max(since, self.start), min(until, self.end)
        paused = sum(max(0, min(until, b) - max(since, a)) for a, b in self.suspensions)
        return max(0, until - since - paused)

    def sizes(self):
        """From when, until when, and on which nodes."""
        changes = [(self.start, len(self.nodes)), *self.resizes]
        ends = [when for when, _ in self.resizes] + [self.end]
        return [(since, until, self.nodes[:n]) for (since, n), until in zip(changes, ends)]

    def nodes_at(self, now):
        return [nodes for since, _, nodes in self.sizes() if since <= now][-1]

    def allocated(self, now=math.inf):
        return sum(self.active(a, min(b, now)) * self.cpus * len(on) for a, b, on in self.sizes())

    def used(self, now=math.inf):
        return sum(part.used(now) for part in self.parts)


class Part:
    """A run's cgroup on one node, and how far its figure has come."""

    def __init__(self, run, node):
        self.run, self.node = run, node
        self.end = max(until for _, until, nodes in run.sizes() if node in nodes)
        self.path, self.pids, self.written = None, (), None
        # What the node exporter holds, and when it saw the end. A restart forgets both.
        self.held = self.seen_ended = None
        # What a reply had to tell the controller exporter, and how much of that it has saved.
        self.told = self.saved = None

    def used(self, now):
        """In whole hundredths, which is all that cgroup v1 counts."""
        run = self.run
        return round(run.active(run.start, min(now, self.end)) * run.cpus * run.busy, 2)
