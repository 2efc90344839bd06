"""One place per scheduler: how its jobs look on a node, and how to ask its controller."""

from rusage_exporter.schedulers.htcondor import HTCONDOR
from rusage_exporter.schedulers.layout import Host, JobLayout
from rusage_exporter.schedulers.listing import Client
from rusage_exporter.schedulers.lsf import LsfLayout
from rusage_exporter.schedulers.pbs import PbsLayout
from rusage_exporter.schedulers.slurm import SLURM
from rusage_exporter.schedulers.units import UnitLayout
from rusage_exporter.settings import Settings

SCHEDULERS = {scheduler.name: scheduler for scheduler in (SLURM, HTCONDOR)}
# Those that have no client. Their jobs are the ones that the nodes report.
_LAYOUTS_ALONE = (PbsLayout, LsfLayout)


def layouts_for(host: Host, settings: Settings) -> list[JobLayout]:
    return [
        *(scheduler.layout(host, settings) for scheduler in SCHEDULERS.values()),
        *(UnitLayout(name, pattern, host, settings.rootfs) for name, pattern in settings.units),
        # Last, so that a site that finds their jobs with a --unit keeps its names.
        *(layout(host, settings) for layout in _LAYOUTS_ALONE),
    ]


def schedulers_asked(settings: Settings) -> list[str]:
    return [
        name
        for name, scheduler in SCHEDULERS.items()
        if name in settings.schedulers
        or ("auto" in settings.schedulers and scheduler.is_present(settings))
    ]


def clients_for(settings: Settings) -> dict[str, Client]:
    timeout = settings.command_timeout
    return {name: SCHEDULERS[name].client(settings, timeout) for name in schedulers_asked(settings)}
