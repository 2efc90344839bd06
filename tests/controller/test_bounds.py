"""Jobs come and go, and what the controller keeps of them does not pile up."""

import contextlib
import gc
import time
import types
import weakref

from rusage_exporter.controller import garbage
from rusage_exporter.controller.collector import JobCollector
from rusage_exporter.controller.history import rows
from rusage_exporter.health import Source, SourceError
from rusage_exporter.state import State
from tests.support.cluster import LISTED, Cluster, part
from tests.support.exporters import settings
from tests.support.fake_nodes import FakeNode, http_reply
from tests.support.realistic import Site, used_bytes, written


def objects_held_by(root):
    seen, waiting = {}, [root]
    while waiting:
        item = waiting.pop()
        is_code = isinstance(item, (type, types.ModuleType, types.FunctionType))
        if id(item) not in seen and not is_code:
            seen[id(item)] = item
            waiting += gc.get_referents(item)
    return len(seen)


def test_nothing_is_kept_of_jobs_that_are_long_over(tmp_path, monkeypatch):
    minute, wall, steady = 0, time.time, time.monotonic
    monkeypatch.setattr(time, "time", lambda: wall() + 60 * minute)
    monkeypatch.setattr(time, "monotonic", lambda: steady() + 60 * minute)
    (tmp_path / "reports").touch()

    def reply():
        jobids = (f"{minute}.{n}" for n in range(5))
        return http_reply(*(part(1, jobid=it, start_time=time.time()) for it in jobids))

    with FakeNode(reply) as node:
        flags = [f"--node.target=n1={node.address}", f"--reports.file={tmp_path}/reports"]
        chosen = settings("controller", "--scheduler=none", f"--state.dir={tmp_path}", *flags)
        with contextlib.closing(State()) as state:
            collector = JobCollector(chosen, state)
            sizes = []
            for minute in range(1, 161):
                collector.collect(patience=None)
                if minute % 80 == 0:
                    sizes.append(objects_held_by(collector))
            assert collector.find("1.0", None, None)["jobs"][0]["state"] == "ended"
    # 400 jobs ended in between. Whether the hour's oldest five are still kept is chance.
    assert sizes[1] < sizes[0] + 300


def test_nodes_of_a_wide_job_are_not_gone_through_once_for_each_of_them():
    walks = []

    class Nodes(tuple):
        def __iter__(self):
            walks.append(self)
            return super().__iter__()

    cluster, parts = Cluster(), {f"n{number}": part(60) for number in range(100)}
    cluster.listed = LISTED._replace(nodes=Nodes(parts))
    assert cluster.poll(**parts)["cpu_seconds_total"] == 6000
    assert len(walks) < 10


def test_settled_run_is_not_stored_again(tmp_path, monkeypatch):
    cluster, stored, of_run = Cluster(asked=False, directory=tmp_path), [], rows.of_run
    monkeypatch.setattr(
        rows, "of_run", lambda *run, **how: stored.append(cluster.elapsed) or of_run(*run, **how)
    )
    with contextlib.closing(cluster.store):
        for parts in ([part(60, end=30)], [], [], [], [part(61, end=30)]):
            cluster.poll(a=parts)
        assert stored == [60, 300]
        assert [run.cpu for run in cluster.store.find("7", is_prefix=False)] == [61]


def test_running_job_is_at_most_800_bytes_a_poll_and_a_settled_one_500_on_disk(tmp_path):
    site = Site(tmp_path)
    with contextlib.closing(site.store):
        site.start(2000)
        site.poll()
        site.poll()
        before = written()
        site.poll()
        assert 100 < (written() - before) / 2000 <= 800
        site.end()
        site.poll()
        assert not site.ledger.jobs
        # The first ones bring the groups and the nodes' cursors.
        before = used_bytes(tmp_path)
        site.ledger.unsaved = {run.key: [run] for run in site.store.find("", is_prefix=True)}
        count = len(site.ledger.unsaved)
        site.save()
    assert 100 < (used_bytes(tmp_path) - before) / count <= 500


def test_causes_of_errors_do_not_pile_up():
    source, sizes = Source("reports"), []
    for number in range(1, 4001):
        source.count(SourceError("vanished", "", str(number)))
        if number % 2000 == 0:
            sizes.append(objects_held_by(source))
    assert sizes[1] <= sizes[0] + 1


def test_old_cycles_are_collected_only_when_jobs_do_not_explain_the_memory():
    class Cycle:
        pass

    usual, tended, cycle = gc.get_threshold(), garbage.GarbageCollection(), Cycle()
    cycle.itself, alive = cycle, weakref.ref(cycle)
    gc.collect()
    tended.before_poll()
    del cycle
    try:
        for _ in range(2):
            tended.after_poll(2 * garbage.MANY_JOBS)
        assert alive()
        tended.after_poll(garbage.MANY_JOBS)
        assert not alive()
    finally:
        tended.after_poll(0)
    assert gc.get_threshold() == usual
