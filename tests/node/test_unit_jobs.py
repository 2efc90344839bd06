"""Jobs that are systemd units."""

from tests.support.machine import MIB


def unit(machine, path, pid, name="work", uid=42001):
    machine.usage(path)
    machine.members(path, pid)
    machine.process(pid, name, uid=uid, cgroup=path)


def test_cgroup_that_several_patterns_match_appears_once(machine, node):
    unit(machine, "run-1.service", 10)
    unit(machine, "a.slice/b.slice/run-2.service", 20)
    unit(machine, "a.slice/task@x-3.scope", 30)
    unit(machine, "a.slice/run-4xservice", 40)
    patterns = ["one=run-{jobid}.service", "two=r*-{jobid}.service", "three=task@*-{jobid}.scope"]
    page = node(machine, *(f"--unit={pattern}" for pattern in patterns)).scrape()
    jobs = {(s.labels["scheduler"], s.labels["jobid"]) for s in page.find("job_memory_rss_bytes")}
    assert jobs == {("one", "1"), ("one", "2"), ("three", "3")}


def test_user_waits_for_systemd_to_start_the_command(machine, node):
    unit(machine, "system.slice/xcecd-worker-1.service", 10, name="(work)", uid=0)
    exporter = node(machine)
    assert exporter.scrape().users() == {}
    machine.process(10, "work", uid=42002)
    assert exporter.scrape().users() == {"1": "bob"}


def test_user_from_the_unit_file_where_processes_are_hidden(machine, node):
    unit(machine, "system.slice/xcecd-worker-1.service", 10)
    machine.kill(10)
    machine.write({"run/systemd/transient/xcecd-worker-1.service": "[Service]\nUser=42002\n"})
    assert node(machine).scrape().users() == {"1": "bob"}


def test_awkward_names_stay_text(machine, node):
    unit(machine, 'xcecd-worker-a"b\\x2d{}%s\udcff.service', 10)
    assert node(machine).scrape().jobids() == {'a"b\\x2d{}%s\\udcff'}


def test_hybrid_mount_takes_each_resource_from_where_it_is(machine, node):
    (machine.cgroups / "cgroup.controllers").unlink()
    path = "system.slice/xcecd-worker-1.service"
    machine.process(10, "work", uid=42001)
    machine.members(f"unified/{path}", 10)
    pressure = "some avg10=0.00 avg60=0.00 avg300=0.00 total=2500000\nfull total=1\n"
    unified = {"cpu.stat": "user_usec 4000000\nsystem_usec 0\n", "io.pressure": pressure}
    machine.cgroup(f"unified/{path}", unified)
    memory = {"memory.stat": f"total_rss {MIB}\n", "memory.limit_in_bytes": 9223372036854771712}
    machine.cgroup(f"memory/{path}", memory)
    machine.cgroup(f"pids/{path}", {"pids.current": "5\n"})
    io = "8:0 Read 10\n8:0 Write 20\n8:0 Total 30\n8:16 Write 1\nTotal 31\n"
    machine.cgroup(f"blkio/{path}", {"blkio.throttle.io_service_bytes_recursive": io})
    machine.cgroup("cpu,cpuacct/system.slice", {"cpuacct.stat": "user 99999\nsystem 0\n"})
    page = node(machine).scrape()
    assert page.total("job_cpu_seconds_total") == 4
    assert page.value("job_pressure_waiting_seconds_total", resource="io") == 2.5
    assert page.value("job_memory_rss_bytes") == MIB
    assert (page.value("job_tasks"), page.value("job_io_written_bytes_total")) == (5, 21)
    assert page.find("job_memory_limit_bytes") == page.find("job_fallback_info") == []


def test_user_from_a_template_while_a_root_step_runs(machine, node):
    unit(machine, "job@1.service", 10, uid=0)
    machine.write({"etc/systemd/system/job@.service": "[Service]\nUser=bob\n"})
    assert node(machine, "--unit=x=job@{jobid}.service").scrape().users() == {"1": "bob"}


def test_quota_that_is_lifted(machine, node):
    path = "xcecd-worker-1.service"
    unit(machine, path, 10)
    machine.cgroup(path, {"cpu.max": "200000 100000\n"})
    exporter = node(machine)
    assert exporter.scrape().value("job_cpus") == 2
    machine.cgroup(path, {"cpu.max": "max 100000\n"})
    assert exporter.scrape(after=60).value("job_cpus") is None
