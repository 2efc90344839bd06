"""Nodes and commands that hang, fail or talk nonsense."""

import json
import os
import socket
import threading
import time
from http import HTTPStatus

import psutil
import pytest

from rusage_exporter import protocol
from rusage_exporter.demo.children import free_address
from rusage_exporter.schedulers import command
from rusage_exporter.schedulers.slurm import records
from rusage_exporter.web.server import Reply
from tests.support.commands import job, node
from tests.support.exporters import COMMAND, Controller, eventually, scrape, serving
from tests.support.fake_nodes import encode_reply
from tests.support.machine import MIB

JOBS_ONLY = ("--collect=jobs", "--poll.timeout=30s")


@pytest.fixture
def healthy(machine, served_node):
    machine.slurm_job(1)
    return f"--node.target=n1={served_node(machine)}"


@pytest.fixture
def answering(cleanup):
    return lambda route: cleanup.enter_context(serving({protocol.ROUTE: route}))


def with_usage(value):
    part = protocol.PartReading(
        "slurm", "2", "", True, False, None, "/", "1", 1, None, {"tasks": value}
    )
    return encode_reply(protocol.NodeReply("m", time.time(), 1, [part]))


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (Reply(b"<html>"), "malformed"),
        (Reply(b"[]"), "malformed"),
        (Reply(b"[" * 100_000), "malformed"),
        (Reply(json.dumps({"version": 2}).encode()), "newer_format"),
        (Reply(with_usage(float("nan"))), "malformed"),
        (Reply(with_usage(-1)), "malformed"),
        (Reply(with_usage("1")), "malformed"),
        (Reply(with_usage(1).replace(b'"slurm"', b'"%s"' % (b"x" * 5000))), "malformed"),
        (Reply(b" " * 17 * MIB), "too_large"),
        (Reply(b"", status=HTTPStatus.SERVICE_UNAVAILABLE), "http_status"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_node_costs_only_itself(healthy, answering, reply, reason):
    replies = [Reply(with_usage(1)), reply]
    bad = f"--node.target=n2={answering(lambda accept: replies.pop())}"
    controller = Controller("--scheduler=none", *JOBS_ONLY, healthy, bad)
    page = controller.poll()
    assert page.by("jobid", "cluster_job_memory_used_bytes") == {"1": 100 * MIB}
    assert page.by("reason", "source_errors_total") == {reason: 1}
    assert page.by("state", "cluster_nodes") == {"fresh": 1, "silent": 1}
    assert page.value("source_up", source="nodes") == 1
    assert controller.poll().value("cluster_job_tasks", jobid="2") == 1


def test_nodes_are_asked_at_the_same_time(answering):
    everyone = threading.Barrier(8, timeout=8)

    def wait_for_the_others(accept):
        everyone.wait()
        return Reply(with_usage(1))

    targets = [f"--node.target=n{n}={answering(wait_for_the_others)}" for n in range(8)]
    page = Controller("--scheduler=none", *JOBS_ONLY, *targets).poll()
    assert page.value("cluster_nodes", state="fresh") == 8


def test_deadline_ends_a_poll_that_a_node_would_drag_out_for_ever(healthy, cleanup):
    listener, done = (
        cleanup.enter_context(socket.create_server(("127.0.0.1", 0))),
        threading.Event(),
    )
    cleanup.callback(done.set)

    def trickle():
        with listener.accept()[0] as connection:
            connection.sendall(b"HTTP/1.1 200 OK\r\nX-Slow: ")
            while not done.wait(0.1):
                connection.sendall(b"x")

    threading.Thread(target=trickle, daemon=True).start()
    slow = f"--node.target=n2=127.0.0.1:{listener.getsockname()[1]}"
    page = Controller(
        "--scheduler=none", "--collect=jobs", "--poll.timeout=3s", healthy, slow
    ).poll()
    assert (page.jobids(), page.by("reason", "source_errors_total")) == ({"1"}, {"timeout": 1})


def test_node_is_fresh_until_it_misses_three_polls(answering, machine, node):
    machine.slurm_job(1)
    replies = [node(machine).exporter.serve_jobs()]
    address = answering(lambda accept: replies.pop() if replies else Reply(b""))
    controller = Controller("--scheduler=none", *JOBS_ONLY, f"--node.target=n1={address}")
    pages = [controller.poll() for _ in range(4)]
    assert [page.value("cluster_job_memory_used_bytes") for page in pages] == [100 * MIB] * 3 + [
        None
    ]
    assert [page.value("source_up", source="nodes") for page in pages] == [1, 0, 0, 0]


def test_proxy_variables_are_ignored(healthy, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://{free_address()}")
    monkeypatch.setenv("no_proxy", "")
    assert Controller("--scheduler=none", *JOBS_ONLY, healthy).poll().jobids() == {"1"}


def test_nothing_to_poll_is_not_healthy(caplog):
    page = Controller("--scheduler=none", *JOBS_ONLY).poll()
    assert page.by("source", "source_up") == {"nodes": 0}
    assert "--node.target" in caplog.text


def test_nodes_that_are_down_are_polled_only_while_they_run_jobs(commands, machine, served_node):
    nodes = [node("n1", "drained"), node("n2", "down*"), node("n3", "idle~"), node("n4", "idle")]
    commands.slurm([job(1)], nodes)
    port = f"--node.port={served_node(machine).port}"
    page = Controller("--scheduler=slurm", *JOBS_ONLY, port).poll()
    assert page.by("node", "scheduler_node_up") == {"n1": 0, "n2": 0, "n3": 0, "n4": 1}
    assert page.by("state", "cluster_nodes") == {"fresh": 2, "silent": 0}


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("echo 'Unable to contact slurm controller' >&2; exit 1", "exit_status"),
        ("trap '' TERM; sleep 600", "timeout"),
        ("trap '' TERM PIPE; cat /dev/zero", "too_large"),
        ("trap '' TERM PIPE; yes", "malformed"),
        ("echo '1|1|N/A|PENDING||||||||'; exit 1", "exit_status"),
        ("echo 'Slurm is on holiday'", "malformed"),
        (r"printf '\377\376|\0|'", "malformed"),
    ],
)
def test_failed_listing_is_down_and_never_an_empty_queue(
    commands, machine, served_node, monkeypatch, script, reason
):
    monkeypatch.setattr(command, "MAX_LINE_BYTES", MIB)
    monkeypatch.setattr(records, "MAX_SKIPPED", 1000)
    machine.slurm_job(1)
    commands.slurm([job(1)], [node("n1")])
    port = f"--node.port={served_node(machine).port}"
    controller = Controller("--scheduler=slurm", "--scheduler.timeout=3s", *JOBS_ONLY, port)
    succeeded = controller.poll().value("source_last_success_timestamp_seconds", source="squeue")
    for name in ("squeue", "sinfo"):
        commands.shell(name, script)
    page = controller.poll()
    assert page.by("source", "source_up") == {"squeue": 0, "sinfo": 0, "nodes": 1}
    assert page.by("reason", "source_errors_total", source="squeue") == {reason: 1}
    assert page.value("source_last_success_timestamp_seconds", source="squeue") == succeeded
    assert page.find("scheduler_jobs") == page.find("scheduler_node_up") == []
    assert page.value("cluster_job_memory_used_bytes", jobid="1") == 100 * MIB
    commands.slurm([job(1)], [node("n1")])
    assert controller.poll().value("scheduler_jobs", state="running") == 1


def test_hung_command_holds_up_no_scrape_and_dies_with_the_exporter(commands, healthy, children):
    commands.slurm([])
    commands.shell("squeue", f"sleep 600 & echo $! > {commands.directory}/pid; wait")
    flags = ["--scheduler=slurm", "--scheduler.timeout=10m", "--poll.interval=300ms", healthy]
    with children:
        address = children.serve("controller", [*COMMAND, "controller", *flags])
        eventually(lambda: scrape(address).value("cluster_job_memory_used_bytes"))
        assert scrape(address).value("source_up", source="squeue") is None
        written = commands.directory / "pid"
        hung = psutil.Process(int(eventually(lambda: written.exists() and written.read_text())))
    eventually(lambda: not hung.is_running() or hung.status() == psutil.STATUS_ZOMBIE)


def test_daemon_that_is_stopped_and_continued(commands, machine, served_node, children):
    # Each command waits for a word from the daemon, and then prints what it was given.
    fifo = commands.directory / "requests"
    os.mkfifo(fifo)
    commands.shell("stand-in-ctld", f"exec 3<>{fifo}; while read p <&3; do kill -USR1 $p; done")
    daemon = psutil.Process(children.start("daemon", ["stand-in-ctld"]))
    commands.slurm([job(1)], [node("n1")])
    for name in ("squeue", "sinfo"):
        (commands.directory / name).rename(commands.directory / f"real-{name}")
        (commands.directory / f"{name}.json").rename(commands.directory / f"real-{name}.json")
        answer = f"trap 'exec real-{name} \"$@\"' USR1; echo $$ > {fifo}"
        commands.shell(name, f"{answer}; while sleep 0.05; do :; done")
    path = machine.slurm_job(1, cpu=10)
    flags = ["--scheduler=slurm", "--scheduler.timeout=5s", "--daemon=stand-in-ctld"]
    controller = Controller(
        *flags, "--collect=daemons,jobs", f"--node.port={served_node(machine).port}"
    )

    def is_listed():
        return controller.poll().value("scheduler_jobs", state="running") == 1

    eventually(is_listed)
    daemon.suspend()
    machine.usage(path, cpu=25)
    page = controller.poll()
    daemon.resume()
    assert page.by("source", "source_up").items() >= {"squeue": 0, "sinfo": 0, "nodes": 1}.items()
    assert page.value("source_errors_total", source="squeue", reason="timeout") >= 1
    assert page.value("daemon_up") == 1
    assert page.value("daemon_resident_bytes") > 0
    assert page.value("account_cpu_seconds_total", account="physics") == 25
    assert page.find("cluster_job_end_time_seconds") == []
    eventually(is_listed)


def test_busy_node_that_leaves_the_listing_is_still_polled(commands, machine, served_node):
    machine.slurm_job(1)
    flags = ["--scheduler=slurm", *JOBS_ONLY, f"--node.port={served_node(machine).port}"]
    commands.slurm([job(1)], [node("n1")])
    controller = Controller(*flags)
    controller.poll()
    commands.slurm([job(1)], [])
    assert controller.poll().value("cluster_nodes", state="fresh") == 1
    assert Controller(*flags).poll().value("source_up", source="nodes") == 0


def test_an_empty_cluster_is_no_fault_though_a_node_left_without_its_last_word(
    commands, machine, served_node, tmp_path
):
    machine.slurm_job(1)
    flags = ["--scheduler=slurm", *JOBS_ONLY, f"--node.port={served_node(machine).port}"]
    commands.slurm([job(1)], [node("n1")])
    with Controller(*flags, f"--state.dir={tmp_path}/state") as controller:
        controller.poll()
    commands.slurm([], [])
    with Controller(*flags, f"--state.dir={tmp_path}/state") as controller:
        assert controller.poll().value("source_up", source="nodes") == 1
