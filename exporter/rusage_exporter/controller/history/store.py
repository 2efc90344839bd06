"""The SQLite file. Each poll is one transaction, so a kill leaves the last poll whole."""

from __future__ import annotations

import contextlib
import fcntl
import itertools
import json
import os
import sqlite3
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from rusage_exporter.controller.history import documents
from rusage_exporter.controller.totals.groups import Series
from rusage_exporter.controller.totals.job import Job
from rusage_exporter.health import Reason, Source, SourceError
from rusage_exporter.resources import JobKey
from rusage_exporter.text import valid_text

VERSION = 1
MAX_MATCHES = 100
FILE_NAME = "state.sqlite"
# A page of the usual 4 KiB would be left a third empty by records of over 1 KiB.
# Keys are JSON, since SQLite takes only valid UTF-8 and cgroup names need not be.
_SCHEMA = f"""
PRAGMA page_size = 16384;
BEGIN;
CREATE TABLE jobs (
    key TEXT PRIMARY KEY,
    jobid TEXT NOT NULL,
    array_id TEXT,
    tracked INTEGER NOT NULL,
    updated REAL NOT NULL,
    record TEXT NOT NULL
);
CREATE INDEX jobs_by_jobid ON jobs (jobid);
CREATE INDEX jobs_by_array_id ON jobs (array_id);
CREATE INDEX jobs_by_age ON jobs (tracked, updated);
CREATE TABLE counters (series TEXT PRIMARY KEY, value REAL NOT NULL);
PRAGMA user_version = {VERSION};
COMMIT;
"""


class Store:
    """Every failure ends as the `state` source being down. The next poll tries again."""

    def __init__(self, directory: str, retention: float) -> None:
        self.source = Source("state")
        self._path = Path(directory or "/", FILE_NAME).absolute()
        self.retention = retention
        self._lock: int | None = None
        # Whether another exporter has the directory, as in a restart that overlaps.
        self.is_taken = False
        self._connection: sqlite3.Connection | None = None
        # The jobs that the file has as tracked.
        self._written: set[JobKey] = set()
        self._booted_at = time.time() - time.monotonic()

    def exists(self) -> bool:
        return os.path.exists(self._path)

    def is_in(self, directory: str) -> bool:
        return os.path.realpath(self._path) == os.path.realpath(f"{directory}/{FILE_NAME}")

    def restore(self) -> tuple[list[Job], dict[Series, float]]:
        """What was stored, the first time that the file can be opened. After that, nothing."""
        found: tuple[list[Job], dict[Series, float]] = ([], {})
        if self._connection is not None and not self.exists():
            self._disconnect()  # someone has removed it, and all will be written anew
        if self._connection is None:
            with self.source.attempt():
                try:
                    with self._translating_errors():
                        found = self._open()
                except SourceError as error:
                    if error.reason != Reason.DAMAGED:
                        raise
                    self.source.count(error)
                    with self._translating_errors():
                        self._open()
        return found

    def save(self, jobs: Sequence[Job], counters: Mapping[Series, float]) -> None:
        if self._connection is None:
            return
        keys, now, written = {job.key for job in jobs}, time.time(), self._written
        changed = [job for job in jobs if job.unsaved or job.key not in written]
        # One at a time, since all the documents together are larger than the jobs.
        rows = (
            (json.dumps(job.key), *_ids(job), job.run.end_time or now, documents.dump(job))
            for job in changed
        )
        released = [(json.dumps(key),) for key in written - keys]
        totals = [(json.dumps(series), value) for series, value in counters.items()]
        # A clock that is set years ahead must not wipe the history.
        expiry = min(now, self._booted_at + time.monotonic()) - self.retention
        with self.source.attempt(), self._translating_errors():
            with self._connection as db:
                db.executemany("REPLACE INTO jobs VALUES (?, ?, ?, 1, ?, ?)", rows)
                db.executemany("UPDATE jobs SET tracked = 0 WHERE key = ?", released)
                db.executemany("REPLACE INTO counters VALUES (?, ?)", totals)
                db.execute("DELETE FROM jobs WHERE tracked = 0 AND updated < ?", (expiry,))
            self._written = keys
            for job in changed:
                job.unsaved = False

    def find(self, text: str, *, is_prefix: bool) -> list[Job]:
        """Called from the server's threads, so it has a connection of its own."""
        if self._connection is None:
            return []
        bounds = (valid_text(text), valid_text(text) + ("\U0010ffff" if is_prefix else ""))
        query = (
            "SELECT key, record FROM jobs WHERE jobid BETWEEN ? AND ? OR array_id BETWEEN ? AND ? "
            f"LIMIT {MAX_MATCHES}"
        )
        try:
            address = f"{self._path.as_uri()}?mode=ro"
            with contextlib.closing(sqlite3.connect(address, uri=True)) as db:
                return _load_jobs(db.execute(query, bounds * 2))
        except (sqlite3.Error, ValueError) as error:
            raise SourceError(Reason.UNREADABLE, f"{self._path}: {error}") from error

    def close(self) -> None:
        self._disconnect()
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def _disconnect(self) -> None:
        if self._connection is not None:
            self._connection.close()
        self._connection, self._written = None, set()

    def _open(self) -> tuple[list[Job], dict[Series, float]]:
        self._take_directory()
        with contextlib.ExitStack() as on_failure:
            db = sqlite3.connect(self._path, check_same_thread=False)
            on_failure.callback(db.close)
            (version,) = db.execute("PRAGMA user_version").fetchone()
            if version > VERSION:
                message = f"{self._path} has format {version}, and this release reads {VERSION}"
                raise SourceError(Reason.NEWER_FORMAT, f"{message}; it is left as it is")
            if version != VERSION:
                if db.execute("SELECT 1 FROM sqlite_master").fetchone():
                    raise ValueError("it is some other program's database")
                db.executescript(_SCHEMA)
            (finding,) = db.execute("PRAGMA quick_check(1)").fetchone()
            if finding != "ok":
                raise ValueError(finding)
            jobs = _load_jobs(db.execute("SELECT key, record FROM jobs WHERE tracked = 1"))
            rows = db.execute("SELECT series, value FROM counters")
            counters = {Series(*json.loads(series)): float(value) for series, value in rows}
            on_failure.pop_all()
        self._connection, self._written = db, {job.key for job in jobs}
        return jobs, counters

    def _take_directory(self) -> None:
        if self._lock is None:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(self._path.parent, os.O_RDONLY)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError as error:
                os.close(descriptor)
                self.is_taken = isinstance(error, BlockingIOError)
                if not self.is_taken:
                    raise
                message = f"another controller exporter uses {self._path.parent}"
                raise SourceError(Reason.LOCKED, message) from error
            self._lock, self.is_taken = descriptor, False

    @contextlib.contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            try:
                yield
            except sqlite3.OperationalError as error:
                # A full disk, no permission or a lock: the file itself is sound.
                if "no such" not in str(error):
                    raise SourceError(Reason.UNWRITABLE, f"{self._path}: {error}") from error
                raise self._set_aside(error) from error
            except (sqlite3.DatabaseError, ValueError, TypeError) as error:
                raise self._set_aside(error) from error
        except OSError as error:
            raise SourceError(
                Reason.UNWRITABLE, f"{self._path.parent}: {error.strerror}"
            ) from error

    def _set_aside(self, cause: Exception) -> SourceError:
        self._disconnect()
        names = (f"{self._path}.damaged-{number}" for number in itertools.count(1))
        aside = next(name for name in names if not os.path.lexists(name))
        self._path.rename(aside)
        with contextlib.suppress(FileNotFoundError):
            os.rename(f"{self._path}-journal", f"{aside}-journal")
        message = f"{self._path} is damaged ({cause}); it is kept as {aside}, and a new one begins"
        return SourceError(Reason.DAMAGED, message, aside)


def _ids(job: Job) -> tuple[str, str | None]:
    array_id = job.label("array_id")
    return valid_text(job.key.jobid), array_id and valid_text(array_id)


def _load_jobs(rows: Iterable[tuple[str, str]]) -> list[Job]:
    return [documents.load(JobKey(*json.loads(key)), record) for key, record in rows]
