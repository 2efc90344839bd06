"""The command that the units start, and whether their account could."""

from __future__ import annotations

import os
import pwd
import re
import sys
from collections.abc import Iterator
from pathlib import Path

SHIPPED = "/opt/rusage-exporter/bin/rusage-exporter"
_ACCOUNT = "rusage"
_REMEDY = (
    "Install the package, or a virtual environment in /opt with the system's Python and "
    "umask 022, and run bundle from there. Or name such a command as `program` in the site file"
)


def own() -> str | None:
    """Where this installation's command is, if a unit could name it."""
    for candidate in (sys.argv[0], Path(sys.executable).with_name("rusage-exporter")):
        path = os.path.abspath(candidate)
        usable = path.isprintable() and re.fullmatch(r"""[^"'\\]*/rusage-exporter""", path)
        if usable and os.path.isfile(path):
            return path
    return None


def warnings(chosen: str | None) -> Iterator[str]:
    """`chosen` is the site file's program, which may be meant for other machines."""
    ours = own()
    program = chosen or ours or SHIPPED
    if not os.path.exists(program):
        if chosen is None:
            yield f"the units start {program}, which does not exist. {_REMEDY}"
        return
    needs = [(program, os.R_OK | os.X_OK)]
    if ours and os.path.samefile(program, ours):
        # uv and pyenv keep Python in a home, and an editable install leaves the code in one.
        needs += [(sys.executable, os.X_OK), (os.__file__, os.R_OK), (__file__, os.R_OK)]
    for path, access in needs:
        if obstacle := _obstacle(Path(path), access):
            yield (
                f"the units start {program}, which the account {_ACCOUNT} cannot run, because "
                f"{obstacle} has mode {obstacle.stat().st_mode & 0o777:03o}. {_REMEDY}"
            )
            return


def _obstacle(path: Path, access: int) -> Path | None:
    """The first thing on the way, through every link, whose mode shuts the account out."""
    for step in [*reversed(path.parents), path]:
        needed = access if step == path else os.X_OK
        if step.is_symlink():
            if obstacle := _obstacle(step.parent / os.readlink(step), needed):
                return obstacle
        elif _granted(step.stat()) & needed != needed:
            return step.resolve()
    return None


def _granted(status: os.stat_result) -> int:
    """In its lowest three bits. An account that is yet to be made will be one of the others."""
    try:
        account = pwd.getpwnam(_ACCOUNT)
    except KeyError:
        return status.st_mode
    if status.st_uid == account.pw_uid:
        return status.st_mode >> 6
    if status.st_gid in os.getgrouplist(_ACCOUNT, account.pw_gid):
        return status.st_mode >> 3
    return status.st_mode
