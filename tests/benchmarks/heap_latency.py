"""What `heap-scan` does to slurmctld's answers. Run it as root beside a slurmctld for tests."""

import argparse
import json
import statistics
import subprocess
import sys
import time

SCAN = ["nice", "-n19", sys.executable, "-m", "rusage_exporter", "heap-scan", "--json"]


def call():
    """In milliseconds, with the command's own start."""
    began = time.perf_counter()
    subprocess.run(["scontrol", "show", "partition"], stdout=subprocess.DEVNULL, check=True)
    return (time.perf_counter() - began) * 1000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scans", type=int, default=10)
    during, between = [], []
    for _ in range(parser.parse_args().scans):
        with subprocess.Popen([*SCAN, "--daemon=slurmctld"], stdout=subprocess.PIPE) as scan:
            while scan.poll() is None:
                during.append(call())
            (found,) = json.load(scan.stdout)["daemons"]
        while len(between) < len(during):
            between.append(call())
    print(f"slurmctld has {found['live_bytes'] / 2**20:.0f} MiB live")
    for name, times in (("between scans", between), ("during scans", during)):
        median, p99 = (statistics.quantiles(times, n=100)[at] for at in (49, 98))
        print(f"{name}: {len(times)} calls, {median=:.1f} {p99=:.1f} max={max(times):.1f} ms")


if __name__ == "__main__":
    main()
