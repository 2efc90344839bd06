"""Log lines in logfmt or JSON, as other Prometheus exporters write them."""

from __future__ import annotations

import json
import logging
import traceback
from datetime import datetime, timezone
from typing import Any


class _Formatter(logging.Formatter):
    def __init__(self, style: str, *, hide_users: bool) -> None:
        super().__init__()
        self._as_json = style == "json"
        self._hide_users = hide_users

    def formatException(self, ei: Any) -> str:  # noqa: N802
        """An exception's own words may quote whatever was being read."""
        if not self._hide_users:
            return super().formatException(ei)
        return "".join(traceback.format_tb(ei[2])) + type(ei[1]).__name__

    def format(self, record: logging.LogRecord) -> str:
        when = datetime.fromtimestamp(record.created, timezone.utc)
        fields = {
            "time": when.isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "msg": super().format(record),
        }
        if self._as_json:
            return json.dumps(fields)
        # JSON's quoting keeps users' newlines and terminal escapes out of the log.
        return f"time={fields['time']} level={fields['level']} msg={json.dumps(fields['msg'])}"


def set_up(level: str, style: str, *, hide_users: bool = False) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(style, hide_users=hide_users))
    logging.basicConfig(handlers=[handler], level=level.upper(), force=True)
