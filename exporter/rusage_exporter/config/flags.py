"""How a flag is declared. The command line, the file, a reload and the manual all read this."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from enum import IntEnum
from typing import Any, NamedTuple

NODE, CONTROLLER = BOTH = ("node", "controller")


class Affects(IntEnum):
    """What a reload must build anew when the flag has changed. Each includes those above it."""

    SERVER = 1
    # A node keeps following its cgroups, and only shows them differently.
    OUTPUT = 2
    COLLECTION = 3


class Flag(NamedTuple):
    name: str
    parse: Callable[[str], object]
    # Empty for a switch.
    metavar: str
    help: str
    # The exporters that take it, each with its default as a user would type it.
    defaults: Mapping[str, str | None]
    repeatable: bool
    affects: Affects
    marks_role: bool

    def default(self, command: str) -> str | None:
        """`doctor` takes the flags of both exporters."""
        return self.defaults.get(command, next(iter(self.defaults.values())))


def flag(
    name: str,
    parse: Callable[[str], object],
    metavar: str,
    meaning: str,
    *,
    of: str | tuple[str, ...],
    default: str | Mapping[str, str] | None = None,
    repeatable: bool = False,
    affects: Affects = Affects.COLLECTION,
    marks_role: bool = False,
) -> Any:
    """A field of Settings. `marks_role`: given, it tells `doctor` which exporter runs here."""
    commands = (of,) if isinstance(of, str) else of
    defaults = {c: default[c] if isinstance(default, Mapping) else default for c in commands}
    declared = Flag(name, parse, metavar, meaning, defaults, repeatable, affects, marks_role)
    typed = defaults[commands[0]]
    parsed = () if typed is None else (parse(typed),)
    value = parsed if repeatable else next(iter(parsed), None)
    return dataclasses.field(default=value, metadata={"flag": declared})
