"""Jobs that have no cgroup."""

from tests.support.machine import MIB, slot_ad


def step(machine, pid, name, *, cpu=0):
    machine.process(pid, "slurmstepd", title=f"slurmstepd: [{name}]")
    machine.process(pid + 1, "work", uid=42001, parent=pid, cpu=cpu, anon=9 * MIB)


def test_slurm_without_cgroups_is_measured_and_the_setting_is_named(machine, node, caplog):
    exporter = node(machine)
    exporter.scrape()
    step(machine, 100, "7.batch", cpu=2)
    step(machine, 200, "7.0", cpu=3)
    exporter.scrape()
    page = exporter.scrape()
    assert page.users() == {"7": "alice"}
    assert page.by("resource", "job_fallback_info") == {"cpu": 1, "memory": 1}
    assert (page.total("job_cpu_seconds_total"), page.value("job_tasks")) == (5, 4)
    assert page.value("job_memory_rss_bytes") == 20 * MIB
    assert caplog.text.count("ProctrackType=proctrack/cgroup") == 1


def test_ended_step_keeps_its_time_and_ended_job_lingers(machine, node):
    step(machine, 100, "7.batch", cpu=2)
    step(machine, 200, "7.0", cpu=3)
    exporter = node(machine)
    exporter.scrape()
    machine.kill(200, 201)
    assert exporter.scrape().total("job_cpu_seconds_total") == 5
    machine.kill(100, 101)
    page = exporter.scrape()
    assert (page.total("job_cpu_seconds_total"), page.value("node_jobs")) == (5, 0)


def test_orphan_and_its_later_children_stay_in_the_job(machine, node):
    step(machine, 100, "7.batch")
    machine.process(102, "daemon", uid=42001, parent=101, cpu=1)
    exporter = node(machine)
    exporter.scrape()
    machine.process(102, "daemon", uid=42001, parent=1, cpu=2)
    machine.process(103, "helper", uid=42001, parent=102, cpu=4)
    assert exporter.scrape().total("job_cpu_seconds_total") == 6


def test_users_process_with_the_title_is_no_job(machine, node):
    step(machine, 100, "7.batch")
    machine.process(100, "slurmstepd", uid=42001, title="slurmstepd: [7.batch]")
    machine.process(200, "condor_starter", uid=42001)
    machine.process(201, "work", uid=42001, parent=200)
    assert node(machine).scrape().jobids() == set()


def test_step_daemon_that_is_seen_before_its_exec(machine, node):
    machine.process(100, "slurmd", fork=True)
    exporter = node(machine)
    assert exporter.scrape().jobids() == set()
    step(machine, 100, "7.batch")
    assert exporter.scrape().jobids() == {"7"}


def test_step_daemon_that_outlives_its_cgroup_is_no_new_run(machine, node):
    path = machine.slurm_job(7, cpu=500)
    exporter = node(machine)
    exporter.scrape()
    machine.remove(path)
    machine.process(70, "slurmstepd", title="slurmstepd: [7.batch]")
    machine.process(71, "epilog", parent=70)
    page = exporter.scrape()
    assert (page.total("job_cpu_seconds_total"), page.value("node_jobs")) == (500, 0)


def test_cgroup_that_comes_late_replaces_the_processes(machine, node):
    step(machine, 70, "7.batch", cpu=1)
    exporter = node(machine)
    assert exporter.scrape().total("job_fallback_info") == 2
    machine.slurm_job(7, cpu=3)
    page = exporter.scrape()
    assert (page.total("job_cpu_seconds_total"), page.total("job_fallback_info")) == (3, None)


def test_docker_client_is_not_passed_off_as_the_job(machine, node):
    machine.process(700, "condor_starter")
    machine.process(701, "docker", parent=700, cpu=1)
    machine.write({"var/lib/condor/execute/dir_700/htcondor/.update.ad": slot_ad("3.0")})
    page = node(machine).scrape()
    assert page.users() == {"3.0": "alice"}
    assert page.by("resource", "node_jobs_unmeasured") == {"cpu": 1, "memory": 1}
