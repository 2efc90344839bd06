"""`--compat`: other exporters' series, with their names, labels and meanings.

A value that they would give as 0 for want of a reading is absent here too.
"""

from __future__ import annotations

from rusage_exporter.health import Source
from rusage_exporter.node.compat.cgroup_exporter import CgroupExporterPublisher
from rusage_exporter.node.compat.jobstats import JobstatsPublisher
from rusage_exporter.node.series import Publisher


def publisher(dialect: str, source: Source) -> Publisher:
    kind = JobstatsPublisher if dialect == "jobstats" else CgroupExporterPublisher
    return kind(source)
