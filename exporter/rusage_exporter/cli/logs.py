"""Log lines in logfmt or JSON, as other Prometheus exporters write them."""

from __future__ import annotations

import json
import logging
from datetime import datetime, timezone


class _Formatter(logging.Formatter):
    def __init__(self, style: str) -> None:
        super().__init__()
        self._as_json = style == "json"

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


def set_up(level: str, style: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(style))
    logging.basicConfig(handlers=[handler], level=level.upper(), force=True)
