"""`--hide-users`. It is applied only where text leaves the program, so no reader can forget it.

The exits are the log's formatter, the writer of labels, the JSON routes and `doctor`'s printout.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from typing import Any

# Labels and JSON keys whose value is a user's name or uid.
_USER_KEYS = frozenset({"user", "username", "uid", "userid"})
# Those whose value is a cgroup's path.
_PATH_KEYS = frozenset({"cgroup", "place"})
# Slurm's uid_N on v1, and systemd's user-N.slice and user@N.service.
_UID_IN_PATH = re.compile(r"(?<=/)(uid_|user-|user@)\d+")


class Private(str):
    """Text that may name users. Used as a plain string, it is the wording that names none."""

    full: str

    def __new__(cls, full: str, instead: str) -> Private:
        text = super().__new__(cls, instead)
        text.full = full
        return text


def in_full(text: str) -> str:
    return text.full if isinstance(text, Private) else text


def worded(write: Callable[[Callable[[str], str]], str]) -> Private:
    """A sentence around private text. `write` passes each such piece through its argument."""
    return Private(write(in_full), instead=write(str))


def shown(text: str, *, hide_users: bool) -> str:
    return _UID_IN_PATH.sub(_without_uid, text) if hide_users else in_full(text)


def _without_uid(found: re.Match[str]) -> str:
    return f"{found[1]}hidden"


def names_users(keys: Iterable[str]) -> bool:
    return not (_USER_KEYS.isdisjoint(keys) and _PATH_KEYS.isdisjoint(keys))


def anonymous(value: Any, key: str = "") -> Any:
    """A copy of a set of labels, or of a JSON document, in which every user is None."""
    if key in _USER_KEYS:
        return None
    if isinstance(value, list):
        return [anonymous(item, key) for item in value]
    if isinstance(value, dict):
        return {
            name: item if isinstance(item, float) else anonymous(item, name)
            for name, item in value.items()
        }
    return shown(value, hide_users=True) if key in _PATH_KEYS and value else value
