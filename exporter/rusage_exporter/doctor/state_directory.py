"""Whether the state directory can be written: the one of the flags, or of the unit."""

from __future__ import annotations

import glob
import os
import re
import tempfile
from collections.abc import Iterator

from rusage_exporter import bundle
from rusage_exporter.config.settings import Settings
from rusage_exporter.finding import FAIL, OK, WARN, Finding
from rusage_exporter.kernel.files import read_optional
from rusage_exporter.text import some

_NAME = "state.dir"
_UNIT = "rusage-controller.service"
_OWN_FILES = "make the exporter's account the owner of the files in --state.dir"


def check(settings: Settings, *, keeps_totals: bool) -> Iterator[Finding]:
    root = settings.rootfs.rstrip("/")
    installed = f"{root}/etc/systemd/system/{_UNIT}"
    is_installed = os.path.exists(installed)
    unit = installed if is_installed else f"{bundle.root()}/deploy/systemd/{_UNIT}"
    drop_ins = sorted(glob.glob(f"{glob.escape(installed)}.d/*.conf"))
    units_own = _named_in([unit, *drop_ins]) if keeps_totals else None
    if settings.state_dir is None:
        if units_own is not None:
            yield _units_directory(root + units_own)
        return
    finding = _writable(settings.state_dir)
    if is_installed and units_own not in (None, os.path.abspath(settings.state_dir)):
        message = f"the unit's --state.dir={units_own} overrides {settings.state_dir}"
        fix = "take state.dir out of the configuration file, or change ExecStart= in the unit"
        finding = finding if finding.status == FAIL else Finding(_NAME, WARN, message, fix)
    yield finding


def _named_in(unit_files: list[str]) -> str | None:
    """A drop-in's ExecStart= replaces the unit's."""
    text = "\n".join(os.fsdecode(read_optional(path) or b"") for path in unit_files)
    commands = re.findall(r"(?m)^\s*ExecStart\s*=(.*)", text.replace("\\\n", " "))
    given = re.findall(r"--state\.dir[= ]+([^\s\"']+)", commands[-1]) if commands else []
    return os.path.normpath(given[-1].replace("%S", "/var/lib")) if given else None


def _units_directory(path: str) -> Finding:
    if not os.path.lexists(path):
        return Finding(_NAME, OK, f"the unit will make {path}; without it, give --state.dir")
    owner = os.stat(path).st_uid if os.path.isdir(path) else 0
    if owner != 0 and os.geteuid() not in (0, owner):
        fix = "run doctor as the unit's User="
        return Finding(_NAME, WARN, f"{path} is another account's, and so is unchecked", fix)
    finding = _writable(path)
    if finding.status == FAIL or owner == os.geteuid() or owner == 0:
        return finding
    # Root can write anything. systemd hands the files over only if the directory is another's too.
    files = (entry for entry in os.scandir(path) if entry.is_file())
    if foreign := sorted(entry.path for entry in files if entry.stat().st_uid != owner):
        return Finding(_NAME, FAIL, f"the unit's account does not own {some(foreign)}", _OWN_FILES)
    return finding


def _writable(path: str) -> Finding:
    fix = "give --state.dir a directory of this account's (StateDirectory= in the unit), with room"
    # The directory is not made here: root's would lock the exporter's own account out.
    existing = wanted = os.path.abspath(path)
    while not os.path.lexists(existing):
        existing = os.path.dirname(existing)
    try:
        # A real write, since permissions do not show a full disk or a read-only mount.
        with tempfile.TemporaryFile(dir=existing, buffering=0) as probe:
            probe.write(b"\0")
        if existing != wanted:
            return Finding(_NAME, OK, f"{path} can be made")
        files = sorted(entry.path for entry in os.scandir(wanted) if entry.is_file())
    except OSError as error:
        return Finding(_NAME, FAIL, f"cannot write in {existing}: {error.strerror}", fix)
    if locked := [file for file in files if not os.access(file, os.R_OK | os.W_OK)]:
        return Finding(_NAME, FAIL, f"cannot write {some(locked)}", _OWN_FILES)
    return Finding(_NAME, OK, f"{path} is writable")
