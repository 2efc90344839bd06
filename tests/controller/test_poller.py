"""Many nodes at once: dead ones, slow names, credentials, and too few descriptors."""

import contextlib
import os
import resource
import socket
import ssl
import threading
import time
from collections import Counter
from functools import partial

import psutil
import pytest

from rusage_exporter.config.settings import Settings
from rusage_exporter.config.values import Address
from rusage_exporter.controller.polling import exchange, poll_round, poller
from rusage_exporter.controller.polling.poller import NodePoller
from rusage_exporter.demo.children import free_address
from rusage_exporter.state import State
from tests.support.certificates import Authority
from tests.support.cluster import part
from tests.support.commands import job, node
from tests.support.exporters import Controller, eventually
from tests.support.fake_nodes import FakeNode, http_reply


def poller_with(timeout):
    return NodePoller(Settings(poll_timeout=timeout), State())


@pytest.fixture
def fake(cleanup):
    return lambda *arguments, **options: cleanup.enter_context(FakeNode(*arguments, **options))


def reasons(errors):
    return Counter(error.reason for error in errors)


def test_hanging_nodes_starve_nobody_on_the_first_poll(fake, monkeypatch):
    monkeypatch.setattr(poller, "_MAX_CONNECTIONS", 8)
    hanging = {f"a{n}": fake(None).address for n in range(24)}
    live = {f"z{n}": fake().address for n in range(4)}
    reports, errors = poller_with(timeout=5).poll({**hanging, **live})
    assert (reports.keys(), reasons(errors)) == (live.keys(), {"timeout": 24})


def test_nodes_that_the_deadline_left_out_go_first_next_time(fake, monkeypatch):
    monkeypatch.setattr(poller, "_MAX_CONNECTIONS", 1)
    ahead, steady = [], time.monotonic
    monkeypatch.setattr(time, "monotonic", lambda: steady() + 1000 * len(ahead))
    order = []

    def reply(name):
        order.append(name)
        return http_reply()

    def read_until_the_deadline(*arguments, read=NodePoller._read):
        ahead.append(True)
        return read(*arguments)

    monkeypatch.setattr(NodePoller, "_read", read_until_the_deadline)
    monkeypatch.setattr(poll_round, "_BATCH", 1)
    nodes, targets = (
        poller_with(timeout=60),
        {name: fake(partial(reply, name)).address for name in "abc"},
    )
    errors = [reasons(nodes.poll(targets)[1]) for _ in targets]
    assert (order, errors) == (["a", "b", "c"], [{"deadline": 2}] * 3)


def test_silent_node_is_given_up_before_the_deadline(fake, monkeypatch):
    monkeypatch.setattr(exchange, "SILENCE_SECONDS", 0.05)
    (error,) = poller_with(timeout=3600).poll({"a": fake(None).address})[1]
    assert str(error).endswith("no answer in time")


def test_dead_node_backs_off_and_is_found_again(fake):
    nodes, sick = poller_with(timeout=60), fake(lambda: b"")
    targets = {"live": fake().address, "sick": sick.address}
    asked = [len(nodes.poll(targets)[1]) for _ in range(10)]
    assert (asked, len(sick.requests)) == ([1, 1, 1, 0, 1, 0, 0, 0, 1, 0], 5)
    sick.reply = http_reply
    assert ["sick" in nodes.poll(targets)[0] for _ in range(4)] == [False, False, True, True]


def test_nobody_backs_off_while_no_node_answers():
    nodes, targets = poller_with(timeout=60), {"a": free_address()}
    assert [reasons(nodes.poll(targets)[1]) for _ in range(6)] == [{"unreachable": 1}] * 6


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (b"SSH-2.0-OpenSSH\r\n", "malformed"),
        (http_reply()[:-5], "malformed"),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 99999999999999999999999\r\n\r\n", "malformed"),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 999999999999999\r\n\r\n", "malformed"),
        (b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nxyz\r\n", "malformed"),
        (b"HTTP/1.1 200 OK\r\n" + b"A: b\r\n" * 1000, "malformed"),
        (b"", "unreachable"),
    ],
    ids=range(7),
)
def test_reply_that_is_not_http(fake, reply, reason):
    assert reasons(poller_with(timeout=60).poll({"a": fake(lambda: reply).address})[1]) == {
        reason: 1
    }


def test_chunked_reply_of_a_reverse_proxy(fake):
    body = http_reply().partition(b"\r\n\r\n")[2]
    chunks = b"".join(b"%x\r\n%b\r\n" % (len(it), it) for it in (body[:9], body[9:], b""))
    proxy = fake(lambda: b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n" + chunks)
    assert poller_with(timeout=60).poll({"a": proxy.address})[0].keys() == {"a"}


def test_redirect_is_not_followed(fake):
    other = fake()
    moved = f"HTTP/1.1 302 Found\r\nLocation: http://{other.address}/api/v1/jobs\r\n\r\n".encode()
    (error,) = poller_with(timeout=60).poll({"a": fake(lambda: moved).address})[1]
    assert (error.reason, other.requests) == ("http_status", [])


def test_huge_replies_together_stay_within_one_budget(fake, monkeypatch):
    monkeypatch.setattr(poll_round, "MAX_HELD_BYTES", 2**20)
    targets = {f"a{n}": fake(lambda: b" " * 2**21).address for n in range(3)}
    reports, errors = poller_with(timeout=60).poll({**targets, "z": fake().address})
    assert (reports.keys(), reasons(errors)) == ({"z"}, {"too_large": 3})


class NameService:
    """Names that begin with `hang` take until they are released. No real look-up is made."""

    def __init__(self):
        self.released, self.asked = threading.Event(), Counter()
        self.addresses = ["127.0.0.1"]

    def getaddrinfo(self, host, port, **options):
        self.asked[host] += 1
        if host.startswith("hang"):
            self.released.wait()
        if not self.addresses:
            raise socket.gaierror(socket.EAI_AGAIN, "Temporary failure in name resolution")
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (it, port)) for it in self.addresses]


@pytest.fixture
def names(monkeypatch, cleanup):
    service = NameService()
    monkeypatch.setattr(socket, "getaddrinfo", service.getaddrinfo)
    cleanup.callback(service.released.set)
    return service


def test_names_that_hang_starve_nobody_and_hold_one_thread_each(fake, names):
    port, nodes = fake().address.port, poller_with(timeout=3)
    targets = {name: Address(name, port) for name in [*(f"hang{n}" for n in range(60)), "live"]}
    for _ in range(2):
        reports, errors = nodes.poll(targets)
        assert (reports.keys(), reasons(errors)) == ({"live"}, {"timeout": 60})
    assert "name service" in str(errors[0])
    assert set(names.asked.values()) == {1}
    names.released.set()
    eventually(lambda: nodes.poll(targets)[0].keys() == targets.keys())


def test_node_that_moves_is_found_and_outlasts_the_name_service(fake, names):
    nodes, targets = poller_with(timeout=60), {"a": Address("a", fake().address.port)}
    names.addresses = []
    assert "does not resolve: Temporary failure" in str(nodes.poll(targets)[1][0])
    names.addresses = ["127.0.0.2"]
    assert "refused" in str(nodes.poll(targets)[1][0])
    names.addresses = ["127.0.0.2", "127.0.0.1"]
    eventually(lambda: nodes.poll(targets)[0])
    names.addresses = []
    assert nodes.poll(targets)[0]


def test_hostile_host_name_adds_nothing_to_the_request(fake, names):
    server = fake()
    poller_with(timeout=60).poll({"a": Address("a\r\nX-Evil: 1\udcff", server.address.port)})
    assert b"\r\nX-Evil" not in server.requests[0]


def test_client_certificate_and_password_are_presented(fake, tmp_path, caplog):
    authority, stranger = Authority(tmp_path), Authority(tmp_path, "stranger")

    def tls_node(issuer, trusted, *identities):
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=trusted.file)
        context.load_cert_chain(*issuer.issue("node", *identities))
        context.verify_mode = ssl.CERT_REQUIRED
        return fake(lambda: http_reply(*(part(1, jobid=str(n)) for n in range(400))), context)

    good = tls_node(authority, authority)
    bad = [tls_node(stranger, authority), tls_node(authority, authority, "another-name")]
    bad.append(tls_node(authority, stranger))
    certificate, key = authority.issue("controller", "controller")
    (tmp_path / "client.yml").write_text(
        f"tls_config: {{ca_file: {authority.file}, cert_file: {certificate}, key_file: {key}}}\n"
        "basic_auth: {username: a, password: hunter2}\n"
    )
    targets = (f"--node.target=n{n}={it.address}" for n, it in enumerate((good, *bad)))
    flags = ["--scheduler=none", "--collect=jobs", f"--node.http.config.file={tmp_path}/client.yml"]
    page = Controller(*flags, *targets).poll()
    assert (len(page.jobids()), page.value("cluster_nodes", state="silent")) == (400, 3)
    assert page.value("source_errors_total", reason="tls") >= 2
    assert b"\r\nAuthorization: Basic YTpodW50ZXIy\r\n" in good.requests[0]
    assert [it.requests for it in bad] == [[], [], []]
    assert "certificate verify failed" in caplog.text
    assert "YTpodW50ZXIy" not in caplog.text


@contextlib.contextmanager
def descriptors_left(count):
    limits, held = resource.getrlimit(resource.RLIMIT_NOFILE), []
    highest = max(map(int, os.listdir("/proc/self/fd")))
    resource.setrlimit(resource.RLIMIT_NOFILE, (highest + count + 1, limits[1]))
    try:
        with contextlib.suppress(OSError):
            while True:
                held.append(os.open(os.devnull, os.O_RDONLY))
        for _ in range(count):
            os.close(held.pop())
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        for descriptor in held:
            os.close(descriptor)


def test_few_descriptors_are_enough_to_ask_every_node():
    nodes, port = poller_with(timeout=60), free_address().port
    targets = {str(n): Address(f"127.0.0.{n}", port) for n in range(1, 41)}
    with descriptors_left(3):
        errors = nodes.poll(targets)[1]
    assert reasons(errors) == {"unreachable": 40}


def test_no_descriptors_is_said_and_loses_nothing(commands, fake, tmp_path):
    server = fake(lambda: http_reply(part(60)))
    commands.slurm([job(7)], [node("n1")])
    flags = ["--scheduler=slurm", "--collect=jobs", f"--node.port={server.address.port}"]
    with Controller(*flags, f"--state.dir={tmp_path}/state") as controller:
        controller.poll()
        with descriptors_left(0):
            pages = [controller.poll() for _ in range(4)]
        failed = pages[-1].by("source", "source_errors_total", reason="descriptors")
        assert failed == {"squeue": 4, "sinfo": 4, "nodes": 4}
        assert pages[-1].value("cluster_job_cpu_seconds_total") == 60
        server.reply = lambda: http_reply(part(90))
        page = controller.poll()
    assert set(page.by("source", "source_up").values()) == {1}
    assert page.value("account_cpu_seconds_total") == 90


def test_poll_leaves_no_socket_open(cleanup):
    listener = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
    targets = {"hangs": Address(*listener.getsockname()), "refuses": free_address()}
    before = psutil.Process().num_fds()
    assert len(poller_with(timeout=0.2).poll(targets)[1]) == 2
    assert psutil.Process().num_fds() <= before
