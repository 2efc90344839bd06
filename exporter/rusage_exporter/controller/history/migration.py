"""Puts a file of today's format in the place of an older one, which is only ever read."""

from __future__ import annotations

import itertools
import os
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

from rusage_exporter.controller.history import database, facts, format_1, tables
from rusage_exporter.health import Reason, SourceError

# The name of the old file, for as long as nothing but the size limit is a reason to keep it.
_SPARE_COPY = "spare_copy"


def migrate(path: Path, note: facts.Note) -> None:
    """One rename does it, so a kill leaves either the old file or the finished new one."""
    path = path.resolve()
    new, kept = path.with_name(f"{path.name}.migrating"), _name_for_copy(path)
    try:
        _remove(new)
        bad_rows = _write(path, new, kept, note)
        _keep(path, kept)
        # SQLite has played it back if it had to. It must not be there for the new file to find.
        database.journal_of(path).unlink(missing_ok=True)
        _sync(path.parent)
        os.replace(new, path)
    except database.DamagedError:
        raise
    except (sqlite3.Error, OSError) as error:
        with suppress(OSError):
            kept.unlink()
        message = f"{path} could not be migrated ({error}); it is left as it is, in format 1"
        raise SourceError(Reason.UNWRITABLE, message) from error
    finally:
        with suppress(OSError):
            _remove(new)
    _sync(path.parent)
    if bad_rows:
        message = f"{bad_rows} of the rows of format 1 could not be read, so it is kept as {kept}"
        note(SourceError(Reason.MALFORMED, message, kept.name))


def dispose_of_copy(db: sqlite3.Connection, path: Path, note: facts.Note, *, fits: bool) -> None:
    """Before the size limit first applies, so that it loses nothing that the old file had."""
    name = facts.get(db, _SPARE_COPY)
    if not isinstance(name, str):
        return
    path = path.resolve()
    kept = path.with_name(Path(name).name or path.name)
    if not fits:
        message = f"the migrated jobs exceed --state.max-size, so format 1 is kept as {kept}"
        note(SourceError(Reason.LIMIT, message, kept.name))
    elif kept.name.startswith(f"{path.name}.format-1"):
        kept.unlink(missing_ok=True)
    facts.put(db, _SPARE_COPY, None)


def _write(path: Path, new: Path, kept: Path, note: facts.Note) -> int:
    # From the start, since it names users.
    new.touch(0o600)
    shutil.copymode(path, new)
    with closing(database.connect(path)) as old, closing(database.connect(new)) as db:
        # If someone has given it a write-ahead log, that must not outlive it either.
        old.execute("PRAGMA journal_mode = DELETE")
        database.prepare_to_write(db)
        with database.transaction(db):
            tables.create(db)
            bad_rows = format_1.copy(lambda query: _read(old, query), db, note)
            facts.put(db, _SPARE_COPY, None if bad_rows else kept.name)
    database.journal_of(new).unlink(missing_ok=True)
    _sync(new)
    return bad_rows


def _read(old: sqlite3.Connection, query: str) -> Iterator[sqlite3.Row]:
    """Only what goes wrong here can be the old file's damage."""
    try:
        for row in old.execute(query):  # noqa: UP028 (`yield from` would close a closed cursor)
            yield row
    except sqlite3.Error as error:
        if database.is_damage(error):
            raise database.DamagedError(error) from error
        raise


def _name_for_copy(path: Path) -> Path:
    """One that is free, or that a migration which was killed gave to this very file."""
    endings = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
    names = (path.with_name(f"{path.name}.format-1{ending}") for ending in endings)
    return next(it for it in names if not os.path.lexists(it) or _is_link_to(it, path))


def _is_link_to(name: Path, path: Path) -> bool:
    return os.path.samestat(name.lstat(), path.stat())


def _keep(path: Path, kept: Path) -> None:
    try:
        os.link(path, kept)
    except FileExistsError:
        pass
    except OSError:
        # Some file systems have no links, and Linux allows none to another account's file.
        shutil.copy(path, kept)
        _sync(kept)


def _remove(path: Path) -> None:
    database.journal_of(path).unlink(missing_ok=True)
    path.unlink(missing_ok=True)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
