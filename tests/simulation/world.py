"""A cluster in one process: real exporters, with a model for a scheduler and files for cgroups."""

import contextlib
import re
import shutil
import socket
import sqlite3
import time
from collections import Counter
from functools import partial
from types import SimpleNamespace

from rusage_exporter import background
from rusage_exporter.controller.polling import exchange, poll_round
from rusage_exporter.health import Reason, SourceError
from rusage_exporter.schedulers import command
from tests.simulation.clock import Agenda, Clock, Host, Turns
from tests.simulation.jobs import Part, Run
from tests.simulation.nodes import Connection
from tests.support.exporters import OPENMETRICS, Controller, Format

DIMENSIONS = ("user", "account", "partition")
USED, ALLOCATED, MEASURED = (
    f"{kind}cpu_seconds_total" for kind in ("", "allocated_", "measured_allocated_")
)
# What adding floating-point numbers can be off by. The kernel's smallest unit here is 0.01 s.
ROUNDING = 1e-3
# Counts of an exporter's own errors start again with it, as any process's do.
_COUNTER = re.compile(
    r"^rusage_((?:user|account|partition|cluster_jobs?)_\w+_total)\{(.*)\} (\S+)$", re.MULTILINE
)
_STATE_UP = re.compile(r'^rusage_source_up\{.*source="state".*\} 1(\.0)?$', re.MULTILINE)
_LABEL = re.compile(r'(\w+)="([^"]*)"')


class StateDirectory:
    def __init__(self, path):
        self.path, self._away = path, path.with_name("away")
        self._connect, self._connections = sqlite3.connect, []
        # No power is cut here, and waiting for the disk would take most of the time.
        self._pragmas = {"synchronous": "OFF"}
        self.is_away = self.refuses_writes = self.is_full = False

    @property
    def is_faulty(self):
        return self.is_away or self.refuses_writes or self.is_full

    def connect(self, *arguments, **options):
        connection = self._connect(*arguments, **{**options, "check_same_thread": False})
        self._connections.append(connection)
        self._set_pragmas()
        return connection

    def edit(self, *statements):
        with contextlib.closing(self._connect(self.path / "state.sqlite")) as db, db:
            return [db.execute(statement).fetchall() for statement in statements][-1]

    def move_away(self):
        self.path.rename(self._away)
        self.path.touch()
        self.is_away = True

    def move_back(self):
        self.path.unlink()
        self._away.rename(self.path)
        self.is_away = False

    def refuse_writes(self, refuses):
        self.refuses_writes = refuses
        self._set_pragmas(query_only=int(refuses))

    def fill_disk(self):
        """From now on the file cannot grow, and SQLite says that the disk is full."""
        self.is_full = True
        self._set_pragmas(max_page_count=self.edit("PRAGMA page_count")[0][0])

    @contextlib.contextmanager
    def frozen(self):
        """What is written meanwhile is undone, as if the writer had been killed before."""
        directory = self._away if self.is_away else self.path
        files = {path: path.read_bytes() for path in directory.glob("*")}
        yield
        for path in directory.glob("*"):
            path.unlink()
        for path, content in files.items():
            path.write_bytes(content)

    def _set_pragmas(self, **values):
        self._pragmas.update(values)
        for connection in list(self._connections):
            try:
                for name, value in self._pragmas.items():
                    connection.execute(f"PRAGMA {name} = {value}")
            except sqlite3.ProgrammingError:
                self._connections.remove(connection)


class Exporter(Host):
    """A controller exporter through its restarts, and what Prometheus has seen of it."""

    def __init__(self, world, flags):
        super().__init__("head", uptime=7000)
        self._world, self._flags = world, flags
        self._controller = None
        # The last scrape's counters, the highest ever, and the highest that a restart must keep.
        self.counters, self._highest, self._saved = {}, {}, {}
        self.has_saved = False
        self.start()

    @property
    def is_up(self):
        return self._controller is not None

    def start(self):
        self.stop()
        # Known at its first poll.
        self.lacks_store = None
        with self._world.clock.on(self):
            self._controller = Controller(*self._flags)

    def stop(self, *, killed=False):
        if self.is_up:
            kept = self._world.state.frozen() if killed else contextlib.nullcontext()
            with self._world.clock.on(self), kept:
                self._controller.exporter.close()
            self._controller, self._highest = None, dict(self._saved)

    def reload(self):
        with self._world.clock.on(self):
            self._controller.reload(*self._flags)

    def scrape(self):
        with self._world.clock.on(self):
            return self._controller.scrape()

    def runs(self, jobid):
        """Oldest first."""
        with self._world.clock.on(self):
            jobs = self._controller.find(str(jobid))
        return [run for job in jobs for run in (*job.get("earlier_runs", ()), job)]

    def totals(self, suffix, dimension="user"):
        name = f"{dimension}_{suffix}"
        return {
            dict(_LABEL.findall(labels))[dimension]: value
            for (found, labels), value in self.counters.items()
            if found == name
        }

    def poll(self):
        world = self._world
        with world.clock.on(self):
            self._controller.exporter.collect_once()
            # Not a Page, whose parser would take most of the simulation's time.
            text = self._controller.exporter.metrics(Format(OPENMETRICS)).decode()
        self.counters = {(name, it): float(value) for name, it, value in _COUNTER.findall(text)}
        assert 'reason="internal"' not in text, f"a fault in the code at {world.clock.now} s"
        self._check_counters()
        # Only a fault that was injected, and that the exporter owned up to, excuses a loss.
        self.has_saved = not world.state.is_faulty or bool(_STATE_UP.search(text))
        if self.has_saved:
            self._saved = dict(self._highest)

    def _check_counters(self):
        now = self._world.clock.now
        for series, value in self.counters.items():
            name, labels = series
            # A job's own counters are promised only within a run.
            if "jobid" in labels and dict(_LABEL.findall(labels))["jobid"] in self._world.reused:
                continue
            before = self._highest.get(series, 0)
            assert value >= before, f"{name}{{{labels}}} fell from {before} to {value} at {now} s"
            self._highest[series] = value
            if name.endswith(MEASURED):
                whole = self.counters[name.replace(MEASURED, ALLOCATED), labels]
                assert value <= whole + ROUNDING, f"{name}{{{labels}}}: {value} of {whole}, {now} s"


class World:
    def __init__(self, root, monkeypatch, scheduler, *, interval=60):
        self._root, self.interval = root, interval
        self.clock, self.state = Clock(), StateDirectory(root / "state")
        self.clock.patience = interval / 3
        self.state.path.mkdir()
        self.nodes, self.runs, self.exporters = {}, [], []
        # The ids that several runs have.
        self.reused = set()
        self.scheduler = scheduler(self)
        # The commands that fail, and the seconds that others take to deliver their answer.
        self.failing, self.delays = set(), {}
        # What happens to the controller exporter and its store, which waits for a poll's end.
        self.between_polls = Agenda()
        self._next_poll, self._model_errors = 0, []
        self._patch(monkeypatch)

    def _patch(self, monkeypatch):
        clock = self.clock
        monkeypatch.setattr(time, "time", clock.time)
        monkeypatch.setattr(time, "monotonic", clock.monotonic)
        monkeypatch.setattr(socket, "gethostname", lambda: clock.host.hostname)
        monkeypatch.setattr(sqlite3, "connect", self.state.connect)
        monkeypatch.setattr(shutil, "which", lambda name: None)
        monkeypatch.setattr(background, "start_thread", self._start_thread)
        monkeypatch.setattr(command, "run", lambda *given: "\n".join(self._run(given[0])))
        monkeypatch.setattr(command, "stream", self._stream)
        monkeypatch.setattr(exchange, "_connect", self._connect)
        monkeypatch.setattr(poll_round, "_TICK_SECONDS", 0)

    def add_node(self, **options):
        number = len(self.nodes) + 1
        name = f"n{number}"
        self.nodes[name] = self.scheduler.node(self.clock, self._root, name, number, **options)
        return self.nodes[name]

    def add_exporter(self, *flags):
        usual = (
            f"--scheduler={self.scheduler.name}",
            "--collect=jobs,audit",
            f"--state.dir={self.state.path}",
            f"--poll.interval={self.interval}s",
        )
        self.exporters.append(Exporter(self, (*usual, *flags)))
        return self.exporters[-1]

    def add_unseen_run(self, *arguments, **options):
        """One of which no node has a process."""
        self.runs.append(Run(*arguments, **options))
        return self.runs[-1]

    def add_run(self, *arguments, **options):
        return self.add(Run(*arguments, **options))

    def add(self, run):
        if any(other.jobid == run.jobid for other in self.runs):
            self.reused.add(str(run.jobid))
        self.runs.append(run)
        run.parts = [Part(run, name) for name in run.nodes]
        for part in run.parts:
            self.clock.agenda.add(run.start, partial(self.nodes[part.node].begin, part))
            self.clock.agenda.add(part.end, partial(self.nodes[part.node].end, part))
        return run

    def run_until(self, end):
        while self._next_poll <= end:
            self.clock.advance(self._next_poll)
            for _, action in self.between_polls.due(self.clock.now):
                action()
            for exporter in self.exporters:
                if exporter.is_up:
                    self._poll(exporter)
            self._next_poll += self.interval
        self.clock.advance(end)

    def skip_to(self, when):
        """Without the polls in between, for a long time in which nothing happens."""
        self.clock.advance(when)
        self._next_poll = when

    def kill(self, exporter):
        """It forgets what it could not save."""
        exporter.stop(killed=True)
        self._forget_unsaved()

    def _forget_unsaved(self):
        for part in self._parts():
            part.told = part.saved

    def sums(self, dimension, figure):
        found = Counter()
        for run in self.runs:
            found[getattr(run, dimension)] += figure(run)
        return {name: value for name, value in found.items() if value}

    def close(self):
        self.clock.wake_all()
        for each in (*self.exporters, *self.nodes.values()):
            each.stop()

    def _parts(self):
        return (part for run in self.runs for part in run.parts)

    def _poll(self, exporter):
        if exporter.lacks_store is None:
            exporter.lacks_store = self.state.is_away
        if exporter.lacks_store and not self.state.is_away:
            # It goes on from the stored ledger, so the nodes must still have all that came since.
            exporter.lacks_store = False
            self._forget_unsaved()
        try:
            exporter.poll()
        finally:
            # The exporter would only count these.
            if self._model_errors:
                raise self._model_errors[0]
        if exporter.has_saved:
            for part in self._parts():
                part.saved = part.told

    def _start_thread(self, action, name):
        """A command that takes no time needs no thread."""
        if name in self.delays:
            return Turns(self.clock, action)
        action()
        return SimpleNamespace(is_alive=lambda: False, join=lambda seconds: None)

    def _run(self, arguments):
        name = arguments[0]
        if name in self.failing:
            raise SourceError(Reason.EXIT_STATUS, f"{name} exited with 1")
        try:
            lines = list(getattr(self.scheduler, name)(arguments[1:]))
        except SourceError:
            raise
        except Exception as error:
            self._model_errors.append(error)
            raise
        self.clock.sleep(self.delays.get(name, 0))
        return lines

    @contextlib.contextmanager
    def _stream(self, arguments, environment, timeout):
        yield iter(self._run(arguments))

    def _connect(self, family, where):
        yield from ()
        (node,) = (node for node in self.nodes.values() if node.address == where[0])
        return Connection(node)
