"""Seeded histories of a daemon, and a real Prometheus to hold them.

The model is judgement, not a measurement of slurmctld. Memory is a fixed part that warms up after
each start, a part that follows the jobs, drift, noise, spikes, and the leak.
"""

from __future__ import annotations

import math
import random
import subprocess
from dataclasses import dataclass, field

from rusage_exporter.leak_report.history import Daemon, History
from rusage_exporter.leak_report.prometheus import Grid

MINUTE, HOUR, DAY = 60, 3600, 86400
MIB = 2**20
START = 1_767_571_200  # Monday 2026-01-05, 00:00 UTC.
TYPES = [
    f"REQUEST_{name}"
    for name in """
    JOB_INFO JOB_INFO_SINGLE JOB_USER_INFO NODE_INFO PARTITION_INFO SUBMIT_BATCH_JOB UPDATE_JOB
    KILL_JOB RESOURCE_ALLOCATION JOB_STEP_CREATE STEP_COMPLETE COMPLETE_BATCH_SCRIPT JOB_READY
    COMPLETE_PROLOG COMPLETE_JOB_ALLOCATION HET_JOB_ALLOC_INFO FED_INFO PING SHARE_INFO
    PRIORITY_FACTORS JOB_STEP_INFO
    """.split()  # noqa: SIM905
]
USERS = ["root", "slurm", "ana", "bo", "chen", "dara"]
# A leak that is tied to no RPC still has a shape.
UNTIED = ("steady", "load", "wandering", "bursts")


def log_uniform(rng, low, high):
    return low * (high / low) ** rng.random()


@dataclass
class Plan:
    """Times are in seconds from the start; sizes are shares of the healthy memory."""

    seed: object = 0
    length: float = 3 * DAY
    step: int = 2 * MINUTE
    leak: str | None = "rpc"  # "rpc", "script" (even calls from the onset), or one of UNTIED.
    culprit: str = "REQUEST_UPDATE_JOB"
    onset: float = DAY
    cured: float = math.inf
    per_hour: float = 0.05
    base: float = 2048 * MIB
    restart_every: float | None = None
    reconfigure: bool = False  # Restarts keep the start time.
    release: float = 3 * HOUR
    noise: float = 0.002
    swing: float = 0.5
    queue_growth: float = 0
    variation: float | None = 0.4  # The culprit's own; None draws it as for any type.
    gaps: tuple = ()  # (from, to) without scrapes.
    speedup: int = 1  # Divides every time, as the demo does.

    @classmethod
    def drawn(cls, seed, leak):
        rng = random.Random(f"plan/{seed}")
        restarts = rng.choice([None, 6 * HOUR, 6 * HOUR])
        starts = [rng.uniform(0, 3 * DAY) for _ in range(rng.randint(0, 3))]
        return cls(
            seed,
            leak=leak,
            culprit=rng.choice(TYPES),
            onset=rng.choice([0, 1, 1, 1]) * rng.uniform(12 * HOUR, 40 * HOUR),
            per_hour=log_uniform(rng, 0.02, 0.12),
            base=log_uniform(rng, 200, 20_000) * MIB,
            restart_every=restarts,
            reconfigure=rng.random() < 0.3,
            release=rng.choice([10 * MINUTE, 3 * HOUR, math.inf]),
            noise=log_uniform(rng, 0.0005, 0.005),
            swing=rng.uniform(0.3, 0.7),
            variation=None,
            gaps=tuple((start, start + rng.uniform(5 * MINUTE, 2 * HOUR)) for start in starts),
        )


@dataclass
class Simulated:
    history: History
    bytes_per_call: float
    user: str  # Makes most of the culprit's calls.
    restarts: list = field(default_factory=list)


class _Weather:
    """Random curves over a plan's times."""

    def __init__(self, plan):
        self.rng = random.Random(f"history/{plan.seed}")
        self.step = plan.step
        self.times = [n * plan.step for n in range(int(plan.length // plan.step) + 1)]

    def wander(self, spread, seconds):
        keep = math.exp(-self.step / seconds)
        value, values = self.rng.gauss(0, spread), []
        for _ in self.times:
            value = keep * value + self.rng.gauss(0, spread * math.sqrt(1 - keep * keep))
            values.append(value)
        return values

    def factor(self, spread, seconds):
        return [math.exp(x - spread**2 / 2) for x in self.wander(spread, seconds)]

    def bursts(self):
        left, values = 0, []
        for _ in self.times:
            if self.rng.random() < self.step / (2 * HOUR):
                left = self.rng.uniform(5 * MINUTE, 20 * MINUTE)
            values.append(1 if left > 0 else 0)
            left -= self.step
        return values

    def count(self, mean):
        return max(0, round(self.rng.gauss(mean, math.sqrt(mean))))


def _calls(plan, weather, load):
    """Calls in each step by type and by user, and the culprit's main user."""
    rng = weather.rng
    by_type, by_user = {}, {user: [0] * len(load) for user in USERS}
    for name in TYPES:
        spread = log_uniform(rng, 0.1, 0.6)
        if name == plan.culprit and plan.variation is not None:
            spread = plan.variation
        own = weather.factor(spread, log_uniform(rng, 10 * MINUTE, 3 * HOUR))
        usual = log_uniform(rng, 0.1, 20) * plan.step
        calls = [weather.count(usual * a * b) for a, b in zip(load, own)]
        main, other = rng.sample(USERS, 2)
        if name == plan.culprit:
            user = main = "mallory"
            by_user[main] = [0] * len(load)
            if plan.leak == "script":
                calls = [plan.step * (time > plan.onset) for time in weather.times]
        by_type[name] = calls
        for n, count in enumerate(calls):
            by_user[main][n] += count - count // 10
            by_user[other][n] += count // 10
    return by_type, by_user, user


def _leak(plan, weather, load, calls):
    """Bytes lost in each step, and for each unit of what drives them."""
    shapes = {
        "steady": lambda: [1] * len(load),
        "load": lambda: load,
        "wandering": lambda: [a * b for a, b in zip(load, weather.factor(0.4, HOUR))],
        "bursts": weather.bursts,
    }
    shape = shapes.get(plan.leak, lambda: calls)()
    leaking = [plan.leak is not None and plan.onset < t <= plan.cured for t in weather.times]
    driven = sum(value for value, on in zip(shape, leaking) if on)
    price = plan.per_hour * plan.base * sum(leaking) * plan.step / HOUR / driven if driven else 0
    return [price * value * on for value, on in zip(shape, leaking)], price


def _memory(plan, weather, jobs, lost, restarts):
    rng = weather.rng
    job_share, cold = rng.uniform(0.15, 0.5), rng.uniform(0.1, 0.4)
    warm_up = rng.uniform(10 * MINUTE, HOUR)
    job_size, drift = weather.wander(0.02, 4 * HOUR), weather.wander(0.004, 2 * HOUR)
    born, kept, leaked, spike, held = -math.inf, 0, 0, 0, []
    for n, time in enumerate(weather.times):
        if n in restarts:
            born, kept, leaked = time - MINUTE, 0, 0
        needed = job_share * jobs[n] * (1 + job_size[n])
        kept = max(needed, needed + (kept - needed) * math.exp(-plan.step / plan.release))
        spike *= math.exp(-plan.step / (2 * MINUTE))
        spike += rng.uniform(0.02, 0.1) if rng.random() < plan.step / (6 * HOUR) else 0
        fixed = (1 - job_share) * (1 - cold * math.exp((born - time) / warm_up))
        leaked += lost[n]
        healthy = (fixed + kept + spike) * (1 + drift[n] + rng.gauss(0, plan.noise))
        held.append(round(healthy * plan.base + leaked))
    return held


def _counter(calls, exporter_start):
    """It starts again with the exporter, and is behind memory by half a step."""
    total, values = 0, []
    for n, count in enumerate(calls):
        total = count // 2 if n == exporter_start else total + count
        values.append(total - count // 2)
    return values


def simulate(plan, daemon=None):
    weather = _Weather(plan)
    rng, times = weather.rng, weather.times
    phase, weekday = rng.uniform(0, DAY), weather.factor(0.15, 3 * HOUR)
    load = [
        (1 + plan.swing * math.sin(math.tau * (time + phase) / DAY)) * factor
        for time, factor in zip(times, weekday)
    ]
    jobs, level = [], load[0]
    for time, now, own in zip(times, load, weather.factor(0.1, 4 * HOUR)):
        level += (now - level) * (1 - math.exp(-plan.step / HOUR))
        jobs.append(level * own * (1 + plan.queue_growth * time / (plan.length or 1)))
    restarts = set()
    if plan.restart_every:
        every = round(plan.restart_every / plan.step)
        restarts = set(range(rng.randint(every // 4, every), len(times), every))
    by_type, by_user, user = _calls(plan, weather, load)
    lost, price = _leak(plan, weather, load, by_type[plan.culprit])
    held = _memory(plan, weather, jobs, lost, restarts)
    grid = Grid(START, plan.step // plan.speedup, len(times))
    started = [START - 30 * DAY]
    for n in range(1, len(times)):
        is_new = n in restarts and not plan.reconfigure
        started.append(grid.time(n) - MINUTE / plan.speedup if is_new else started[-1])
    upgrade = rng.randrange(len(times))
    scraped = [not any(a <= time < b for a, b in plan.gaps) for time in times]

    def scrape(values):
        return [value if seen else None for value, seen in zip(values, scraped)]

    history = History(
        daemon or Daemon("", "head:10118", "slurm", "slurmctld"),
        grid,
        held=scrape(held),
        started=scrape(started),
        limit=scrape([round(16 * plan.base)] * len(times)),
        standby=[False] * len(times),
        versions={"26.05.2": scrape([1] * len(times))},
        jobs=scrape([round(count * plan.base / 200_000) for count in jobs]),
        calls_by_type={name: scrape(_counter(c, upgrade)) for name, c in by_type.items()},
        calls_by_user={name: scrape(_counter(c, upgrade)) for name, c in by_user.items()},
    )
    return Simulated(history, price, user, [grid.time(n) for n in sorted(restarts)])


def series(history, schedd=""):
    """What the controller exporter would have published: (metric, labels, grid, values)."""
    own, grid = history.daemon._asdict(), history.grid
    host = {name: value for name, value in own.items() if name != "daemon"}

    def part(values, share):
        return [None if value is None else value * share for value in values]

    yield "rusage_daemon_anon_bytes", own, grid, part(history.held, 0.75)
    yield "rusage_daemon_swap_bytes", own, grid, part(history.held, 0.25)
    yield "rusage_daemon_start_time_seconds", own, grid, history.started
    yield "rusage_daemon_memory_limit_bytes", own, grid, history.limit
    for version, values in history.versions.items():
        yield "rusage_daemon_info", {**own, "version": version}, grid, values
    if any(history.standby):
        yield "rusage_controller_active", host, grid, [int(not idle) for idle in history.standby]
    if schedd:
        yield "rusage_scheduler_local_jobs", {**host, "schedd": schedd}, grid, history.jobs
    for state in ("pending", "running") if history.jobs and not schedd else ():
        yield "rusage_scheduler_jobs", {**host, "state": state}, grid, part(history.jobs, 0.5)
    for metric, label, counters in (
        ("rusage_scheduler_rpcs_total", "type", history.calls_by_type),
        ("rusage_scheduler_user_rpcs_total", "user", history.calls_by_user),
    ):
        for name, values in counters.items():
            yield metric, {**host, "schedd": schedd, label: name}, grid, values


def _quoted(text):
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def backfill(directory, all_series):
    """Adds blocks to the database that `serve` opens."""
    path = directory / "history.om"
    with path.open("w", encoding="utf-8") as file:
        for metric, labels, grid, values in all_series:
            pairs = ",".join(f"{name}={_quoted(value)}" for name, value in labels.items() if value)
            file.writelines(
                f"{metric}{{{pairs}}} {value} {grid.time(n)}\n"
                for n, value in enumerate(values)
                if value is not None
            )
        file.write("# EOF\n")
    # promtool reads the whole file once for each block, and its usual block is two hours.
    command = [
        "promtool",
        "tsdb",
        "create-blocks-from",
        "--max-block-duration=2000h",
        "openmetrics",
    ]
    subprocess.run([*command, path, directory / "tsdb"], check=True, capture_output=True)
    path.unlink()


def server_command(directory):
    (directory / "empty.yml").write_text("{}")
    return [
        "prometheus",
        f"--config.file={directory / 'empty.yml'}",
        f"--storage.tsdb.path={directory / 'tsdb'}",
        "--storage.tsdb.retention.time=100y",
        # Merging blocks would cost more than the queries.
        "--storage.tsdb.max-block-duration=2h",
    ]


def serve(children, *flags):
    arguments = [*server_command(children.directory), *flags]
    return f"http://{children.serve('prometheus', arguments, '/-/ready')}"
