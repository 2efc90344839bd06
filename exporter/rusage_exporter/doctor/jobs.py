"""How well the node exporter measures the jobs that run now."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from rusage_exporter.doctor.survey import Survey
from rusage_exporter.finding import FAIL, OK, SKIP, WARN, Finding
from rusage_exporter.health import Reason
from rusage_exporter.node.jobs import ONLY_IO, NodeJob, Part
from rusage_exporter.resources import ESSENTIAL
from rusage_exporter.text import counted, some

_SEE_LOG = "`rusage-exporter node --once` logs each cause"

# A part of a running job, with that job.
_Parts = Sequence[tuple[NodeJob, Part]]


def check(survey: Survey) -> Iterator[Finding]:
    yield _reading(survey)
    if survey.jobs is None:
        return
    if not survey.jobs:
        for name in ("jobs.cgroups", "jobs.fallback", "jobs.measured", "jobs.ids"):
            yield Finding(name, SKIP, "no job is running")
        return
    parts = [(job, part) for job in survey.jobs for part in job.running]
    # No setting gives the others a cgroup, so the remedies of these checks would mislead.
    own = [(job, part) for job, part in parts if part.is_measurable]
    yield from (_cgroups(own), _fallback(own), _measured(own), _ids(parts))
    if elsewhere := [(job, part) for job, part in parts if not part.is_measurable]:
        yield Finding(
            "jobs.unmeasurable",
            WARN,
            f"{_counted(elsewhere)} that dockerd or a hypervisor runs, with no usage figures: "
            f"{_named(elsewhere)}",
            "nothing is broken; jobs in Apptainer or Singularity containers are measured",
        )


def _named(parts: _Parts) -> str:
    return some(f"{key.scheduler} {key.jobid}" for key in sorted(job.key for job, _ in parts))


def _counted(parts: _Parts) -> str:
    return counted(len({job for job, _ in parts}), "job")


def _remedies(parts: _Parts) -> str:
    return "; ".join(sorted({part.layout.remedy for _, part in parts}))


def _reading(survey: Survey) -> Finding:
    errors = [
        (source.name, reason)
        for source in survey.sources
        for reason in sorted(source.state().errors)
        if reason != Reason.VANISHED
    ]
    causes = some(f"{source}: {reason}" for source, reason in errors)
    refused = any(reason == Reason.PERMISSION for _, reason in errors)
    fix = f"run as root, or let this account read the files; {_SEE_LOG}" if refused else _SEE_LOG
    if survey.jobs is None:
        return Finding("jobs.read", FAIL, f"this node's jobs cannot be listed ({causes})", fix)
    running = f"{counted(len(survey.jobs), 'job')} running"
    if not errors:
        return Finding("jobs.read", OK, running)
    message = f"{running}, and some reads failed ({causes})"
    return Finding("jobs.read", FAIL if refused else WARN, message, fix)


def _cgroups(parts: _Parts) -> Finding:
    without = [(job, part) for job, part in parts if not part.incarnation]
    if not without:
        return Finding("jobs.cgroups", OK, "every job has a cgroup")
    # Where its other jobs have one, the scheduler is set up, and these may predate that.
    set_up = {job.key.scheduler for job, part in parts if part.incarnation}
    return Finding(
        "jobs.cgroups",
        WARN if all(job.key.scheduler in set_up for job, _ in without) else FAIL,
        f"{_counted(without)} with no job cgroup: {_named(without)}",
        _remedies(without),
    )


def _fallback(parts: _Parts) -> Finding:
    found = [(job, part) for job, part in parts if part.fallback - ONLY_IO]
    if not found:
        return Finding("jobs.fallback", OK, "no job is measured from /proc")
    names = " and ".join(n for n in ESSENTIAL if any(n in part.fallback for _, part in found))
    message = f"{names} measured from /proc, which misses peaks and short processes"
    return Finding("jobs.fallback", WARN, f"{message}: {_named(found)}", _remedies(found))


def _measured(parts: _Parts) -> Finding:
    found = [(job, part) for job, part in parts if set(ESSENTIAL.values()) - part.usage.keys()]
    if not found:
        return Finding("jobs.measured", OK, "every job has CPU and memory figures")
    names = (n for n, key in ESSENTIAL.items() if any(key not in part.usage for _, part in found))
    message = f"no {' or '.join(names)} figures: {_named(found)}"
    return Finding("jobs.measured", FAIL, message, f"{_remedies(found)}; {_SEE_LOG}")


def _ids(parts: _Parts) -> Finding:
    nameless = [(job, part) for job, part in parts if not part.reading(job.key).identified]
    if not nameless:
        return Finding("jobs.ids", OK, "every job has its id")
    # No failure, because any job may be caught in the moment before its id can be read.
    return Finding(
        "jobs.ids",
        WARN,
        f"{_counted(nameless)} with no id, so in no totals: {_named(nameless)}",
        "; ".join(sorted({part.layout.naming_remedy for _, part in nameless})),
    )
