"""How well the node exporter measures the jobs that run now."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from rusage_exporter.doctor.finding import FAIL, OK, SKIP, WARN, Finding, counted, some
from rusage_exporter.doctor.survey import Survey
from rusage_exporter.health import VANISHED
from rusage_exporter.report import PartReport
from rusage_exporter.usage import ESSENTIAL, JobKey

_SEE_LOG = "`rusage-exporter node --once` logs each cause"
_SLURM_CGROUPS = (
    "; for limits, also TaskPlugin=task/cgroup there, "
    "and ConstrainCores=yes and ConstrainRAMSpace=yes in cgroup.conf"
)


def check(survey: Survey) -> Iterator[Finding]:
    yield _reading(survey)
    if survey.parts is None:
        return
    if not survey.parts:
        for name in ("jobs.cgroups", "jobs.fallback", "jobs.measured", "jobs.ids"):
            yield Finding(name, SKIP, "no job is running")
        return
    yield _cgroups(survey, survey.parts)
    yield _fallback(survey, survey.parts)
    yield _measured(survey, survey.parts)
    yield _ids(survey.parts)


def _named(keys: Collection[JobKey]) -> str:
    return some(f"{key.scheduler} {key.jobid}" for key in sorted(keys))


def _remedies(survey: Survey, keys: Collection[JobKey]) -> str:
    return "; ".join(
        survey.remedy(name) + (_SLURM_CGROUPS if name == "slurm" else "")
        for name in sorted({key.scheduler for key in keys})
    )


def _reading(survey: Survey) -> Finding:
    errors = [
        (sample.labels["source"], sample.labels["reason"])
        for sample in survey.samples
        if sample.name == "rusage_source_errors_total"
        and sample.value
        and sample.labels["reason"] != VANISHED
    ]
    causes = some(f"{source}: {reason}" for source, reason in errors)
    refused = any(reason == "permission" for _, reason in errors)
    fix = f"run as root, or let this account read the files; {_SEE_LOG}" if refused else _SEE_LOG
    if survey.parts is None:
        return Finding("jobs.read", FAIL, f"this node's jobs cannot be listed ({causes})", fix)
    running = f"{counted(len({part.key for part in survey.parts}), 'job')} running"
    if not errors:
        return Finding("jobs.read", OK, running)
    message = f"{running}, and some reads failed ({causes})"
    return Finding("jobs.read", FAIL if refused else WARN, message, fix)


def _cgroups(survey: Survey, parts: Sequence[PartReport]) -> Finding:
    without = {part.key for part in parts if not part.incarnation}
    if not without:
        return Finding("jobs.cgroups", OK, "every job has a cgroup")
    # Where its other jobs have one, the scheduler is set up, and these may predate that.
    set_up = {part.scheduler for part in parts if part.incarnation}
    return Finding(
        "jobs.cgroups",
        WARN if all(key.scheduler in set_up for key in without) else FAIL,
        f"{counted(len(without), 'job')} with no job cgroup: {_named(without)}",
        _remedies(survey, without),
    )


def _fallback(survey: Survey, parts: Sequence[PartReport]) -> Finding:
    running = {part.key for part in parts}
    found = [
        (key, labels["resource"])
        for labels in survey.labels("rusage_job_fallback_info")
        if (key := JobKey(labels["scheduler"], labels["jobid"], labels.get("schedd", "")))
        in running
    ]
    if not found:
        return Finding("jobs.fallback", OK, "no job is measured from /proc")
    keys = {key for key, _ in found}
    resources = " and ".join(sorted({resource for _, resource in found}))
    message = f"{resources} measured from /proc, which misses peaks and short processes"
    return Finding("jobs.fallback", WARN, f"{message}: {_named(keys)}", _remedies(survey, keys))


def _measured(survey: Survey, parts: Sequence[PartReport]) -> Finding:
    found = [
        (part.key, resource)
        for part in parts
        for resource, key in ESSENTIAL.items()
        if key not in part.usage
    ]
    if not found:
        return Finding("jobs.measured", OK, "every job has CPU and memory figures")
    keys = {key for key, _ in found}
    resources = " or ".join(sorted({resource for _, resource in found}))
    message = f"no {resources} figures: {_named(keys)}"
    return Finding("jobs.measured", FAIL, message, f"{_remedies(survey, keys)}; {_SEE_LOG}")


def _ids(parts: Sequence[PartReport]) -> Finding:
    nameless = {part.key for part in parts if not part.identified}
    if not nameless:
        return Finding("jobs.ids", OK, "every job has its id")
    fixes = {
        "slurm": "let this account see slurmstepd, or set CgroupJobIdPaths=yes in cgroup.conf",
        "htcondor": "an HTCondor job's ad appears some 10 s after its start; if this lasts, "
        "put condor_who on PATH or run as root",
    }
    schedulers = sorted({key.scheduler for key in nameless})
    # No failure, because any job may be caught in the moment before its id can be read.
    return Finding(
        "jobs.ids",
        WARN,
        f"{counted(len(nameless), 'job')} with no id, so in no totals: {_named(nameless)}",
        "; ".join(fixes.get(name, f"check the pattern of --unit {name}") for name in schedulers),
    )
