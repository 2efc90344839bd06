"""What an exporter has learnt, which outlives a reload.

A reload builds new collectors from the new settings. A collector asks here for each piece that
must outlast it, and gets the very object that the collector before it had.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeVar

_Piece = TypeVar("_Piece")


class State:
    def __init__(self, earlier: State | None = None) -> None:
        self._pieces: dict[Hashable, Any] = {}
        self._earlier = earlier._pieces if earlier else {}

    def keep(
        self, kind: Callable[..., _Piece], *arguments: Hashable, per: Hashable = None
    ) -> _Piece:
        """The one `kind(*arguments)`, made at first use. Each value of `per` has its own."""
        key = (kind, arguments, per)
        if key not in self._pieces:
            self._pieces[key] = self._earlier[key] if key in self._earlier else kind(*arguments)
        piece: _Piece = self._pieces[key]
        return piece

    def drop_unused(self) -> None:
        """Once the old collectors have stopped. Kept, a piece would be stale when next wanted."""
        earlier, self._earlier = self._earlier, {}
        _close(piece for key, piece in earlier.items() if key not in self._pieces)

    def close(self) -> None:
        _close(self._pieces.values())


def _close(pieces: Iterable[Any]) -> None:
    for piece in pieces:
        if hasattr(piece, "close"):
            piece.close()
