"""The one way by which a user's name enters the report."""

from __future__ import annotations

from rusage_exporter.leak_report.document import Name


class UserNames:
    def __init__(self, *, masked: bool) -> None:
        self._masked = masked
        self._numbers: dict[str, int] = {}

    def of(self, user: str) -> Name:
        """Masks are numbered as they are asked for. A hash or the alphabet would tell of names."""
        number = self._numbers.setdefault(user, len(self._numbers) + 1)
        return Name(f"user-{number}" if self._masked else user)
