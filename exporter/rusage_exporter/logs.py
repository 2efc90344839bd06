"""Log lines in logfmt or JSON, as other Prometheus exporters write them."""

from __future__ import annotations

import copy
import json
import logging
import traceback
from datetime import datetime, timezone
from typing import Any, cast

from rusage_exporter import privacy
from rusage_exporter.config.settings import Settings


class LogFormatter(logging.Formatter):
    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self._as_json = settings.log_format == "json"
        self._hide_users = settings.hide_users

    def formatException(self, ei: Any) -> str:  # noqa: N802
        """An exception's own words may quote whatever was being read."""
        if not self._hide_users:
            return super().formatException(ei)
        return "".join(traceback.format_tb(ei[2])) + type(ei[1]).__name__

    def format(self, record: logging.LogRecord) -> str:
        if not self._hide_users and isinstance(record.args, tuple):
            record = copy.copy(record)
            record.args = tuple(privacy.in_full(each) for each in cast(Any, record.args))
        when = datetime.fromtimestamp(record.created, timezone.utc)
        fields = {
            "time": when.isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "msg": privacy.shown(super().format(record), hide_users=self._hide_users),
        }
        if self._as_json:
            return json.dumps(fields)
        # JSON's quoting keeps users' newlines and terminal escapes out of the log.
        return f"time={fields['time']} level={fields['level']} msg={json.dumps(fields['msg'])}"


def set_up(settings: Settings) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(LogFormatter(settings))
    logging.basicConfig(handlers=[handler], level=settings.log_level.upper(), force=True)
