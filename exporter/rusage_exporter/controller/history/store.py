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
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from rusage_exporter.controller.history import database, expiry, facts, migration, tables
from rusage_exporter.controller.totals.ledger import Ledger
from rusage_exporter.controller.totals.run import Run
from rusage_exporter.health import Reason, Source, SourceError
from rusage_exporter.resources import JobKey
from rusage_exporter.text import valid_text

FILE_NAME = "state.sqlite"
# Settled runs that wait in memory while the file cannot be written.
MAX_UNSAVED = 50_000
# Without a directory, the last hour's settled runs are kept in memory, within this size.
_MAX_MEMORY_BYTES = 64 * 2**20
# A save holds the open runs twice. This much for each job is kept free for that.
_OPEN_JOB_BYTES = 600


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
        # Of the save that the file should hold.
        self._stamp: facts.Stamp | None = None
        self._is_attached = self._may_have_copy = False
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
        self._is_attached = self._is_as_it_was_left()
        if not self._is_attached:
            with self._mutex, self.source.attempt():
                try:
                    ledger = self._open(ledger)
                except SourceError as error:
                    if error.reason != Reason.DAMAGED:
                        raise
                    self.source.count(error)
                    ledger = self._open(ledger)
        ledger.stored_among = self._stored_among
        ledger.stored_runs = partial(self._runs_of, ledger.unreadable)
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
                self._save(db, ledger, retention, max_size)
        if (excess := len(ledger.unsaved) - MAX_UNSAVED) > 0:
            for key in list(itertools.islice(ledger.unsaved, excess)):
                ends = [run.end_time or 0 for run in ledger.unsaved.pop(key)]
                ledger.forgotten_until = max([ledger.forgotten_until, *ends])
            message = f"over {MAX_UNSAVED} ended jobs are unsaved, so the oldest leave the history"
            self.source.count(SourceError(Reason.LIMIT, message))

    def lately_ended(self, since: float) -> Iterator[Run]:
        """The settled runs whose end was noticed since then, unless that took ten minutes."""
        condition = "end_time > ? AND noticed_at > ?"
        with self.reading():
            try:
                if (db := self._connection) is not None:
                    yield from tables.settled(
                        db, condition, (since - 600, since), self.source.count
                    )
            except sqlite3.Error as error:
                self.source.count(SourceError(Reason.UNREADABLE, f"{self._path}: {error}"))

    def find(self, text: str, *, is_prefix: bool, limit: int = 1000) -> list[Run]:
        """The settled runs that have this id, or array or heterogeneous id."""
        bounds = (valid_text(text), valid_text(text) + ("\U0010ffff" if is_prefix else ""))
        either = " OR ".join(f"{id} BETWEEN ? AND ?" for id in ("jobid", "array_id", "het_id"))
        with self._mutex:
            try:
                condition = f"{either} LIMIT {limit:d}"
                return self._settled(condition, bounds * 3, self.source.count)
            except sqlite3.Error as error:
                raise SourceError(Reason.UNREADABLE, f"{self._path}: {error}") from error

    def select(self, statement: str, values: Mapping[str, object]) -> list[sqlite3.Row]:
        """Raises SourceError if the file cannot say, since no rows would mean no runs."""
        with self._mutex:
            if self._connection is None:
                message = f"{self._path} is not open; the controller exporter's log says why"
                raise SourceError(Reason.UNREADABLE, message)
            try:
                return self._connection.execute(statement, values).fetchall()
            except sqlite3.Error as error:
                raise SourceError(Reason.UNREADABLE, f"{self._path}: {error}") from error

    def close(self) -> None:
        with self._mutex:
            self._disconnect()
            self._unlock()
            self._stamp = None

    def _stored_among(self, keys: list[JobKey]) -> set[JobKey]:
        """All of them if the file cannot say, and then each one's look-up gives the reason."""
        ids = [valid_text(key.jobid) for key in keys]
        with self._mutex, contextlib.suppress(sqlite3.Error):
            found = tables.settled_ids(self._connection, ids) if self._connection else set()
            return {key for key, jobid in zip(keys, ids) if jobid in found}
        return set(keys)

    def _runs_of(self, unreadable: set[JobKey], key: JobKey) -> list[Run]:
        def note(error: SourceError) -> None:
            # Or what nodes repeat of it would count again.
            unreadable.add(key)
            self.source.count(error)

        names = [valid_text(name) for name in key]
        with self._mutex:
            try:
                return self._settled("scheduler = ? AND jobid = ? AND schedd = ?", names, note)
            except sqlite3.Error as error:
                self.source.count(SourceError(Reason.UNREADABLE, f"{self._path}: {error}"))
                return []

    def _settled(self, condition: str, values: Sequence[object], note: facts.Note) -> list[Run]:
        db = self._connection
        return [] if db is None else list(tables.settled(db, condition, values, note))

    def _save(
        self, db: sqlite3.Connection, ledger: Ledger, retention: float, max_size: int
    ) -> None:
        path = self._path
        spare = 0 if path is None else _OPEN_JOB_BYTES * len(ledger.jobs)
        # A clock that is set years ahead must not wipe the history.
        now = min(time.time(), self._booted_at + time.monotonic())
        # First and apart, since it makes the room that a full disk lacks.
        expiry.by_age(db, ledger, now, retention)
        if path is not None and self._may_have_copy:
            fits = expiry.file_size(db) + spare <= max_size
            migration.dispose_of_copy(db, path, self.source.count, fits=fits)
            self._may_have_copy = False
        try:
            self._write(db, ledger)
        except sqlite3.OperationalError as error:
            if "locked" in str(error):
                raise
            before = expiry.file_size(db)
            expiry.by_size(db, ledger, max_size, spare)
            # Free pages are no room for the journal until the file system has them back.
            expiry.shrink(db, 0)
            if expiry.file_size(db) == before:
                raise
            self._write(db, ledger)
        if path is not None:
            database.reserve_journal(path)
        if not expiry.by_size(db, ledger, max_size, spare):
            message = "the running jobs alone exceed --state.max-size, so no ended job is kept"
            self.source.count(SourceError(Reason.LIMIT, message, "max-size"))

    def _write(self, db: sqlite3.Connection, ledger: Ledger) -> None:
        with database.transaction(db):
            tables.save_settled(db, ledger)
            if self._path is not None:
                tables.save_open(db, ledger)
        if self._path is not None:
            self._stamp = facts.Stamp.of(ledger)
        ends = [run.end_time or 0 for runs in ledger.unsaved.values() for run in runs]
        ledger.saved_until = max([ledger.saved_until, *ends])
        ledger.unsaved, ledger.reopened = {}, set()

    def _is_as_it_was_left(self) -> bool:
        """`cp` replaces a file's contents, and keeps its inode."""
        if self._connection is None or self._inode != self._inode_now():
            return False
        with self._mutex:
            try:
                # SQLite trusts its cache if the file has had as many changes as the one before.
                self._connection.execute("PRAGMA shrink_memory")
                return facts.stamp(self._connection) == self._stamp
            except sqlite3.Error:
                return False

    def _open(self, ledger: Ledger) -> Ledger:
        # A ledger that has never had the file may lack what is in it.
        self.hides_counters |= self._connection is None and ledger.polled_at is None
        with self._translating_errors(), contextlib.ExitStack() as on_failure:
            self._take_directory()
            if self._path is not None and not (self._path.exists() and self._path.stat().st_size):
                self.hides_counters = False
            db = self._connect(on_failure)
            stamp = facts.stamp(db)
            if stamp is not None and self._is_anothers(stamp, ledger):
                ledger = Ledger(ledger.linger, ledger.source)
                tables.load(db, ledger, self.source.count)
            elif stamp is None or stamp != self._stamp:
                # The runs that it has settled may be in another file.
                saved_until = min(ledger.saved_until, ledger.polled_at or 0)
                ledger.forgotten_until = max(ledger.forgotten_until, saved_until)
            on_failure.pop_all()
        self._disconnect()
        self._connection, self._inode, self._stamp = db, self._inode_now(), stamp
        self._is_attached, self._may_have_copy, self.hides_counters = True, True, False
        return ledger

    def _is_anothers(self, stamp: facts.Stamp, ledger: Ledger) -> bool:
        """An older copy is not, even from before a restart: its counters would be a step back."""
        if stamp.author == ledger.author:
            return False
        return self._stamp is None or not (stamp == self._stamp or stamp.precedes(self._stamp))

    def _connect(self, on_failure: contextlib.ExitStack) -> sqlite3.Connection:
        db = database.connect(self._path)
        on_failure.callback(db.close)
        version = database.pragma(db, "user_version")
        if version > tables.VERSION:
            self.hides_counters = False
            message = f"{self._path} has format {version}, and this release reads {tables.VERSION}"
            raise SourceError(Reason.NEWER_FORMAT, f"{message}; it is left as it is")
        if version == 1 and self._path is not None:
            db.close()
            migration.migrate(self._path, self.source.count)
            return self._connect(on_failure)
        if version != tables.VERSION and db.execute("SELECT 1 FROM sqlite_master").fetchone():
            raise database.DamagedError("it is some other program's database")
        database.prepare_to_write(db)
        if version != tables.VERSION:
            with database.transaction(db):
                tables.create(db)
        tables.add_new_columns(db)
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
            except (sqlite3.Error, database.DamagedError) as error:
                if database.is_damage(error):
                    raise self._set_aside(error) from error
                # A full disk, no permission or a lock: the file itself is sound.
                raise SourceError(Reason.UNWRITABLE, f"{self._path}: {error}") from error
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
            database.journal_of(self._path).rename(database.journal_of(aside))
        message = f"{self._path} is damaged ({cause}); it is kept as {aside}, and a new one begins"
        return SourceError(Reason.DAMAGED, message, aside)
