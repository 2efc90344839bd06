"""Reads Slurm's settings, and finds those that keep jobs, nodes or usage from the exporter."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterator, Mapping

from rusage_exporter.config.settings import Settings
from rusage_exporter.health import Reason, SourceError
from rusage_exporter.kernel.users import Users
from rusage_exporter.schedulers import command
from rusage_exporter.schedulers.client import JOBS, NODES, RECORDS, Restriction, Restrictions
from rusage_exporter.schedulers.slurm import NO_JOBS, PRIVATE_RECORDS, rest_api
from rusage_exporter.schedulers.slurm.commands import KEPT_VARIABLES

Config = Mapping[str, str]
_SEES_ALL = {"Operator", "Administrator"}
# sinfo needs the partitions as well as the nodes.
_PRIVATE = {"jobs": JOBS, "nodes": NODES, "partitions": NODES}
_USAGE = ("cpu", "memory")


def _run(arguments: list[str], timeout: float) -> str:
    if shutil.which(arguments[0]) is None:
        raise SourceError(Reason.MISSING, f"{arguments[0]} is not on PATH")
    return command.run(arguments, command.clean_environment(*KEPT_VARIABLES), timeout)


def of_controller(timeout: float) -> Config:
    config = command.parse_settings(_run(["scontrol", "show", "config"], timeout))
    if "SLURM_VERSION" not in config:
        raise SourceError(Reason.MALFORMED, "scontrol show config printed no SLURM_VERSION")
    return config


def of_database(timeout: float) -> Config | None:
    """None if slurmdbd does not tell. slurm.conf's settings come first, under the same names."""
    try:
        output = _run(["sacctmgr", "show", "config"], timeout)
    except SourceError:
        return None
    config = command.parse_settings(output.partition("SlurmDBD configuration")[2])
    return config if "PRIVATEDATA" in config else None


def plugin(config: Config, setting: str) -> str | None:
    """None where it is off, which older releases print as `kind/none` and newer as `(null)`."""
    value = config.get(setting.upper(), "")
    return None if value in ("", "(null)") or value.endswith("/none") else value


def options(config: Config, setting: str) -> list[str]:
    return re.split(r"[,\s]+", config.get(setting.upper(), "").lower())


def unrecorded(config: Config) -> Iterator[Restriction]:
    """What keeps a working accounting from holding each job's usage."""
    enforced = options(config, "AccountingStorageEnforce")
    if "nojobs" in enforced:
        yield Restriction(NO_JOBS, RECORDS)
    elif "nosteps" in enforced:
        # All usage is recorded with the steps.
        yield from (Restriction("AccountingStorageEnforce=nosteps", each) for each in _USAGE)
    if plugin(config, "JobAcctGatherType") is None:
        yield from (Restriction("JobAcctGatherType=jobacct_gather/none", each) for each in _USAGE)
    elif not {"0", "task=0"}.isdisjoint(options(config, "JobAcctGatherFrequency")):
        # The one sample is taken as the job ends.
        yield Restriction("JobAcctGatherFrequency=0", "memory")


def private(config: Config, database: Config | None, settings: Settings) -> list[Restriction]:
    """What PrivateData keeps from an ordinary account."""
    found = [
        Restriction(f"PrivateData={word} in slurm.conf", _PRIVATE[word])
        for word in options(config, "PrivateData")
        if word in _PRIVATE
    ]
    if "audit" in settings.collect and "jobs" in options(database or {}, "PrivateData"):
        found.append(Restriction(PRIVATE_RECORDS, RECORDS))
    return found


def slurm_user(config: Config) -> str:
    return config.get("SLURMUSER", "slurm").partition("(")[0]


def asking_user(settings: Settings, users: Users) -> str | None:
    if not settings.slurm_rest_url:
        return users.name(os.geteuid())
    return settings.slurm_rest_user or rest_api.user_of_token(settings.slurm_rest_token_file or "")


def sees_all(user: str, config: Config, timeout: float) -> bool:
    if user in ("root", slurm_user(config)):
        return True
    question = ["sacctmgr", "-nP", "show", "user", f"name={user}", "format=adminlevel"]
    try:
        return not _SEES_ALL.isdisjoint(_run(question, timeout).split())
    except SourceError:
        return False  # without slurmdbd there are no operators


def restrictions(settings: Settings) -> Restrictions:
    timeout = settings.command_timeout
    config = of_controller(timeout)
    audits = "audit" in settings.collect and plugin(config, "AccountingStorageType") is not None
    database = of_database(timeout) if audits else None
    found = list(unrecorded(config)) if audits else []
    if hidden := private(config, database, settings):
        user = asking_user(settings, Users("/"))
        if user is None or not sees_all(user, config, timeout):
            found += hidden
    return Restrictions(found, is_whole=database is not None or not audits)
