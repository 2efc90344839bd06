"""One look at this machine, through the exporters' eyes."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from rusage_exporter import report
from rusage_exporter.controller.daemon_finder import DaemonFinder
from rusage_exporter.health import Source, SourceError
from rusage_exporter.kernel.files import DescriptorBudget
from rusage_exporter.kernel.procfs import Procfs
from rusage_exporter.kernel.users import Users
from rusage_exporter.node.exporter import NodeExporter
from rusage_exporter.report import PartReport
from rusage_exporter.schedulers import SCHEDULERS
from rusage_exporter.schedulers.layout import Host, JobLayout
from rusage_exporter.schedulers.units import UnitLayout
from rusage_exporter.settings import Settings
from rusage_exporter.web.exposition import Format

# The daemon that makes a machine one of the scheduler's compute nodes.
NODE_DAEMONS = {"slurm": "slurmd", "htcondor": "condor_startd"}


class Survey(NamedTuple):
    host: Host
    layouts: Mapping[str, JobLayout]
    # The scheduler and name of each daemon that runs.
    daemons: Sequence[tuple[str, str]]
    # Of the jobs that run. None if the node exporter cannot tell which do.
    parts: Sequence[PartReport] | None
    samples: Sequence[Sample]

    def labels(self, metric: str) -> list[dict[str, str]]:
        return [sample.labels for sample in self.samples if sample.name == metric]

    def remedy(self, scheduler: str) -> str:
        return self.layouts[scheduler].remedy


def take(settings: Settings) -> Survey:
    host = Host(Procfs(settings.procfs, Source("procfs")), Users(settings.rootfs))
    layouts: dict[str, JobLayout] = {
        **{name: UnitLayout(name, text, host, settings.rootfs) for name, text in settings.units},
        **{name: scheduler.layout(host, settings) for name, scheduler in SCHEDULERS.items()},
    }
    # The GPUs have checks of their own.
    exporter = NodeExporter(dataclasses.replace(settings, gpu="none"), DescriptorBudget(0))
    try:
        exporter.finish_lookups()
        reply, page = exporter.jobs_report(), exporter.metrics(Format()).decode()
    finally:
        exporter.close()
    parts = None
    if reply.status == HTTPStatus.OK:
        parts = [part for part in report.decode(reply.body).parts if part.end_time is None]
    samples = [s for family in text_string_to_metric_families(page) for s in family.samples]
    return Survey(host, layouts, _daemons(host.procfs, settings), parts, samples)


def _daemons(procfs: Procfs, settings: Settings) -> list[tuple[str, str]]:
    known = [(s.name, daemon) for s in SCHEDULERS.values() for daemon in s.daemons]
    kinds = list(dict.fromkeys([*known, *NODE_DAEMONS.items(), *settings.daemons]))
    try:
        found = DaemonFinder(procfs, settings).find(kinds)
    except SourceError:
        return []  # the check of /proc says why
    return [kind for kind in kinds if found[kind]]
