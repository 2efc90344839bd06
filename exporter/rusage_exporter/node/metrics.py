"""The node's metrics, apart from the table of resources."""

from rusage_exporter.metric import Column, Metric
from rusage_exporter.usage import FROM_PROCESSES, RESOURCES

INFO = Column(
    "info", Metric("rusage_job_info", "Always 1. The user is a uid if it has no name.", ("user",))
)
_FALLBACK = Metric(
    "rusage_job_fallback_info",
    "1 where cpu, memory or io comes from /proc for want of a cgroup.",
    ("resource",),
)
START = Column("start", Metric("rusage_job_start_time_seconds", "When the job started here."))
END = Column("end", Metric("rusage_job_end_time_seconds", "When the job was found to have ended."))
FINAL = Column(
    "final",
    Metric(
        "rusage_job_usage_final",
        "For an ended job: 1 if its figures were read at its end, 0 if they are an earlier sample.",
    ),
)
FACTS = (START, END, FINAL, *(Column(n, _FALLBACK, (("resource", n),)) for n in FROM_PROCESSES))

JOBS = Metric("rusage_node_jobs", "Running jobs.", ("scheduler",))
UNMEASURED = Metric(
    "rusage_node_jobs_unmeasured",
    "Running jobs whose cpu or memory cannot be read.",
    ("scheduler", "resource"),
)
MISREAD = Metric(
    "rusage_node_jobs_misread",
    "Running jobs whose cgroup reads zero cpu or memory while their processes use it.",
    ("scheduler", "resource"),
)

PER_JOB = tuple(dict.fromkeys(column.metric for column in (INFO, *FACTS, *RESOURCES)))
PER_NODE = (JOBS, UNMEASURED, MISREAD)
