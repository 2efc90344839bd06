"""Virtual time, each host's view of it, and threads that take turns so that a seed repeats."""

import contextlib
import heapq
import itertools
import threading

EPOCH = 1_800_000_000


class Agenda:
    def __init__(self):
        self._heap, self._order = [], itertools.count()

    def add(self, when, action):
        heapq.heappush(self._heap, (when, next(self._order), action))

    def due(self, until):
        while self._heap and self._heap[0][0] <= until:
            when, _, action = heapq.heappop(self._heap)
            yield when, action


class Host:
    def __init__(self, name, uptime):
        self.hostname = name
        self.booted = -uptime
        # How far its wall clock is ahead of the scheduler's.
        self.ahead = 0


class Clock:
    """`now` is the true time, in seconds since EPOCH. The code that runs sees `host`'s clocks."""

    def __init__(self):
        self.now = 0
        self.host = Host("scheduler", 1000)
        self.agenda = Agenda()
        # How long the controller exporter waits for a command before it goes on without.
        self.patience = 20
        self.sleepers = set()

    def time(self):
        return EPOCH + self.now + self.host.ahead

    def monotonic(self):
        return self.now - self.host.booted

    @contextlib.contextmanager
    def on(self, host):
        before, self.host = self.host, host
        try:
            yield
        finally:
            self.host = before

    def advance(self, until):
        for when, action in self.agenda.due(until):
            self.now = max(self.now, when)
            action()
        self.now = max(self.now, until)

    def sleep(self, seconds):
        """Only the thread of a `Turns` can."""
        if seconds and (turns := getattr(threading.current_thread(), "turns", None)):
            turns.sleep(seconds)

    def wake_all(self):
        while self.sleepers:
            self.advance(min(sleeper.due for sleeper in self.sleepers))


class Turns:
    """A thread that runs only while the main one waits for it to end or to sleep."""

    def __init__(self, clock, action):
        self._clock, self._host = clock, clock.host
        self._go, self._stopped = threading.Semaphore(0), threading.Semaphore(0)
        self.due = None
        thread = threading.Thread(target=self._run, args=(action,), daemon=True)
        thread.turns = self
        thread.start()
        self._stopped.acquire()

    def is_alive(self):
        return self.due is not None

    def join(self, seconds=None):
        limit = self._clock.now + (self._clock.patience if seconds is None else seconds)
        while self.due is not None and self._clock.now < limit:
            self._clock.advance(min(self.due, limit))

    def sleep(self, seconds):
        self.due = self._clock.now + seconds
        self._clock.sleepers.add(self)
        self._clock.agenda.add(self.due, self._wake)
        self._stopped.release()
        self._go.acquire()

    def _wake(self):
        self.due = None
        self._clock.sleepers.remove(self)
        with self._clock.on(self._host):
            self._go.release()
            self._stopped.acquire()

    def _run(self, action):
        try:
            action()
        finally:
            self._stopped.release()
