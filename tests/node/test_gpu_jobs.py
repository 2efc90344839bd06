"""Which job has which GPU, through the real nvidia-ml-py and a stand-in for NVIDIA's library."""

import os
import re
import subprocess

import pytest

from rusage_exporter import bundle
from tests.support.gpus import MODEL, give
from tests.support.machine import GIB, SCOPE, slot_ad

INFO, BUSY = "job_gpu_info", "job_gpu_utilization_ratio"
MEMORY = "job_gpu_memory_used_bytes"


def held(page):
    found = {}
    for sample in page.find(INFO):
        found.setdefault(sample.labels["jobid"], set()).add(sample.labels["gpu"])
    return found


def srun(machine, jobid, pid, step=None, **variables):
    path = f"{SCOPE}/job_{jobid}/step_{step or pid}/user/task_0"
    machine.members(path, pid)
    machine.process(pid, "rank", uid=42001, cgroup=path, started=variables.pop("started", 60))
    give(machine, pid, **variables)


def prolog(machine, jobid, *devices):
    machine.write({f"run/gpustat/{device.uuid}": f"{jobid} 42001\n" for device in devices})


def test_job_has_the_gpus_it_was_given_whether_it_uses_them_or_not(machine, gpus, node):
    machine.slurm_job(7)
    give(machine, 71, SLURM_JOB_GPUS="1,2", CUDA_VISIBLE_DEVICES="0,1")
    gpus[1].run({71: 3 * GIB}, busy=87)
    page = node(machine).scrape()
    assert [sample.labels for sample in page.find(INFO)] == [
        {"scheduler": "slurm", "jobid": "7", "gpu": str(n), "uuid": gpus[n].uuid, "model": MODEL}
        for n in (1, 2)
    ]
    assert page.by("gpu", BUSY) == {"1": 0.87, "2": 0}
    assert page.by("gpu", MEMORY) == {"1": 3 * GIB, "2": 0}
    assert page.value("source_up", source="nvml") == 1
    assert page.find("source_errors_total") == []


def test_n5_leftover_directory_does_not_keep_its_gpu(machine, gpus, node):
    path = machine.slurm_job(55)
    give(machine, 551, SLURM_JOB_GPUS=0)
    watching = node(machine)
    assert held(watching.scrape()) == {"55": {"0"}}
    machine.kill(550, 551)
    machine.usage(path, populated=0)
    for step in ("slurm", "user/task_0"):
        machine.members(f"{path}/step_batch/{step}")
    machine.slurm_job(90)
    give(machine, 901, SLURM_JOB_GPUS=0)
    gpus[0].run({901: GIB}, busy=50)
    for page in (watching.scrape(after=15), node(machine).scrape()):
        assert page.value("node_jobs") == 1
        assert held(page) == {"90": {"0"}}
        assert page.by("jobid", BUSY) == {"90": 0.5}


@pytest.mark.parametrize("known_by", ["earlier environment", "earlier use", "prolog", None])
def test_n6_job_whose_step_crashed_holds_its_gpus_idle(machine, gpus, node, known_by):
    path, exporter = machine.slurm_job(60), node(machine)
    if known_by == "earlier environment":
        give(machine, 601, SLURM_JOB_GPUS="0,3")
        exporter.scrape()
    elif known_by == "earlier use":
        for index in (0, 3):
            gpus[index].run({601: GIB}, busy=99)
        exporter.scrape()
    elif known_by == "prolog":
        prolog(machine, 60, gpus[0], gpus[3])
    machine.kill(601)
    machine.members(f"{path}/step_batch/user/task_0")
    for index in (0, 3):
        gpus[index].run({}, busy=0)
    page = exporter.scrape(after=600)
    assert page.total("job_cpu_seconds_total", jobid="60") == 10
    idle = {"0": 0, "3": 0} if known_by else {}
    assert page.by("gpu", BUSY, jobid="60") == page.by("gpu", MEMORY, jobid="60") == idle


@pytest.mark.parametrize("step_started", [10, 90])
def test_n7_jobs_gpus_win_over_a_steps(machine, gpus, node, step_started):
    machine.slurm_job(7)
    srun(machine, 7, 75, SLURM_STEP_GPUS=0, started=step_started)
    give(machine, 71, SLURM_JOB_GPUS="2,3")
    assert held(node(machine).scrape()) == {"7": {"2", "3"}}


def test_n7_also_when_the_steps_were_read_a_scrape_earlier(machine, gpus, node):
    machine.slurm_job(7)
    srun(machine, 7, 75, SLURM_STEP_GPUS=0)
    exporter = node(machine)
    assert held(exporter.scrape()) == {"7": {"0"}}
    give(machine, 71, SLURM_JOB_GPUS="2,3")
    assert held(exporter.scrape(after=15)) == {"7": {"2", "3"}}


def test_on_a_jobs_other_nodes_its_steps_add_up_and_the_first_nodes_gpus_are_ignored(
    machine, gpus, node
):
    machine.slurm_job(7)
    srun(machine, 7, 75, SLURM_JOB_GPUS="0,1", SLURM_STEP_GPUS=2, SLURM_STEP_ID=0)
    exporter = node(machine)
    assert held(exporter.scrape()) == {"7": {"2"}}
    machine.kill(75)
    srun(machine, 7, 76, SLURM_JOB_GPUS="0,1", SLURM_STEP_GPUS=3, SLURM_STEP_ID=1)
    assert held(exporter.scrape(after=15)) == {"7": {"2", "3"}}


@pytest.mark.parametrize("step", ["batch", "interactive"])
@pytest.mark.parametrize(("own", "expected"), [({}, {}), ({"SLURM_JOB_GPUS": 3}, {"7": {"3"}})])
def test_job_that_was_submitted_from_a_step_does_not_have_that_steps_gpus(
    machine, gpus, node, step, own, expected
):
    machine.slurm_job(7)
    srun(machine, 7, 75, step=step, SLURM_STEP_GPUS=0, SLURM_STEP_ID=0, **own)
    assert held(node(machine).scrape()) == expected


@pytest.mark.parametrize(
    ("here", "expected"), [({}, {}), ({"SLURM_GPUS_ON_NODE": 1}, {"7": {"1"}})]
)
def test_mpiruns_step_has_the_jobs_gpus_and_one_without_gpus_has_none(
    machine, gpus, node, here, expected
):
    machine.slurm_job(7)
    srun(machine, 7, 75, SLURM_JOB_GPUS=1, SLURM_STEP_ID=0, **here)
    assert held(node(machine).scrape()) == expected


def test_interactive_step_without_a_cgroup_is_not_sruns(machine, gpus, node):
    machine.process(100, "slurmstepd", title="slurmstepd: [7.interactive]")
    machine.process(101, "bash", uid=42001, parent=100)
    give(machine, 101, SLURM_JOB_GPUS=1, SLURM_STEP_ID=4294967290)
    assert held(node(machine).scrape()) == {"7": {"1"}}


def test_n8_process_that_vanishes_costs_nothing_else(machine, gpus, node):
    machine.slurm_job(7)
    gpus[0].run({999: 5 * GIB, 71: GIB}, busy=40)
    page = node(machine).scrape()
    assert (page.value(MEMORY), page.value(BUSY)) == (GIB, 0.4)
    assert page.find("source_errors_total") == []


def test_n10_job_without_a_gpu_has_no_gpu_series(machine, gpus, node):
    machine.slurm_job(7)
    give(machine, 71, CUDA_VISIBLE_DEVICES="0")
    page = node(machine, "--compat=jobstats").scrape()
    assert page.total("job_cpu_seconds_total") == 10
    assert "gpu" not in page.text


def test_slurms_numbers_follow_the_bus_unless_the_jobs_processes_show_otherwise(
    machine, gpus, node
):
    for index in range(4):
        gpus[index].set(minor=3 - index)
    for jobid in (7, 8):
        machine.slurm_job(jobid)
    give(machine, 71, SLURM_JOB_GPUS="0,1")
    exporter = node(machine)
    assert held(exporter.scrape()) == {"7": {"0", "1"}}
    gpus[3].run({71: GIB})
    assert held(exporter.scrape()) == {"7": {"2", "3"}}


def test_prologs_record_beats_any_environment(machine, gpus, node):
    for jobid in (7, 8):
        machine.slurm_job(jobid)
        give(machine, jobid * 10 + 1, SLURM_JOB_GPUS="0,1")
    prolog(machine, 7, gpus[0])
    prolog(machine, 77, gpus[2])
    machine.write({"run/gpustat/3": "7 42001\n"})
    assert held(node(machine).scrape()) == {"7": {"0"}, "8": {"1"}}


def test_the_manuals_prolog(machine, gpus, node, commands):
    manual = (bundle.root() / "docs/gpus.md").read_text()
    (script,) = re.findall(r"(?s)```sh\n(#!/bin/sh.*?)```", manual)
    script = script.replace("/run/gpustat", f"{machine.root}/run/gpustat")
    commands.shell("nvidia-smi", f'[ "$1" = --id=2 ] && echo {gpus[2].uuid}')
    devices = f"2,9,{gpus[0].instance(1).uuid}"
    machine.slurm_job(7)
    for context, expected in (("prolog_slurmd", {"7": {"0/1", "2"}}), ("epilog_slurmd", {})):
        told = {"SLURM_SCRIPT_CONTEXT": context, "CUDA_VISIBLE_DEVICES": devices}
        subprocess.run(
            ["sh", "-c", script], env={**os.environ, **told, "SLURM_JOB_ID": "7"}, check=True
        )
        assert held(node(machine).scrape()) == expected


def test_false_claim_takes_nothing_from_the_job_that_runs_there(machine, gpus, node):
    for jobid in (7, 8):
        machine.slurm_job(jobid)
        give(machine, jobid * 10 + 1, SLURM_JOB_GPUS=0)
    gpus[0].run({71: GIB}, busy=90)
    exporter = node(machine)
    exporter.scrape()
    gpus[0].joules(5100)
    page = exporter.scrape()
    assert page.by("jobid", BUSY) == {"7": 0.9, "8": 0}
    assert page.by("jobid", "job_gpu_energy_joules_total") == {"7": 100, "8": 0}


@pytest.mark.parametrize(
    "text", ["", "9", "-1", "NoDevFiles", "GPU-", "GPU-b156e65", "٣", "9" * 5000, '"\n\udcff']
)
def test_name_that_fits_no_one_gpu_gives_none(machine, gpus, node, text):
    machine.slurm_job(7)
    srun(machine, 7, 75, SLURM_JOB_GPUS=text, SLURM_STEP_ID=text + "x")
    page = node(machine).scrape()
    assert (held(page), page.find("source_errors_total")) == ({}, [])


def test_cgroup_that_is_named_like_a_job_does_not_make_its_process_the_jobs(machine, gpus, node):
    machine.slurm_job(7)
    machine.process(500, "miner", uid=42002, cgroup="user.slice/user@42002.service/job_7")
    gpus[0].run({500: GIB}, busy=100)
    assert held(node(machine).scrape()) == {}


@pytest.mark.parametrize("seen_as", ["0::/../../slurmstepd.scope/job_7/step_batch\n", None])
def test_from_a_cgroup_namespace_or_under_hidepid(machine, gpus, node, seen_as):
    machine.slurm_job(7)
    if seen_as:
        machine.write({"proc/71/cgroup": seen_as})
    else:
        machine.kill(70, 71)
    gpus[2].run({71: GIB})
    assert node(machine).scrape().by("gpu", MEMORY, jobid="7") == {"2": GIB}


def test_job_without_a_cgroup(machine, gpus, node):
    machine.process(100, "slurmstepd", title="slurmstepd: [7.batch]")
    machine.process(101, "work", uid=42001, parent=100, environ="SLURM_JOB_GPUS=0,1\0")
    gpus[1].run({101: GIB})
    assert node(machine).scrape().by("gpu", MEMORY, jobid="7") == {"0": 0, "1": GIB}


def test_gpu_that_a_job_only_used_goes_to_the_next_that_does(machine, gpus, node):
    for jobid in (7, 8):
        machine.slurm_job(jobid)
    exporter = node(machine)
    gpus[0].run({71: GIB})
    assert held(exporter.scrape()) == {"7": {"0"}}
    gpus[0].run({81: GIB})
    assert held(exporter.scrape()) == {"8": {"0"}}


@pytest.mark.parametrize("assigned", ["GPU-b156e651,GPU-b156e653", "CUDA1, CUDA3"])
def test_htcondor_by_the_slots_ad(machine, gpus, node, assigned):
    machine.condor_job("8.0", 100)
    machine.condor_job("9.0", 200, slot="slot1_2")
    machine.write(
        {
            "dir_100/htcondor/.update.ad": f'{slot_ad("8.0")}AssignedGPUs = "{assigned}"\n',
            "dir_200/scratch/.job.ad": f'{slot_ad("9.0")}AssignedGPUs = "GPU-b156e650"\n',
        },
        "var/lib/condor/execute",
    )
    give(machine, 201, CUDA_VISIBLE_DEVICES=gpus[0].uuid)
    page = node(machine).scrape()
    assert held(page) == {"8.0": {"1", "3"}}
    assert page.by("schedd", BUSY) == {"submit.example.org": 0}


def test_htcondor_job_in_a_container_gets_its_gpus_work_and_no_memory(machine, gpus, node):
    machine.condor_job("8.0", 100)
    ad = f'{slot_ad("8.0")}AssignedGPUs = "GPU-b156e650"\n'
    machine.write({"var/lib/condor/execute/dir_100/htcondor/.update.ad": ad})
    machine.process(500, "train", uid=42001, cgroup="system.slice/docker-1f.scope")
    gpus[0].run({500: GIB}, busy=70)
    page = node(machine).scrape()
    assert (page.value(BUSY), page.value(MEMORY)) == (0.7, None)


def test_pbs_by_the_hooks_file_which_changes_when_the_job_is_resized(machine, gpus, node):
    machine.as_v1()
    for pid, name in ((10, "12[3].pbs01"), (20, "12.pbs01"), (30, "13.pbs01")):
        machine.v1_job(f"pbs_jobs.service/jobid/{name}", pid)
        machine.process(pid, "work", uid=42001)
        give(machine, pid, CUDA_VISIBLE_DEVICES=f"{gpus[0].uuid}\\,{gpus[3].uuid}")
    record = "CUDA_VISIBLE_DEVICES={}\nCUDA_DEVICE_ORDER=PCI_BUS_ID".format
    both = record(f"{gpus[1].uuid},{gpus[2].uuid}")
    machine.write({"12[3].pbs01.env": both, "12.pbs01.env": "", "13.pbs01": "n1\n"}, "mom/aux")
    exporter = node(machine, "--pbs.home=/mom")
    assert held(exporter.scrape()) == {"12[3]": {"1", "2"}, "13": {"0", "3"}}
    machine.write({"mom/aux/12[3].pbs01.env": record(gpus[1].uuid)})
    assert held(exporter.scrape(after=60))["12[3]"] == {"1"}


def test_lsf_by_its_device_cgroup_or_else_its_environment(machine, gpus, node):
    machine.as_v1()
    for index in range(4):
        gpus[index].set(minor=3 - index)
    control = "c 195:255 rwm\nc 195:254 rwm\nc 1:3 rwm\n"
    inherited = control + "".join(f"c 195:{minor} rwm\n" for minor in range(4))
    machine.cgroup("devices/lsf/c1", {"devices.list": inherited})
    for pid, allowed, given in ((41, control + "c 195:0 rwm\n", "2"), (42, inherited, "1")):
        machine.v1_job(f"lsf/c1/job.{pid}.1.1700000000", pid)
        machine.cgroup(f"devices/lsf/c1/job.{pid}.1.1700000000", {"devices.list": allowed})
        machine.process(pid, "work", uid=42001)
        give(machine, pid, CUDA_VISIBLE_DEVICES=0, CUDA_VISIBLE_DEVICES_ORIG=given)
    assert held(node(machine).scrape()) == {"41": {"3"}, "42": {"2"}}


def test_lsf_makes_an_instance_for_each_job(machine, gpus, node):
    machine.as_v1()
    exporter = node(machine)
    for pid, index in ((41, 0), (42, 4)):
        gpus[1].instance(index, gi=pid)
        machine.v1_job(f"lsf/c1/job.{pid}.1.1700000000", pid)
        machine.process(pid, "work", uid=42001)
        give(machine, pid, CUDA_VISIBLE_DEVICES=f"MIG-{gpus[1].uuid}/{pid}/0")
        assert held(exporter.scrape())[str(pid)] == {f"1/{index}"}
