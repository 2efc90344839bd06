"""A made-up Slurm cluster: its commands are scripts, and its nodes one process on loopback."""

from __future__ import annotations

import json
import os
import re
import resource
import select
import socket
import ssl
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rusage_exporter import packed_reply, protocol, resources
from rusage_exporter.demo.children import free_address
from tests.support.commands import Commands
from tests.support.exporters import eventually

JOBS_PER_NODE, HANGING_EVERY = 10, 20
USERS, ACCOUNTS, PARTITIONS = 2000, 200, 10
CPUS, BUSY, GIB = 4, 3.5, 2**30
_TRES = f"cpu={CPUS},mem=8G,node=1,billing={CPUS}"
_BOOTED_FOR = 30 * 86400
_TERMS, _PLAIN_BATCH = "normal|1-00:00:00", "N/A|N/A|1|None|"
_SACCT = r"""ids=$(printf '%s\n' "$@" | sed -n 's/^--jobs=//p')
[ -n "$ids" ] || exec cat sacct
awk -F'[|.]' -v ids="$ids" 'BEGIN { split(ids, a, ","); for (n in a) is[a[n]] } $1 in is' sacct"""


class Wave(NamedTuple):
    """Jobs that fill the cluster, and start and end together."""

    number: int
    start: int
    end: int


class Turn(NamedTuple):
    """What one poll finds."""

    running: Wave
    # Still shown by squeue and the nodes.
    lingering: Wave | None = None
    booked: Wave | None = None
    # By how much every clock is ahead of the real one.
    ahead: float = 0


def host(node):
    return f"127.77.{node // 250}.{node % 250 + 1}"


def hangs(node):
    return node % HANGING_EVERY == 0


def jobids(wave, node):
    first = (wave.number + 1) * 10**6 + node * JOBS_PER_NODE
    return range(first, first + JOBS_PER_NODE)


def owner(jobid):
    user = jobid % USERS
    return f"user{user}|account{user % ACCOUNTS}|partition{jobid % PARTITIONS}"


class SimulatedCluster:
    """Each call of squeue moves on to the next turn that has been added."""

    def __init__(self, directory, nodes, pending=0, *, old=False):
        """`old` is for release 8d80960, which asks for fewer columns, and has no cursors."""
        self._old = old
        self.directory, self.nodes, self.port = directory, nodes, free_address().port
        self._turns = 0
        waiting = f"|N/A|PENDING|{owner(0)}|cpu=4,mem=8G,node=1||N/A|N/A|"
        waiting += "\n" if old else f"0:00|{_TERMS}|1700000000|{_PLAIN_BATCH}\n"
        self._write("pending", (f"{n}|{n}{waiting}" for n in range(10**9, 10**9 + pending)))
        rest = "" if old else "partition0|200/0/0/200|none|"
        self._write("sinfo.out", (f"n{n}|{host(n)}|allocated|{rest}\n" for n in range(nodes)))
        commands = Commands(directory)
        commands.shell("sinfo", f"cat {directory}/sinfo.out")
        commands.ping(controller=True)
        commands.sdiag({"REQUEST_JOB_INFO": 1}, {f"user{n}": n for n in range(100)})
        commands.shell("sacct", f"cd {directory}/now\n{_SACCT}")
        commands.shell(
            "squeue",
            f"cd {directory}; date +%s.%N >> calls; turn=$(wc -l < calls)\n"
            '[ -d "$turn" ] && ln -sfn "$turn" now; cat pending now/squeue',
        )
        self.path = f"{directory}{os.pathsep}{os.environ['PATH']}"

    def _write(self, name, lines):
        with open(self.directory / name, "w") as file:
            file.writelines(lines)

    def _jobs(self, wave):
        nodes = range(self.nodes if wave else 0)
        return ((jobid, f"n{node}") for node in nodes for jobid in jobids(wave, node))

    def add(self, turn, now):
        """`now` is about when it will be found."""
        self._turns += 1
        (self.directory / str(self._turns)).mkdir()
        self._write(f"{self._turns}/turn", [json.dumps(turn)])
        queue = (
            _listed(wave, state, *job, now=now, old=self._old)
            for wave, state in ((turn.running, "RUNNING"), (turn.lingering, "COMPLETED"))
            for job in self._jobs(wave)
        )
        self._write(f"{self._turns}/squeue", queue)
        books = (_booked(turn.booked, *job, old=self._old) for job in self._jobs(turn.booked))
        self._write(f"{self._turns}/sacct", books)

    def poll_starts(self):
        return [float(line) for line in (self.directory / "calls").read_text().split()]

    def start_nodes(self, children, tls_files=()):
        arguments = map(str, (self.directory, self.nodes, self.port, *tls_files))
        children.start("nodes", [sys.executable, "-m", __name__, *arguments])
        eventually(lambda: children.check() or (self.directory / "listening").exists())


def _listed(wave, state, jobid, node, *, now, old):
    line = f"{jobid}|{jobid}|N/A|{state}|{owner(jobid)}|{_TRES}|{node}|{wave.start}|{wave.end}|"
    if old:
        return f"{line}\n"
    minutes, seconds = divmod(max(0, min(int(now), wave.end) - wave.start), 60)
    used = f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    return f"{line}{used}|{_TERMS}|{wave.start - 60}|{_PLAIN_BATCH}\n"


def _booked(wave, jobid, node, *, old):
    elapsed, queued = wave.end - wave.start, wave.start - 60
    minutes, seconds = divmod(int(BUSY * elapsed), 60)
    cpu, run = f"{minutes}:{seconds:02}", f"COMPLETED|0:0|{wave.start}|{wave.end}|1|{node}"
    user, account, partition = owner(jobid).split("|")
    job = f"{user}|{10_000 + jobid % USERS}|{account}|{partition}|normal|1440"
    step = f"||{account}|||"
    lines = (
        ("", f"{cpu}||", job),
        (".batch", f"{cpu}|{2 * GIB}|cpu={cpu},energy=0,mem={2 * GIB},pages=0,vmem=0", step),
        (".extern", "00:00:00|0|cpu=00:00:00,energy=0,mem=0,pages=0,vmem=0", step),
    )
    return "".join(
        f"{jobid}{name}|{run}|{used}|"
        + ("\n" if old else f"{jobid}{name}|{who}|{queued}|{queued}|{elapsed}|{_TRES}|\n")
        for name, used, who in lines
    )


def _part(wave, jobid, now, *, ended):
    """With every resource that a node can report."""
    cpu = BUSY * max(0, min(now, wave.end) - wave.start) + jobid % 1000 / 1000
    memory = GIB + 4096 * (int(now) % 1000 + jobid % 1000)
    figures = {
        **dict.fromkeys(
            (*resources.PRESSURE.values(), resources.CPU_THROTTLED), round(cpu / 700, 6)
        ),
        **dict.fromkeys((resources.RSS, resources.CACHE), memory),
        **dict.fromkeys((resources.IO_READ, resources.IO_WRITTEN), GIB + 4096 * int(cpu)),
        resources.CPU_USER: round(0.9 * cpu, 6),
        resources.CPU_SYSTEM: round(0.1 * cpu, 6),
        resources.CURRENT: 2 * memory,
        resources.PEAK: 3 * GIB,
        resources.LIMIT: 8 * GIB,
        resources.SHMEM: 4096,
        resources.SWAP: 0,
        resources.OOM_KILLS: 0,
        resources.TASKS: 9,
        resources.CPUS: CPUS,
    }
    return {
        "scheduler": "slurm",
        "jobid": str(jobid),
        "schedd": "",
        "user": f"user{jobid % USERS}",
        "identified": True,
        "forgeable": False,
        "final": ended,
        "incarnation": str(jobid),
        "place": f"/sys/fs/cgroup/system.slice/slurmstepd.scope/job_{jobid}",
        "start_time": wave.start + 0.5,
        "end_time": wave.end if ended else None,
        "usage": {key: it for key, it in figures.items() if not ended or key in resources.LASTING},
    }


def _reply(directory, node, request):
    running, lingering, _, ahead = json.loads((directory / "now/turn").read_text())
    now, uptime = time.time() + ahead, _BOOTED_FOR + time.monotonic() + ahead
    body = {"version": 1, "machine": f"{node:032x}", "time": now, "uptime": uptime}
    parts = [_part(Wave(*running), it, now, ended=False) for it in jobids(Wave(*running), node)]
    after = re.search(rb"after=(\w*)", request)
    if after:
        body.update(cursor=str(running[0]), more=False)
    if lingering and not (after and after[1].decode() == body["cursor"]):
        wave = Wave(*lingering)
        ended = [_part(wave, jobid, now, ended=True) for jobid in jobids(wave, node)]
        times = dict.fromkeys(("end_uptime", "read_uptime"), uptime - (now - wave.end))
        parts += [{**part, **times} for part in ended] if after else ended
    body["parts"] = parts
    if f"{packed_reply.PARAMETER}={packed_reply.FORM}".encode() in request:
        body = packed_reply.document(protocol.from_document(body))
    text = json.dumps(body, separators=(",", ":"))
    return f"HTTP/1.1 200 OK\r\nContent-Length: {len(text)}\r\n\r\n{text}".encode()


def serve_nodes(directory, nodes, port, tls_files):
    """A node that hangs has a socket that listens, and nobody behind it."""
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if hard < nodes + 2500:
        sys.exit(f"{nodes} nodes need {nodes + 2500} open files, and the limit is {hard}")
    resource.setrlimit(resource.RLIMIT_NOFILE, (nodes + 2500, hard))
    context = None
    if tls_files:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=tls_files[0])
        context.load_cert_chain(*tls_files[1:])
        context.verify_mode = ssl.CERT_REQUIRED

    def answer(connection, node):
        connection.settimeout(30)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError), connection:
            wrapped = context.wrap_socket(connection, server_side=True) if context else connection
            with wrapped:
                wrapped.sendall(_reply(directory, node, wrapped.recv(4096)))

    listeners = [socket.create_server((host(node), port)) for node in range(nodes)]
    live = {it.fileno(): node for node, it in enumerate(listeners) if not hangs(node)}
    with select.epoll() as poller, ThreadPoolExecutor(32) as pool:
        for descriptor in live:
            poller.register(descriptor, select.EPOLLIN)
        (directory / "listening").touch()
        while True:
            for descriptor, _ in poller.poll():
                pool.submit(answer, listeners[live[descriptor]].accept()[0], live[descriptor])


if __name__ == "__main__":
    serve_nodes(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]), sys.argv[4:])
