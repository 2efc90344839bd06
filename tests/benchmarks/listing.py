"""`jobs` and `report` on a long history, and what they cost polls and scrapes: `make bench`."""

import argparse
import contextlib
import os
import resource
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from rusage_exporter.web import routes
from tests.benchmarks.fast_forward import fast_forward
from tests.support.exporters import COMMAND, get, serving
from tests.support.state_files import execute

DAY = 86400
MONTH = ("--since=230d", "--until=199d")
QUESTIONS = {
    "one user's week": ("jobs", "--user=user7"),
    "an array": ("jobs", "--array=100000200"),
    "a month's report": ("report", "--by=user", *MONTH),
    "the same in HTML": ("report", "--by=user", "--format=html", *MONTH),
    "a day's jobs as CSV": ("jobs", "--since=1d", "--format=csv"),
}


def fill(db, rows, days):
    """Copies of one real row, by 500 users. One run in 20 lasts from 6 hours to 4 days."""
    end = f"{int(time.time()) - days * DAY} + n * {days * DAY} / {rows}"
    length = "(CASE WHEN n % 20 THEN 60 + n * 7919 % 7200 ELSE 21600 + n * 7919 % 324000 END)"
    user = "(n / 3 * 7919 % 500)"
    changed = {
        "id": "n",
        "jobid": f"{10**8} + n",
        "array_id": f"CASE WHEN n % 200 < 100 THEN ({10**8} + n - n % 200) || '_' || (n % 200) END",
        "user": f"'user' || {user}",
        "account": f"'account' || ({user} % 60)",
        "outcome": "CASE n % 13 WHEN 0 THEN 'FAILED' WHEN 1 THEN 'TIMEOUT' ELSE 'COMPLETED' END",
        **dict.fromkeys(("end_time", "noticed_at"), end),
        "start_time": f"{end} - {length}",
        **dict.fromkeys(("elapsed", "allocated_cpu_seconds_total"), length),
        "measured_allocated_cpu_seconds_total": length,
        "cpu_seconds_total": f"{length} * (n % 97) / 97.0",
    }
    numbers = f"WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c LIMIT {rows})"
    names = [row[1] for row in db.execute("PRAGMA table_info(runs)")]
    columns = ", ".join(changed.get(name, f'"{name}"') for name in names)
    with db:
        db.execute("CREATE TEMP TABLE one AS SELECT * FROM runs WHERE cpu_seconds_total LIMIT 1")
        db.execute("DELETE FROM runs")
        db.execute(f"{numbers} INSERT INTO runs SELECT {columns} FROM c CROSS JOIN one")
        db.execute("REPLACE INTO ledger VALUES ('began_at', ?)", (time.time() - days * DAY,))
    assert db.execute("SELECT count(*) FROM runs").fetchone() == (rows,)


def cpu_of_children():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def ask(address, arguments):
    """Seconds on the clock, of the exporter's CPU, and of the command's."""
    before = time.perf_counter(), time.process_time(), cpu_of_children()
    command = [*COMMAND, *arguments, f"--controller.url=http://{address}"]
    output = subprocess.run(command, check=True, capture_output=True).stdout
    assert output.count(b"\n") > 10, output
    after = time.perf_counter(), time.process_time(), cpu_of_children()
    return [b - a for a, b in zip(before, after)]


def forget_cache(path):
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@contextlib.contextmanager
def busy_process():
    """The control: what any other work on this machine costs a poll."""
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


@contextlib.contextmanager
def reports(address):
    done = threading.Event()

    def keep_asking():
        while not done.is_set():
            ask(address, QUESTIONS["a month's report"])

    thread = threading.Thread(target=keep_asking)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def print_polls_and_scrapes(cluster, address):
    """The three take turns, so that a change in the machine's load falls on all alike."""
    companies = {
        "alone": contextlib.nullcontext,
        "beside a busy process": busy_process,
        "beside reports": lambda: reports(address),
    }
    works = (cluster.poll, lambda: get(address).raise_for_status())
    times = {name: ([], []) for name in companies}
    for name, company in [*companies.items()] * 5:
        with company():
            for work, seconds in [*zip(works, times[name])] * 4:
                time.sleep(0.3)
                began = time.perf_counter()
                work()
                seconds.append(time.perf_counter() - began)
    print("\nseconds                  median poll  longest median scrape  longest")
    for name, both in times.items():
        print(f"{name:22}", *(f"{statistics.median(it):13.3f}{max(it):9.3f}" for it in both))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--days", type=int, default=399, help="The time that the runs span.")
    parser.add_argument("--nodes", type=int, default=20, help="Each runs 100 jobs meanwhile.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name:
        first, second = Path(name, "first"), Path(name, "second")
        path = second / "state" / "state.sqlite"
        first.mkdir()
        second.mkdir()
        with fast_forward(first, 20, "--poll.timeout=1s") as cluster:
            measured = "SELECT 1 FROM runs WHERE cpu_seconds_total"
            for _ in range(100):
                cluster.poll()
                if execute(first / "state" / path.name, measured):
                    break
        (first / "state").rename(path.parent)
        with contextlib.closing(sqlite3.connect(path)) as db:
            db.executescript("PRAGMA synchronous = OFF; PRAGMA cache_size = -500000")
            db.executescript("DELETE FROM open_runs; DELETE FROM open_parts; DELETE FROM parts")
            db.executescript("DELETE FROM ledger WHERE name != 'author'")
            fill(db, arguments.rows, arguments.days)
        steady = {"poll_seconds": 2, "polls_per_wave": 10_000}
        with fast_forward(second, arguments.nodes, "--poll.timeout=1s", **steady) as cluster:
            exporter = cluster.controller.exporter
            for _ in range(3):
                cluster.poll()
            with serving(routes.table("controller", exporter.metrics, exporter.routes())) as at:
                print("seconds                 uncached   cached   exporter's CPU   command's CPU")
                for question, asked in QUESTIONS.items():
                    forget_cache(path)
                    cold = ask(at, asked)[0]
                    tries = [ask(at, asked) for _ in range(3)]
                    wall, served, own = map(statistics.median, zip(*tries))
                    print(f"{question:22}{cold:10.2f}{wall:9.2f}{served:17.2f}{own:16.2f}")
                print_polls_and_scrapes(cluster, at)


if __name__ == "__main__":
    main()
