"""What one check found."""

from __future__ import annotations

from typing import NamedTuple

OK, WARN, FAIL, SKIP = "ok", "warn", "fail", "skip"


class Finding(NamedTuple):
    # Scripts depend on the names, which docs/troubleshooting.md lists.
    name: str
    status: str
    message: str
    fix: str | None = None
