"""Jobs of every kind, as polls before and after an upgrade. Both releases can be fed with it.

It is what `fixtures/state-format-1-busy.*` were recorded from, so it must not change.
"""

T0 = 1_700_000_000
# In seconds from T0. Polls are 60 s apart, but for a long pause in which old jobs left memory.
BEFORE = (-30_000, -29_940, -29_880, -29_820, *range(60, 601, 60))
AFTER = tuple(range(660, 1201, 60))
HOSTILE = "x'); DROP TABLE jobs; --\n\"\u202e\U0001f4a5"
SCHEDD = "schedd@submit.example.org"
LINGER = 300
WIDE = tuple(f"w{number}" for number in range(5))


def _run(jobid, user, nodes, start, end=None, **more):
    return {"jobid": jobid, "user": user, "nodes": nodes, "start": start, "end": end, **more}


# `listed=False`: no scheduler knows it. `gone`: the listing drops it without saying that it ended.
RUNS = (
    _run("1", "alice", ("a",), -30_030, -29_900),
    _run("2", "bob", ("a", "b"), -30_030, -29_890, array_id="2_0", gone=True),
    _run("3", "carol", ("lost",), -30_030, listed=False, scheduler="pbs"),
    _run("10", "alice", ("a",), 10),
    _run("11", "bob", ("b",), 20, 430),
    _run("12", "bob", WIDE, 30, 850, array_id="12_3"),
    _run("13", "carol", ("a",), 15, 400),
    _run("13", "carol", ("b",), 470, 1000),
    _run("14", "carol", ("b",), 5, 200),
    _run("14", "carol", ("b",), 290),
    _run("15", "dave", ("g1", "g2"), 25, 900, gpus=2),
    _run("16", "dave", ("g1",), 35, 310, gpus=1),
    _run("17", "erin", ("a",), 45, 500, gone=True, final=False),
    _run("18", "erin", ("a",), 620, 800),
    _run("19", "erin", ("b",), 400, 630),
    _run("20.0", "frank", ("c",), 50, scheduler="htcondor", schedd=SCHEDD),
    _run("20.1", "frank", ("c",), 55, 490, scheduler="htcondor", schedd=SCHEDD, gone=True),
    _run("30", "grace", ("d",), 40, listed=False, scheduler="pbs", reported=True),
    _run("31", "grace", ("d",), 42, 380, listed=False, scheduler="pbs", reported=True),
    _run(HOSTILE, HOSTILE, (HOSTILE,), 12),
    _run("not-utf-8-\udcff", "caf\udce9", ("d",), 14, listed=False, scheduler="pbs"),
)


def key_of(run):
    return run.get("scheduler", "slurm"), run["jobid"], run.get("schedd", "")


def cpu_of(run, at):
    """On each of its nodes."""
    return round((min(at, run["end"] or at) - run["start"]) * 3.141593, 6)


def has_ended(run, at):
    return run["end"] is not None and run["end"] <= at


def listed(run, at):
    """The fields that both releases' ListedJob has."""
    count, ended = len(run["nodes"]), has_ended(run, at)
    return {
        "running": not ended,
        "user": run["user"],
        "account": f"{run['user']}-lab",
        "partition": "gpu" if "gpus" in run else "batch",
        "array_id": run.get("array_id"),
        "cpus": 4 * count,
        "memory": 2**33 * count,
        "nodes": run["nodes"],
        "start_time": T0 + run["start"],
        "end_time": T0 + run["end"] if ended else None,
        "outcome": "COMPLETED" if ended else None,
        "gpus": run["gpus"] * count if "gpus" in run else None,
    }


def listing(at):
    """Each job's latest run that its scheduler shows."""
    found = {}
    for run in RUNS:
        shown_for = 0 if run.get("gone") else 120
        if run.get("listed", True) and run["start"] <= at and not has_ended(run, at - shown_for):
            found[key_of(run)] = run
    return found


def parts(at):
    """By node, the fields of each part in its reply."""
    found = {node: [] for run in RUNS for node in run["nodes"] if node != "lost" or at < 0}
    for number, run in enumerate(RUNS):
        if run["start"] > at or has_ended(run, at - LINGER):
            continue
        ended, cpu = has_ended(run, at), cpu_of(run, at)
        usage = {"cpu_user": cpu, "cpu_system": 0, "oom_kills": number % 2, "memory_peak": 2**32}
        if "gpus" in run:
            usage["gpu_energy"] = cpu * 70
        if not ended:
            memory = 2**30 + (at * 7919 + number) % 1000 * 4096
            usage.update(memory_rss=memory, memory_shmem=4096, memory_cache=2**20, memory_swap=512)
            usage.update(cpus=4, memory_limit=2**33, tasks=5)
            if "gpus" in run:
                usage.update(gpus=run["gpus"], gpu_utilization=at % 7 / 7, gpu_memory=2**31)
        for node in found.keys() & run["nodes"]:
            place = f"/job_{run['jobid']}"
            # A new cgroup takes the place of one that lingers.
            found[node] = [part for part in found[node] if part[6] != place]
            found[node].append(
                (
                    *(*key_of(run), True, False, run["user"], place, str(number)),
                    *(T0 + run["start"] + 0.25, T0 + run["end"] - 0.125 if ended else None),
                    *(usage, ended and run.get("final", True)),
                )
            )
    return dict(sorted(found.items()))


def machine(node):
    return f"host/boot-{node.encode().hex()}:/sys/fs/cgroup"


def uptime(at):
    return 100_000.5 + at
