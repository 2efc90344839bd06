import contextlib
import socket
import time

import pytest

from rusage_exporter.web import pages, server
from tests.support.exporters import get, serving
from tests.support.page import Page

PROMETHEUS_2 = "application/openmetrics-text;version=1.0.0,text/plain;version=0.0.4;q=0.5,*/*;q=0.1"


def broken(accept):
    raise RuntimeError("secret detail")


@pytest.fixture
def routes(machine, node):
    machine.slurm_job(1)
    return pages.routes("node", node(machine).exporter.metrics, {"/broken": broken})


@pytest.fixture
def address(routes):
    with serving(routes) as served:
        yield served


@pytest.mark.parametrize("encoding", ["gzip", "identity"])
@pytest.mark.parametrize(
    ("accept", "kind"),
    [
        ("*/*", "text/plain"),
        ("text/plain;version=1.0.0;escaping=dots", "text/plain"),
        (PROMETHEUS_2, "application/openmetrics-text"),
        (
            "application/openmetrics-text;version=1.0.0;escaping=dots",
            "application/openmetrics-text",
        ),
    ],
)
def test_negotiation(address, accept, kind, encoding):
    reply = get(address, "/metrics?x=1", **{"Accept": accept, "Accept-Encoding": encoding})
    assert reply.headers["Content-Type"].startswith(kind)
    assert reply.headers.get("Content-Encoding", "identity") == encoding
    assert reply.text.endswith("# EOF\n") == (kind != "text/plain")
    assert Page(reply.content).jobids() == {"1"}
    assert "rusage__" not in reply.text


def test_other_routes(address):
    assert 'href="./metrics"' in get(address, "/").text
    assert get(address, "/-/healthy").status_code == 200
    assert get(address, "/<script>").status_code == 404
    reply = get(address, "/broken")
    assert (reply.status_code, "secret" in reply.text) == (500, False)


def test_idle_connection_is_closed(routes):
    with serving(routes, timeout=0.2) as address, socket.create_connection(address, 60) as client:
        assert client.recv(1) == b""


def test_request_that_never_ends_is_cut_off(routes):
    def trickle(client):
        client.sendall(b"GET / HTTP/1.1\r\nX-Slow: ")
        for _ in range(1200):
            client.sendall(b"x")
            time.sleep(0.05)

    with (
        serving(routes, timeout=0.3) as address,
        socket.create_connection(address, 60) as client,
        pytest.raises(ConnectionError),
    ):
        trickle(client)


def test_idle_connections_make_room_for_a_scrape(routes, monkeypatch):
    monkeypatch.setattr(server, "MOST_CONNECTIONS", 5)
    with serving(routes, timeout=600) as address, contextlib.ExitStack() as stack:
        idle = [stack.enter_context(socket.create_connection(address, 60)) for _ in range(20)]
        assert get(address).status_code == 200
        assert idle[0].recv(1) == b""
