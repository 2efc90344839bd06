"""When the daemon rules alert on a real vmalert, where every result is one evaluation late.

Scripted daemons are scraped by a real VictoriaMetrics, with every window 30 times shorter.
"""

import argparse
import math
import tempfile
import time
from pathlib import Path

from rusage_exporter import bundle
from rusage_exporter.demo.children import Children, free_address
from rusage_exporter.web.server import Reply
from tests.support import paging
from tests.support.daemon_histories import GIB, MIB
from tests.support.exporters import get, serving

SPEEDUP = 30
HOUR = 3600 / SPEEDUP
NEVER = 1000


def warming(age):
    return GIB * (1 - 0.4 * math.exp(-3 * age))


# The hours between restarts, and the memory by the hours since the last.
DAEMONS = {
    "healthy": (NEVER, warming),
    "healthy-restarted": (6, warming),
    "healthy-restarted-hourly": (1, warming),
    "leak": (NEVER, lambda age: GIB + 512 * MIB * age),
    "leak-restarted": (6, lambda age: GIB + 512 * MIB * age),
    "leak-restarted-hourly": (1, lambda age: GIB + 512 * MIB * age),
    "leak-of-lost-blocks": (6, lambda age: GIB),
    "runaway-at-hour-4": (NEVER, lambda age: GIB * min(15.9, 1 + 7.5 * max(0, age - 4))),
}


def series_of(name, hour, start):
    period, memory = DAEMONS[name]
    # The first restart is at half an hour, so the rules have seen the memory at its highest.
    age = hour if period == NEVER else (hour - 0.5) % period
    yield "anon_bytes", "", memory(age)
    yield "swap_bytes", "", 0
    yield "memory_limit_bytes", "", 16 * GIB
    yield "start_time_seconds", "", round(start + (hour - age) * HOUR)
    if name == "leak-of-lost-blocks" and (scanned := age // 0.25 * 0.25):
        yield "heap_lost_bytes", "", 4064 * 3600 * scanned
        yield "heap_lost_blocks", ',size="4064",type="list_t"', 3600 * scanned
        yield "heap_scan_timestamp_seconds", "", round(start + (hour - age + scanned) * HOUR)


def page(start):
    hour = (time.time() - start) / HOUR
    text = "".join(
        f'rusage_daemon_{suffix}{{instance="{name}",daemon="slurmctld"{labels}}} {value}\n'
        for name in DAEMONS
        for suffix, labels, value in series_of(name, hour, start)
    )
    return Reply(text.encode(), "text/plain; version=0.0.4")


def start_servers(children, target, rule_files):
    scrape = {"job_name": "rusage", "honor_labels": True, "scrape_interval": "1s"}
    config = {"scrape_configs": [{**scrape, "static_configs": [{"targets": [str(target)]}]}]}
    storage, ruler = free_address(), free_address()
    children.start(
        "victoria-metrics",
        [
            "victoria-metrics",
            f"-httpListenAddr={storage}",
            f"-storageDataPath={children.directory / 'data'}",
            f"-promscrape.config={paging.write(children, 'scrape.yml', config)}",
            "-search.latencyOffset=1s",
            "-search.disableCache",
        ],
    )
    children.start(
        "vmalert",
        [
            "vmalert",
            f"-httpListenAddr={ruler}",
            *(f"-rule={paging.shortened_rules(children, path, SPEEDUP)}" for path in rule_files),
            f"-datasource.url=http://{storage}",
            f"-datasource.queryStep={HOUR / 12:.0f}s",
            f"-remoteWrite.url=http://{storage}",
            "-remoteWrite.flushInterval=200ms",
            "-notifier.url=http://" + str(target),
        ],
    )
    return ruler


def firing(ruler):
    groups = get(ruler, "/api/v1/rules").json()["data"]["groups"]
    for rule in (rule for group in groups for rule in group["rules"]):
        assert not rule["lastError"], (rule["name"], rule["lastError"])
        for alert in rule.get("alerts") or ():
            if alert["state"] == "firing":
                yield (alert["labels"]["instance"], rule["name"]), alert["annotations"]


def main():
    shipped = [bundle.root() / f"alerts/daemon-{name}.rules.yml" for name in ("memory", "heap")]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rules", nargs="+", type=Path, default=shipped)
    parser.add_argument("--hours", type=float, default=12, help="as the rules count them")
    options = parser.parse_args()
    start, before = time.time(), {}
    with (
        tempfile.TemporaryDirectory() as directory,
        Children(Path(directory)) as children,
        serving({"/metrics": lambda request: page(start)}) as target,
    ):
        ruler = start_servers(children, target, options.rules)
        while (hour := (time.time() - start) / HOUR) < options.hours:
            time.sleep(HOUR / 12)
            children.check()
            now = dict(firing(ruler))
            for key in sorted(now.keys() ^ before.keys()):
                what = f"fires: {now[key]['description']}" if key in now else "ends"
                print(f"{hour + 1 / 12:4.1f} h", *key, what, flush=True)
            before = now


if __name__ == "__main__":
    main()
