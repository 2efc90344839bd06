"""Changes several files, or none."""

from __future__ import annotations

import contextlib
import os
import secrets
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple


class Change(NamedTuple):
    path: Path
    # None removes the file.
    content: bytes | None
    # The file whose owner and mode it takes, if not the one that it replaces.
    like: Path | None = None


def commit(changes: Iterable[Change]) -> None:
    """An OSError names the file, and all is then as it was."""
    undo: list[Callable[[], object]] = []
    made: list[Path] = []
    scratch: list[Path] = []

    def beside(path: Path) -> Path:
        scratch.append(path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp"))
        return scratch[-1]

    try:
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
            undo.append(partial(os.replace, old, target) if old else target.unlink)
            with _naming(target):
                if new is None:
                    target.unlink()
                else:
                    os.replace(new, target)
    except BaseException:
        _try_each(reversed(undo))
        _try_each(path.unlink for path in scratch)
        _try_each(path.rmdir for path in reversed(made))
        raise
    _try_each(path.unlink for path in scratch)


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
        path.mkdir()
        made.append(path)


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
