"""Brings a folder up to date, and loses nothing that a user has changed."""

from __future__ import annotations

import contextlib
import errno
import itertools
import os
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from rusage_exporter.bundle import record, transaction
from rusage_exporter.bundle.transaction import Change


class File(NamedTuple):
    content: bytes
    # A user's version of it is kept, and holds up no other file. Rules and dashboards depend on
    # each other, so they are not mixed in that way.
    editable: bool = False


class ChangedFilesError(Exception):
    def __init__(self, paths: list[Path]) -> None:
        self.paths = paths


@contextlib.contextmanager
def updating(directory: Path, *, force: bool) -> Iterator[Update]:
    """No other run can change the folder between our reading it and our writing it."""
    with transaction.locked(directory):
        yield Update(directory, force=force)


class Update:
    """No file is touched before `commit`."""

    def __init__(self, directory: Path, *, force: bool) -> None:
        self._directory = directory
        self._force = force
        self._before, self.site_file = record.read(directory, force=force)
        self._journals = transaction.leftovers(directory / record.NAME)
        # Each file may be as the last complete run left it, or as any interrupted run did.
        self._interrupted = [each.digests for each in record.read_journals(self._journals)]
        self._after: dict[str, str] = {}
        self._changes: list[Change] = []
        self._conflicts: list[Path] = []
        # For the user: paths that are written, and what happens to other files.
        self.written: list[Path] = []
        self.notes: list[str] = []

    def offer(self, name: str, content: bytes) -> None:
        """A file that is the user's own once they change it, with or without `force`."""
        path = self._directory / name
        present = _read(path)
        if present is None or self._is_untouched(name, present) or present == content:
            self._after[name] = record.digest(content)
            self._write(path, content, present)

    def put(self, files: Mapping[str, File]) -> None:
        for name, file in files.items():
            self._put(name, file)
        for name in sorted(self._earlier_names() - files.keys()):
            # What stands at the top is never ours to remove: the site file is there.
            if "/" in name:
                self._withdraw(name)

    def commit(self) -> None:
        self._remove_leftovers()
        if self._conflicts:
            raise ChangedFilesError(self._conflicts)
        path = self._directory / record.NAME
        content = record.encode(record.Record(self._after, self.site_file))
        last = [Change(path, content)] if _read(path) != content else []
        if changes := [*self._changes, *last]:
            # With the names that go, or their temporary files could not be found again.
            journal = record.encode(record.Record({**self._before, **self._after}))
            transaction.commit(changes, journal=(path, journal))
        # Not before now, when the record accounts for every file again.
        transaction.remove(self._journals)

    def _earlier_names(self) -> set[str]:
        return set(self._before).union(*self._interrupted)

    def _remove_leftovers(self) -> None:
        """Only beside names that are the bundle's, since the user's own files may look alike."""
        for name in self._earlier_names() | self._after.keys():
            for path in (self._directory / name, self._directory / f"{name}.new"):
                transaction.remove(transaction.leftovers(path))

    def _put(self, name: str, file: File) -> None:
        path = self._directory / name
        present = _read(path)
        self._after[name] = record.digest(file.content)
        if present is None or present == file.content or self._is_untouched(name, present):
            self._write(path, file.content, present)
        elif self._force:
            self._save(path, present)
            self._write(path, file.content, present)
        elif not file.editable:
            self._conflicts.append(path)
        else:
            self._keep(name, file.content)

    def _keep(self, name: str, content: bytes) -> None:
        """The user's version stays. What is new since the last run waits beside it."""
        path = self._directory / name
        new = path.with_name(f"{path.name}.new")
        waiting = _read(new)
        ours = waiting is not None and self._is_untouched(name, waiting)
        # An interrupted run may have left a version for other settings there.
        if self._before.get(name) != self._after[name] or (ours and waiting != content):
            if waiting is not None and not ours:
                self._save(new, waiting)
            self._changes.append(Change(new, content))
        elif waiting is None:
            self.notes.append(f"kept your {path}")
            return
        self.notes.append(f"kept your {path}; merge {new} into it, and then delete that")

    def _withdraw(self, name: str) -> None:
        """A rule file that is no longer shipped would still be loaded, beside its successor."""
        path = self._directory / name
        present = _read(path)
        if present is None:
            return
        if not self._is_untouched(name, present):
            if name not in self._before:
                # Only an interrupted run named it, and that may never have written it.
                return
            if not self._force:
                self._conflicts.append(path)
                return
            self._save(path, present)
        self._changes.append(Change(path, None))
        self.notes.append(f"removed {path}, which is no longer part of the bundle")

    def _is_untouched(self, name: str, present: bytes) -> bool:
        digest = record.digest(present)
        return any(known.get(name) == digest for known in (self._before, *self._interrupted))

    def _write(self, path: Path, content: bytes, present: bytes | None) -> None:
        if content != present:
            self._changes.append(Change(path, content))
            self.written.append(path)

    def _save(self, path: Path, content: bytes) -> None:
        names = (path.with_name(f"{path.name}.saved-{n}") for n in itertools.count(1))
        copy = next(name for name in names if not os.path.lexists(name))
        # With its mode, since a user's version may hold secrets.
        self._changes.append(Change(copy, content, like=path))
        self.notes.append(f"saved your {path} as {copy}")


def _read(path: Path) -> bytes | None:
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise OSError(errno.EINVAL, "Not a regular file", str(path))
        return path.read_bytes()
    except FileNotFoundError:
        return None
