"""For `--hide-users`: cgroup paths carry uids, and paths reach reports and logs."""

from __future__ import annotations

import logging
import re

# Slurm's uid_N on v1, and systemd's user-N.slice and user@N.service.
_UID = re.compile(r"(?<=/)(uid_|user-|user@)\d+")


def without_uids(text: str) -> str:
    return _UID.sub(r"\1hidden", text)


def hide_uids(record: logging.LogRecord) -> bool:
    """A filter for loggers, which lets every record pass."""
    record.msg, record.args = without_uids(record.getMessage()), None
    return True
