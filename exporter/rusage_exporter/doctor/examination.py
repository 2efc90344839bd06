"""Which checks a machine gets, and in what order."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from rusage_exporter import schedulers
from rusage_exporter.config.settings import Settings
from rusage_exporter.doctor import (
    cgroups,
    cluster,
    files,
    gpus,
    heap,
    jobs,
    processes,
    state_directory,
)
from rusage_exporter.doctor.survey import Survey, describe, roles_of, take
from rusage_exporter.finding import FAIL, Finding
from rusage_exporter.schedulers.scheduler import Checkup


def examine(settings: Settings) -> Iterator[Finding]:
    survey = take(settings)
    roles = roles_of(survey, settings)
    yield describe(roles, survey)
    # A node whose jobs are units shows nothing of itself while it is idle.
    is_node = roles.is_node or not (roles.keeps_totals or roles.watches_daemons)
    if is_node or roles.watches_daemons:
        yield processes.check_access(survey.host.procfs)
    if is_node:
        yield from cgroups.check(settings, survey)
        yield from jobs.check(survey)
        yield from gpus.check(settings, survey, roles.node_of)
    if roles.watches_daemons or (roles.is_node and settings.daemons):
        yield processes.check_daemons(settings, survey)
    yield from heap.check(settings, survey)
    asked = schedulers.asked(settings) if roles.keeps_totals else {}
    if roles.keeps_totals:
        yield from _commands_missing(settings, survey, asked)
        yield from cluster.check(settings, asked)
    for each in schedulers.SCHEDULERS:
        yield from each.checks(
            Checkup(
                settings,
                survey.host,
                is_asked=each.name in asked,
                runs_jobs=each.name in roles.node_of,
                runs_daemons=any(scheduler == each.name for scheduler, _ in survey.daemons),
            )
        )
    yield from state_directory.check(settings, keeps_totals=roles.keeps_totals)
    yield from files.check(settings)


def _commands_missing(
    settings: Settings, survey: Survey, asked: Collection[str]
) -> Iterator[Finding]:
    """`--scheduler auto` passes over a scheduler whose commands it lacks, and says nothing."""
    for name in schedulers.askable():
        head = schedulers.daemons_of(name).head
        if "auto" in settings.schedulers and survey.runs(name, head) and name not in asked:
            message = f"{head} runs here, but its commands are not on PATH, so it is not asked"
            fix = f"add their directory to PATH, or leave {name} out of --scheduler"
            yield Finding(f"{name}.jobs", FAIL, message, fix)
