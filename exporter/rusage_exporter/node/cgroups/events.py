"""Turns inotify's events into looks at the jobs that they concern, and at no others."""

from __future__ import annotations

import contextlib
import os
import select
import threading
import time
from collections.abc import Callable
from itertools import islice

from rusage_exporter.health import Reason, Source, SourceError
from rusage_exporter.kernel import inotify
from rusage_exporter.kernel.cgroup_tree import children
from rusage_exporter.kernel.inotify import Event, Inotify
from rusage_exporter.node.cgroups.finder import CgroupFinder, may_hold_jobs
from rusage_exporter.node.cgroups.subscriptions import Kind, StepFollower, Subscriptions, Target
from rusage_exporter.node.cgroups.watches import CgroupWatches

# No event says that a job's process has taken its user, or that its ad is written. A job that
# is not yet known is looked at again after these delays, which double.
_FIRST_DELAY = 0.05
_LAST_DELAY = 15
# The jobs that are found running get their first look in batches, so that no scrape waits for all.
_BATCH, _BATCH_SECONDS = 256, 5


class _Followed:
    __slots__ = ("is_new", "steps")

    def __init__(self, steps: StepFollower | None, *, is_new: bool) -> None:
        self.steps = steps
        # Whether it was seen to appear or end. An empty cgroup that was not may be years old.
        self.is_new = is_new


class CgroupEvents:
    def __init__(
        self,
        notifier: Inotify,
        root: str,
        finder: CgroupFinder,
        jobs: CgroupWatches,
        source: Source,
    ) -> None:
        self._notifier = notifier
        self._subscriptions = Subscriptions(notifier, root, inotify.fair_share(), source)
        self._finder = finder
        self._jobs = jobs
        self._source = source
        self._followed: dict[str, _Followed] = {}
        # The jobs to look at, in order, each once however many events it had.
        self._touched: dict[str, None] = {}
        # For each job that is not yet known: when to look again, and the delay that led there.
        self._retries: dict[str, tuple[float, float]] = {}
        self._start_over()
        # The jobs that have not had their first look. Only their ends are watched for.
        self.waiting = dict.fromkeys(islice(self._touched, _BATCH, None))
        self._batch_due = time.monotonic() + _BATCH_SECONDS
        for path in self.waiting:
            del self._touched[path]
            self._subscriptions.add(Target(Kind.JOB, path))

    def seconds_to_wait(self) -> float | None:
        """None when only an event can bring work."""
        if self._touched:
            return 0
        dues = [due for due, _ in self._retries.values()]
        if self.waiting:
            dues.append(self._batch_due)
        return max(0, min(dues) - time.monotonic()) if dues else None

    def handle(self, now: float) -> bool:
        """Deal with what is queued or due. Whether any job may have changed."""
        changed = False
        for event in self._notifier.read():
            changed |= self._note(event)
        moment = time.monotonic()
        if self.waiting and moment >= self._batch_due:
            self._touched.update(dict.fromkeys(islice(self.waiting, _BATCH)))
            self._batch_due = moment + _BATCH_SECONDS
        delays = dict.fromkeys(self._touched, _FIRST_DELAY)
        self._touched = {}
        for path, (due, delay) in list(self._retries.items()):
            if due <= moment or path in delays:
                del self._retries[path]
                delays.setdefault(path, 2 * delay)
        # A job that is known may be about to vanish, and naming a new one takes a while.
        for path in sorted(delays, key=lambda path: path not in self._jobs.paths):
            if self._look(path, now) and delays[path] <= _LAST_DELAY:
                self._retries[path] = (time.monotonic() + delays[path], delays[path])
            elif Target(Kind.JOB, path) not in self._subscriptions:
                self._unfollow(path)  # so that a scrape tries again
        return changed or bool(delays)

    def reconcile(self) -> None:
        """After a scrape, which also finds the jobs that there was no room to watch."""
        paths = self._jobs.paths
        for path in self._followed.keys() - paths - self._retries.keys():
            self._unfollow(path)
        # One that is still being named is followed even without a watch.
        for path in (paths - self._followed.keys()) | self._retries.keys():
            target = Target(Kind.JOB, path)
            if target not in self._subscriptions and self._subscriptions.add(target):
                self._discover(path, is_new=False)

    def _note(self, event: Event) -> bool:
        """Whether it ended a job."""
        if event.mask & inotify.OVERFLOWED:
            message = "the event queue overflowed, so jobs that ended meanwhile may be missed"
            self._source.count(SourceError(Reason.OVERFLOW, message))
            self._start_over()
        target = self._subscriptions.targets.get(event.watch)
        if target is None:
            return False
        if target.kind is not Kind.PARENT:
            self._note_in_job(target, event)
        elif event.mask & inotify.IS_DIRECTORY:
            path = f"{target.path}/{event.name}"
            if event.mask & inotify.APPEARED:
                self._discover(path, is_new=True)
            else:
                self._subscriptions.remove(Target(Kind.PARENT, path))
                self._unfollow(path)
                return self._jobs.end_if_gone(path)
        return False

    def _note_in_job(self, target: Target, event: Event) -> None:
        followed = self._followed.get(target.path)
        steps = followed.steps if followed else None
        if event.mask & inotify.MODIFIED:
            if target.kind is Kind.JOB and target.path not in self._touched:
                self._jobs.rescue(target.path)
            self._touched[target.path] = None
            if followed and target.path in self.waiting:
                followed.is_new = True
            if steps and target.kind is Kind.TASKS:
                steps.note_activity(target.below)
        elif steps and event.mask & inotify.IS_DIRECTORY:
            self._touched[target.path] = None
            if event.mask & inotify.APPEARED:
                steps.stale = True
                self._jobs.expect_more_work(target.path)
            else:
                steps.forget(f"{target.below}/{event.name}")
        elif not target.below:
            # A file has come or gone, so those that are held open may not be the job's own.
            self._jobs.set_followed(target.path, is_followed=False)

    def _start_over(self) -> None:
        """With events lost, any watch may be on a cgroup that has been removed or replaced."""
        self._subscriptions.clear()
        self._followed, self._retries = {}, {}
        for path in self._jobs.paths:
            self._jobs.expect_more_work(path)
            self._jobs.set_followed(path, is_followed=False)
            self._touched[path] = None
        self._search("", is_new=False)

    def _search(self, path: str, *, is_new: bool) -> None:
        # Watch first and list second, so that nothing appears unnoticed in between.
        if self._subscriptions.add(Target(Kind.PARENT, path)):
            for name in children(self._subscriptions.root + path):
                self._discover(f"{path}/{name}", is_new=is_new)

    def _discover(self, path: str, *, is_new: bool) -> None:
        layout = self._finder.layout_of(path)
        if layout is None:
            if may_hold_jobs(path):
                self._search(path, is_new=is_new)
        elif layout.is_wanted(path):
            if path not in self._followed:
                name = layout.tasks_cgroup
                steps = StepFollower(path, name, self._subscriptions) if name else None
                self._followed[path] = _Followed(steps, is_new=is_new)
            self._touched[path] = None

    def _unfollow(self, path: str) -> None:
        followed = self._followed.pop(path, None)
        self._retries.pop(path, None)
        self._jobs.set_followed(path, is_followed=False)
        self._subscriptions.remove(Target(Kind.JOB, path))
        if followed and followed.steps:
            followed.steps.close()

    def _look(self, path: str, now: float) -> bool:
        """Whether another look may tell more of who the job is."""
        self.waiting.pop(path, None)
        followed = self._followed.get(path)
        if followed is None:
            self._jobs.end_if_gone(path)
            return False
        is_watched = self._subscriptions.add(Target(Kind.JOB, path))
        if is_watched is None:
            # It may be whole a moment later, and must not be taken in without a watch for its end.
            self._jobs.end_if_gone(path)
            return True
        steps = followed.steps
        if steps and steps.stale:
            steps.follow()
        tasks_ended = steps.have_ended() if steps else None
        wants_more = self._jobs.look(path, now, is_new=followed.is_new, tasks_ended=tasks_ended)
        is_followed = is_watched and Target(Kind.STEPS, path) in self._subscriptions
        self._jobs.set_followed(path, is_followed=is_followed and not wants_more)
        return wants_more


class EventThread:
    """Reads jobs between scrapes. It sleeps until the kernel has news."""

    def __init__(self, notifier: Inotify, work: Callable[[], float | None]) -> None:
        """`work` gives the seconds after which it is due without an event, or None for never."""
        self._notifier = notifier
        self._work = work
        self._woken, self._waker = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._stopping = False
        self._thread = threading.Thread(target=self._run, name="inotify", daemon=True)
        self._thread.start()

    def wake(self) -> None:
        with contextlib.suppress(BlockingIOError):  # a full pipe wakes it too
            os.write(self._waker, b".")

    def stop(self) -> None:
        self._stopping = True
        self.wake()
        self._thread.join()
        os.close(self._woken)
        os.close(self._waker)
        self._notifier.close()

    def _run(self) -> None:
        # Not select(), which fails on the high descriptors of a process that holds thousands.
        poller = select.poll()
        poller.register(self._notifier, select.POLLIN)
        poller.register(self._woken, select.POLLIN)
        while not self._stopping:
            seconds = self._work()
            ready = poller.poll(None if seconds is None else seconds * 1000)
            if any(descriptor == self._woken for descriptor, _ in ready):
                os.read(self._woken, 4096)
