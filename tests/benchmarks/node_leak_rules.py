"""What the daemons of a thousand nodes cost a real Prometheus: their series, and the leak rules.

Three servers run side by side: one scrapes nothing, one the series, and one also runs the rules.
It is the worst case: every node has heap scans and leaks, and has done so for as long as any rule
looks back.
"""

import argparse
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import psutil
import yaml

from rusage_exporter import bundle
from rusage_exporter.demo.children import Children
from rusage_exporter.demo.monitoring import query
from rusage_exporter.web.server import Reply
from tests.support.exporters import get, serving
from tests.support.machine import GIB, MIB

RULES = bundle.root() / "alerts/node-daemons.rules.yml"
MINUTE, HOUR = 60, 3600
SCRAPE_SECONDS, RULE_SECONDS = 30, 4 * MINUTE
BEGAN = int(time.time()) - 100 * HOUR


def memory(moment):
    return 8 * MIB * (moment - BEGAN) // HOUR


def lost(moment):
    return memory(moment - moment % (15 * MINUTE)) // 2


def fixed(value):
    return lambda moment: value


# By what follows `rusage_node_daemon_`, with any further label.
SCRAPED = {
    **{(name, ""): memory for name in ("anon_bytes", "resident_bytes", "cpu_seconds_total")},
    **{(name, ""): fixed(1) for name in ("up", "swap_bytes", "threads", "open_fds", "max_fds")},
    **{(f"{name}_time_seconds", ""): fixed(BEGAN) for name in ("start", "reconfigure")},
    **{(f"heap_{name}", ""): lost for name in ("live_bytes", "lost_bytes")},
    **{("heap_lost_blocks", f',size="{size}"'): lost for size in range(1, 6)},
    ("heap_scan_timestamp_seconds", ""): lambda moment: moment - moment % (15 * MINUTE),
    ("memory_limit_bytes", ""): fixed(256 * GIB),
    ("memory_available_bytes", ""): lambda moment: 256 * GIB - memory(moment),
    ("info", ',version="26.05.5"'): fixed(1),
}
# All that a rule reads the past of: the hours that it looks back, and the values.
PAST = {
    "rusage_node_daemon_anon_bytes": (1, memory),
    "rusage_node_daemon_swap_bytes": (1, fixed(1)),
    "rusage_node_daemon_heap_lost_bytes": (1, lost),
    "node_daemon:rusage_held_bytes:high": (2, lambda moment: memory(moment - 30 * MINUTE)),
    "node_daemon:rusage_held_bytes:rise1h": (24, fixed(8 * MIB)),
    "node_daemon:rusage_held_bytes:rise1d": (60, fixed(24 * 8 * MIB)),
    "node_daemon:rusage_heap_lost_bytes:rise1h": (24, fixed(4 * MIB)),
    "node_daemon:rusage_heap_lost_bytes:steady_rise1h": (12, fixed(4 * MIB)),
    "instance:rusage_daemon_leaked_bytes:rise1h": (12, fixed(8 * MIB)),
}


def labels(name, number):
    job = "" if name.startswith("instance:") else ',job="rusage-node"'
    return f'daemon="slurmd",instance="n{number}:10117",node="n{number}",scheduler="slurm"{job}'


def page(nodes):
    now = int(time.time())
    lines = (
        f"rusage_node_daemon_{name}{{{labels(name, number)}{more}}} {value(now)}\n"
        for (name, more), value in SCRAPED.items()
        for number in range(nodes)
    )
    return Reply("".join(lines).encode(), "text/plain; version=0.0.4")


def load_past(nodes, storage):
    now, text = int(time.time()), storage.with_suffix(".txt")
    # promtool reads its whole input once for each block of two hours.
    for start in range((now - 61 * HOUR) // (2 * HOUR) * 2 * HOUR, now, 2 * HOUR):
        with text.open("w") as file:
            for name, (hours, value) in PAST.items():
                step = RULE_SECONDS if ":" in name else SCRAPE_SECONDS
                moments = range(start, min(int(time.time()), start + 2 * HOUR), step)
                tails = [f" {value(t)} {t}\n" for t in moments if t > now - (hours + 1) * HOUR]
                for number in range(nodes):
                    series = f"{name}{{{labels(name, number)}}}"
                    file.writelines(series + tail for tail in tails)
            file.write("# EOF\n")
        command = ["promtool", "tsdb", "create-blocks-from", "openmetrics", "-q", text, storage]
        subprocess.run(command, check=True)


def start(children, name, config):
    """The server's address and process."""
    path, storage = children.directory / f"{name}.yml", children.directory / name
    path.write_text(yaml.safe_dump(config))
    others = psutil.Process().children()
    arguments = ["prometheus", f"--config.file={path}", f"--storage.tsdb.path={storage}"]
    address = children.serve(name, arguments, "/-/ready")
    (process,) = set(psutil.Process().children()) - set(others)
    return address, process


def measure(children, target, nodes, rounds):
    scrape = {"job_name": "nodes", "honor_labels": True, "scrape_interval": f"{SCRAPE_SECONDS}s"}
    scraping = {"scrape_configs": [{**scrape, "static_configs": [{"targets": [str(target)]}]}]}
    configs = {"rules": {**scraping, "rule_files": [str(RULES)]}, "series": scraping, "idle": {}}
    servers = {name: start(children, name, config) for name, config in configs.items()}
    ruled, _ = servers["rules"]
    # It first compacts the blocks that it was given.
    time.sleep(RULE_SECONDS)
    before = {name: sum(process.cpu_times()[:2]) for name, (_, process) in servers.items()}
    durations = []
    for _ in range(rounds):
        time.sleep(RULE_SECONDS)
        (group,) = get(ruled, "/api/v1/rules").json()["data"]["groups"]
        assert all(rule["health"] == "ok" for rule in group["rules"]), group
        durations.append(group["evaluationTime"])
    for name, (address, process) in servers.items():
        used = (sum(process.cpu_times()[:2]) - before[name]) / (rounds * RULE_SECONDS)
        resident = process.memory_info().rss / MIB
        series = sum(n for _, n in query(address, 'count({__name__=~".*rusage_.+"})'))
        print(f"{name:8}{series:8.0f} series{used:8.2%} of a core{resident:6.0f} MiB")
    for rule in group["rules"][:-1]:
        results = query(ruled, rule["name"])
        assert len(results) == nodes, f"{rule['name']} has {len(results)} results"
    (alert,) = group["rules"][-1]["alerts"]
    print(f"an evaluation takes {statistics.median(durations):.2f} s, median of {rounds}")
    print("{summary}. {description}".format(**alert["annotations"]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=3, help="evaluations, four minutes apart")
    options = parser.parse_args()
    print(subprocess.getoutput("prometheus --version").partition(" (")[0])
    with tempfile.TemporaryDirectory() as directory, Children(Path(directory)) as children:
        load_past(options.nodes, Path(directory) / "rules")
        with serving({"/metrics": lambda request: page(options.nodes)}) as target:
            measure(children, target, options.nodes, options.rounds)


if __name__ == "__main__":
    main()
