"""HTCondor."""

import shutil

from rusage_exporter.schedulers.books import Habits
from rusage_exporter.schedulers.htcondor.client import HTCondorClient
from rusage_exporter.schedulers.htcondor.layout import ACCOUNT, HTCondorLayout
from rusage_exporter.schedulers.scheduler import Scheduler

HTCONDOR = Scheduler(
    name=HTCondorLayout.scheduler,
    layout=HTCondorLayout,
    client=HTCondorClient,
    is_present=lambda settings: shutil.which("condor_q") is not None,
    # An evicted or held job's run ends, and is in no history.
    habits=Habits(grace=1500, sampling=600, books_every_run=False),
    daemons=(
        "condor_master",
        "condor_collector",
        "condor_negotiator",
        "condor_schedd",
        "condor_shared_port",
        "condor_startd",
    ),
    account=ACCOUNT,
    version_command=lambda daemon: ["condor_version"],
    master="condor_master",
    instance_flag="-local-name",
)
