"""Jobs of every kind that start and end, for the test and the benchmark of leaks."""

import shutil

from tests.support.machine import HTCONDOR, SCOPE

USERS = 500
HOMES = (SCOPE, HTCONDOR, "pbs_jobs.service/jobs", "lsf/c")


def prepare(machine):
    entries = (f"user{number}:x:{50000 + number}:1\n" for number in range(USERS))
    machine.write({"etc/passwd": "".join(entries)})
    for home in HOMES:
        machine.members(home)


def start(machine, number, users=USERS):
    """Gives the job's cgroup, if it has one. Its pids are 10 times its number, and the next."""
    kind, pid, uid = number % 6, number * 10, 50000 + number % users
    if kind == 0:
        return machine.condor_job(f"{number}.0", pid, slot=f"slot1_{number}")
    path = None
    if kind == 1:
        path = machine.slurm_job(number, uid=uid)
        machine.usage(f"{path}/step_batch")
    else:
        if kind < 5:
            homes = (f"{HOMES[2]}/{number}", f"{HOMES[3]}/job.{number}.1.1")
            path = (*homes, f"xcecd-worker-{number}.service")[kind - 2]
            machine.usage(path)
            machine.members(path, pid, pid + 1)
        name = "sh" if path else "slurmstepd"
        machine.process(pid, name, title=f"{name}: [{number}.batch]", cgroup=path or "")
        machine.process(pid + 1, "work", uid=uid, parent=pid, cgroup=path or "")
    machine.io(pid, 1, 1)
    machine.io(pid + 1, number, number)
    return path


def end(machine, number, path):
    if path is not None:
        machine.remove(path)
    machine.kill(number * 10, number * 10 + 1)
    if number % 6 == 0:
        shutil.rmtree(machine.root / f"var/lib/condor/execute/dir_{number * 10}")
