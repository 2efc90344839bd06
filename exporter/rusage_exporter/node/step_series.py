"""`--slurm.steps`: each running step of a job, under names that no sum over jobs takes in."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence

from rusage_exporter import resources
from rusage_exporter.health import Reason, Source, SourceError
from rusage_exporter.kernel import cgroup_reader
from rusage_exporter.kernel.cgroup_files import POPULATED, UNIFIED, CgroupFile
from rusage_exporter.kernel.cgroup_reader import CgroupGoneError, CgroupReader
from rusage_exporter.kernel.cgroup_tree import Subtree, children
from rusage_exporter.kernel.files import DescriptorBudget
from rusage_exporter.kernel.limits import Directories
from rusage_exporter.metric import Column, Metric
from rusage_exporter.node.cgroups.finder import SEARCHED
from rusage_exporter.node.jobs import NodeJob, Part
from rusage_exporter.resources import Usage
from rusage_exporter.text import valid_text
from rusage_exporter.web.exposition import Format, Row, SeriesTable

_MAX_STEPS = 256
_KEYS = {
    *resources.FROM_PROCESSES["cpu"],
    *resources.FROM_PROCESSES["memory"],
    *resources.FROM_PROCESSES["io"],
    *(resources.CACHE, resources.CURRENT, resources.PEAK, resources.LIMIT, resources.OOM_KILLS),
}
_FILES = [file for file in cgroup_reader.FILES if file.provides in {*_KEYS, POPULATED}]
_LIMIT_FILES = [file for file in _FILES if file.provides == resources.LIMIT]
_METRICS = {
    metric: Metric(
        metric.name.replace("rusage_job_", "rusage_step_"),
        metric.help.replace("job's", "step's"),
        ("step", *metric.labels),
    )
    for key, metric, _ in resources.RESOURCES
    if key in _KEYS
}
PER_STEP = tuple(_METRICS.values())
_TABLE = SeriesTable(
    [Column(c.key, _METRICS[c.metric], c.labels) for c in resources.RESOURCES if c.key in _KEYS]
)


class _Step:
    """A step has a cgroup for each slurmd of this machine that it runs on."""

    def __init__(self, row: Row) -> None:
        self.row = row
        self._counters: dict[Part, Usage] = {}

    def update(self, readings: dict[Part, Usage]) -> None:
        """The counters keep the share of a cgroup that has ended before the others."""
        for part, reading in readings.items():
            counters = {key: reading[key] for key in resources.COUNTERS.intersection(reading)}
            self._counters[part] = {**self._counters.get(part, {}), **counters}
        records = {**self._counters, **readings}.values()
        keys = _KEYS.intersection(*readings.values())
        self.row.update({k: round(sum(record.get(k, 0) for record in records), 6) for k in keys})


class StepPublisher:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._steps: dict[tuple[NodeJob, str], _Step] = {}

    def write(self, jobs: Sequence[NodeJob], page_format: Format) -> list[bytes]:
        known, self._steps = self._steps, {}
        for job in jobs:
            found: dict[str, dict[Part, Usage]] = {}
            for part in job.running:
                with self._source.contained():
                    for name, reading in self._read_steps(part):
                        found.setdefault(valid_text(name), {})[part] = reading
            for name, readings in found.items():
                step = known.get((job, name)) or _Step(_TABLE.row(job.key, step=name))
                step.update(readings)
                self._steps[job, name] = step
        return _TABLE.write([step.row for step in self._steps.values()], page_format)

    def _read_steps(self, part: Part) -> Iterator[tuple[str, Usage]]:
        prefix = part.layout.step_prefix
        if prefix is None:
            return
        roots = set(part.directories.values())
        listed = {name for root in roots for name in children(root, _MAX_STEPS + 1)}
        if len(listed) > _MAX_STEPS:
            message = f"{part.place} has more than {_MAX_STEPS} steps, so none has series"
            self._source.count(SourceError(Reason.LIMIT, message, "steps"))
            return
        for name in sorted(name for name in listed if name.startswith(prefix) and name != prefix):
            candidates = {n: f"{path}/{name}" for n, path in part.directories.items()}
            directories = {n: path for n, path in candidates.items() if os.path.isdir(path)}
            reading = self._read(directories, _FILES)
            if reading and not _has_ended(directories, reading):
                limit = self._limit(directories, part.layout.tasks_cgroup, reading)
                yield name.removeprefix(prefix), {**reading, **limit}

    def _limit(self, directories: Directories, tasks: str | None, own: Usage) -> Usage:
        """On v2 Slurm limits the cgroup of the step's tasks, so as to spare its step daemon."""
        if tasks is None or UNIFIED not in directories:
            return {}
        below = self._read({UNIFIED: f"{directories[UNIFIED]}/{tasks}"}, _LIMIT_FILES)
        return {key: min(limit, own.get(key, limit)) for key, limit in below.items()}

    def _read(self, directories: Directories, files: Sequence[CgroupFile]) -> Usage:
        """Steps come and go in seconds, so their files are not held open."""
        try:
            return CgroupReader(directories, DescriptorBudget(0), self._source, files).read()
        except CgroupGoneError:
            return {}


def _has_ended(directories: Directories, reading: Usage) -> bool:
    if POPULATED in reading:
        return not reading[POPULATED]
    # v1 does not say, and Slurm can leave a step's directories behind.
    holder = next((directories[name] for name in SEARCHED if name in directories), None)
    try:
        return holder is not None and not Subtree(holder).some_processes()
    except (OSError, ValueError):
        return False
