"""Asks this machine's startd which job each starter runs, without making a scrape wait.

Slot ads name no process before HTCondor 24.7. But a slot has one starter at a time, so the ad of
a starter's slot is its job's if the starter was there both before the question and after it.
"""

from __future__ import annotations

import math
import shutil
import threading
import time
from collections.abc import Sequence
from typing import NamedTuple

from rusage_exporter.background import start_thread
from rusage_exporter.health import Source
from rusage_exporter.kernel.procfs import Process, Procfs
from rusage_exporter.schedulers.htcondor import ads
from rusage_exporter.schedulers.htcondor.ads import Ad

COMMAND = "condor_who"
_TIMEOUT = 20
_MIN_INTERVAL = 10
# The startd notes JobStart as it forks the starter. Both times are cut to whole seconds.
_START_SLACK = 15
# A job is named at its end at the latest, which on cgroup v1 only the next scrape notices.
_KEPT_SECONDS = 600
# An ad has hundreds of attributes, and a node may have hundreds of slots.
_KEPT = ("GlobalJobId", "RemoteOwner", "RemoteUser", "Cpus", "Memory", "JobStart", "AssignedGPUs")
_HIDDEN = -1


def hidden(pid: int) -> Process:
    """A process that hidepid keeps out of /proc. It lives for as long as its cgroup lists it."""
    return Process(pid, "", 0, 0, _HIDDEN, is_zombie=False, is_bare_fork=False, threads=0)


class _Question(NamedTuple):
    # The starter, or where it cannot be seen, the job's first process.
    process: Process
    cgroup_name: str
    pids: set[int]


class SlotDirectory:
    def __init__(self, procfs: Procfs) -> None:
        self.source = Source(COMMAND)
        self._procfs = procfs
        # By a process's pid and start: its slot's ad, and when it was last seen alive.
        self._slots: dict[tuple[int, int], tuple[Ad, float]] = {}
        self._waiting: dict[int, _Question] = {}
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._hurry = threading.Event()
        self._asked_at = -math.inf

    def recall(self, process: Process) -> Ad | None:
        known = self._slots.get((process.pid, process.start_ticks))
        return known[0] if known else None

    def find(self, process: Process, cgroup_name: str, pids: set[int]) -> Ad | None:
        """The slot's ad from an earlier answer. Without one, ask for a later call."""
        ad = self.recall(process)
        if ad is None:
            with self._lock:
                self._waiting[process.pid] = _Question(process, cgroup_name, pids)
                self._thread = self._thread or start_thread(self._work, COMMAND)
        return ad

    def wait(self) -> None:
        if (thread := self._thread) is not None:
            self._hurry.set()
            thread.join()
            self._hurry.clear()

    def _work(self) -> None:
        """A question that comes too soon is put off, and does not wait for the next scrape."""
        while True:
            self._hurry.wait(max(0, self._asked_at + _MIN_INTERVAL - time.monotonic()))
            with self._lock:
                questions, self._waiting = list(self._waiting.values()), {}
            if questions and shutil.which(COMMAND):
                self._asked_at = time.monotonic()
                with self.source.attempt():
                    self._ask(questions)
            with self._lock:
                self._waiting = {
                    pid: it for pid, it in self._waiting.items() if not self.recall(it.process)
                }
                if not self._waiting:
                    self._thread = None
                    return

    def _ask(self, questions: Sequence[_Question]) -> None:
        output = ads.run_tool([COMMAND, "-long"], _TIMEOUT)
        answer = list(filter(Ad.job, map(ads.parse_long, output.split("\n\n"))))
        now, slots = time.monotonic(), {}
        for key, (ad, seen_at) in self._slots.items():
            if self._is_alive(*key):
                slots[key] = ad, now
            elif now - seen_at < _KEPT_SECONDS:
                slots[key] = ad, seen_at
        for question in questions:
            key = question.process.pid, question.process.start_ticks
            is_there = key[1] == _HIDDEN or self._is_alive(*key)
            if is_there and (found := self._match(question, answer)):
                slots[key] = found.only(_KEPT), now
        self._slots = slots

    def _is_alive(self, pid: int, start_ticks: int) -> bool:
        process = self._procfs.process(pid)
        return process is not None and process.start_ticks == start_ticks

    def _match(self, question: _Question, answer: Sequence[Ad]) -> Ad | None:
        starter = question.process
        for ad in answer:
            if ad.positive("StarterPid") == starter.pid or ad.positive("JobPid") in question.pids:
                return ad
        named = {name: ad for ad in answer if (name := ad.text("Name")) and _names_no_process(ad)}
        if stem := question.cgroup_name.removesuffix(".slice"):
            fits = [ad for name, ad in named.items() if stem.endswith(f"_{name}")]
            if fits and (starter.start_ticks == _HIDDEN or self._has_startd(starter)):
                return fits[0]
        else:
            slot = _slot_in(self._procfs.arguments(starter.pid))
            fits = [ad for name, ad in named.items() if _short_name(name) == slot]
        # Another startd's slots have the same short names.
        return next((ad for ad in fits if self._began_with(starter, ad)), None)

    def _has_startd(self, starter: Process) -> bool:
        """One that outlived its startd may share its slot's name with the next startd's."""
        parent = self._procfs.process(starter.parent)
        return parent is not None and parent.name == "condor_startd"

    def _began_with(self, starter: Process, ad: Ad) -> bool:
        started, job_start = self._procfs.start_time(starter), ad.positive("JobStart")
        return bool(started and job_start and abs(started - job_start) <= _START_SLACK)


def _names_no_process(ad: Ad) -> bool:
    return ad.positive("StarterPid") is None and ad.positive("JobPid") is None


def _short_name(name: str) -> str:
    """A machine's only slot may go by the machine's name."""
    return name.partition("@")[0] if "@" in name else "slot1"


def _slot_in(arguments: Sequence[str]) -> str | None:
    """With STARTER_LOG_NAME_APPEND, `-a` may be the job's id, and `-slot-name` is added."""
    values = dict(zip(arguments, arguments[1:]))
    return values.get("-slot-name") or values.get("-a")
