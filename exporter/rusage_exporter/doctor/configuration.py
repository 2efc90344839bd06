"""A scheduler's settings, as its own command prints them."""

from __future__ import annotations

import re

_SETTING = re.compile(r"^([\w.]+)[ \t]*=(.*)$", re.MULTILINE)


def parse(output: str) -> dict[str, str]:
    """By names in upper case, since neither scheduler minds their case."""
    return {name.upper(): value.strip() for name, value in _SETTING.findall(output)}
