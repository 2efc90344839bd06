"""Jobs that start and end between two scrapes, under each scheduler."""

import os
import re
import subprocess
import sys

import pytest

from rusage_exporter import protocol
from tests.cluster import schedulers
from tests.cluster.schedulers import USER, as_user, output
from tests.support.exporters import COMMAND, eventually, get, scrape
from tests.support.machine import MIB

JOBS, MIN_CAUGHT, MEBIBYTES = 20, 19, 30
# Holds memory, spins for a second, and leaves its own account of its CPU time in a file.
WORKLOAD = f"""#!/usr/bin/python3 -S
import os, sys, time
held = b"x" * ({MEBIBYTES} << 20)
end = time.time() + 1
while time.time() < end:
    sum(range(20000))
with open(sys.argv[0] + "." + os.environ.get("SLURM_JOB_ID", sys.argv[-1]), "w") as account:
    account.write(str(time.process_time()))
os._exit(0)
"""

pytestmark = pytest.mark.skipif(
    os.getuid() != 0 or not os.path.exists("/sys/fs/cgroup/cgroup.controllers"),
    reason="needs root and cgroup v2",
)


def slurm(program):
    if not schedulers.slurm_nodes():
        pytest.skip("needs slurmd on this machine")
    options = [f"--array=1-{JOBS}%4", f"--nodelist={schedulers.slurm_nodes()[0]}", "--mem=100"]
    as_user("sbatch", "--wait", *options, "-o/dev/null", "--wrap", program, cwd=program.parent)
    return "slurm"


def htcondor(program):
    if not schedulers.has_htcondor():
        pytest.skip("needs a startd on this machine")
    log = program.parent / "condor.log"
    # Few at a time, so that slots and their cgroups' names are reused.
    description = (
        f"executable={program}\narguments=$(ClusterId).$(ProcId)\nrequest_memory=100\nlog={log}\n"
        f"request_cpus=TotalSlotCpus >= 4 ? int(TotalSlotCpus / 4) : 1\n"
        f"should_transfer_files=NO\nqueue {JOBS}\n"
    )
    answer = as_user("condor_submit", "-terse", input=description, cwd=program.parent)
    try:
        eventually(lambda: log.read_text().count("Job terminated.") == JOBS, seconds=900)
    finally:
        subprocess.run(["condor_rm", re.search(r"\d+", answer)[0]], capture_output=True)
    return "htcondor"


def unit(program):
    if not os.path.isdir("/run/systemd/system"):
        pytest.skip("needs systemd")
    for index in range(JOBS):
        jobid = f"{os.getpid()}{index:02}"
        options = ["--quiet", "--wait", "--collect", f"--uid={USER}"]
        output("systemd-run", *options, f"--unit=xcecd-worker-{jobid}", program, jobid)
    return "xce"


@pytest.mark.parametrize("run_jobs", [slurm, htcondor, unit])
def test_one_second_jobs_with_no_scrape(children, workdir, run_jobs):
    program = workdir / f"short-{run_jobs.__name__}"
    program.write_text(WORKLOAD)
    program.chmod(0o755)
    address = children.serve("node", [*COMMAND, "node", "--linger=1h"])
    scrape(address)

    scheduler = run_jobs(program)

    accounts = {
        path.name.partition(".")[2]: float(path.read_text())
        for path in workdir.glob(f"{program.name}.*")
    }
    assert len(accounts) == JOBS

    def ended_parts():
        parts = protocol.decode(get(address, protocol.ROUTE).content).parts
        ours = [part for part in parts if part.scheduler == scheduler and part.jobid in accounts]
        return all(part.end_time for part in ours) and [ours]

    (parts,) = eventually(ended_parts)
    page, caught, final, excess = scrape(address), set(), set(), []
    for jobid, own_cpu in accounts.items():
        job = {"scheduler": scheduler, "jobid": jobid}
        cpu = page.total("job_cpu_seconds_total", **job) or 0
        peak = page.value("job_memory_peak_bytes", **job) or 0
        # The process's own count begins at its fork, a moment before it enters the cgroup.
        if cpu > 0.9 * own_cpu and peak > MEBIBYTES * MIB:
            caught.add(jobid)
            excess.append(cpu - own_cpu)
        if page.value("job_usage_final", **job):
            final.add(jobid)
    named = [jobid for jobid in accounts if page.users().get(jobid) == USER]
    print(
        f"\n{scheduler}: of {JOBS} jobs, {len(caught)} have id, CPU time and peak memory, "
        f"{len(final)} are final and {len(named)} have their user; CPU time is the job's own count "
        f"{min(excess, default=0):+.3f} to {max(excess, default=0):+.3f} s"
    )
    print((children.directory / "node.log").read_text(), file=sys.stderr)
    assert len(caught) >= MIN_CAUGHT
    assert final <= caught
    assert {part.jobid for part in parts if part.final} == final
