"""The report's wording of the growth, and the order of its parts."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from statistics import median

from rusage_exporter import __version__
from rusage_exporter.leak_report import document, plots
from rusage_exporter.leak_report.document import Block, Name, Text, joined
from rusage_exporter.leak_report.evidence import Evidence
from rusage_exporter.leak_report.growth import MIN_BYTES, Growth, Rise
from rusage_exporter.leak_report.heap_text import HeapText
from rusage_exporter.leak_report.history import Daemon
from rusage_exporter.leak_report.lives import Cause
from rusage_exporter.leak_report.suspect_text import Suspects
from rusage_exporter.leak_report.user_names import UserNames
from rusage_exporter.text import counted, rough_duration, rough_size, utc_time

_MAX_RESTARTS, _MAX_OTHERS = 10, 10
_WARM_UP_SECONDS = 2 * 3600
_LATE_SECONDS = 900
_LARGE_BACKLOG = 1000


def compose(
    evidence: Evidence, others: Sequence[Daemon], until: float, *, mask_users: bool
) -> list[Block]:
    users = UserNames(masked=mask_users)
    heap = HeapText(evidence, evidence.heap, until, users) if evidence.heap else None
    on_heap = heap.verdict() if heap else []
    suspects = Suspects(evidence, users)
    is_doubted = heap is not None and heap.doubts_a_leak
    on_growth: list[Text] = [[_verdict(evidence, until, is_doubted=is_doubted)], suspects.verdict()]
    if heap and heap.has_lost:
        # Lost blocks are proof, so the growth can add to them but not speak against them.
        verdicts = [on_heap, *on_growth[: bool(evidence.leak) + suspects.are_named]]
    else:
        verdicts = [*on_growth, on_heap]
    return [
        document.Title(["Leak report: ", *describe(evidence.history.daemon)]),
        document.Verdict(joined([each for each in verdicts if each], " ")),
        document.Facts([*(heap.facts() if heap else ()), *_facts(evidence)]),
        *plots.overview(evidence),
        *(heap.sections() if heap else ()),
        *suspects.sections(),
        *_restart_table(evidence),
        document.Heading(["Notes"]),
        document.Bullets([*([note] for note in _notes(evidence, until)), *_others(others)]),
    ]


def describe(daemon: Daemon) -> Text:
    host: Text = [" on ", Name(daemon.instance)] if daemon.instance else []
    cluster: Text = [" in ", Name(daemon.cluster)] if daemon.cluster else []
    return [Name(daemon.daemon), *host, *cluster]


def _has_fallen_silent(evidence: Evidence, until: float) -> bool:
    return until - evidence.last_seen > max(_LATE_SECONDS, 2 * evidence.history.grid.step)


def _verdict(evidence: Evidence, until: float, *, is_doubted: bool) -> str:
    leaks, leaked = ("grows", "grew") if is_doubted else ("leaks", "leaked")
    leak = evidence.leak
    if evidence.growth is None:
        return "There is too little data to tell whether memory leaks."
    if leak is None:
        span = rough_duration(evidence.last_seen - evidence.first_seen)
        return f"No leak shows in {span} of history."
    rate = f"{rough_size(leak.rate * 3600)} an hour"
    if not leak.ongoing:
        return f"Memory {leaked} {rate} until about {utc_time(leak.end)}."
    if _has_fallen_silent(evidence, until):
        return f"When last seen, at {utc_time(evidence.last_seen)}, memory {leaked} {rate}."
    left = evidence.seconds_left
    outlook = "" if left is None else f", and runs out in {rough_duration(left)} without a restart"
    return f"Memory {leaks} {rate}{outlook}."


def _facts(evidence: Evidence) -> Iterator[tuple[str, Text]]:
    leak, growth = evidence.leak, evidence.growth
    if leak:
        yield "Onset", [_onset(leak)]
        lasted = leak.end - leak.start
        total = f"about {rough_size(leak.rate * lasted)} in {rough_duration(lasted)}"
        yield "Rate", [f"{rough_size(leak.rate * 3600)} an hour; {total}"]
        yield "Time to exhaustion", [_exhaustion(evidence, leak)]
    limit = (
        "no known limit" if evidence.limit is None else f"a limit of {rough_size(evidence.limit)}"
    )
    yield "Memory held", [f"{rough_size(evidence.held)} at the last sample, with {limit}"]
    yield "Restarts", [_restarts(evidence)]
    yield "Version", _version(evidence)
    if growth:
        yield "Explained by jobs", [_job_share(growth)]
    if backlog := _backlog(evidence):
        yield "Backlog for slurmdbd", [_backlog_text(backlog)]
    samples = counted(sum(len(life.held) for life in evidence.lives), "sample")
    yield (
        "History",
        [f"{utc_time(evidence.first_seen)} to {utc_time(evidence.last_seen)}, {samples}"],
    )


def _backlog(evidence: Evidence) -> list[tuple[float, int]]:
    grid, counts = evidence.history.grid, evidence.history.backlog
    return [(grid.time(n), round(count)) for n, count in enumerate(counts) if count is not None]


def _backlog_text(backlog: Sequence[tuple[float, int]]) -> str:
    last = backlog[-1][1]
    when, most = max(backlog, key=lambda sample: sample[1])
    peak = f"; {most:,} at its highest, at {utc_time(when)}" if most > last else ""
    return f"{counted(last, 'message')} at the last sample{peak}"


def _backlog_rise(evidence: Evidence, leak: Rise) -> int:
    during = [count for when, count in _backlog(evidence) if leak.start <= when <= leak.end]
    return during[-1] - during[0] if during else 0


def _onset(leak: Rise) -> str:
    if leak.from_outset:
        return f"{utc_time(leak.start)} or earlier: it already grew when this history begins"
    return f"about {utc_time(leak.start)}"


def _exhaustion(evidence: Evidence, leak: Rise) -> str:
    if not leak.ongoing:
        return "none, since the growth has stopped"
    if (left := evidence.seconds_left) is None:
        return "unknown: no memory limit is known"
    return f"{rough_duration(left)} after the last sample, if nothing restarts it"


def _restarts(evidence: Evidence) -> str:
    kinds = (Cause.RESTART, Cause.RESET)
    lives = [life for life in evidence.lives if life.cause in kinds]
    times = [evidence.history.grid.time(life.indexes[0]) for life in lives]
    if not times:
        has_starts = any(start is not None for start in evidence.history.started)
        return "none" if has_starts else "unknown: there are no start times"
    text = str(len(times))
    if len(times) > 2:
        text += (
            f", typically {rough_duration(median(b - a for a, b in zip(times, times[1:])))} apart"
        )
    leak = evidence.leak
    if leak and (hiding := sum(leak.start < when < leak.end for when in times)):
        text += f"; {hiding} during the leak, hiding its growth"
    return text


def _version(evidence: Evidence) -> Text:
    versions = evidence.versions
    if not versions:
        return ["unknown"]
    if len(versions) == 1:
        since = utc_time(versions[0].first_seen)
        return [Name(versions[0].name), f", unchanged since {since} or earlier"]
    changes: list[Text] = []
    for old, new in zip(versions, versions[1:]):
        when = utc_time(new.first_seen)
        if evidence.leak and not evidence.leak.from_outset:
            lead = evidence.leak.start - new.first_seen
            when += f", {rough_duration(abs(lead))} {'before' if lead >= 0 else 'after'} the onset"
        changes.insert(0, [Name(new.name), ", changed from ", Name(old.name), f" at {when}"])
    return joined(changes, "; before that ")


def _job_share(growth: Growth) -> str:
    rows = growth.during(growth.leak)
    if 2 * sum(growth.has_jobs[row] for row in rows) < len(rows):
        return "unknown: without job counts, load cannot be told from a leak"
    grown = sum(growth.intervals.memory[row] for row in rows)
    if grown < MIN_BYTES:
        return "there is no net growth to explain"
    share = min(1, max(0, sum(growth.from_jobs[row] for row in rows) / grown))
    when = " in the leak" if growth.leak else ""
    text = f"{share:.0%} of the {rough_size(grown)} that it grew{when}"
    per_job = growth.healthy.bytes_per_job
    return f"{text}, at {rough_size(per_job)} a job" if per_job >= 1 else text


def _restart_table(evidence: Evidence) -> Iterator[Block]:
    history = evidence.history
    rows = [
        [
            [utc_time(life.born or history.grid.time(life.indexes[0]))],
            [life.cause.value],
            [rough_size(before.held[-1])],
            [rough_size(life.held[0])],
        ]
        for before, life in zip(evidence.lives, evidence.lives[1:])
        if life.cause
    ]
    if rows:
        yield document.Heading(["Restarts"])
        if len(rows) > _MAX_RESTARTS:
            yield document.Paragraph([f"The last {_MAX_RESTARTS} of {len(rows)}."])
        header = ("When", "What", "Memory before", "After")
        yield document.Table(header, rows[-_MAX_RESTARTS:])


def _notes(evidence: Evidence, until: float) -> Iterator[str]:
    leak, growth = evidence.leak, evidence.growth
    if _has_fallen_silent(evidence, until):
        silence = rough_duration(until - evidence.last_seen)
        yield f"There are no samples in the {silence} after that history."
    if growth is None:
        yield "Judging growth takes over 30 samples between restarts, and better some hours."
    if leak and (rise := _backlog_rise(evidence, leak)) >= _LARGE_BACKLOG:
        yield (
            f"The backlog for slurmdbd rose by {rise:,} messages during the growth. slurmctld "
            "keeps them in memory until slurmdbd takes them, so they may explain it."
        )
    if leak and evidence.heap is None and evidence.history.daemon.scheduler == "slurm":
        yield "There are no heap scans. rusage-exporter heap-scan can prove that memory is lost."
    if leak and evidence.loss:
        yield (
            "Memory can grow faster than the heap loses it, because a scan does not count what "
            "lost blocks point to, nor what the allocator keeps. It grows more slowly while a leak "
            "fills what was freed."
        )
    if leak and not evidence.loss and leak.end - leak.start < _WARM_UP_SECONDS:
        yield "The growth has lasted under two hours. A warm-up or a cache can look the same."
    for step in growth.steps if growth else ():
        size, when = rough_size(step.size), utc_time(step.start)
        yield f"A step of {size} at about {when} is not counted as a leak."
    if any(life.cause is Cause.RESET for life in evidence.lives):
        yield (
            "A memory reset is a sudden fall without a new start time, as at scontrol reconfigure. "
            "If nobody reconfigured then, the daemon freed that memory itself, and had not lost it."
        )
    yield from evidence.history.notes
    yield (
        "Memory held is anonymous memory plus swap. Unexplained growth is what remains after the "
        "job count and the warm-up that follows each start. Times are in UTC."
    )
    yield f"Written by rusage-exporter {__version__}."


def _others(others: Sequence[Daemon]) -> Iterator[Text]:
    if others:
        more = f", and {len(others) - _MAX_OTHERS} more" if len(others) > _MAX_OTHERS else ""
        names = joined([describe(daemon) for daemon in others[:_MAX_OTHERS]], ", ")
        advice = "--daemon, --instance and --cluster choose another"
        yield ["This daemon was chosen by its growth. Not covered: ", *names, f"{more}. {advice}."]
