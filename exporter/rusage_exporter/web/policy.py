"""Whom the server answers. It stands apart so that an open server loads no reader of files."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import ssl

    from rusage_exporter.web.passwords import Passwords


class Policy(NamedTuple):
    """By default, everyone, in plain HTTP."""

    context: ssl.SSLContext | None = None
    allows_peer: Callable[[ssl.SSLSocket], bool] | None = None
    passwords: Passwords | None = None
    # For every reply.
    headers: tuple[tuple[str, str], ...] = ()
