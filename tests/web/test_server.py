import contextlib
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from rusage_exporter.health import Source
from rusage_exporter.web import connections, server
from rusage_exporter.web import routes as pages
from tests.support.exporters import eventually, get, serving
from tests.support.page import Page

PROMETHEUS_2 = "application/openmetrics-text;version=1.0.0,text/plain;version=0.0.4;q=0.5,*/*;q=0.1"


def broken(accept):
    raise RuntimeError("secret detail")


@pytest.fixture
def routes(machine, node):
    machine.slurm_job(1)
    return pages.table("node", node(machine).exporter.metrics, {"/broken": broken})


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


@pytest.mark.parametrize("first", [b"", b"HEAD / HTTP/1.1\r\n\r\n"], ids=["new", "with a thread"])
def test_request_that_never_ends_is_cut_off(routes, first):
    def trickle(client):
        client.sendall(first + b"GET / HTTP/1.1\r\nX-Slow: ")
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
    monkeypatch.setattr(server, "MAX_CONNECTIONS", 5)
    with serving(routes, timeout=600) as address, contextlib.ExitStack() as stack:
        idle = [stack.enter_context(socket.create_connection(address, 60)) for _ in range(20)]
        assert get(address).status_code == 200
        assert idle[0].recv(1) == b""


def test_an_ousted_half_request_starts_no_collection(monkeypatch):
    """On a connection that has been served once, and so has its thread."""
    collected, answered, waiting = [], b"", threading.Event()
    readinto = connections.Connection.readinto

    def collect(request):
        collected.append(request)
        return server.Reply(b"")

    def before_the_second_read(connection, buffer):
        if answered and connection._allowance < connections.MAX_REQUEST_BYTES:
            waiting.set()
        return readinto(connection, buffer)

    monkeypatch.setattr(server, "MAX_CONNECTIONS", 1)
    monkeypatch.setattr(connections.Connection, "readinto", before_the_second_read)
    with (
        serving({"/metrics": collect}, timeout=600) as address,
        socket.create_connection(address, 60) as client,
    ):
        client.sendall(b"HEAD / HTTP/1.1\r\n\r\n")
        answered = client.recv(1)
        client.sendall(b"GET /metrics HTTP/1.1\r\nHost: n1\r\n")
        assert waiting.wait(60)
        assert get(address, "/other").status_code == 404
    assert collected == []


def test_a_lack_of_threads_is_counted_and_passes(routes, monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    source = Source("web")
    with serving(routes, source=source) as address:
        with monkeypatch.context() as patch, socket.create_connection(address, 60) as client:
            patch.setattr(threading.Thread, "start", refuse)
            client.sendall(b"GET / HTTP/1.1\r\n\r\n")
            eventually(lambda: source.state().errors == {"limit": 1})
        assert get(address).ok


def test_a_request_in_pieces_gets_a_thread_only_when_it_is_whole(address, monkeypatch):
    started, start = [], server.Server.process_request

    def counted(self, connection, client_address):
        started.append(client_address)
        start(self, connection, client_address)

    monkeypatch.setattr(server.Server, "process_request", counted)
    with contextlib.ExitStack() as stack:
        for piece in (b"", b"\x16", b"\x16\x03\x01\x02\x00\x01", b"GET / HTTP/1.1\r\nA: b\r\n"):
            client = stack.enter_context(socket.create_connection(address, 60))
            client.sendall(piece)
        assert get(address).ok
        assert len(started) == 1
        client.sendall(b"\r\n")
        client.shutdown(socket.SHUT_WR)
        assert client.recv(12) == b"HTTP/1.1 200"


def test_waiting_scrapes_are_never_ousted_and_bound_the_threads(monkeypatch):
    release, entered = threading.Event(), []

    def hanging(request):
        entered.append(request)
        release.wait(120)
        return server.Reply(b"late")

    monkeypatch.setattr(server, "MAX_CONNECTIONS", 3)
    with serving({"/metrics": hanging}) as address, ThreadPoolExecutor(3) as pool:
        scrapes = [pool.submit(get, address) for _ in range(3)]
        try:
            eventually(lambda: len(entered) == 3)
            with socket.create_connection(address, 60) as one_more:
                assert one_more.recv(1) == b""
        finally:
            release.set()
        assert [scrape.result().text for scrape in scrapes] == ["late"] * 3


def test_a_client_that_takes_no_reply_makes_room(monkeypatch):
    monkeypatch.setattr(server, "MAX_CONNECTIONS", 1)
    routes = {"/big": lambda request: server.Reply(bytes(2**25))}
    with serving(routes, timeout=600) as address, socket.create_connection(address, 60) as client:
        client.sendall(b"GET /big HTTP/1.1\r\n\r\n")
        assert client.recv(1) == b"H"
        assert get(address).status_code == 404


def test_a_huge_request_is_refused(address):
    header = b"X-Long: " + b"x" * 2040 + b"\r\n"
    with socket.create_connection(address, 60) as client:
        with contextlib.suppress(ConnectionError):
            client.sendall(b"GET / HTTP/1.1\r\n" + header * 80 + b"\r\n")
        assert len(header) * 80 > connections.MAX_REQUEST_BYTES
        assert client.recv(12) == b"HTTP/1.1 431"
