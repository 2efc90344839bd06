"""The node's metrics, apart from the table of resources."""

from rusage_exporter.metric import Column, Metric
from rusage_exporter.usage import ESSENTIAL, RESOURCES

INFO = Column(
    "info", Metric("rusage_job_info", "Always 1. The user is a uid if it has no name.", ("user",))
)
_FALLBACK = Metric(
    "rusage_job_fallback_info",
    "1 where cpu or memory comes from /proc for want of a cgroup.",
    ("resource",),
)
# Not a third resource of the above, which sites alert on: this one is usual, and is no fault.
_IO_FROM_PROC = Metric(
    "rusage_job_io_from_proc_info", "1 where I/O comes from /proc for want of an io controller."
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
FACTS = (
    START,
    END,
    FINAL,
    *(Column(name, _FALLBACK, (("resource", name),)) for name in ESSENTIAL),
    Column("io", _IO_FROM_PROC),
)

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
