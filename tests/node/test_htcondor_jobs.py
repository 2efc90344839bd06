"""Naming the job in an HTCondor slot."""

import os

import pytest

from rusage_exporter import protocol
from tests.support.machine import BOOT_TIME, MIB, slot_ad

EXECUTE = "var/lib/condor/execute"
SLOT = "_var_lib_condor_execute_slot1_1@host.slice"


@pytest.fixture(autouse=True)
def no_startd(commands):
    commands.shell("condor_who", "exit 0")


def job_ad(jobid, owner="alice"):
    return f'GlobalJobId = "submit.example.org#{jobid}#1700000000"\nOwner = "{owner}"\n'


def test_slot_ad_names_the_job(machine, node):
    machine.condor_job("12.3", starter=700)
    page = node(machine).scrape()
    labels = {"scheduler": "htcondor", "jobid": "12.3", "schedd": "submit.example.org"}
    assert [sample.labels for sample in page.find("job_info")] == [{**labels, "user": "alice"}]
    assert page.value("job_cpus", **labels) == 2
    assert page.value("job_start_time_seconds") == BOOT_TIME + 40


def test_execute_directory_is_worked_out_from_the_cgroups_name(machine, node):
    machine.condor_job("12.3", starter=700, execute="/scratch/local_disk/condor")
    assert node(machine).scrape().jobids() == {"12.3"}


def test_older_layout(machine, node):
    path = "htcondor/condor_var_lib_condor_execute_slot2@host"
    machine.usage(path)
    machine.members(path, 701)
    machine.cgroup(path, {"cpu.weight": "400\n"})
    machine.process(700, "condor_starter")
    machine.process(701, "work", uid=42001, parent=700, cgroup=path)
    machine.write({f"{EXECUTE}/dir_700/.job.ad": job_ad("5.0")})
    page = node(machine).scrape()
    assert (page.users(), page.value("job_cpus")) == ({"5.0": "alice"}, 4)


def test_reused_slot_is_a_new_job(machine, node):
    path = machine.condor_job("1.0", starter=700, cpu=500)
    exporter = node(machine)
    exporter.scrape()
    machine.remove(path)
    machine.kill(700, 701)
    machine.condor_job("2.0", starter=800, cpu=3)
    page = exporter.scrape()
    assert page.by("jobid", "job_cpu_seconds_total", mode="user") == {"1.0": 500, "2.0": 3}
    assert page.by("jobid", "job_memory_rss_bytes").keys() == {"2.0"}
    assert page.value("node_jobs") == 1


def test_slot_whose_cgroup_is_kept_does_not_bill_the_next_job(machine, node):
    machine.condor_job("1.0", starter=700, cpu=500, peak=900 * MIB)
    exporter = node(machine)
    exporter.scrape()
    machine.kill(700, 701)
    machine.condor_job("2.0", starter=800, cpu=503, peak=900 * MIB)
    page = exporter.scrape()
    assert page.by("jobid", "job_cpu_seconds_total", mode="user") == {"1.0": 500, "2.0": 3}
    assert page.by("jobid", "job_memory_peak_bytes") == {"1.0": 900 * MIB}


def test_job_whose_first_process_exits_is_the_same_job(machine, node):
    path = machine.condor_job("1.0", starter=700, cpu=5)
    exporter = node(machine)
    exporter.scrape()
    machine.kill(701)
    machine.process(702, "orphan", uid=42001, cgroup=path)
    machine.members(f"{path}/{SLOT.replace('.slice', '.scope')}", 702)
    page = exporter.scrape()
    assert (page.jobids(), page.total("job_cpu_seconds_total")) == ({"1.0"}, 5)
    assert page.find("job_end_time_seconds") == []


def test_young_job_goes_by_its_slot_until_the_ad_appears(machine, node):
    machine.condor_job(None, starter=700)
    exporter = node(machine)
    assert exporter.scrape().jobids() == {SLOT}
    assert [p.identified for p in protocol.decode(exporter.exporter.serve_jobs().body).parts] == [
        False
    ]
    machine.write({f"{EXECUTE}/dir_700/htcondor/.update.ad": slot_ad("7.0")})
    assert exporter.scrape(after=10).jobids() == {"7.0"}


def test_condor_who_outranks_the_owners_ad(machine, node, commands):
    machine.condor_job(None, starter=700)
    machine.write({f"{EXECUTE}/dir_700/scratch/.job.ad": job_ad("666.0")})
    answer = f"{slot_ad('8.0')}JobPid = 900\n\n{slot_ad('7.0')}JobPid = 701\n"
    commands.shell("condor_who", f"cat <<END\n{answer}END")
    exporter = node(machine)
    exporter.exporter.finish_lookups()
    assert exporter.scrape().jobids() == {"7.0"}


def test_owners_ad_never_displaces_another_job(machine, node):
    machine.condor_job(None, starter=700)
    machine.write({f"{EXECUTE}/dir_700/scratch/.job.ad": job_ad("1.0")})
    exporter = node(machine)
    assert exporter.scrape().jobids() == {"1.0"}
    victim = machine.condor_job("1.0", starter=800, slot="slot1_2", anon=7 * MIB)
    assert exporter.scrape().by("jobid", "job_memory_rss_bytes") == {
        "1.0": 7 * MIB,
        SLOT: 100 * MIB,
    }
    machine.remove(victim)
    assert exporter.scrape().by("jobid", "job_memory_rss_bytes") == {SLOT: 100 * MIB}


def test_owners_ad_cannot_name_another_user(machine, node):
    machine.condor_job(None, starter=700)
    machine.write({f"{EXECUTE}/dir_700/scratch/.job.ad": job_ad("1.0", owner="bob")})
    assert node(machine).scrape().users() == {}


@pytest.mark.parametrize("kind", ["link", "linked directory", "fifo", "huge"])
def test_ad_that_is_no_plain_small_file_is_refused(machine, node, kind):
    machine.condor_job(None, starter=700)
    machine.write({"secret/.job.ad": job_ad("9.0")})
    ad = machine.root / EXECUTE / "dir_700/scratch/.job.ad"
    if kind == "link":
        ad.symlink_to(machine.root / "secret/.job.ad")
    elif kind == "linked directory":
        ad.parent.rmdir()
        ad.parent.symlink_to(machine.root / "secret")
    elif kind == "fifo":
        os.mkfifo(ad)
    else:
        ad.write_text(job_ad("9.0") + "#" * 2 * MIB)
    machine.condor_job("2.0", starter=800, slot="slot1_2", cpu=7)
    exporter = node(machine)
    page = exporter.scrape()
    assert page.by("jobid", "job_cpu_seconds_total", mode="user") == {SLOT: 10, "2.0": 7}
    assert page.total("source_errors_total", source="job_ads") >= 1
    machine.write({f"{EXECUTE}/dir_700/htcondor/.update.ad": slot_ad("1.0")})
    assert exporter.scrape(after=10).jobids() == {"1.0", "2.0"}


def test_ad_full_of_spaces_or_with_a_huge_name(machine, node):
    machine.condor_job(None, starter=700)
    machine.condor_job(None, starter=800, slot="slot1_2")
    ads = {
        700: job_ad("1.0").replace("submit", "s" * 999),
        800: f"A = b{' ' * 900_000}c\n{job_ad('2.0')}",
    }
    machine.write({f"{EXECUTE}/dir_{pid}/scratch/.job.ad": ad for pid, ad in ads.items()})
    assert node(machine).scrape().jobids() == {SLOT, "2.0"}


@pytest.mark.parametrize(
    ("child", "counted"), [("condor_starter", set()), ("hook", {"starter_700"})]
)
def test_what_a_starter_runs_before_the_job_leaves_no_ended_job(machine, node, child, counted):
    machine.process(700, "condor_starter")
    machine.process(710, child, parent=700, fork=True)
    exporter = node(machine)
    assert exporter.scrape().jobids() == counted
    machine.kill(710)
    machine.condor_job("1.0", starter=700)
    assert exporter.scrape().jobids() == {"1.0"}


def test_v1_oom_kill_belongs_to_the_job_that_it_ended(machine, node):
    (machine.cgroups / "cgroup.controllers").unlink()
    slot = "htcondor/condor_var_lib_condor_execute_slot1@host"

    def state(starter, jobid, kills):
        machine.cgroup(f"cpuacct/{slot}", {"cpuacct.stat": "user 100\nsystem 0\n"})
        machine.members(f"memory/{slot}", *([starter + 1] if jobid else []))
        machine.cgroup(f"memory/{slot}", {"memory.oom_control": f"under_oom 0\noom_kill {kills}\n"})
        machine.process(starter, "condor_starter")
        machine.process(starter + 1, "work", uid=42001, parent=starter, cgroup=slot)
        machine.write({f"{EXECUTE}/dir_{starter}/htcondor/.update.ad": slot_ad(jobid)})
        return exporter.scrape().by("jobid", "job_oom_kills_total")

    exporter = node(machine)
    assert state(700, "1.0", kills=0) == {"1.0": 0}
    assert state(700, None, kills=1) == {"1.0": 1}
    assert state(800, "2.0", kills=1) == {"1.0": 1, "2.0": 0}
