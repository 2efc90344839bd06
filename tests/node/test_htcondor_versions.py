"""Ids without privilege on every HTCondor from 10.0, and jobs that are hard to tell apart.

Before 24.7 a slot's ad names no process, and only root can read a job's directory.
"""

import pytest

from rusage_exporter import protocol
from tests.support.exporters import Controller, eventually
from tests.support.firing import firing
from tests.support.machine import BOOT_TIME, GIB, MIB, slot_ad

EXECUTE = "var/lib/condor/execute"
STARTD, SLOT_USER = 600, 42900


def cgroup_of(slot):
    return f"htcondor/condor_var_lib_condor_execute_{slot}"


class ExecutePoint:
    def __init__(self, machine, commands):
        self.machine, self._commands, self._slots = machine, commands, {}
        machine.process(STARTD, "condor_startd", started=1)
        self.advertise()

    def advertise(self):
        self._commands.prints("condor_who", "\n".join(self._slots.values()))

    def start(self, jobid, starter, slot="slot1_1@host", *, owner="alice", at=40, **options):
        """A job whose process has the pid after its starter's. `cgroup` is 1, 2 or None."""
        version, machine = options.pop("cgroup", 2), self.machine
        name = options.pop("named", f"-a {slot.partition('@')[0]}")
        title = f"condor_starter -f -local-name slot_type_1 {name} submit".replace(" ", "\0")
        parent = options.pop("startd", STARTD)
        machine.process(starter, "condor_starter", parent=parent, title=title, started=at)
        path, uid = cgroup_of(slot) if version else "", options.pop("uid", SLOT_USER)
        command = options.pop("command", "work")
        machine.process(starter + 1, command, uid=uid, parent=starter, cgroup=path, started=at + 1)
        if version == 1:
            machine.v1_job(path, starter + 1, **options)
        elif version == 2:
            members = options.pop("beside", ())
            machine.usage(path, **options)
            machine.members(path, *members, starter + 1)
        if jobid is not None:
            ad = slot_ad(jobid, owner).replace(str(BOOT_TIME + 40), str(BOOT_TIME + at))
            self._slots[slot] = f'{ad}Name = "{slot}"\nMemory = 1024\n'
            self.advertise()


@pytest.fixture
def point(machine, commands):
    return ExecutePoint(machine, commands)


def answered(exporter):
    """The page once the startd has been asked about every job."""
    exporter.scrape()
    exporter.exporter.finish_lookups()
    return exporter.scrape(after=1)


@pytest.mark.parametrize("cgroup", [1, 2, None])
def test_slots_name_ties_a_job_to_its_ad(machine, node, point, cgroup):
    if cgroup == 1:
        machine.as_v1()
    point.start("1.0", 700, "slot1_1@host", cgroup=cgroup)
    point.start("2.0", 800, "slot1_11@host", owner="bob", cgroup=cgroup)
    exporter = node(machine)
    assert answered(exporter).users() == {"1.0": "alice", "2.0": "bob"}
    parts = protocol.decode(exporter.exporter.serve_jobs().body).parts
    assert [(part.identified, part.forgeable) for part in parts] == [(True, False)] * 2


@pytest.mark.parametrize(
    ("slot", "named"), [("slot1_1@host", "-a 1.0 -slot-name slot1_1"), ("host", "-a slot1")]
)
def test_starters_arguments_name_the_slot_without_a_cgroup(machine, node, point, slot, named):
    point.start("1.0", 700, slot, cgroup=None, named=named)
    assert answered(node(machine)).jobids() == {"1.0"}


@pytest.mark.parametrize(("cgroup", "at"), [(2, 40), (None, 400)])
def test_job_of_another_startd_does_not_take_a_namesakes_id(machine, node, point, cgroup, at):
    machine.process(601, "condor_startd", started=1)
    point.start("1.0", 700, "slot1_1@host", cgroup=cgroup)
    point.start(None, 800, "slot1_1@second@host", cgroup=cgroup, startd=601, at=at)
    page = answered(node(machine))
    assert (len(page.jobids()), page.value("node_jobs")) == (2, 2)
    assert page.value("job_cpus", jobid="1.0") == 2


def test_job_whose_processes_hidepid_hides_has_its_id(machine, node, point):
    point.start("1.0", 700)
    machine.kill(STARTD, 700, 701)
    assert answered(node(machine)).users() == {"1.0": "alice"}


def test_slots_next_job_does_not_get_the_last_ones_id(machine, node, point):
    point.start("1.0", 700, cpu=500)
    exporter = node(machine)
    answered(exporter)
    machine.kill(700, 701)
    point.start("2.0", 800, at=100, cpu=503)
    used = answered(exporter).by("jobid", "job_cpu_seconds_total", mode="user")
    assert used == {"1.0": 500, "2.0": 3}


def test_job_that_ends_before_the_next_scrape_is_named_by_the_answer(machine, node, point):
    machine.as_v1()
    point.start("1.0", 700, cgroup=1)
    exporter = node(machine)
    exporter.scrape()
    exporter.exporter.finish_lookups()
    machine.kill(700, 701)
    for hierarchy in ("cpu,cpuacct", "memory"):
        machine.remove(f"{hierarchy}/{cgroup_of('slot1_1@host')}")
    page = exporter.scrape(after=30)
    assert (page.users(), page.value("node_jobs")) == ({"1.0": "alice"}, 0)


@pytest.mark.parametrize("has_root", [False, True])
def test_slot_users_jobs_are_totalled_for_their_owners_and_nothing_pages(
    machine, node, served_node, point, has_root
):
    point.start("1.0", 700, cpu=30)
    if has_root:
        ad = 'GlobalJobId = "submit.example.org#1.0#1700000000"\nOwner = "alice"\n'
        machine.write({f"{EXECUTE}/dir_700/.job.ad": ad})
    target = f"--node.target=n1={served_node(machine)}"
    with Controller("--scheduler=none", "--collect=jobs", target) as controller:
        page = eventually(lambda: (it := controller.poll()).find("user_cpu_seconds_total") and it)
    assert page.by("user", "user_cpu_seconds_total") == {"alice": 30}
    assert firing(page, n1=answered(node(machine))) == {}


@pytest.mark.parametrize("by_startd", [True, False])
def test_evicted_job_that_comes_back_while_it_lingers_has_its_id(machine, node, point, by_startd):
    def start(starter, slot, **options):
        point.start("1.0" if by_startd else None, starter, slot, uid=42001, **options)
        ad = 'GlobalJobId = "submit.example.org#1.0#1700000000"\nOwner = "alice"\n'
        machine.write({} if by_startd else {f"{EXECUTE}/dir_{starter}/.job.ad": ad})

    start(700, "slot1_1@host", cpu=500)
    exporter = node(machine)
    answered(exporter)
    machine.kill(700, 701)
    machine.remove(cgroup_of("slot1_1@host"))
    exporter.scrape(after=10)
    start(800, "slot1_2@host", cpu=3, at=100)
    page = answered(exporter)
    assert page.by("jobid", "job_cpu_seconds_total", mode="user") == {"1.0": 3}
    assert page.find("job_end_time_seconds") == []


@pytest.mark.parametrize("is_seen_between", [False, True])
def test_process_that_cannot_be_killed_does_not_keep_its_job_running(
    machine, node, point, is_seen_between
):
    point.start("80.0", 700, cpu=900)
    exporter = node(machine)
    answered(exporter)
    machine.kill(700)
    machine.process(701, "work", uid=SLOT_USER, cgroup=cgroup_of("slot1_1@host"), started=41)
    if is_seen_between:
        exporter.scrape(after=10)
    point.start("81.0", 800, owner="bob", at=1000, cpu=960, beside=[701])
    page = answered(exporter)
    assert page.by("jobid", "job_cpu_seconds_total", mode="user") == {"80.0": 900, "81.0": 60}
    assert page.by("jobid", "job_end_time_seconds").keys() == {"80.0"}
    assert page.users() == {"80.0": "alice", "81.0": "bob"}
    machine.kill(800, 801)
    machine.members(cgroup_of("slot1_1@host"), 701)
    page = exporter.scrape(after=10)
    assert (page.value("node_jobs"), page.jobids()) == (0, {"80.0", "81.0"})


def test_cpu_time_is_unknown_where_an_unseen_job_left_a_process(machine, node, point):
    machine.process(701, "work", uid=SLOT_USER, cgroup=cgroup_of("slot1_1@host"), started=41)
    point.start("81.0", 800, at=1000, cpu=960, beside=[701])
    page = answered(node(machine))
    assert (page.jobids(), page.total("job_cpu_seconds_total")) == ({"81.0"}, None)


@pytest.mark.parametrize(("kernels", "shown"), [(GIB, GIB), (60 * GIB, GIB), ("max", None)])
def test_limit_above_the_slots_memory_is_not_the_allocation(machine, node, point, kernels, shown):
    point.start("1.0", 700, limit=kernels)
    assert answered(node(machine)).value("job_memory_limit_bytes") == shown


@pytest.mark.parametrize("client", ["docker", "condor_vm-gahp"])
def test_nodes_whose_jobs_another_program_runs_raise_no_alert(machine, node, point, client):
    point.start("1.0", 700, cgroup=None, command=client)
    page = answered(node(machine))
    assert (page.value("node_jobs_unmeasurable"), page.total("job_cpu_seconds_total")) == (1, None)
    assert firing(n1=page, n2=page) == {}


def test_docker_job_does_not_excuse_the_zeros_of_the_others(machine, node, point):
    point.start("1.0", 700, cgroup=None, command="docker")
    point.start("2.0", 800, "slot1_2@host", cpu=0, anon=100 * MIB)
    page = answered(node(machine))
    assert firing(n1=page, n2=page)["RusageClusterCpuAlwaysZero"] == "critical"


@pytest.mark.parametrize("has_cgroup", [False, True])
def test_local_universe_job_is_in_no_slot_and_is_left_out(machine, node, point, has_cgroup):
    path = "htcondor/condor_var_lib_condor_spool_local_univ_execute_700" if has_cgroup else ""
    title = "condor_starter -f -job-cluster 5 -job-proc 0 -schedd-addr <127.0.0.1:9618>"
    machine.process(700, "condor_starter", title=title.replace(" ", "\0"))
    machine.process(701, "work", uid=42001, parent=700, cgroup=path)
    if has_cgroup:
        machine.usage(path)
        machine.members(path, 701)
    assert answered(node(machine)).jobids() == set()
