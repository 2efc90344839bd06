import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from rusage_exporter.web import routes
from rusage_exporter.web.server import Reply, Request
from tests.support.exporters import eventually


class Collector:
    """Numbers its collections. The first lasts until it is released."""

    def __init__(self):
        self.count, self.release, self.fails = 0, threading.Event(), False

    def __call__(self, *_):
        self.count += 1
        assert self.release.wait(120)
        if self.fails:
            raise OSError
        return b"%d" % self.count


@pytest.fixture
def overlap(monkeypatch):
    """Makes one request, and ten more while its collection is under way."""
    waiting = []

    class Turn(routes._Turn):
        def __init__(self):
            super().__init__()
            wait = self.done.wait
            self.done.wait = lambda: (waiting.append(self), wait())

    monkeypatch.setattr(routes, "_Turn", Turn)

    def run(route, collector):
        with ThreadPoolExecutor(11) as pool:
            replies = [pool.submit(route, Request("", {}))]
            eventually(lambda: collector.count)
            replies += (pool.submit(route, Request("", {})) for _ in range(10))
            eventually(lambda: len(waiting) == 9)
            collector.release.set()
        return replies

    return run


@pytest.mark.parametrize("path", ["/metrics", "/jobs"])
def test_requests_share_a_collection_that_began_after_them(overlap, path):
    collector = Collector()
    jobs = routes.shared(lambda request: Reply(collector()))
    route = routes.table("node", collector, {"/jobs": jobs})[path]
    assert [reply.result().body for reply in overlap(route, collector)] == [b"1"] + [b"2"] * 10
    assert route(Request("", {})).body == b"3"


def test_a_failure_reaches_all_who_shared_it_and_nobody_later(overlap):
    collector = Collector()
    collector.fails = True
    route = routes.table("node", collector, {})["/metrics"]
    assert all(reply.exception() for reply in overlap(route, collector))
    collector.fails = False
    assert route(Request("", {})).body == b"3"
