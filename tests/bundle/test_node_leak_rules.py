"""Histories of compute nodes' daemons, and the ticket that the bundled rules make of them."""

import bisect
import itertools
import math
import random

from rusage_exporter import bundle
from tests.support.daemon_histories import MIB, Daemon, History

LEAK = "RusageNodeDaemonMemoryLeak"
RULE_FILES = [bundle.root() / "alerts/node-daemons.rules.yml"]
# How long the daemons have run when a history begins.
OLD = 100


class Nodes(History):
    def cluster(self, name, *courses, every=None, lost=None, swapped=0):
        """A node for each course, which gives MiB by the hour and the daemon's age."""

        def age(hour):
            return hour % every if every else OLD + hour

        def in_bytes(course, share=1):
            return lambda h: None if (it := course(h, age(h))) is None else it * MIB * share

        for number, course in enumerate(courses):
            labels = {"cluster": name, "instance": f"n{number}", "daemon": "slurmd"}
            series = {
                "anon_bytes": in_bytes(course, 1 - swapped),
                "swap_bytes": in_bytes(course, swapped),
                "start_time_seconds": lambda hour: 3600 * (hour - age(hour)),
                **({"heap_lost_bytes": in_bytes(lost)} if lost else {}),
            }
            for suffix, value in series.items():
                self.add(f"rusage_node_daemon_{suffix}", labels, value)
        return Daemon(self, {"cluster": name})


def level(hour, age):
    return 12


def leak(rate, since=0, until=math.inf):
    return lambda hour, age: 12 + rate * max(0, min(age, min(hour, until) - since))


def cycle(hour):
    """From 0 at midnight to 1 at noon."""
    return (1 - math.cos(2 * math.pi * hour / 24)) / 2


def test_leaks_are_found_and_the_ticket_stays(tmp_path):
    nodes = Nodes(hours=96)
    add = nodes.cluster
    add("fast", level, leak(200, since=10)).is_quiet(0, 10).fires(LEAK, 16, 96)
    add("steady", leak(8, since=10)).is_quiet(0, 20).fires(LEAK, 30, 96)
    add("new", leak(8)).fires(LEAK, 17, 96)
    add("slow", leak(1.5)).is_quiet(0, 58).fires(LEAK, 60, 96)
    add("swapped", leak(8), swapped=0.9).fires(LEAK, 17, 96)
    add("restarted", leak(25), every=6).fires(LEAK, 30, 96)
    add("cured", leak(8, until=30)).fires(LEAK, 17, 40).is_quiet(50)
    add("nightly", lambda h, _: 12 + 100 * (h // 24)).fires(LEAK, 86, 96)
    add("daily load", lambda h, _: 12 + 4 * h + 60 * cycle(h)).fires(LEAK, 68, 96)
    add("gaps", lambda h, _: None if 9 < h % 10 < 9.6 else 12 + 8 * h).fires(LEAK, 22, 96)
    nodes.check(tmp_path, RULE_FILES)


def test_heap_scans_find_a_leak_that_leaves_the_memory_level(tmp_path):
    def losing(rate):
        # The first scan of a life comes a quarter of an hour in.
        return lambda hour, age: None if age < 0.25 else rate * (min(hour, age) // 0.25) / 4

    nodes, jitter = Nodes(hours=48), random.Random(1)
    add = nodes.cluster
    add("fast", level, lost=losing(2)).fires(LEAK, 3, 48)
    add("slow", level, lost=losing(0.1)).is_quiet(0, 10).fires(LEAK, 13, 48)
    add("restarted", level, lost=losing(0.2), every=4).fires(LEAK, 14, 48)
    add("cured", level, lost=lambda h, _: min(h, 6)).fires(LEAK, 3, 18).is_quiet(23)
    add("healthy", level, lost=lambda *_: jitter.randrange(200) / MIB).is_quiet()
    add("once", level, lost=lambda h, _: 50 * (h > 9) + jitter.randrange(200) / MIB).is_quiet()
    add("come and go", level, lost=lambda h, _: 3 * (h % 5.25 < 0.25)).is_quiet()
    add("at each start", level, lost=lambda _, age: None if age < 0.25 else 5, every=6).is_quiet()
    nodes.check(tmp_path, RULE_FILES)


def busy_node(seed):
    """Each of eight arenas keeps the largest of the bursts that it has served."""
    chance, arenas = random.Random(seed), [0] * 8
    hours = list(itertools.accumulate(chance.expovariate(2) for _ in range(300)))
    kept = [0]
    for _ in hours:
        arena = chance.randrange(8)
        arenas[arena] = max(arenas[arena], min(32, chance.lognormvariate(1, 1)))
        kept.append(sum(arenas))
    return lambda hour, age: 12 + kept[bisect.bisect(hours, hour)]


def test_healthy_daemons_are_quiet_also_at_many_times_their_usual_size(tmp_path):
    def warm_up(size, hours):
        return lambda hour, age: 12 + size * (1 - math.exp(-min(hour, age) / hours))

    nodes = Nodes(hours=96)
    add = nodes.cluster
    add("busy", *map(busy_node, range(30))).is_quiet()
    add("large", lambda *_: 900).is_quiet()
    add("cycle", *(lambda h, _, s=s: 100 + 200 * cycle(h + s) for s in range(0, 24, 4))).is_quiet()
    add("steps", lambda h, _: 12 + 300 * (h > 5) + 300 * (h > 31)).is_quiet()
    add("spikes", lambda h, _: 120 + 20 * h * (h % 1 < 0.3)).is_quiet()
    add("warm-up", warm_up(300, 0.5), warm_up(200, 3), warm_up(150, 8)).is_quiet()
    add("restarted", warm_up(150, 0.5), warm_up(150, 1.5), every=6).is_quiet()
    add("restarted daily", warm_up(150, 4), every=24).is_quiet()
    add("small", leak(0.8)).is_quiet()
    nodes.check(tmp_path, RULE_FILES)
