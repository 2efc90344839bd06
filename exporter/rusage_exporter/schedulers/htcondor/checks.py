"""The settings of HTCondor on this machine that cost measurements or jobs."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping

from rusage_exporter.config.settings import Settings
from rusage_exporter.finding import FAIL, OK, WARN, Finding
from rusage_exporter.health import SourceError
from rusage_exporter.schedulers import command
from rusage_exporter.schedulers.htcondor import GRACE_SECONDS, ads, intervals, who
from rusage_exporter.schedulers.htcondor.pool import Pool
from rusage_exporter.schedulers.scheduler import Checkup
from rusage_exporter.text import some

_RELEASE = re.compile(r"(\d{1,4})\.(\d{1,4})\b")


def check(checkup: Checkup) -> Iterator[Finding]:
    timeout, runs_jobs = checkup.settings.command_timeout, checkup.runs_jobs
    if checkup.is_asked and not checkup.settings.htcondor_schedds:
        yield from _foreign_schedds(timeout)
    if checkup.is_asked and "audit" in checkup.settings.collect:
        yield from _update_intervals(checkup.settings)
    if not (runs_jobs or checkup.runs_daemons):
        return
    try:
        # This reads the local files and asks no daemon. Unlike a plain name, -dump does not fail
        # for a setting that is empty.
        config = {
            **_dump("HOOK_JOB_EXIT", timeout),
            **(_dump("BASE_CGROUP", timeout) if runs_jobs else {}),
            **(_dump("CONDOR_VERSION", timeout) if runs_jobs else {}),
        }
    except SourceError as error:
        fix = "put condor_config_val on PATH, and set CONDOR_CONFIG if the files are elsewhere"
        yield Finding(
            "htcondor.config", WARN, error.after("HTCondor's settings are unchecked: "), fix
        )
        return
    yield Finding("htcondor.config", OK, "read from condor_config_val")
    if runs_jobs:
        yield _base_cgroup(config)
        if release := _RELEASE.match(config.get("CONDOR_VERSION", "")):
            version = int(release[1]), int(release[2])
            yield _version(version, checkup.settings.cgroup_mount)
            yield _startd(version, timeout)
    yield _exit_hooks(config)


def _foreign_schedds(timeout: float) -> Iterator[Finding]:
    try:
        schedds = Pool().schedds(timeout)
    except SourceError:
        return  # the listing of jobs fails too, and says why
    foreign = [name for name, schedd in schedds.items() if not schedd.is_own]
    message = "every schedd in the collector is this pool's own"
    if foreign:
        message = f"not asked, because they only flock here: {some(sorted(foreign))}"
    yield Finding("htcondor.schedds", OK, message)


def _update_intervals(settings: Settings) -> Iterator[Finding]:
    name = "htcondor.update-intervals"
    try:
        slow = sorted({it.setting for it in intervals.restrictions(settings, GRACE_SECONDS).found})
    except SourceError:
        return
    if slow:
        message = f"{some(slow)} lets running jobs' usage lag too far to be audited"
        yield Finding(name, WARN, message, "raise --audit.grace above the two intervals' sum")
    else:
        yield Finding(name, OK, "no setting lets running jobs' usage lag beyond the grace")


def _version(version: tuple[int, int], cgroup_mount: str) -> Finding:
    name, release = "htcondor.version", f"HTCondor {version[0]}.{version[1]}"
    if version < (10, 0):
        return Finding(name, WARN, f"{release} is not supported", "upgrade to 10.0 or later")
    if version < (10, 2) and os.path.exists(f"{cgroup_mount}/cgroup.controllers"):
        message = f"{release} makes no cgroups on cgroup v2, so jobs are measured from /proc"
        fix = "upgrade HTCondor, or boot with systemd.unified_cgroup_hierarchy=0"
        return Finding(name, WARN, message, fix)
    return Finding(name, OK, release)


def _startd(version: tuple[int, int], timeout: float) -> Finding:
    name = "htcondor.startd"
    try:
        ads.run_tool([who.COMMAND, "-long"], timeout)
    except SourceError as error:
        # From 25.4 any account can read a slot's ad, some 10 s after the job's start.
        status, jobs = (FAIL, "jobs") if version < (25, 4) else (WARN, "short jobs")
        fix = (
            "put condor_who on PATH, and let this account read the startd: name this machine in "
            "its ALLOW_READ, or give the account a token with READ authorization"
        )
        return Finding(name, status, error.after(f"without root, {jobs} get no id: "), fix)
    return Finding(name, OK, "condor_who answers, which gives jobs their ids")


def _dump(pattern: str, timeout: float) -> dict[str, str]:
    return command.parse_settings(ads.run_tool(["condor_config_val", "-dump", pattern], timeout))


def _base_cgroup(config: Mapping[str, str]) -> Finding:
    name, fix = "htcondor.base-cgroup", "set BASE_CGROUP = htcondor, and restart HTCondor"
    base = config.get("STARTER.BASE_CGROUP", config.get("BASE_CGROUP"))
    if not base:
        return Finding(name, FAIL, "BASE_CGROUP is empty, so jobs get no cgroups", fix)
    return Finding(name, OK, f"BASE_CGROUP is {base}")


def _exit_hooks(config: Mapping[str, str]) -> Finding:
    hooks = [name for name, value in config.items() if name.endswith("HOOK_JOB_EXIT") and value]
    if not hooks:
        return Finding("htcondor.exit-hook", OK, "no job exit hook is configured")
    return Finding(
        "htcondor.exit-hook",
        WARN,
        f"{some(hooks)} does harm even if the hook does nothing: on HTCondor 25.14, jobs that "
        "transfer files run again and again; on 23.9 with cgroup v2, the starter kills the "
        "machine's other processes",
        f"remove {some(hooks)}; the node exporter gets final usage without a hook",
    )
