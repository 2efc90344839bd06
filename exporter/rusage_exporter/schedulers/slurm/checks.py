"""The settings of Slurm under which jobs or their usage go missing with no error."""

from __future__ import annotations

import re
from collections.abc import Iterator

from rusage_exporter.finding import FAIL, OK, SKIP, WARN, Finding
from rusage_exporter.health import SourceError
from rusage_exporter.privacy import Private, worded
from rusage_exporter.schedulers.scheduler import Checkup
from rusage_exporter.schedulers.slurm import configuration
from rusage_exporter.schedulers.slurm.configuration import Config, options, plugin
from rusage_exporter.schedulers.slurm.layout import SlurmLayout

_OLDEST_SERIES = "20.11"
# In these series, srun steps lose their CPU time until the patch release given.
_STEP_CPU_FIXED_IN = {"25.05": 7, "25.11": 3}
_RELEASE = re.compile(r"([0-9]{2}\.[0-9]{2})\.([0-9]{1,4})")
_REMEDIES = {
    "AccountingStorageEnforce": "take nojobs and nosteps out of AccountingStorageEnforce=",
    "JobAcctGatherType": "set JobAcctGatherType=jobacct_gather/cgroup",
    "JobAcctGatherFrequency": "set JobAcctGatherFrequency=task=30",
}
_LOST = {"records": "jobs", "cpu": "CPU time", "memory": "memory"}


def check(checkup: Checkup) -> Iterator[Finding]:
    # Never on a mere node: scontrol calls slurmctld, and doctor may run on every node at once.
    if not checkup.is_asked:
        return
    settings = checkup.settings
    try:
        config = configuration.of_controller(settings.command_timeout)
    except SourceError as error:
        # The exporter does without scontrol, and the listings fail if slurmctld is down.
        fix = "run doctor where `scontrol show config` works"
        yield Finding("slurm.config", WARN, error.after("Slurm's settings are unchecked: "), fix)
        return
    audits = "audit" in settings.collect and plugin(config, "AccountingStorageType") is not None
    yield Finding("slurm.config", OK, "read from scontrol")
    yield _cgroups(config)
    yield _gathering(config, audits=audits)
    yield _storage(config)
    yield _release(config["SLURM_VERSION"])
    yield _private_data(config, checkup, audits=audits)
    yield _gpu_tres(config)


def _cgroups(config: Config) -> Finding:
    name, tracker = "slurm.cgroups", plugin(config, "ProctrackType") or "none"
    if config.get("CGROUPPLUGIN") == "disabled":
        fix = "set CgroupPlugin=autodetect in cgroup.conf"
        return Finding(name, FAIL, "CgroupPlugin is disabled, so jobs get no cgroups", fix)
    if "cgroup" in tracker:
        return Finding(name, OK, f"ProctrackType is {tracker}")
    if any("cgroup" in (plugin(config, s) or "") for s in ("TaskPlugin", "JobAcctGatherType")):
        message = f"ProctrackType is {tracker}, so a job's cgroup may lack some of its processes"
        return Finding(name, WARN, message, SlurmLayout.remedy)
    return Finding(
        name,
        FAIL,
        f"ProctrackType is {tracker}, and neither TaskPlugin nor JobAcctGatherType uses cgroups, "
        "so jobs get none",
        SlurmLayout.remedy,
    )


def _gathering(config: Config, *, audits: bool) -> Finding:
    name, found = "slurm.gather", list(configuration.unrecorded(config))
    if not found:
        return Finding(name, OK, f"JobAcctGatherType is {plugin(config, 'JobAcctGatherType')}")
    causes = list(dict.fromkeys(each.setting for each in found))
    lost = " or ".join(dict.fromkeys(_LOST[each.hides] for each in found))
    message = f"with {' and '.join(causes)}, Slurm records no {lost}"
    if not audits:
        return Finding(name, SKIP, message)
    remedies = " and ".join(_REMEDIES[cause.partition("=")[0]] for cause in causes)
    fix = f"{remedies} in slurm.conf, and restart Slurm's daemons; or leave audit out of --collect"
    # The kernel's peak needs no samples, so many such sites lack nothing.
    return Finding(name, WARN if lost == "memory" else FAIL, message, fix)


def _storage(config: Config) -> Finding:
    if storage := plugin(config, "AccountingStorageType"):
        return Finding("slurm.storage", OK, f"AccountingStorageType is {storage}")
    return Finding("slurm.storage", SKIP, "AccountingStorageType is not set, so there is no audit")


def _gpu_tres(config: Config) -> Finding:
    name = "slurm.gpu-tres"
    if "gpu" not in options(config, "GresTypes"):
        return Finding(name, OK, "GresTypes has no gpu")
    if "gres/gpu" in options(config, "AccountingStorageTRES"):
        return Finding(name, OK, "AccountingStorageTRES has gres/gpu")
    return Finding(
        name,
        WARN,
        "AccountingStorageTRES lacks gres/gpu, so squeue and sacct may not count a job's GPUs",
        "set AccountingStorageTRES=gres/gpu in slurm.conf, which needs slurmdbd; until then, "
        "only the GPUs that slurmrestd or the nodes can tell to a job count as allocated",
    )


def _release(version: str) -> Finding:
    release = _RELEASE.match(version)
    if release is None:
        return Finding("slurm.release", SKIP, f"unknown form of version: {version:.40}")
    series, fixed = release[1], _STEP_CPU_FIXED_IN.get(release[1], 0)
    if series < _OLDEST_SERIES:
        message = f"Slurm {version} puts a heterogeneous job's components in one job's cgroup"
        return Finding("slurm.release", WARN, message, f"upgrade to {_OLDEST_SERIES} or later")
    if int(release[2]) >= fixed:
        return Finding("slurm.release", OK, f"Slurm {version}")
    # No failure, because the nodes gather the figures, and may run another release.
    return Finding(
        "slurm.release",
        WARN,
        f"Slurm {version} records a TotalCPU of 0 for every srun step",
        f"upgrade to {series}.{fixed} or later",
    )


def _private_data(config: Config, checkup: Checkup, *, audits: bool) -> Finding:
    name, settings = "slurm.private-data", checkup.settings
    timeout = settings.command_timeout
    database = configuration.of_database(timeout) if audits else None
    found = configuration.private(config, database, settings)
    if not found:
        where = "slurm.conf" if database is None else "slurm.conf or slurmdbd.conf"
        return Finding(name, OK, f"PrivateData hides no jobs or nodes in {where}")
    causes = " and ".join(each.setting for each in found)
    hidden = " and ".join(dict.fromkeys(each.hides for each in found))
    owner = configuration.slurm_user(config)
    fix = f"run the exporter as {owner} (User={owner} in its unit)"
    if settings.slurm_rest_url:
        fix = f"use a token of {owner}"
    user = configuration.asking_user(settings, checkup.host.users)
    if user is None:
        message = f"with {causes}, {hidden} are hidden unless the token is an operator's"
        return Finding(name, WARN, message, f"{fix}, and name its user with --slurm.rest.user")
    who = Private(user, instead="this account")
    if configuration.sees_all(user, config, timeout):
        return Finding(name, OK, worded(lambda show: f"with {causes}, {show(who)} still sees all"))
    return Finding(
        name,
        FAIL,
        worded(lambda show: f"with {causes}, {hidden} are hidden from {show(who)}"),
        worded(lambda show: f"{fix}, or give {show(who)} AdminLevel=Operator with sacctmgr"),
    )
