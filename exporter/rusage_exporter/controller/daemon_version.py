"""The version of a running daemon, from the installation that it was started from."""

from __future__ import annotations

import os
import re
import shutil

from rusage_exporter.health import SourceError
from rusage_exporter.schedulers import SCHEDULERS, command

_VERSION = re.compile(r"\b[0-9]+\.[0-9]+\.[0-9]+\b")
_TIMEOUT = 10


def installed_version(scheduler: str, daemon: str, started: float) -> str | None:
    """None where that may not be what runs: after an upgrade and before the restart.

    The program comes from PATH and never from /proc, where the daemon's account could point
    it at anything.
    """
    if scheduler not in SCHEDULERS or daemon not in SCHEDULERS[scheduler].daemons:
        return None
    name, *arguments = SCHEDULERS[scheduler].version_command(daemon)
    search = os.pathsep.join([os.environ.get("PATH", os.defpath), "/usr/local/sbin", "/usr/sbin"])
    program = shutil.which(name, path=search)
    try:
        if program is None or os.stat(program).st_ctime > started + 1:
            return None
        environment = command.clean_environment("SLURM_CONF", "CONDOR_CONFIG")
        version = _VERSION.search(command.run([program, *arguments], environment, _TIMEOUT))
    except (OSError, SourceError):
        return None
    return version[0] if version else None
