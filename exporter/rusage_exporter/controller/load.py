"""The series of how busy a scheduler says that it is."""

from __future__ import annotations

from collections.abc import Iterator

from rusage_exporter.metric import Metric
from rusage_exporter.schedulers.client import Load
from rusage_exporter.web.exposition import Sample

METRICS = (
    QUEUED := Metric(
        "rusage_scheduler_queue_messages",
        "Messages that slurmctld has yet to send: dbd_agent to slurmdbd, and agent to the nodes.",
        ("scheduler", "queue"),
    ),
    QUEUE_LIMIT := Metric(
        "rusage_scheduler_queue_limit_messages",
        "Slurm's MaxDBDMsgs. Known only while sdiag shows 1,000 messages or more for slurmdbd.",
        ("scheduler", "queue"),
    ),
    CYCLE := Metric(
        "rusage_scheduler_cycle_seconds",
        "How long the last scheduling cycle took: main, backfill or negotiation.",
        ("scheduler", "cycle"),
    ),
    THREADS := Metric(
        "rusage_scheduler_server_threads",
        "Requests that slurmctld is serving at once, each in a thread.",
        ("scheduler",),
    ),
    DUTY_CYCLE := Metric(
        "rusage_scheduler_duty_cycle_ratio",
        "The share of its time in which a schedd was busy, by default over 20 minutes.",
        ("scheduler", "schedd"),
    ),
)


def samples(scheduler: str, load: Load) -> Iterator[Sample]:
    own = {"scheduler": scheduler}
    yield THREADS, own, load.threads
    for metric, label, figures in (
        (QUEUED, "queue", load.queued),
        (QUEUE_LIMIT, "queue", load.queue_limits),
        (CYCLE, "cycle", load.cycle_seconds),
        (DUTY_CYCLE, "schedd", load.duty_cycles),
    ):
        yield from ((metric, {**own, label: name}, value) for name, value in figures.items())
