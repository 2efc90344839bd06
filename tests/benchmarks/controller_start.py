"""What a long history costs, on the disk and when the controller exporter starts: `make bench`."""

import argparse
import contextlib
import os
import sqlite3
import tempfile
import time
from pathlib import Path

from rusage_exporter.demo.children import Children, free_address, local_session
from tests.benchmarks.controller_scale import value
from tests.benchmarks.fast_forward import fast_forward
from tests.support.exporters import COMMAND
from tests.support.machine import MIB


def count(db):
    return db.execute("SELECT count(*) FROM runs").fetchone()[0]


def multiply(db, rows):
    """Copies the runs, with new ids, ever further into the past."""
    while (present := count(db)) < rows:
        (last,) = db.execute("SELECT max(id) FROM runs").fetchone()
        changed = {"id": f"id + {last}", "run": f"run + {last}", "jobid": f"{10**8 + last} + id"}
        changed.update({name: f"{name} - {3600 + last}" for name in ("end_time", "noticed_at")})
        with db:
            for table, key in (("runs", "id"), ("parts", "run")):
                names = [row[1] for row in db.execute(f"PRAGMA table_info({table})")]
                columns = ", ".join(changed.get(name, f'"{name}"') for name in names)
                wanted = f"{key} <= {min(last, rows - present)}"
                db.execute(f"INSERT INTO {table} SELECT {columns} FROM {table} WHERE {wanted}")


def seconds_to_first_poll(directory, state):
    """With none of the file in the page cache."""
    for path in state.glob("*.sqlite"):
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    flags = ["--scheduler=none", f"--node.target=n1={free_address()}", f"--state.dir={state}"]
    began = time.monotonic()
    with Children(directory) as children, local_session() as session:
        url = f"http://{children.serve('controller', [*COMMAND, 'controller', *flags])}/metrics"
        while b"\nrusage_cluster_nodes" not in (page := session.get(url, timeout=600).content):
            time.sleep(0.02)
        assert value(page, b'rusage_source_up{source="state"}') == 1, "the store was not opened"
        return time.monotonic() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5_000_000)
    arguments = parser.parse_args()
    print("     rows        MiB   bytes a row   seconds to the first poll")
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name:
        directory, state = Path(name), Path(name) / "state"
        print(f"{0:9}{seconds_to_first_poll(directory, directory / 'empty'):53.2f}", flush=True)
        with fast_forward(directory, 20, "--poll.timeout=1s") as cluster:
            for _ in range(12):
                cluster.poll()
        with contextlib.closing(sqlite3.connect(state / "state.sqlite")) as db:
            db.executescript("PRAGMA synchronous = OFF; PRAGMA cache_size = -500000")
            multiply(db, arguments.rows)
            rows, size = count(db), (state / "state.sqlite").stat().st_size
        seconds = seconds_to_first_poll(directory, state)
        print(f"{rows:9}{size / MIB:11.0f}{size / rows:14.0f}{seconds:28.2f}")


if __name__ == "__main__":
    main()
