"""The record of what was written, which tells a user's changes from an older release's files."""

from __future__ import annotations

import contextlib
import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath
from typing import NamedTuple

NAME = ".rusage-bundle.json"
_FORMAT = 1
# What releases wrote before there was a record.
_UNRECORDED = Path(__file__).with_name("unrecorded.json")


class RecordError(Exception):
    pass


class Record(NamedTuple):
    # By each file's path within the folder.
    digests: Mapping[str, str]
    # Where the settings came from, if not from the folder's own file.
    site_file: str | None = None


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def encode(record: Record) -> bytes:
    files = dict(sorted(record.digests.items()))
    document = {"format": _FORMAT, "site_file": record.site_file, "files": files}
    return f"{json.dumps(document, indent=2)}\n".encode()


def read(directory: Path, *, force: bool) -> Record:
    """With `force`, a record that cannot be used counts as none."""
    try:
        return _decode(directory / NAME)
    except FileNotFoundError:
        pass
    except RecordError:
        if not force:
            raise
    return _decode(_UNRECORDED)


def read_journals(paths: Iterable[Path]) -> list[Record]:
    """What interrupted runs meant to record. A run whose journal is cut short changed nothing."""
    records = []
    for path in paths:
        with contextlib.suppress(OSError, RecordError):
            if path.is_file():
                records.append(_decode(path))
    return records


def _decode(path: Path) -> Record:
    try:
        document = json.loads(path.read_bytes())
        if document["format"] > _FORMAT:
            raise RecordError(f"{path}: a later release wrote this folder; --force goes back")
        digests = dict(document["files"].items())
        site_file = document.get("site_file")
        if (site_file is None or site_file.isprintable()) and all(
            _is_inside(name) and isinstance(known, str) for name, known in digests.items()
        ):
            return Record(digests, site_file)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        pass
    raise RecordError(f"{path}: damaged; restore it, or use --force")


def _is_inside(name: str) -> bool:
    """Files in the record may be removed."""
    path = PurePosixPath(name)
    return bool(path.parts) and name.isprintable() and not path.is_absolute() and ".." not in name
