"""Whether this account can use the files that the flags name."""

from __future__ import annotations

import os
import shutil
import stat
from collections.abc import Iterator

from rusage_exporter.config.settings import Settings
from rusage_exporter.finding import FAIL, OK, WARN, Finding
from rusage_exporter.web import access


def check(settings: Settings) -> Iterator[Finding]:
    if settings.web_config_file:
        yield _web_config(settings.web_config_file)
    if settings.reports_file:
        yield _readable("reports.file", settings.reports_file, may_be_empty=True)
    if settings.reports_command:
        yield _program(settings.reports_command[0])
    if settings.slurm_rest_token_file:
        yield _readable("slurm.rest.token-file", settings.slurm_rest_token_file, may_be_empty=False)


def _web_config(path: str) -> Finding:
    name = "web.config.file"
    if warning := access.watch_file(path).get().warning:
        return Finding(
            name, WARN, f"{path} {warning}", "add a user; to go without, remove the key or the flag"
        )
    return Finding(name, OK, f"{path} is valid")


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
