"""What the daemon rules cost a real Prometheus that has watched 100 daemons for a week.

It is the worst case: every rule has a result for every daemon, and every alert that is held fires.
Each series is loaded as far back as any rule reads it, at one sample a minute.
"""

import argparse
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import psutil
import yaml

from rusage_exporter.demo.children import Children
from rusage_exporter.web.server import Reply
from tests.support.daemon_histories import GIB, MIB, RULE_FILES
from tests.support.exporters import get, serving

HOUR, DAY = 3600, 86400
# The rules read no further back than this, except in the slow group.
SHORT_REACH = 26 * HOUR
SCRAPED = {
    "rusage_daemon_swap_bytes": 0,
    "rusage_daemon_memory_limit_bytes": 256 * GIB,
    "rusage_daemon_start_time_seconds": 1,
    "rusage_daemon_open_fds": 40,
    "rusage_daemon_max_fds": 4096,
    "rusage_daemon_threads": 30,
}
GROUPS = [group for path in RULE_FILES for group in yaml.safe_load(path.read_text())["groups"]]


class Fleet:
    def __init__(self, daemons):
        self.start = int(time.time()) // HOUR * HOUR - 7 * DAY
        self._hosts = [f'instance="host{n}",job="rusage",scheduler="slurm"' for n in range(daemons)]

    def memory(self, moment):
        return GIB + 10 * MIB * (moment - self.start) // HOUR

    def scraped(self):
        """Each series, with its value by time."""
        for host in self._hosts:
            daemon = f'{{daemon="slurmctld",{host}}}'
            yield f"rusage_daemon_anon_bytes{daemon}", self.memory
            for name, value in SCRAPED.items():
                yield name + daemon, lambda _, value=value: value
            for state in ("pending", "running", "finished"):
                yield f'rusage_scheduler_jobs{{{host},state="{state}"}}', lambda _: 1000

    def recorded(self):
        names = [rule["record"] for group in GROUPS for rule in group["rules"] if "record" in rule]
        for name in names:
            daemon = 'daemon="slurmctld",' * name.startswith("daemon:")
            kinds = [',kind="descriptors"', ',kind="threads"'] if "handles" in name else [""]
            value = self.memory if "held_bytes" in name else lambda moment: moment % MIB
            if "life_start" in name:
                value = lambda _: self.start  # noqa: E731
            for host in self._hosts:
                for kind in kinds:
                    yield f"{name}{{{daemon}{host}{kind}}}", value

    def page(self, request):
        now = int(time.time())
        text = "".join(f"{series} {value(now)}\n" for series, value in self.scraped())
        return Reply(text.encode(), "text/plain; version=0.0.4")


def load_history(fleet, storage):
    slow = yaml.safe_dump([group for group in GROUPS if group["name"].endswith("slow")])
    series = [*fleet.scraped(), *fleet.recorded()]
    weekly = [each for each in series if each[0].partition("{")[0] in slow]
    now, text = int(time.time()), storage.with_suffix(".txt")
    start = fleet.start
    while start < now:
        recent = start >= now - SHORT_REACH - 2 * HOUR
        # promtool reads its whole input once for each block of two hours.
        end = min(now, start // (2 * HOUR) * 2 * HOUR + 2 * HOUR)
        with text.open("w") as file:
            for name, value in series if recent else weekly:
                file.writelines(f"{name} {value(t)} {t}\n" for t in range(start, end, 60))
            file.write("# EOF\n")
        command = ["promtool", "tsdb", "create-blocks-from", "openmetrics", "-q", text, storage]
        subprocess.run(command, check=True)
        start = end
    return len(series) - len(list(fleet.scraped()))


def measure(children, target, storage, minutes):
    config = children.directory / "prometheus.yml"
    scrape = {"job_name": "rusage", "honor_labels": True, "scrape_interval": "15s"}
    scrape["static_configs"] = [{"targets": [str(target)]}]
    files = [str(path) for path in RULE_FILES]
    config.write_text(yaml.safe_dump({"rule_files": files, "scrape_configs": [scrape]}))
    arguments = ["prometheus", f"--config.file={config}", f"--storage.tsdb.path={storage}"]
    address = children.serve("prometheus", arguments, "/-/ready")
    (server,) = psutil.Process().children()
    # It first compacts the blocks that it was given.
    time.sleep(120)
    cpu, durations, resident = sum(server.cpu_times()[:2]), {}, 0
    for _ in range(minutes * 4):
        time.sleep(15)
        resident = max(resident, server.memory_info().rss)
        groups = get(address, "/api/v1/rules").json()["data"]["groups"]
        for group in groups:
            errors = [rule["lastError"] for rule in group["rules"] if rule["health"] == "err"]
            assert not errors, errors
            if group["evaluationTime"]:
                runs = durations.setdefault(group["name"], {})
                runs[group["lastEvaluation"]] = group["evaluationTime"]
    for name, runs in durations.items():
        print(f"{name}: {statistics.median(runs.values()):.2f} s, median of {len(runs)} runs")
    used = (sum(server.cpu_times()[:2]) - cpu) / (minutes * 60)
    alerts = sum(len(rule.get("alerts", ())) for group in groups for rule in group["rules"])
    print(f"Prometheus: {used:.1%} of a core, {resident / MIB:.0f} MiB, {alerts} alerts")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--daemons", type=int, default=100)
    parser.add_argument("--minutes", type=int, default=8)
    options = parser.parse_args()
    fleet = Fleet(options.daemons)
    with tempfile.TemporaryDirectory() as directory, Children(Path(directory)) as children:
        storage = Path(directory) / "data"
        print(f"{load_history(fleet, storage)} recorded series for {options.daemons} daemons")
        with serving({"/metrics": fleet.page}) as target:
            measure(children, target, storage, options.minutes)


if __name__ == "__main__":
    main()
