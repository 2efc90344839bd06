"""The record of what was written, which tells a user's changes from an older release's files."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

NAME = ".rusage-bundle.json"
_FORMAT = 1
# What releases wrote before there was a record.
_UNRECORDED = Path(__file__).with_name("unrecorded.json")


class RecordError(Exception):
    pass


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def encode(digests: Mapping[str, str]) -> bytes:
    document = {"format": _FORMAT, "files": dict(sorted(digests.items()))}
    return f"{json.dumps(document, indent=2)}\n".encode()


def read(directory: Path, *, force: bool) -> dict[str, str]:
    """Each file's digest. With `force`, a record that cannot be used counts as none."""
    try:
        return _decode(directory / NAME)
    except FileNotFoundError:
        pass
    except RecordError:
        if not force:
            raise
    return _decode(_UNRECORDED)


def _decode(path: Path) -> dict[str, str]:
    try:
        document = json.loads(path.read_bytes())
        if document["format"] > _FORMAT:
            raise RecordError(f"{path}: a later release wrote this folder; --force goes back")
        digests = dict(document["files"].items())
        if all(_is_inside(name) and isinstance(known, str) for name, known in digests.items()):
            return digests
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        pass
    raise RecordError(f"{path}: damaged; restore it, or use --force")


def _is_inside(name: str) -> bool:
    """Files in the record may be removed."""
    path = PurePosixPath(name)
    return bool(path.parts) and name.isprintable() and not path.is_absolute() and ".." not in name
