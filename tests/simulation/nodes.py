"""A compute node: its cgroups, its real exporter, and what that exporter must still know."""

import itertools
import json
import os
from urllib.parse import parse_qsl, urlsplit

from rusage_exporter.web.server import Request
from tests.simulation.clock import EPOCH, Host
from tests.simulation.jobs import UIDS
from tests.support.exporters import Node
from tests.support.machine import MIB, SCOPE, Machine

DEFAULT_RETENTION = 24 * 3600


class ComputeNode(Host):
    def __init__(self, clock, root, name, number, *, v1=False, retention=None):
        super().__init__(name, uptime=50_000 * number)
        self.name, self.address = name, f"127.0.0.{number}"
        self._clock, self._v1, self._retention = clock, v1, retention
        self.machine = Machine.empty(root / name)
        users = "".join(f"{user}:x:{uid}:1\n" for user, uid in UIDS.items())
        self.machine.write({"etc/passwd": f"root:x:0:0\n{users}"})
        self.machine.write({"proc/sys/kernel/random/boot_id": f"boot-of-{name}\n"})
        if v1:
            self.machine.as_v1()
            for hierarchy in ("cpu,cpuacct", "memory"):
                (self.machine.cgroups / hierarchy / "slurm").mkdir(parents=True)
            for name in ("cpu,cpuacct/cpuacct.stat", "memory/memory.stat"):
                self.machine.write({f"sys/fs/cgroup/{name}": ""})
        self._removed = self.machine.root / "removed"
        self._removed.mkdir()
        self._numbers = itertools.count(100, 2)
        self._running, self._known = [], []
        # Whether a request gets no further than the network, or only its reply is lost.
        self.cut_off = self.loses_replies = False
        self._node = None
        self.step_clock(0)
        self.start()

    def step_clock(self, seconds):
        self.ahead += seconds
        boot = EPOCH + self.booted + self.ahead
        self.machine.write({"proc/stat": f"cpu  1 0 1 1 0 0 0 0 0 0\nbtime {boot}\n"})

    def start(self, *flags, hostname=None):
        self.stop()
        self.hostname = hostname or self.hostname
        if self._retention:
            flags = (*flags, f"--ended-jobs.retention={round(self._retention * 1000)}ms")
        with self._clock.on(self):
            self._node = Node(*self.machine.flags, "--gpu=none", *flags)
        self._on_event()

    def stop(self):
        if self._node is not None:
            with self._clock.on(self):
                self._node.exporter.close()
        for part in self._known:
            part.held = part.seen_ended = None
        self._node, self._known = None, []

    def begin(self, part):
        self.make_cgroup(part, next(self._numbers), started=self._clock.now - self.booted)
        self._running.append(part)
        self._on_event()

    def make_cgroup(self, part, pid, started):
        run, machine = part.run, self.machine
        part.pids = (pid,)
        if self._v1:
            part.path = f"slurm/uid_{UIDS[run.user]}/job_{run.jobid}"
            machine.v1_job(part.path, pid, cpu=0)
        else:
            part.path = f"{SCOPE}/job_{run.jobid}"
            machine.usage(part.path, cpu=0, anon=100 * MIB)
            machine.members(part.path, pid)
        machine.process(pid, "work", uid=UIDS[run.user], cgroup=part.path, started=started)

    def end(self, part):
        if not self._v1:
            self.machine.cgroup(part.path, {"cgroup.events": "populated 0\nfrozen 0\n"})
            self.machine.members(part.path)
            self._on_event()
        self._running.remove(part)
        # Moved and not deleted, so that a later cgroup cannot get the same inode.
        hierarchies = ("cpu,cpuacct", "memory") if self._v1 else ("",)
        gone = [self.machine.cgroups / each / part.path for each in hierarchies]
        for path in (*gone, *(self.machine.root / f"proc/{pid}" for pid in part.pids)):
            path.rename(self._removed / str(next(self._numbers)))
        if not self._v1 and part.held is not None:
            part.seen_ended = self._clock.now

    def answer(self, target):
        """The body that the exporter serves. Raises OSError if none arrives."""
        if self.cut_off or self._node is None:
            raise ConnectionRefusedError(111, "Connection refused")
        url = urlsplit(target)
        with self._clock.on(self):
            self._prepare_reading()
            query = dict(parse_qsl(url.query))
            reply = self._node.exporter.routes()[url.path](Request("", query))
        assert reply.status == 200, reply
        if self.loses_replies:
            raise ConnectionResetError(104, "Connection reset by peer")
        self._note_told(json.loads(reply.body))
        return reply.body

    def _note_told(self, reply):
        """All that the exporter holds is owed, whether or not it was asked for or sent."""
        oldest = self._clock.now - (self._retention or DEFAULT_RETENTION)
        self._known = [p for p in self._known if p.seen_ended is None or p.seen_ended > oldest]
        sent = {
            *(each["place"] for each in reply["parts"]),
            *reply.get("packed", {}).get("place", ()),
        }
        for part in self._known:
            if not reply.get("more") or f"/{part.path}" in sent:
                part.told = part.held

    def _on_event(self):
        """On cgroup v2 the exporter reads the jobs that it finds, and each start and end."""
        if self._node is not None and not self._v1:
            with self._clock.on(self):
                self._prepare_reading()
                self._node.exporter.survey()

    def _prepare_reading(self):
        now = self._clock.now
        self._node.now = self._clock.monotonic()
        for part in self._running:
            if part.held is None:
                self._known.append(part)
            part.held = part.used(now)
            if part.written != part.held:
                self.write_usage(part)
        for part in self._known:
            if part.seen_ended is None and part not in self._running:
                part.seen_ended = now

    def write_usage(self, part):
        part.written = part.held
        name = f"{part.path}/cpu.stat"
        text = f"usage_usec 1\nuser_usec {round(part.held * 1e6)}\nsystem_usec 0\n"
        if self._v1:
            name = f"cpu,cpuacct/{part.path}/cpuacct.stat"
            text = f"user {round(part.held * 100)}\nsystem 0\n"
        # The text only grows, and truncating a file makes some file systems flush it.
        descriptor = os.open(f"{self.machine.cgroups}/{name}", os.O_WRONLY)
        os.write(descriptor, text.encode())
        os.close(descriptor)


class Connection:
    """Stands in for the socket to a node, below the exporter's own HTTP client."""

    def __init__(self, node):
        self._node, self._reply = node, b""

    def send(self, request):
        body = self._node.answer(request.split()[1].decode())
        self._reply = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)
        return len(request)

    def recv(self, size):
        chunk, self._reply = self._reply[:size], self._reply[size:]
        return chunk

    def fileno(self):
        """Asked for between the pieces of a long reply. Standard error can always be written."""
        return 2

    def close(self):
        pass
