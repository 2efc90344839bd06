"""Changes several files, or none. A process that is killed leaves enough to recover from."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import re
import secrets
import shutil
import signal
import stat
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

_ENDING_SIGNALS = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM}
# Earlier releases left files of this form too, so it must stay.
_TEMPORARY = re.compile(r"\.(?P<name>.+?)(\.saved-[0-9]+)?\.[0-9a-f]{8}\.tmp")


class Change(NamedTuple):
    path: Path
    # None removes the file.
    content: bytes | None
    # The file whose owner and mode it takes, if not the one that it replaces.
    like: Path | None = None


@contextlib.contextmanager
def locked(directory: Path) -> Iterator[None]:
    """Keeps other runs out. The lock is on the directory itself, so a kill leaves no lock file."""
    made: list[Path] = []
    with contextlib.ExitStack() as stack:
        with _naming(directory):
            if not directory.exists():
                _make_directory(Path(os.path.realpath(directory)), made)
            descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
            stack.callback(os.close, descriptor)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise OSError(errno.EBUSY, "Another run of bundle is using this folder") from None
            except OSError:
                # Some network file systems have no locks, and a lone run is safe without one.
                pass
        # Only empty ones go, which is to say that nothing was written.
        stack.callback(_try_each, [path.rmdir for path in reversed(made)])
        yield


def commit(changes: Iterable[Change], journal: tuple[Path, bytes]) -> None:
    """An OSError names the file, and all is then as it was. Signals wait for the end.

    The journal is a temporary file beside the given path. It is the first to be written and the
    last to go, so after SIGKILL or a power loss it tells the next run what this one was doing.
    """
    undo: list[Callable[[], object]] = []
    made: list[Path] = []
    scratch: list[Path] = []

    def beside(path: Path) -> Path:
        scratch.append(path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp"))
        return scratch[-1]

    with _signals_held():
        try:
            path, text = journal
            with _naming(path):
                _sync_entry(_write(beside(path), text, None))
            # All that needs room on the disk comes first, so that only renames are left to fail.
            staged = []
            for path, content, like in changes:
                with _naming(path):
                    # A link that someone put in a file's place stays a link.
                    target = path if content is None else Path(os.path.realpath(path))
                    _make_directory(target.parent, made)
                    old = _keep(target, beside(target)) if os.path.lexists(target) else None
                    model = like or (old and target)
                    new = None if content is None else _write(beside(target), content, model)
                    staged.append((target, old, new))
            for target, old, new in staged:
                with _naming(target):
                    if new is None:
                        target.unlink()
                    else:
                        os.replace(new, target)
                    undo.append(partial(_restore, target, old))
                    # In order, so that a saved copy is on the disk before its original goes.
                    _sync_entry(target)
        except BaseException:
            # If a step cannot be undone, the rest stays as after a kill, journal included.
            with contextlib.suppress(OSError):
                for step in reversed(undo):
                    step()
                remove(reversed(scratch))
                _try_each(path.rmdir for path in reversed(made))
            raise
        remove(reversed(scratch))


def leftovers(path: Path) -> set[Path]:
    """Temporary files for this path and its saved copies. Under the lock, no run needs them."""
    found = set()
    for place in {path, Path(os.path.realpath(path))}:
        with contextlib.suppress(OSError):
            for name in os.listdir(place.parent):
                if (match := _TEMPORARY.fullmatch(name)) and match["name"] == place.name:
                    found.add(place.with_name(name))
    return found


def remove(paths: Iterable[Path]) -> None:
    """As far as possible: a temporary file that stays is found by the next run."""
    for path in paths:
        with contextlib.suppress(OSError):
            path.unlink()
            _sync_entry(path)


@contextlib.contextmanager
def _signals_held() -> Iterator[None]:
    before = signal.pthread_sigmask(signal.SIG_BLOCK, _ENDING_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _restore(path: Path, old: Path | None) -> None:
    if old is None:
        path.unlink()
    else:
        os.replace(old, path)
    _try_each([partial(_sync_entry, path)])


def _sync_entry(path: Path) -> None:
    """Makes the path's creation or removal outlast a power loss."""
    try:
        descriptor = os.open(path.parent, os.O_RDONLY | os.O_DIRECTORY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        # Not every file system can sync a directory, and not every writable one can be opened.
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.EACCES):
            raise


def _try_each(steps: Iterable[Callable[[], object]]) -> None:
    for step in steps:
        with contextlib.suppress(OSError):
            step()


@contextlib.contextmanager
def _naming(path: Path) -> Iterator[None]:
    """Errors would name a temporary file, or none at all."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error


def _make_directory(path: Path, made: list[Path]) -> None:
    if not path.is_dir():
        _make_directory(path.parent, made)
        path.mkdir(exist_ok=True)
        made.append(path)
        _sync_entry(path)


def _keep(path: Path, copy: Path) -> Path:
    try:
        os.link(path, copy, follow_symlinks=False)
    except OSError:
        shutil.copy2(path, copy, follow_symlinks=False)
    return copy


def _write(path: Path, content: bytes, like: Path | None) -> Path:
    with open(path, "xb") as file:
        if like is not None:
            status = like.stat()
            with contextlib.suppress(PermissionError):
                os.fchown(file.fileno(), status.st_uid, status.st_gid)
            os.fchmod(file.fileno(), stat.S_IMODE(status.st_mode))
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    return path
