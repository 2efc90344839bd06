"""Which checks a machine gets, and in what order."""

from __future__ import annotations

from collections.abc import Iterator

from rusage_exporter.doctor import (
    cgroups,
    cluster,
    files,
    gpus,
    htcondor,
    jobs,
    processes,
    roles,
    slurm,
)
from rusage_exporter.doctor.finding import FAIL, Finding
from rusage_exporter.doctor.survey import Survey, take
from rusage_exporter.schedulers import schedulers_asked
from rusage_exporter.settings import Settings


def examine(settings: Settings) -> Iterator[Finding]:
    survey = take(settings)
    machine = roles.work_out(settings, survey)
    timeout = settings.command_timeout
    yield roles.describe(machine, survey, hide_users=settings.hide_users)
    # A node whose jobs are units shows nothing of itself while it is idle.
    is_node = machine.is_node or not (machine.keeps_totals or machine.watches_daemons)
    if is_node or machine.watches_daemons:
        yield processes.check_access(survey.host.procfs)
    if is_node:
        yield from cgroups.check(settings, survey)
        yield from jobs.check(survey)
        yield from gpus.check(settings, survey, machine.node_of)
    if machine.watches_daemons:
        yield processes.check_daemons(settings, survey)
    if machine.keeps_totals:
        asked = schedulers_asked(settings)
        yield from _commands_missing(settings, survey, asked)
        yield from cluster.check(settings, asked)
        # Never on a mere node: scontrol calls slurmctld, and doctor may run on every node at once.
        if "slurm" in asked:
            yield from slurm.check(settings, survey, timeout)
    runs_jobs = "htcondor" in machine.node_of
    if runs_jobs or any(scheduler == "htcondor" for scheduler, _ in survey.daemons):
        yield from htcondor.check(timeout, runs_jobs=runs_jobs, hide_users=settings.hide_users)
    yield from files.check(settings)


def _commands_missing(settings: Settings, survey: Survey, asked: list[str]) -> Iterator[Finding]:
    """`--scheduler auto` passes over a scheduler whose commands it lacks, and says nothing."""
    for name, daemon in roles.HEAD_DAEMONS.items():
        if "auto" in settings.schedulers and (name, daemon) in survey.daemons and name not in asked:
            message = f"{daemon} runs here, but its commands are not on PATH, so it is not asked"
            fix = f"add their directory to PATH, or leave {name} out of --scheduler"
            yield Finding(f"{name}.jobs", FAIL, message, fix)
