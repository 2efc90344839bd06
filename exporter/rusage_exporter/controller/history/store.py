"""The SQLite file. Each poll is one transaction, so a kill leaves the last poll whole."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import itertools
import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from rusage_exporter.controller.history import format_1, tables
from rusage_exporter.controller.totals.ledger import RECENT_SECONDS, Ledger
from rusage_exporter.controller.totals.run import Run
from rusage_exporter.health import Reason, Source, SourceError
from rusage_exporter.resources import JobKey
from rusage_exporter.text import valid_text

FILE_NAME = "state.sqlite"
MAX_MATCHES = 100
# Settled runs that wait in memory while the file cannot be written.
MAX_UNSAVED = 50_000
# Without a directory, the last hour's settled runs are kept in memory, within this size.
_MAX_MEMORY_BYTES = 64 * 2**20
_MAX_RUNS_FOUND = 1000
# Deleting needs room for a journal too. On a full disk that is what the last one left.
_BATCHES = (5000, 100, 1)
_KEPT_JOURNAL_BYTES = 4 * 2**20
# So that a retention that has been cut does not hold up one poll for long.
_MAX_DELETED = 200_000


class Store:
    """Every failure ends as the `state` source being down. The next poll tries again."""

    def __init__(self, directory: str | None) -> None:
        self.source = Source("state")
        self._path = None if directory is None else Path(directory or "/", FILE_NAME).absolute()
        # Whether there may be stored counters that the ledger does not have.
        self.hides_counters = False
        self._lock: int | None = None
        # It still serves look-ups while the file is out of reach.
        self._connection: sqlite3.Connection | None = None
        self._inode: tuple[int, int] | None = None
        self._is_attached = False
        # The server's threads look jobs up too.
        self._mutex = threading.RLock()
        self._booted_at = time.time() - time.monotonic()

    def is_in(self, directory: str | None) -> bool:
        if self._path is None or directory is None:
            return self._path is None and directory is None
        return os.path.realpath(self._path) == os.path.realpath(f"{directory}/{FILE_NAME}")

    def attach(self, ledger: Ledger) -> Ledger:
        """The ledger to go on with: this one, or the stored one if another exporter wrote that.

        The two are never added. The stored one catches up from what the nodes have kept.
        """
        self._is_attached = self._connection is not None and self._inode == self._inode_now()
        if not self._is_attached:
            with self._mutex, self.source.attempt():
                try:
                    ledger = self._open(ledger)
                except SourceError as error:
                    if error.reason != Reason.DAMAGED:
                        raise
                    self.source.count(error)
                    ledger = self._open(ledger)
        ledger.stored_runs = self._runs_of
        return ledger

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        """Around many look-ups, each of which would otherwise lock the file and check it."""
        with self._mutex:
            if (db := self._connection) is not None:
                db.execute("BEGIN")
            try:
                yield
            finally:
                if db is not None and db is self._connection:
                    db.rollback()

    def save(self, ledger: Ledger, retention: float, max_size: int) -> None:
        if self._path is None:
            retention, max_size = 0, _MAX_MEMORY_BYTES
        if self._is_attached and (db := self._connection) is not None:
            with self._mutex, self.source.attempt(), self._translating_errors():
                # First and apart, since it makes the room that a full disk lacks.
                self._expire(db, ledger, retention, max_size)
                with _transaction(db):
                    tables.save_settled(db, ledger)
                    if self._path is not None:
                        tables.save_open(db, ledger)
                ends = [run.end_time or 0 for runs in ledger.unsaved.values() for run in runs]
                ledger.saved_until = max([ledger.saved_until, *ends])
                ledger.unsaved, ledger.reopened = {}, set()
        if (excess := len(ledger.unsaved) - MAX_UNSAVED) > 0:
            for key in list(itertools.islice(ledger.unsaved, excess)):
                ends = [run.end_time or 0 for run in ledger.unsaved.pop(key)]
                ledger.forgotten_until = max([ledger.forgotten_until, *ends])
            message = f"over {MAX_UNSAVED} ended jobs are unsaved, so the oldest leave the history"
            self.source.count(SourceError(Reason.LIMIT, message))

    def find(self, text: str, *, is_prefix: bool) -> list[Run]:
        """The settled runs that have this id, or array or heterogeneous id."""
        bounds = (valid_text(text), valid_text(text) + ("\U0010ffff" if is_prefix else ""))
        either = " OR ".join(f"{id} BETWEEN ? AND ?" for id in ("jobid", "array_id", "het_id"))
        with self._mutex:
            try:
                return self._settled(f"{either} LIMIT {_MAX_RUNS_FOUND}", bounds * 3)
            except sqlite3.Error as error:
                raise SourceError(Reason.UNREADABLE, f"{self._path}: {error}") from error

    def close(self) -> None:
        with self._mutex:
            self._disconnect()
            self._unlock()

    def _runs_of(self, key: JobKey) -> list[Run]:
        try:
            names = [valid_text(name) for name in key]
            return self._settled("scheduler = ? AND jobid = ? AND schedd = ?", names)
        except sqlite3.Error as error:
            self.source.count(SourceError(Reason.UNREADABLE, f"{self._path}: {error}"))
            return []

    def _settled(self, condition: str, values: list[str] | tuple[str, ...]) -> list[Run]:
        db = self._connection
        return [] if db is None else tables.settled(db, condition, values, self.source.count)

    def _expire(
        self, db: sqlite3.Connection, ledger: Ledger, retention: float, max_size: int
    ) -> None:
        # A clock that is set years ahead must not wipe the history.
        now = min(time.time(), self._booted_at + time.monotonic())
        old = f"end_time < {now - retention!r} AND noticed_at < {now - RECENT_SECONDS!r}"
        # Each save needs room for the open runs twice over.
        room = max_size - 600 * len(ledger.jobs) * (self._path is not None)
        deleted, batches = 0, iter(_BATCHES)
        batch = next(batches)
        while deleted < _MAX_DELETED:
            # A row takes some 500 bytes.
            excess = (_pragma(db, "page_count") - _pragma(db, "freelist_count")) * 4096 - room
            condition, most = ("1", min(batch, excess // 500 + 1)) if excess > 0 else (old, batch)
            try:
                count = self._delete(db, ledger, condition, most)
            except sqlite3.OperationalError:
                if (batch := next(batches, 0)) == 0:
                    return  # the save that follows says why
                continue
            if not count:
                break
            deleted += count
        if (spare := _pragma(db, "page_count") - max_size // 4096) > 0:
            with contextlib.suppress(sqlite3.OperationalError):
                db.executescript(f"PRAGMA incremental_vacuum({min(spare, 25_000)})")

    @staticmethod
    def _delete(db: sqlite3.Connection, ledger: Ledger, condition: str, most: int) -> int:
        oldest = f"SELECT id, end_time FROM runs WHERE {condition} ORDER BY end_time LIMIT {most}"
        if found := db.execute(oldest).fetchall():
            ends = [row[1] for row in found if isinstance(row[1], (int, float))]
            until = max([ledger.forgotten_until, *ends])
            with _transaction(db):
                db.executemany("DELETE FROM runs WHERE id = ?", [row[:1] for row in found])
                db.executemany("DELETE FROM parts WHERE run = ?", [row[:1] for row in found])
                tables.save_fact(db, "forgotten_until", until)
            ledger.forgotten_until = until
        return len(found)

    def _open(self, ledger: Ledger) -> Ledger:
        # A ledger that has never had the file may lack what is in it.
        self.hides_counters |= self._connection is None and ledger.polled_at is None
        with self._translating_errors(), contextlib.ExitStack() as on_failure:
            self._take_directory()
            if self._path is not None and not (self._path.exists() and self._path.stat().st_size):
                self.hides_counters = False
            db = self._connect(on_failure)
            tables.add_new_columns(db)
            writer = tables.author(db)
            if writer is not None and writer != ledger.author:
                ledger = Ledger(ledger.linger, ledger.source)
                tables.load(db, ledger, self.source.count)
            elif self._inode != self._inode_now() or writer is None:
                # The runs that it has settled may be in another file.
                ledger.forgotten_until = max(ledger.forgotten_until, ledger.saved_until)
            on_failure.pop_all()
        self._disconnect()
        self._connection, self._inode = db, self._inode_now()
        self._is_attached, self.hides_counters = True, False
        return ledger

    def _connect(self, on_failure: contextlib.ExitStack) -> sqlite3.Connection:
        db = connect(self._path)
        on_failure.callback(db.close)
        version = _pragma(db, "user_version")
        if version > tables.VERSION:
            self.hides_counters = False
            message = f"{self._path} has format {version}, and this release reads {tables.VERSION}"
            raise SourceError(Reason.NEWER_FORMAT, f"{message}; it is left as it is")
        if version == 1 and self._path is not None:
            db.close()
            format_1.migrate(self._path, connect, self.source.count)
            return self._connect(on_failure)
        if version != tables.VERSION:
            if db.execute("SELECT 1 FROM sqlite_master").fetchone():
                raise ValueError("it is some other program's database")
            with _transaction(db):
                tables.create(db)
        return db

    def _inode_now(self) -> tuple[int, int] | None:
        try:
            status = self._path.stat() if self._path else None
        except OSError:
            return None
        return (status.st_dev, status.st_ino) if status else (0, 0)

    def _take_directory(self) -> None:
        if self._path is None:
            return
        directory = self._path.parent
        try:
            directory.stat()
        except FileNotFoundError:
            self.hides_counters = False
            directory.mkdir(parents=True, exist_ok=True)
        if self._lock is not None and os.path.samestat(os.fstat(self._lock), directory.stat()):
            return
        descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            os.close(descriptor)
            if error.errno != errno.EWOULDBLOCK:
                raise
            self.hides_counters = True
            raise SourceError(
                Reason.LOCKED, f"another controller exporter uses {directory}"
            ) from error
        self._unlock()
        self._lock = descriptor

    def _unlock(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def _disconnect(self) -> None:
        if self._connection is not None:
            self._connection.close()
        self._connection, self._is_attached = None, False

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
            place = self._path and self._path.parent
            raise SourceError(Reason.UNWRITABLE, f"{place}: {error.strerror}") from error

    def _set_aside(self, cause: Exception) -> SourceError:
        self._disconnect()
        if self._path is None:
            return SourceError.from_fault(cause)
        names = (f"{self._path}.damaged-{number}" for number in itertools.count(1))
        aside = next(name for name in names if not os.path.lexists(name))
        self._path.rename(aside)
        with contextlib.suppress(FileNotFoundError):
            os.rename(f"{self._path}-journal", f"{aside}-journal")
        message = f"{self._path} is damaged ({cause}); it is kept as {aside}, and a new one begins"
        return SourceError(Reason.DAMAGED, message, aside)


def connect(path: Path | None) -> sqlite3.Connection:
    db = sqlite3.connect(path or ":memory:", isolation_level=None, check_same_thread=False)
    try:
        db.row_factory = sqlite3.Row
        # Text that is not UTF-8 must cost its row, and not the query.
        db.text_factory = lambda raw: raw.decode(errors="replace")
        if not _pragma(db, "page_count"):
            db.executescript("PRAGMA page_size = 4096; PRAGMA auto_vacuum = INCREMENTAL")
        db.executescript(
            f"PRAGMA journal_mode = PERSIST; PRAGMA journal_size_limit = {_KEPT_JOURNAL_BYTES};"
            # Debian's build overwrites every page that is freed, which doubles the writing.
            "PRAGMA secure_delete = OFF; PRAGMA cache_size = -8192"
        )
    except sqlite3.Error:
        db.close()
        raise
    return db


def _pragma(db: sqlite3.Connection, name: str) -> int:
    return int(db.execute(f"PRAGMA {name}").fetchone()[0])


@contextlib.contextmanager
def _transaction(db: sqlite3.Connection) -> Iterator[None]:
    db.execute("BEGIN IMMEDIATE")
    with db:
        yield
