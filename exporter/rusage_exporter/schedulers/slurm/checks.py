"""The settings of Slurm under which jobs or their usage go missing with no error."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping

from rusage_exporter.config.settings import Settings
from rusage_exporter.finding import FAIL, OK, SKIP, WARN, Finding
from rusage_exporter.health import Reason, SourceError
from rusage_exporter.privacy import Private, worded
from rusage_exporter.schedulers import command
from rusage_exporter.schedulers.layout import Host
from rusage_exporter.schedulers.scheduler import Checkup
from rusage_exporter.schedulers.slurm.commands import KEPT_VARIABLES
from rusage_exporter.schedulers.slurm.layout import SlurmLayout

# In these series, srun steps lose their CPU time until the patch release given.
_STEP_CPU_FIXED_IN = {"25.05": 7, "25.11": 3}
_RELEASE = re.compile(r"([0-9]{2}\.[0-9]{2})\.([0-9]{1,4})")
_SEES_ALL = {"Operator", "Administrator"}


def check(checkup: Checkup) -> Iterator[Finding]:
    # Never on a mere node: scontrol calls slurmctld, and doctor may run on every node at once.
    if not checkup.is_asked:
        return
    settings, timeout = checkup.settings, checkup.settings.command_timeout
    try:
        config = command.parse_settings(_run(["scontrol", "show", "config"], timeout))
        if "SLURM_VERSION" not in config:
            raise SourceError(Reason.MALFORMED, "scontrol show config printed no SLURM_VERSION")
    except SourceError as error:
        # The exporter does without scontrol, and the listings fail if slurmctld is down.
        fix = "run doctor where `scontrol show config` works"
        yield Finding("slurm.config", WARN, error.after("Slurm's settings are unchecked: "), fix)
        return
    yield Finding("slurm.config", OK, "read from scontrol")
    yield _cgroups(config)
    yield _gathering(config)
    yield _storage(config, audits="audit" in settings.collect)
    yield _release(config["SLURM_VERSION"])
    yield _private_data(config, settings, checkup.host, timeout)


def _run(arguments: list[str], timeout: float) -> str:
    environment = command.clean_environment(*KEPT_VARIABLES)
    return command.run(arguments, environment, timeout)


def _plugin(config: Mapping[str, str], setting: str) -> str | None:
    """None where it is off, which older releases print as `kind/none` and newer as `(null)`."""
    value = config.get(setting.upper(), "")
    return None if value in ("", "(null)") or value.endswith("/none") else value


def _cgroups(config: Mapping[str, str]) -> Finding:
    name, tracker = "slurm.cgroups", _plugin(config, "ProctrackType") or "none"
    if config.get("CGROUPPLUGIN") == "disabled":
        fix = "set CgroupPlugin=autodetect in cgroup.conf"
        return Finding(name, FAIL, "CgroupPlugin is disabled, so jobs get no cgroups", fix)
    if "cgroup" in tracker:
        return Finding(name, OK, f"ProctrackType is {tracker}")
    if any("cgroup" in (_plugin(config, s) or "") for s in ("TaskPlugin", "JobAcctGatherType")):
        message = f"ProctrackType is {tracker}, so a job's cgroup may lack some of its processes"
        return Finding(name, WARN, message, SlurmLayout.remedy)
    return Finding(
        name,
        FAIL,
        f"ProctrackType is {tracker}, and neither TaskPlugin nor JobAcctGatherType uses cgroups, "
        "so jobs get none",
        SlurmLayout.remedy,
    )


def _gathering(config: Mapping[str, str]) -> Finding:
    if plugin := _plugin(config, "JobAcctGatherType"):
        return Finding("slurm.gather", OK, f"JobAcctGatherType is {plugin}")
    return Finding(
        "slurm.gather",
        FAIL,
        "JobAcctGatherType is jobacct_gather/none or unset, so Slurm records no CPU time or memory",
        "set JobAcctGatherType=jobacct_gather/cgroup in slurm.conf, and restart Slurm's daemons",
    )


def _storage(config: Mapping[str, str], *, audits: bool) -> Finding:
    if plugin := _plugin(config, "AccountingStorageType"):
        return Finding("slurm.storage", OK, f"AccountingStorageType is {plugin}")
    message = "accounting storage is off, so sacct has nothing to audit"
    if not audits:
        return Finding("slurm.storage", SKIP, message)
    fix = (
        "set AccountingStorageType=accounting_storage/slurmdbd in slurm.conf, "
        "or leave audit out of --collect"
    )
    return Finding("slurm.storage", FAIL, message, fix)


def _release(version: str) -> Finding:
    release = _RELEASE.match(version)
    if release is None:
        return Finding("slurm.release", SKIP, f"unknown form of version: {version:.40}")
    series, fixed = release[1], _STEP_CPU_FIXED_IN.get(release[1], 0)
    if int(release[2]) >= fixed:
        return Finding("slurm.release", OK, f"Slurm {version}")
    # No failure, because the nodes gather the figures, and may run another release.
    return Finding(
        "slurm.release",
        WARN,
        f"Slurm {version} records a TotalCPU of 0 for every srun step",
        f"upgrade to {series}.{fixed} or later",
    )


def _private_data(
    config: Mapping[str, str], settings: Settings, host: Host, timeout: float
) -> Finding:
    name = "slurm.private-data"
    if "jobs" not in config.get("PRIVATEDATA", "").lower().split(","):
        return Finding(name, OK, "PrivateData hides no jobs")
    slurm_user = config.get("SLURMUSER", "slurm").partition("(")[0]
    if settings.slurm_rest_url:
        user, fix = settings.slurm_rest_user, f"use a token of {slurm_user}"
    else:
        user = host.users.name(os.geteuid())
        fix = f"run the exporter as {slurm_user} (User={slurm_user} in its unit)"
    if user is None:
        message = "PrivateData=jobs hides other users' jobs, unless the token is an operator's"
        return Finding(name, WARN, message, f"{fix}, and name its user with --slurm.rest.user")
    who = Private(user, instead="this account")
    if user in ("root", slurm_user) or _is_operator(user, timeout):
        sees = worded(lambda show: f"PrivateData=jobs is set, and {show(who)} sees all jobs")
        return Finding(name, OK, sees)
    hides = "PrivateData=jobs hides other users' jobs from {}, with no error"
    return Finding(
        name,
        FAIL,
        worded(lambda show: hides.format(show(who))),
        worded(lambda show: f"{fix}, or give {show(who)} AdminLevel=Operator with sacctmgr"),
    )


def _is_operator(user: str, timeout: float) -> bool:
    question = ["sacctmgr", "-nP", "show", "user", f"name={user}", "format=adminlevel"]
    try:
        return not _SEES_ALL.isdisjoint(_run(question, timeout).split())
    except SourceError:
        return False  # without slurmdbd there are no operators
