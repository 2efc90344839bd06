"""Whether this account can use the files that the flags name."""

from __future__ import annotations

import os
import shutil
import stat
import tempfile
from collections.abc import Iterator

from rusage_exporter.config.settings import Settings
from rusage_exporter.finding import FAIL, OK, Finding
from rusage_exporter.text import some


def check(settings: Settings) -> Iterator[Finding]:
    if settings.state_dir:
        yield _state_directory(settings.state_dir)
    if settings.reports_file:
        yield _readable("reports.file", settings.reports_file, may_be_empty=True)
    if settings.reports_command:
        yield _program(settings.reports_command[0])
    if settings.slurm_rest_token_file:
        yield _readable("slurm.rest.token-file", settings.slurm_rest_token_file, may_be_empty=False)


def _state_directory(path: str) -> Finding:
    name = "state.dir"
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
            return Finding(name, OK, f"{path} can be made")
        files = sorted(entry.path for entry in os.scandir(wanted) if entry.is_file())
    except OSError as error:
        return Finding(name, FAIL, f"cannot write in {existing}: {error.strerror}", fix)
    if locked := [file for file in files if not os.access(file, os.R_OK | os.W_OK)]:
        fix = "make this account the owner of the files in --state.dir"
        return Finding(name, FAIL, f"cannot write {some(locked)}", fix)
    return Finding(name, OK, f"{path} is writable")


def _readable(flag: str, path: str, *, may_be_empty: bool) -> Finding:
    fix = f"correct --{flag}, or let this account read the file"
    try:
        # Reading a pipe would block, or take what was meant for the exporter.
        if not stat.S_ISREG(os.stat(path).st_mode):
            return Finding(flag, FAIL, f"{path} is not a regular file", fix)
        with open(path, "rb") as file:
            is_empty = not file.read(4096).strip()
    except OSError as error:
        return Finding(flag, FAIL, f"{path}: {error.strerror}", fix)
    if is_empty and not may_be_empty:
        return Finding(flag, FAIL, f"{path} is empty", "write a token from `scontrol token` to it")
    return Finding(flag, OK, f"{path} is readable")


def _program(program: str) -> Finding:
    if found := shutil.which(program):
        return Finding("reports.command", OK, f"{found} can be run")
    fix = "give --reports.command the full path of a program that this account can run"
    return Finding("reports.command", FAIL, f"{program} is not found, or not executable", fix)
