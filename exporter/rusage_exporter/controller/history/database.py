"""How SQLite is opened and used, whatever is in the file."""

from __future__ import annotations

import contextlib
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path

PAGE_BYTES = 4096
# Deleting needs room for a journal too, so the journal's file stays, at a size between these.
_MIN_JOURNAL_BYTES, _MAX_JOURNAL_BYTES = 2**20, 4 * 2**20


class DamagedError(Exception):
    """The file as a whole is of no use."""


def is_damage(error: Exception) -> bool:
    """SQLite gives a corrupt file the plain DatabaseError, and every other failure a subclass."""
    if isinstance(error, sqlite3.OperationalError):
        return str(error).startswith(("no such table", "no such column"))
    return type(error) in (sqlite3.DatabaseError, DamagedError)


def connect(path: Path | None) -> sqlite3.Connection:
    """It changes nothing in the file, which may be a later release's."""
    db = sqlite3.connect(path or ":memory:", isolation_level=None, check_same_thread=False)
    db.row_factory = sqlite3.Row
    # Text that is not UTF-8 must cost its row, and not the query.
    db.text_factory = lambda raw: raw.decode(errors="replace")
    return db


def prepare_to_write(db: sqlite3.Connection) -> None:
    if not pragma(db, "page_count"):
        db.executescript(f"PRAGMA page_size = {PAGE_BYTES}; PRAGMA auto_vacuum = INCREMENTAL")
    db.executescript(
        f"PRAGMA journal_mode = PERSIST; PRAGMA journal_size_limit = {_MAX_JOURNAL_BYTES};"
        # Debian's build overwrites every page that is freed, which doubles the writing.
        "PRAGMA secure_delete = OFF; PRAGMA cache_size = -8192; PRAGMA temp_store = MEMORY;"
        # Or a view that someone has added would stop a table from being replaced.
        "PRAGMA legacy_alter_table = ON"
    )


def journal_of(path: Path | str) -> Path:
    return Path(f"{path}-journal")


def reserve_journal(path: Path) -> None:
    """After a commit. Without the room, only the way out of a full disk is lost."""
    with contextlib.suppress(OSError), journal_of(path).open("r+b") as journal:
        if os.fstat(journal.fileno()).st_size < _MIN_JOURNAL_BYTES:
            os.posix_fallocate(journal.fileno(), 0, _MIN_JOURNAL_BYTES)


def pragma(db: sqlite3.Connection, name: str) -> int:
    return int(db.execute(f"PRAGMA {name}").fetchone()[0])


@contextlib.contextmanager
def transaction(db: sqlite3.Connection) -> Iterator[None]:
    db.execute("BEGIN IMMEDIATE")
    try:
        yield
        db.commit()
    finally:
        # A commit that a reader has blocked leaves the transaction open.
        db.rollback()
