"""Final figures wait on the node, and a controller fetches them by a cursor."""

import gc
import json
import random
import tracemalloc
from urllib.parse import parse_qsl

import pytest

from rusage_exporter import protocol
from rusage_exporter.node import ended
from rusage_exporter.web.server import Request
from tests.support.exporters import eventually, settings
from tests.support.gpus import give
from tests.support.machine import GIB, MIB, SCOPE

DAY = 86400
OTHER_SCOPE = "system.slice/n2_slurmstepd.scope"


def ask(exporter, after=None, within=DAY, limit=100):
    query = dict(parse_qsl(protocol.query(after, within, limit)))
    return protocol.decode(exporter.exporter.serve_jobs(Request("", query)).body)


def seen(reply):
    """Each part's job, its CPU seconds, and when it ended."""
    return [(part.jobid, part.usage["cpu_user"], part.end_uptime) for part in reply.parts]


def finish(machine, path, jobid):
    machine.remove(path)
    machine.kill(jobid * 10, jobid * 10 + 1)


def run_jobs(machine, exporter, *jobids):
    """One after the other, for ten seconds each."""
    for jobid in jobids:
        path = machine.slurm_job(jobid, cpu=jobid)
        exporter.scrape()
        finish(machine, path, jobid)
        exporter.scrape(after=10)


def held_and_dropped(page):
    return page.value("node_ended_jobs"), page.by("cause", "node_ended_jobs_dropped_total")


@pytest.mark.parametrize("linger", ["0", "1h"])
def test_each_controller_gets_each_end_once(machine, node, linger):
    exporter = node(machine, f"--linger={linger}")
    machine.slurm_job(9, cpu=9)
    run_jobs(machine, exporter, 1, 2)
    first = ask(exporter)
    assert seen(first) == [("1", 1, 1010), ("2", 2, 1020), ("9", 9, None)]
    run_jobs(machine, exporter, 3)
    second = ask(exporter, first.cursor, within=0)
    assert (seen(second), second.more) == ([("3", 3, 1030), ("9", 9, None)], False)
    assert seen(ask(exporter, second.cursor)) == [("9", 9, None)]
    assert [part.jobid for part in ask(exporter).parts] == ["1", "2", "3", "9"]


def test_without_a_cursor_of_its_own_it_goes_by_age(machine, node):
    exporter = node(machine)
    foreign = ask(node(machine)).cursor
    run_jobs(machine, exporter, 1, 2, 3)
    for cursor in (None, foreign, "nonsense", ask(exporter).cursor + "0"):
        assert [part.jobid for part in ask(exporter, cursor, within=10).parts] == ["2", "3"]
    exporter.now += 60
    nothing = ask(exporter, within=10)
    assert nothing.parts == ask(exporter, nothing.cursor).parts == []


def test_reply_without_a_query_has_only_what_lingers_and_no_new_keys(machine, node):
    exporter = node(machine, "--linger=5s")
    run_jobs(machine, exporter, 1, 2)
    raw = exporter.exporter.serve_jobs(Request("", {"other": "1"})).body
    body = json.loads(raw)
    (part,) = body["parts"]
    assert (part["jobid"], body.keys()) == ("2", {"version", "machine", "time", "uptime", "parts"})
    assert part.keys() == set(protocol.PartReading._fields) - {"end_uptime", "read_uptime"}
    assert (protocol.decode(raw).cursor, protocol.decode(raw).more) == (None, False)


def test_requeued_run_never_overtakes_the_one_before(machine, node):
    exporter = node(machine)
    run_jobs(machine, exporter, 1)
    path = machine.slurm_job(2, cpu=500)
    exporter.scrape()
    # Moved aside, so that the next cannot be given its inode.
    (machine.cgroups / path).rename(machine.root / "old")
    machine.slurm_job(2, cpu=2, started=900)
    machine.slurm_job(3, cpu=3)
    first = ask(exporter, limit=1)
    assert (seen(first), first.more) == ([("1", 1, 1010), ("3", 3, None)], True)
    second = ask(exporter, first.cursor, limit=1)
    assert seen(second) == [("2", 500, 1010), ("2", 2, None), ("3", 3, None)]
    assert not second.more


@pytest.mark.parametrize("is_replaced", [False, True])
def test_part_of_a_job_that_runs_on(machine, node, is_replaced):
    machine.slurm_job(1, cpu=10)
    path = machine.slurm_job(1, scope=OTHER_SCOPE, cpu=5)
    exporter = node(machine)
    exporter.scrape()
    (machine.cgroups / path).rename(machine.root / "old")
    if is_replaced:
        machine.slurm_job(1, scope=OTHER_SCOPE, cpu=1)
    exporter.scrape(after=5)
    entry, *running = seen(ask(exporter))
    assert entry == ("1", 5, 1005)
    assert set(running) == {("1", 10, None), ("1", 1 if is_replaced else 10, None)}


@pytest.mark.parametrize("linger", ["0", "1h"])
def test_part_that_resumes_ends_twice(machine, node, linger):
    path, exporter = machine.slurm_job(1), node(machine, f"--linger={linger}")
    for cpu, populated in ((1, 1), (2, 0), (3, 1), (4, 0), (4, 0)):
        machine.usage(path, cpu=cpu, populated=populated)
        exporter.scrape(after=10)
    reply = ask(exporter)
    assert seen(reply) == [("1", 2, 1020), ("1", 4, 1040)]
    assert [(part.final, part.read_uptime) for part in reply.parts] == [(True, 1020), (True, 1040)]


def test_entry_has_the_allocation_and_the_time_of_the_last_reading(machine, node):
    path = machine.slurm_job(1, limit=GIB)
    machine.cgroup(path, {"cpuset.cpus": "0-3\n"})
    exporter = node(machine)
    exporter.scrape()
    exporter.scrape(after=20)
    finish(machine, path, 1)
    page = exporter.scrape(after=10)
    assert page.find("job_cpus") == page.find("job_memory_limit_bytes") == []
    (part,) = ask(exporter).parts
    assert (part.user, part.final, part.read_uptime, part.end_uptime) == (
        "alice",
        False,
        1020,
        1030,
    )
    lasting = {"cpu_user": 10, "cpu_system": 0, "memory_peak": 100 * MIB, "oom_kills": 0}
    assert part.usage == {**lasting, "cpus": 4, "memory_limit": GIB}


def test_job_without_a_cgroup(machine, node):
    machine.process(100, "slurmstepd", title="slurmstepd: [7.batch]")
    machine.process(101, "work", uid=42001, parent=100, cpu=2)
    exporter = node(machine)
    exporter.scrape()
    machine.kill(100, 101)
    exporter.now += 10
    reply = ask(exporter)
    assert (seen(reply), reply.parts[0].read_uptime) == ([("7", 2, 1010)], 1000)


def test_nameless_part_gets_no_entry(machine, node, commands):
    commands.shell("condor_who", "exit 0")
    path, exporter = machine.condor_job(None, starter=700), node(machine)
    assert [part.identified for part in ask(exporter).parts] == [False]
    finish(machine, path, 70)
    assert ask(exporter).parts == []


def test_entry_has_the_gpu_energy(machine, gpus, node):
    path, exporter = machine.slurm_job(7), node(machine, "--linger=0")
    give(machine, 71, SLURM_JOB_GPUS=0)
    exporter.scrape()
    gpus[0].joules(5250)
    exporter.scrape()
    finish(machine, path, 7)
    (part,) = ask(exporter).parts
    assert {key: value for key, value in part.usage.items() if "gpu" in key} == {"gpu_energy": 250}


def test_node_that_nobody_asks_records_its_ends(machine, node):
    (machine.cgroups / SCOPE).mkdir(parents=True)
    exporter = node(machine, "--linger=0")
    inner = exporter.exporter
    inner.start()
    # As when descriptors ran out once. Without open files these ends would not be final.
    inner.shed_descriptors()
    for jobid in (1, 2, 3):
        # The event thread must not see a change half made, which the kernel never shows.
        with inner._lock:
            exporter.now += 3600
            path = machine.slurm_job(jobid, cpu=0.1)
        eventually(lambda: inner._table.jobs)
        with inner._lock:
            machine.usage(path, cpu=jobid, populated=0)
            finish(machine, path, jobid)
        eventually(lambda: not inner._table.jobs)
    exporter.now += 3600
    reply = ask(exporter)
    assert seen(reply) == [(str(n), n, 1000 + 3600 * n) for n in (1, 2, 3)]
    assert all(part.final for part in reply.parts)


def test_reload_keeps_entries_hides_their_users_and_ends_what_is_no_longer_found(machine, node):
    exporter = node(machine, "--unit=mine=work-{jobid}.service")
    cursor = ask(exporter).cursor
    run_jobs(machine, exporter, 1)
    path = machine.slurm_job(2, cpu=2)
    machine.slurm_job(3, cpu=3)
    machine.usage("work-4.service", cpu=4)
    assert ask(exporter).parts[0].user == "alice"
    finish(machine, path, 2)
    exporter.now += 10
    exporter.exporter.reconfigure(settings("node", *machine.flags, "--hide-users"))
    exporter.now += 10
    reply = ask(exporter, cursor, within=0)
    assert seen(reply) == [("1", 1, 1010), ("2", 2, 1020), ("4", 4, 1020), ("3", 3, None)]
    assert {part.user for part in reply.parts} == {None}


def test_only_what_nobody_fetched_counts_as_dropped(machine, node):
    exporter = node(machine, "--ended-jobs.retention=100s")
    run_jobs(machine, exporter, 1, 2, 3, 4)
    assert [part.jobid for part in ask(exporter, within=20, limit=1).parts] == ["2"]
    assert held_and_dropped(exporter.scrape(after=69)) == (4, {"age": 0, "size": 0})
    assert held_and_dropped(exporter.scrape(after=11)) == (2, {"age": 1, "size": 0})
    assert held_and_dropped(exporter.scrape(after=20)) == (0, {"age": 3, "size": 0})
    run_jobs(machine, exporter, 5)
    assert [part.jobid for part in ask(exporter).parts] == ["5"]


@pytest.mark.parametrize("name", ["within", "limit"])
@pytest.mark.parametrize("value", ["-1", "nan", "1e9", "9" * 5000, "²"])
def test_bad_value_is_named(machine, node, name, value):
    reply = node(machine).exporter.serve_jobs(Request("", {name: value}))
    assert (reply.status, reply.body.partition(b":")[0]) == (400, name.encode())


def filled(count, name_bytes):
    kept, chance = ended.EndedParts(), random.Random(1)
    kept.retention = DAY
    for number in range(count):
        place = chance.randbytes(name_bytes).hex()
        fields = ("x", str(number), "", True, False, "al", place, "1", 5, 6, {"cpu_user": 1})
        kept.add(protocol.PartReading(*fields), number)
    return kept


def test_oldest_go_for_size_and_the_rest_come_in_pages(monkeypatch):
    monkeypatch.setattr(ended, "_MAX_BYTES", MIB)
    tracemalloc.start()
    try:
        kept = filled(3000, 500)
        gc.collect()  # which empties the interpreter's lists of spare tuples
        held_bytes, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert 0.9 * MIB < held_bytes < 1.1 * MIB
    pages = [kept.fetch(protocol.Query("", DAY, 10**9), [], 3000)]
    while pages[-1].more:
        pages.append(kept.fetch(protocol.Query(pages[-1].cursor, 0, 10**9), [], 3000))
    assert max(len(json.dumps(page.parts)) for page in pages) < MIB / 2
    numbers = [int(part.jobid) for page in pages for part in page.parts]
    assert numbers == list(range(kept.dropped["size"], 3000))
    assert (len(kept), kept.dropped["age"]) == (len(numbers), 0)
